//! Tasks run one example at a time, and in batches.

use furcate_core::{Error, Input, Result, Usage};
use furcate_engine::{Engine, GenerateRequest, Schedule, ScoreRequest, Speculate, Start, Strategy};
use furcate_report::batching::{BatchingReport, Comparison, ModelReport};
use serde_json::{Value, json};

use crate::measure::{Pace, Sample, alternate, check_counts, peak_mb, sample, seconds, sha256};
use crate::{Observer, Progress, machine, workloads};

const METHOD: &str = "One loaded model, warmed up. Arms alternate, and no state is kept between samples. \
                      Times include tokenizing. Generation is without speculation.";

/// A named list of examples.
#[derive(Clone, Debug)]
pub struct Task {
    name: String,
    examples: Examples,
}

#[derive(Clone, Debug)]
enum Examples {
    Choice(Vec<ScoreRequest>),
    Generation(Vec<(GenerateRequest, Option<String>)>),
}

impl Examples {
    /// A hash of the texts, which other projects' snapshots rely on staying the same.
    fn digest(&self) -> String {
        let input = |input: &Input| match input {
            Input::Text(text) => json!(text),
            Input::Tokens(tokens) => json!(tokens),
            _ => Value::Null,
        };
        let start = |start: &Start| match start {
            Start::Prompt(prompt) => input(prompt),
            Start::Chat(chat) => chat
                .messages
                .iter()
                .map(|turn| json!([turn.role, turn.content]))
                .collect(),
            _ => Value::Null,
        };
        let all: Value = match self {
            Self::Choice(all) => all
                .iter()
                .map(|own| {
                    Value::from_iter([&own.context].into_iter().chain(&own.choices).map(input))
                })
                .collect(),
            Self::Generation(all) => all
                .iter()
                .map(|(own, _)| json!([start(&own.start), own.stop.max_tokens]))
                .collect(),
        };
        sha256(all.to_string())
    }
}

/// The grid of [`batching`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct BatchingOptions {
    /// The tasks. By default, a small built-in one of each kind.
    pub tasks: Vec<Task>,
    /// The batch sizes for multiple choice.
    pub choice_batch_sizes: Vec<usize>,
    /// The batch sizes for generation.
    pub generation_batch_sizes: Vec<usize>,
    /// The samples of each arm.
    pub samples: usize,
}

impl Default for BatchingOptions {
    fn default() -> Self {
        Self {
            tasks: built_in_tasks(),
            choice_batch_sizes: vec![4, 8],
            generation_batch_sizes: vec![4, 8],
            samples: 2,
        }
    }
}

impl BatchingOptions {
    /// The published run's grid. Its tasks are not included.
    pub fn full() -> Self {
        Self {
            choice_batch_sizes: vec![4, 8, 16],
            samples: 3,
            ..Self::default()
        }
    }
}

#[derive(Clone, Copy)]
enum Arm {
    Choice(Strategy),
    Generation(Schedule),
}

/// What one example gave.
struct Outcome {
    /// The choice, or the generated tokens.
    prediction: Vec<u32>,
    log_probs: Vec<f32>,
    right: Option<bool>,
}

type Samples = [Sample<(Vec<Outcome>, Usage)>];

/// Times each batched strategy against the serial one, and compares their results.
pub fn batching(
    engine: &Engine,
    options: &BatchingOptions,
    observer: Observer,
) -> Result<BatchingReport> {
    let engine = &engine.without_cache();
    check_counts("batch_sizes", &options.choice_batch_sizes)?;
    check_counts("batch_sizes", &options.generation_batch_sizes)?;
    check_counts("samples", &[options.samples])?;
    let mut report = BatchingReport::default();
    report.run = machine::describe(engine, "batching");
    report.data.method = METHOD.to_owned();
    let mut results = ModelReport::default();
    (results.model, results.revision) = (report.run.model.clone(), report.run.revision.clone());
    (results.measured_at, results.gpu) = (report.run.measured_at, report.run.gpu_name.clone());
    results.config.choice_batch_sizes = options.choice_batch_sizes.clone();
    results.config.generation_batch_sizes = options.generation_batch_sizes.clone();
    results.config.choice_repeats = options.samples;

    let (mut tokens, mut steps) = (0, 0);
    for task in &options.tasks {
        check_counts(
            &format!("the number of examples in {}", task.name),
            &[task.len()],
        )?;
        let (task_tokens, task_steps) = task.work(engine, options)?;
        (tokens, steps) = (
            tokens + task_tokens * options.samples,
            steps + task_steps * options.samples,
        );
        match task.examples {
            Examples::Choice(_) => results.config.choice_tasks.push(task.name.clone()),
            Examples::Generation(_) => results.config.generation_tasks.push(task.name.clone()),
        }
    }
    observer(Progress::Estimate(
        Pace::measure(engine)?.estimate(tokens, steps),
    ))?;

    report.data.reports.push(results);
    for task in &options.tasks {
        let arms = task.arms(options);
        let samples = alternate(&arms, options.samples, |&(arm, batch_size)| {
            let engine = engine.with_limits(|limits| limits.batch_size = batch_size);
            sample(|| {
                task.run(&engine, arm)
                    .map_err(|error| error.within(&task.name))
            })
        })?;
        let batched = arms.iter().zip(&samples).skip(1);
        let comparisons = batched.map(|(&(arm, size), own)| {
            let mut row = task.compare(arm, size, &samples[0], own);
            row.peak_gpu_bytes = engine.model().gpu_usage().map(|gpu| gpu.peak_bytes);
            row
        });
        report.data.reports[0].comparisons.extend(comparisons);
        machine::note_gpu(engine, &mut report.run);
        observer(Progress::Partial(&report))?;
    }
    report.run.complete = true;
    Ok(report)
}

impl Task {
    /// A multiple-choice task.
    pub fn choice(name: &str, examples: Vec<ScoreRequest>) -> Self {
        Self {
            name: name.to_owned(),
            examples: Examples::Choice(examples),
        }
    }

    /// A generation task. An example with an answer is right if the last number written equals it.
    pub fn generation(name: &str, examples: Vec<(GenerateRequest, Option<String>)>) -> Self {
        Self {
            name: name.to_owned(),
            examples: Examples::Generation(examples),
        }
    }

    fn len(&self) -> usize {
        match &self.examples {
            Examples::Choice(examples) => examples.len(),
            Examples::Generation(examples) => examples.len(),
        }
    }

    /// Each arm with its batch size, the serial one first.
    fn arms(&self, options: &BatchingOptions) -> Vec<(Arm, usize)> {
        let ([serial, batched @ ..], sizes) = match self.examples {
            Examples::Choice(_) => (
                [Strategy::Serial, Strategy::Padded, Strategy::Shared].map(Arm::Choice),
                &options.choice_batch_sizes,
            ),
            Examples::Generation(_) => (
                [Schedule::Serial, Schedule::Padded, Schedule::Continuous].map(Arm::Generation),
                &options.generation_batch_sizes,
            ),
        };
        let batched = batched
            .into_iter()
            .flat_map(|arm| sizes.iter().map(move |&size| (arm, size)));
        [(serial, 1)].into_iter().chain(batched).collect()
    }

    /// Roughly the tokens and the decoding steps of one round of all arms.
    fn work(&self, engine: &Engine, options: &BatchingOptions) -> Result<(usize, usize)> {
        let len =
            |input: &Input| Ok::<_, Error>(input.encode(engine.checkpoint().tokenizer())?.len());
        let (mut tokens, mut steps) = (0, 0);
        for (arm, size) in self.arms(options) {
            match &self.examples {
                Examples::Choice(examples) => {
                    for example in examples {
                        let shared = matches!(arm, Arm::Choice(Strategy::Shared));
                        tokens +=
                            len(&example.context)? * if shared { 1 } else { example.choices.len() };
                        tokens += example.choices.iter().map(len).sum::<Result<usize>>()?;
                    }
                }
                Examples::Generation(examples) => {
                    for (example, _) in examples {
                        tokens += match &example.start {
                            Start::Prompt(prompt) => len(prompt)?,
                            _ => 100,
                        };
                        let most = example.stop.max_tokens.min(1 << 20);
                        (tokens, steps) = (tokens + most, steps + most.div_ceil(size));
                    }
                }
            }
        }
        Ok((tokens, steps))
    }

    fn run(&self, engine: &Engine, arm: Arm) -> Result<(Vec<Outcome>, Usage)> {
        let (mut outcomes, mut usage) = (Vec::new(), Usage::default());
        match (&self.examples, arm) {
            (Examples::Choice(examples), Arm::Choice(strategy)) => {
                // Padded batches are sorted over the whole task, which wastes the least.
                let together = if strategy == Strategy::Padded {
                    examples.len()
                } else {
                    engine.limits().batch_size
                };
                for scored in examples
                    .chunks(together)
                    .map(|chunk| engine.score(chunk, strategy))
                {
                    usage += scored.usage;
                    outcomes.extend(scored.results.into_iter().map(|result| {
                        result.map(|scores| Outcome {
                            prediction: vec![scores.prediction as u32],
                            log_probs: scores.token_log_probs.concat(),
                            right: scores.gold.map(|gold| gold == scores.prediction),
                        })
                    }));
                }
            }
            (Examples::Generation(examples), Arm::Generation(schedule)) => {
                let mut options = crate::mtp::speculating(Speculate::Off, None);
                options.schedule = schedule;
                let mut generator = engine.generator(&options);
                let requests: Vec<_> = examples
                    .iter()
                    .map(|(request, _)| request.clone())
                    .collect();
                outcomes.extend(generator.complete(&requests).into_iter().zip(examples).map(
                    |(result, (_, answer))| {
                        result.map(|completion| Outcome {
                            right: answer
                                .as_deref()
                                .map(|answer| ends_with_number(&completion.text, answer)),
                            prediction: completion.tokens,
                            log_probs: completion.log_probs,
                        })
                    },
                ));
                usage = generator.usage();
            }
            _ => unreachable!("a task's arms are of its own kind"),
        }
        let numbered = outcomes
            .into_iter()
            .zip(1..)
            .map(|(outcome, nth)| outcome.map_err(|error| error.within(nth)));
        Ok((numbered.collect::<Result<_>>()?, usage))
    }

    fn compare(
        &self,
        arm: Arm,
        batch_size: usize,
        serial: &Samples,
        batched: &Samples,
    ) -> Comparison {
        let ((expected, serial_usage), (found, usage)) = (&serial[0].result, &batched[0].result);
        let changed = |differs: &dyn Fn(&Outcome, &Outcome) -> bool| {
            let in_any = |at: &usize| {
                batched
                    .iter()
                    .any(|run| differs(&expected[*at], &run.result.0[*at]))
            };
            (0..expected.len()).filter(in_any).count()
        };
        let pairs = batched
            .iter()
            .flat_map(|run| expected.iter().zip(&run.result.0));
        let deltas = pairs
            .flat_map(|(a, b)| a.log_probs.iter().zip(&b.log_probs))
            .map(|(a, b)| (a - b).abs());

        let mut row = Comparison::default();
        (row.kind, row.strategy) = match arm {
            Arm::Choice(strategy) => ("choice".into(), strategy.to_string()),
            Arm::Generation(schedule) => ("generation".into(), schedule.to_string()),
        };
        (row.task, row.batch_size, row.examples) = (self.name.clone(), batch_size, self.len());
        row.scope = self.examples.digest();
        row.set_samples(seconds(serial), seconds(batched));
        row.changed_predictions = changed(&|a, b| a.prediction != b.prediction);
        row.max_logprob_delta = deltas.max_by(f32::total_cmp).map(f64::from);
        (row.serial_score, row.batched_score) = (accuracy(expected), accuracy(found));
        row.changed_item_scores = row
            .serial_score
            .map(|_| changed(&|a, b| a.right != b.right));
        (row.serial_tokens, row.batched_tokens) = (Some(serial_usage.tokens), Some(usage.tokens));
        row.padding_share = Some(usage.padding as f64 / usage.tokens as f64);
        row.peak_mem_mb = peak_mb(batched);
        row
    }
}

fn accuracy(outcomes: &[Outcome]) -> Option<f64> {
    let graded: Vec<bool> = outcomes
        .iter()
        .filter_map(|outcome| outcome.right)
        .collect();
    (!graded.is_empty())
        .then(|| graded.iter().filter(|&&right| right).count() as f64 / graded.len() as f64)
}

fn ends_with_number(text: &str, answer: &str) -> bool {
    let last_number = |text: &str| {
        let text = text.replace(',', "");
        let words = text.rsplit(|c: char| !c.is_ascii_digit() && c != '.' && c != '-');
        words
            .into_iter()
            .find_map(|word| word.trim_end_matches(['.', '-']).parse::<f64>().ok())
    };
    last_number(text).is_some_and(|number| Some(number) == last_number(answer))
}

/// One task of each kind. The outputs differ in length, as real ones do.
fn built_in_tasks() -> Vec<Task> {
    let choices = workloads::ENDINGS.map(|(context, choices)| ScoreRequest::new(context, choices));
    let generations = workloads::ENDINGS
        .iter()
        .zip([12, 32, 8, 20, 28, 16, 24, 10])
        .map(|((context, _), max_tokens)| {
            let mut request = GenerateRequest::prompt(*context);
            (request.stop.max_tokens, request.stop.ignore_end_tokens) = (max_tokens, true);
            (request, None)
        });
    vec![
        Task::choice("endings", choices.into()),
        Task::generation("continuations", generations.collect()),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_comparison_counts_what_changed_in_any_sample() {
        let sample = |prediction, log_prob, right| {
            let outcome = |prediction, log_prob, right| Outcome {
                prediction: vec![prediction],
                log_probs: vec![log_prob],
                right,
            };
            let outcomes = vec![
                outcome(0, -1.0, Some(true)),
                outcome(prediction, log_prob, Some(right)),
            ];
            Sample {
                result: (outcomes, Usage::default()),
                seconds: 1.0,
                peak_mb: None,
            }
        };
        let (serial, batched) = (
            [sample(1, -2.0, true)],
            [sample(1, -2.0, true), sample(2, -2.25, false)],
        );
        let row = built_in_tasks()[0].compare(Arm::Choice(Strategy::Padded), 4, &serial, &batched);
        assert_eq!(
            (
                row.changed_predictions,
                row.changed_item_scores,
                row.max_logprob_delta
            ),
            (1, Some(1), Some(0.25))
        );
    }

    #[test]
    fn the_last_number_is_the_answer() {
        assert!(ends_with_number("3 + 4 is not it, but $1,200.00.", "1200"));
        assert!(!ends_with_number("1200, or 7", "1200") && !ends_with_number("none", "none"));
    }
}
