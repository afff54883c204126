//! Labelled texts, and the check that there are enough of them.

use std::collections::HashSet;

use furcate_core::{Error, Image, Result};
use furcate_decide::{Question, Request};

const MIN_EXAMPLES: usize = 10;
/// With fewer, an option has no example left when its only one is left out.
const MIN_EXAMPLES_PER_OPTION: usize = 2;

/// A text, with its right answers.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Example {
    /// The text. An image stands in it as its [mark](Image::mark).
    pub text: String,
    /// For each question, the index of the right option, if it is known.
    pub labels: Vec<Option<usize>>,
    /// Keeps the images of the text that it was made with.
    images: Vec<Image>,
}

impl Example {
    /// Describes an example.
    pub fn new(text: impl Into<String>, labels: impl IntoIterator<Item = Option<usize>>) -> Self {
        let text = text.into();
        Self {
            images: Image::all_in(&text),
            text,
            labels: labels.into_iter().collect(),
        }
    }
}

/// An example of one question.
#[derive(Clone, Copy)]
pub(crate) struct Sample {
    /// The index of the example, and so of its text.
    pub text: usize,
    /// The index of the right option.
    pub label: usize,
}

/// The examples that label a question. A repeated one is dropped, as it would leak into its own test.
pub(crate) fn samples(examples: &[Example], question: usize) -> Vec<Sample> {
    let mut seen = HashSet::new();
    let mut samples = Vec::new();
    for (index, example) in examples.iter().enumerate() {
        if let Some(&Some(label)) = example.labels.get(question)
            && seen.insert((example.text.trim(), label))
        {
            samples.push(Sample { text: index, label });
        }
    }
    samples
}

/// Refuses what [`fit`](crate::fit()) would, without a model.
pub fn check_examples(questions: &[Question], examples: &[Example]) -> Result<()> {
    Request::new("", questions.to_vec()).check()?;
    for (index, question) in questions.iter().enumerate() {
        let samples = samples(examples, index);
        check_samples(question, &samples).map_err(|error| error.within(&question.id))?;
    }
    Ok(())
}

fn check_samples(question: &Question, samples: &[Sample]) -> Result<()> {
    let option_count = question.options.len();
    let mut counts = vec![0; option_count];
    for &Sample { label, .. } in samples {
        if label >= option_count {
            return Err(Error::input(format!(
                "the label {label} is no index of its {option_count} options"
            )));
        }
        counts[label] += 1;
    }
    if samples.len() < MIN_EXAMPLES {
        return Err(Error::input(format!(
            "{} different labelled examples are too few; \
             label at least {MIN_EXAMPLES}, and better 10 an option",
            samples.len()
        )));
    }
    for (option, count) in question.options.iter().zip(counts) {
        let shortfall = match count {
            MIN_EXAMPLES_PER_OPTION.. => continue,
            0 => "no examples",
            _ => "only one example",
        };
        return Err(Error::input(format!(
            "the option {:?} has {shortfall}; label at least {MIN_EXAMPLES_PER_OPTION}, or remove it",
            option.name
        )));
    }
    Ok(())
}
