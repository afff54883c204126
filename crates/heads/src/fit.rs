use std::collections::HashSet;

use furcate_core::random::mix;
use furcate_core::{
    ChatTemplate, DEFAULT_PASS_TOKENS, Error, ErrorKind, Forest, Model, Result, Tokenizer,
};
use furcate_decide::{Question, Request};

use crate::features::{Features, Frame, Item, Tap};
use crate::head::Head;
use crate::ridge::{self, Ridge};
use crate::{Heads, Pooling, Quality};

const FEWEST_EXAMPLES: usize = 10;
const FEWEST_OF_AN_OPTION: usize = 2;
/// One example in this many is held out.
const HELD_OUT: usize = 5;
/// The layer and the pooling are picked on at most this many examples, since each trial is cubic.
const MOST_COMPARED: usize = 1024;

/// A text, with its right answers.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Example {
    /// The text.
    pub text: String,
    /// For each question, the index of the right option, if it is known.
    pub labels: Vec<Option<usize>>,
}

/// What [`fit`] gives.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Fitted {
    /// A head for each question, from all its examples.
    pub heads: Heads,
    /// How each was fitted.
    pub reports: Vec<FitReport>,
}

/// How one head was fitted.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FitReport {
    /// How many different examples it learned from.
    pub examples: usize,
    /// The layers that the model runs for it.
    pub layer: usize,
    /// The rows that it looks at.
    pub pooling: Pooling,
    /// The ridge's penalty, for each standardised feature.
    pub penalty: f64,
    /// What its scores are divided by.
    pub temperature: f64,
    /// How a head that was chosen and fitted without a fifth of the examples did on that fifth.
    pub held_out: Quality,
}

/// How far [`fit`] has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FitProgress {
    /// This many texts have gone through the model.
    Read(usize),
    /// This many questions have their head.
    Solved(usize),
}

impl Example {
    /// Describes an example.
    pub fn new(text: impl Into<String>, labels: impl IntoIterator<Item = Option<usize>>) -> Self {
        Self {
            text: text.into(),
            labels: labels.into_iter().collect(),
        }
    }
}

/// The index and label of each example of a question. A repeated one would leak into its own test.
fn labelled(examples: &[Example], question: usize) -> Vec<(usize, usize)> {
    let mut seen = HashSet::new();
    let all = examples
        .iter()
        .enumerate()
        .filter_map(|(index, example)| Some((index, (*example.labels.get(question)?)?)));
    all.filter(|&(index, label)| seen.insert((examples[index].text.trim(), label)))
        .collect()
}

/// Refuses what [`fit`] would, without a model.
pub fn check_examples(questions: &[Question], examples: &[Example]) -> Result<()> {
    Request::new("", questions.to_vec()).check()?;
    for (index, question) in questions.iter().enumerate() {
        let labels = Vec::from_iter(labelled(examples, index).iter().map(|(_, label)| *label));
        check_labels(question, &labels).map_err(|error| error.within(&question.id))?;
    }
    Ok(())
}

fn check_labels(question: &Question, labels: &[usize]) -> Result<()> {
    let (options, count) = (question.options.len(), labels.len());
    if let Some(label) = labels.iter().find(|&&label| label >= options) {
        return Err(Error::input(format!(
            "the label {label} is no index of its {options} options"
        )));
    } else if count < FEWEST_EXAMPLES {
        return Err(Error::input(format!(
            "{count} different labelled examples are too few; \
             label at least {FEWEST_EXAMPLES}, and better 10 an option"
        )));
    }
    for (index, option) in question.options.iter().enumerate() {
        let count = labels.iter().filter(|&&label| label == index).count();
        if count < FEWEST_OF_AN_OPTION {
            let has = if count == 0 {
                "no examples"
            } else {
                "only one example"
            };
            return Err(Error::input(format!(
                "the option {:?} has {has}; label at least {FEWEST_OF_AN_OPTION}, or remove it",
                option.name
            )));
        }
    }
    Ok(())
}

/// Fits a head for each question. `fingerprint` is any text that identifies the model's weights.
/// The layer, the pooling, the penalty and the temperature are picked by leaving each example out.
pub fn fit<M: Model + ?Sized>(
    model: &M,
    (tokenizer, chat_template): (&Tokenizer, Option<&ChatTemplate>),
    fingerprint: &str,
    questions: &[Question],
    examples: &[Example],
    progress: &mut dyn FnMut(FitProgress),
) -> Result<Fitted> {
    check_examples(questions, examples)?;
    let info = model.info();
    if info.layers == 0 {
        return Err(Error::new(
            ErrorKind::Unsupported,
            format!("{} gives no hidden states", info.name),
        ));
    }
    let taps: Vec<Vec<Tap>> = questions
        .iter()
        .map(|question| candidates(question, info.layers))
        .collect();
    let frame = Frame::new(tokenizer, chat_template)?;
    let mut features = Features::new(model, tokenizer, &frame);
    for (example, nth) in examples.iter().zip(1..) {
        features
            .push(&example.text, &taps.concat())
            .map_err(|error| error.within(format_args!("example {nth}")))?;
    }
    while features.done < examples.len() {
        let mut forest = Forest::new();
        features.plan(&mut forest, DEFAULT_PASS_TOKENS);
        features.absorb(&mut model.forward(forest)?);
        progress(FitProgress::Read(features.done));
    }

    let (mut heads, mut reports) = (Vec::new(), Vec::new());
    for (index, (question, taps)) in questions.iter().zip(&taps).enumerate() {
        let problem = Problem {
            question,
            taps,
            items: &features.items,
        };
        let (head, report) = problem.solve(labelled(examples, index));
        heads.push(head.into());
        reports.push(report);
        progress(FitProgress::Solved(index + 1));
    }
    Ok(Fitted {
        heads: Heads {
            model: info.name.clone(),
            fingerprint: fingerprint.to_owned(),
            frame,
            heads,
        },
        reports,
    })
}

/// Each pooling at the ends of the last seven eighths of the layers.
fn candidates(question: &Question, layers: usize) -> Vec<Tap<'_>> {
    let mut depths: Vec<usize> = (2..=8)
        .map(|eighths| (eighths * layers).div_ceil(8))
        .collect();
    depths.dedup();
    let poolings = [Pooling::Mean, Pooling::Last, Pooling::Means];
    depths
        .into_iter()
        .flat_map(|layer| {
            poolings.map(|pooling| Tap {
                instructions: &question.instructions,
                layer,
                pooling,
            })
        })
        .collect()
}

struct Problem<'a> {
    question: &'a Question,
    taps: &'a [Tap<'a>],
    items: &'a [Item],
}

impl Problem<'_> {
    fn solve(&self, mut examples: Vec<(usize, usize)>) -> (Head, FitReport) {
        // Each option gives its share of what is held out.
        examples.sort_by_key(|&(index, label)| (label, mix(0, index as u64)));
        let part = |held: bool| {
            Vec::from_iter(
                (1..)
                    .zip(&examples)
                    .filter(|(nth, _)| (nth % HELD_OUT == 0) == held)
                    .map(|(_, example)| *example),
            )
        };
        let (trial, mut held_out) = (self.best(&part(false)).0, Quality::default());
        for (index, label) in part(true) {
            held_out.add(
                &trial.answer(self.question, &self.items[index].features(trial.tap())),
                label,
            );
        }
        let (head, penalty, temperature) = self.best(&examples);
        let report = FitReport {
            examples: examples.len(),
            layer: head.layer,
            pooling: head.pooling,
            penalty,
            temperature,
            held_out,
        };
        (head, report)
    }

    fn ridge(&self, tap: Tap, examples: &[(usize, usize)]) -> Ridge {
        let (features, labels): (Vec<_>, Vec<_>) = examples
            .iter()
            .map(|&(index, label)| (self.items[index].features(tap), label))
            .unzip();
        ridge::fit(&features, &labels, self.question.options.len())
    }

    /// The head with the lowest loss, with its penalty and temperature.
    fn best(&self, examples: &[(usize, usize)]) -> (Head, f64, f64) {
        let count = examples.len().min(MOST_COMPARED);
        let sample: Vec<_> = (0..count)
            .map(|nth| examples[nth * examples.len() / count])
            .collect();
        let threads = std::thread::available_parallelism().map_or(1, usize::from);
        let losses: Vec<f64> = std::thread::scope(|scope| {
            let parts = self.taps.chunks(self.taps.len().div_ceil(threads));
            let trials = parts.map(|taps| {
                scope
                    .spawn(|| Vec::from_iter(taps.iter().map(|&tap| self.ridge(tap, &sample).loss)))
            });
            Vec::from_iter(trials)
                .into_iter()
                .flat_map(|trial| trial.join().expect("a trial does not panic"))
                .collect()
        });
        let best = (0..losses.len()).min_by(|&a, &b| losses[a].total_cmp(&losses[b]));
        let tap @ Tap { layer, pooling, .. } = self.taps[best.expect("there is a layer")];
        let Ridge {
            penalty,
            temperature,
            linear,
            ..
        } = self.ridge(tap, examples);
        let Question {
            id,
            kind,
            instructions,
            options,
            ..
        } = self.question.clone();
        let options = options.into_iter().map(|option| option.name).collect();
        (
            Head {
                id,
                kind: kind.name().to_owned(),
                instructions,
                options,
                layer,
                pooling,
                linear,
            },
            penalty,
            temperature,
        )
    }
}
