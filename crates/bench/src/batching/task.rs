//! A task's examples, and the ways of running them.

use furcate_core::{Result, Token, Usage};
use furcate_engine::{Engine, GenerateRequest, Schedule, ScoreRequest, Speculate, Start, Strategy};
use serde_json::{Value, json};

use crate::drafters::with_policy;
use crate::measure::{Work, sha256};
use crate::workloads;

/// For the estimate only: the length of a chat's prompt, and of an output without a limit.
const ASSUMED_CHAT_TOKENS: usize = 100;
const MAX_ASSUMED_OUTPUT_TOKENS: usize = 1 << 20;

/// A named list of examples.
#[derive(Clone, Debug)]
pub struct Task {
    pub(super) name: String,
    pub(super) examples: Examples,
}

#[derive(Clone, Debug)]
pub(super) enum Examples {
    Choice(Vec<ScoreRequest>),
    Generation(Vec<GenerationExample>),
}

#[derive(Clone, Debug)]
pub(super) struct GenerationExample {
    request: GenerateRequest,
    answer: Option<String>,
}

/// One way of running a task.
#[derive(Clone, Copy)]
pub(super) struct Arm {
    pub method: Method,
    pub batch_size: usize,
}

#[derive(Clone, Copy)]
pub(super) enum Method {
    Choice(Strategy),
    Generation(Schedule),
}

/// What one run of a task gave.
pub(super) struct TaskResult {
    pub outcomes: Vec<Outcome>,
    pub usage: Usage,
}

/// What one example gave.
pub(super) struct Outcome {
    /// The choice's index, or the generated tokens.
    pub prediction: Vec<Token>,
    pub log_probs: Vec<f32>,
    /// `None` for an example without an answer.
    pub is_right: Option<bool>,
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
        let mut seeded = Vec::new();
        for (mut request, answer) in examples {
            workloads::make_repeatable(&mut request);
            seeded.push(GenerationExample { request, answer });
        }
        Self {
            name: name.to_owned(),
            examples: Examples::Generation(seeded),
        }
    }

    /// One task of each kind.
    pub(super) fn built_in() -> Vec<Self> {
        /// The outputs differ in length, as real ones do.
        const OUTPUT_TOKENS: [usize; 8] = [12, 32, 8, 20, 28, 16, 24, 10];
        let mut choices = Vec::new();
        let mut generations = Vec::new();
        for ((context, endings), max_tokens) in workloads::ENDINGS.into_iter().zip(OUTPUT_TOKENS) {
            choices.push(ScoreRequest::new(context, endings));
            let mut request = GenerateRequest::prompt(context).with_max_tokens(max_tokens);
            request.stop.ignore_end_tokens = true;
            generations.push((request, None));
        }
        vec![
            Self::choice("endings", choices),
            Self::generation("continuations", generations),
        ]
    }

    pub(super) fn len(&self) -> usize {
        match &self.examples {
            Examples::Choice(examples) => examples.len(),
            Examples::Generation(examples) => examples.len(),
        }
    }

    /// A hash of the texts, which other projects' snapshots rely on staying the same.
    pub(super) fn digest(&self) -> String {
        let mut texts = Vec::new();
        match &self.examples {
            Examples::Choice(examples) => {
                for example in examples {
                    let inputs = [&example.context].into_iter().chain(&example.choices);
                    texts.push(inputs.map(|input| json!(input)).collect());
                }
            }
            Examples::Generation(examples) => {
                for GenerationExample { request, .. } in examples {
                    texts.push(json!([
                        start_as_json(&request.start),
                        request.stop.max_tokens
                    ]));
                }
            }
        }
        sha256(Value::Array(texts).to_string().as_bytes())
    }

    /// Roughly what one run with `arm` asks of the model.
    pub(super) fn work(&self, engine: &Engine, arm: Arm) -> Result<Work> {
        let tokenizer = engine.checkpoint().tokenizer();
        let mut work = Work::default();
        match &self.examples {
            Examples::Choice(examples) => {
                for example in examples {
                    let context_reads = match arm.method {
                        Method::Choice(Strategy::Shared) => 1,
                        _ => example.choices.len(),
                    };
                    work.tokens += context_reads * example.context.encode(tokenizer)?.len();
                    for choice in &example.choices {
                        work.tokens += choice.encode(tokenizer)?.len();
                    }
                }
            }
            Examples::Generation(examples) => {
                for GenerationExample { request, .. } in examples {
                    let prompt_tokens = match &request.start {
                        Start::Prompt(prompt) => prompt.encode(tokenizer)?.len(),
                        _ => ASSUMED_CHAT_TOKENS,
                    };
                    let output_tokens = request.stop.max_tokens.min(MAX_ASSUMED_OUTPUT_TOKENS);
                    work.tokens += prompt_tokens + output_tokens;
                    work.decode_steps += output_tokens.div_ceil(arm.batch_size);
                }
            }
        }
        Ok(work)
    }

    /// The batch size is the engine's. An error names its example, counting from 1.
    pub(super) fn run(&self, engine: &Engine, method: Method) -> Result<TaskResult> {
        match (&self.examples, method) {
            (Examples::Choice(examples), Method::Choice(strategy)) => {
                score(engine, examples, strategy)
            }
            (Examples::Generation(examples), Method::Generation(schedule)) => {
                generate(engine, examples, schedule)
            }
            _ => unreachable!("a task's arms are of its own kind"),
        }
    }
}

fn start_as_json(start: &Start) -> Value {
    match start {
        Start::Prompt(prompt) => json!(prompt),
        Start::Chat(chat) => {
            let turns = chat.messages.iter();
            turns.map(|turn| json!([turn.role, turn.content])).collect()
        }
        _ => Value::Null,
    }
}

fn score(engine: &Engine, examples: &[ScoreRequest], strategy: Strategy) -> Result<TaskResult> {
    // Padded batches are sorted by length over the whole task, which pads the least.
    let examples_per_call = if strategy == Strategy::Padded {
        examples.len()
    } else {
        engine.limits().batch_size
    };
    let mut outcomes = Vec::new();
    let mut usage = Usage::default();
    for chunk in examples.chunks(examples_per_call) {
        let scored = engine.score(chunk, strategy);
        usage += scored.usage;
        for result in scored.results {
            let scores = result.map_err(|error| error.within(outcomes.len() + 1))?;
            outcomes.push(Outcome {
                prediction: vec![scores.prediction as Token],
                log_probs: scores.token_log_probs.concat(),
                is_right: scores.gold.map(|gold| gold == scores.prediction),
            });
        }
    }
    Ok(TaskResult { outcomes, usage })
}

fn generate(
    engine: &Engine,
    examples: &[GenerationExample],
    schedule: Schedule,
) -> Result<TaskResult> {
    let mut options = with_policy(Speculate::Off);
    options.schedule = schedule;
    let mut stepper = engine.stepper(&options);
    let results = stepper.run_all(examples.iter().map(|example| example.request.clone()));
    let mut outcomes = Vec::new();
    for (result, example) in results.into_iter().zip(examples) {
        let completion = result.map_err(|error| error.within(outcomes.len() + 1))?;
        let answer = example.answer.as_deref();
        outcomes.push(Outcome {
            is_right: answer.map(|answer| ends_with_number(&completion.text, answer)),
            prediction: completion.tokens,
            log_probs: completion.log_probs,
        });
    }
    Ok(TaskResult {
        outcomes,
        usage: stepper.usage(),
    })
}

fn ends_with_number(text: &str, answer: &str) -> bool {
    last_number(text).is_some_and(|number| Some(number) == last_number(answer))
}

fn last_number(text: &str) -> Option<f64> {
    let is_separator = |c: char| !c.is_ascii_digit() && c != '.' && c != '-';
    text.replace(',', "")
        .rsplit(is_separator)
        .find_map(|word| word.trim_end_matches(['.', '-']).parse().ok())
}

#[test]
fn the_last_number_is_the_answer() {
    assert!(ends_with_number("3 + 4 is not it, but $1,200.00.", "1200"));
    assert!(!ends_with_number("1200, or 7", "1200"));
    assert!(!ends_with_number("none", "none"));
}
