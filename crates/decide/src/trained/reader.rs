//! Turns what a decision model's prompts read into an answer.

use std::ops::Range;
use std::sync::Arc;

use super::head::{linear_scores, pointer_scores};
use super::variables::OptionOrder;
use crate::answer::{Answer, softmax};
use crate::format::{Format, Head, PromptDialect, ScaleLevel};
use crate::question::{Question, QuestionKind};

/// Knows where one question's values are, and makes its answer of them.
#[derive(Clone, Debug)]
pub(crate) struct TrainedReader {
    format: Arc<Format>,
    /// The index of the trie that the slots are in.
    pub trie: usize,
    /// The prompts that ask the question. Their probabilities are averaged.
    prompts: Vec<(OptionOrder, ScoreSlots)>,
}

/// The trie's slots that the options' scores are made of.
#[derive(Clone, Debug)]
pub(super) enum ScoreSlots {
    /// The log-probability of each label.
    Labels(Range<usize>),
    /// A hidden state, of which the head makes a score for each option.
    LinearHead(Range<usize>),
    /// The hidden states after the whole prompt, and after each option.
    PointerHead {
        query: Range<usize>,
        keys: Vec<Range<usize>>,
    },
}

impl TrainedReader {
    pub(super) fn new(format: &Arc<Format>) -> Self {
        Self {
            format: format.clone(),
            trie: 0,
            prompts: Vec::new(),
        }
    }

    pub(super) fn add_prompt(&mut self, trie: usize, order: OptionOrder, slots: ScoreSlots) {
        self.trie = trie;
        self.prompts.push((order, slots));
    }

    pub fn answer(&self, question: Question, values: &[f32]) -> Answer {
        let temperature = self.temperature(&question);
        let mut probabilities = Vec::new();
        for (order, slots) in &self.prompts {
            let mut scores = self.scores(slots, &question, values);
            for (index, score) in scores.iter_mut().enumerate() {
                *score = (*score + self.level_bias(&question, index)) / temperature;
            }
            if *order == OptionOrder::Reversed {
                scores.reverse();
            }
            probabilities.resize(scores.len(), 0.0);
            for (mean, probability) in probabilities.iter_mut().zip(softmax(&scores)) {
                *mean += probability / self.prompts.len() as f64;
            }
        }
        if question.kind == QuestionKind::Noul {
            if self.format.dialect == PromptDialect::Lev {
                let yes = mean_rating(&probabilities);
                probabilities = vec![yes, 1.0 - yes];
            } else if !self.format.true_first {
                probabilities.reverse();
            }
        }
        Answer::new(question, probabilities)
    }

    fn level_bias(&self, question: &Question, index: usize) -> f64 {
        if question.kind != QuestionKind::Score {
            return 0.0;
        }
        let level = ScaleLevel {
            level_count: question.options.len(),
            index,
        };
        self.format.level_biases.get(&level).copied().unwrap_or(0.0)
    }

    /// A temperature for this number of options wins over one for the type of question.
    fn temperature(&self, question: &Question) -> f64 {
        // These are llama.cpp's names for ranges of option counts.
        let size_class = match (self.format.dialect, question.options.len()) {
            (PromptDialect::Lev, ..=8) => "small",
            (PromptDialect::Lev, ..=26) => "mid",
            (PromptDialect::Lev, _) => "large",
            (_, ..=2) => "2",
            (_, ..=5) => "3_5",
            (_, ..=10) => "6_10",
            _ => "11",
        };
        let temperatures = &self.format.temperatures;
        let kind = question.kind.name();
        let for_size = temperatures.get(&format!("{kind}.{size_class}"));
        for_size.or(temperatures.get(kind)).copied().unwrap_or(1.0)
    }

    fn scores(&self, slots: &ScoreSlots, question: &Question, values: &[f32]) -> Vec<f64> {
        let values_of = |slots: &Range<usize>| &values[slots.clone()];
        match slots {
            ScoreSlots::Labels(labels) => {
                values_of(labels).iter().copied().map(f64::from).collect()
            }
            ScoreSlots::LinearHead(hidden) => {
                let first = self.head().first_outputs[question.kind.name()];
                let outputs = first..first + question.options.len();
                linear_scores(self.head(), outputs, values_of(hidden))
            }
            ScoreSlots::PointerHead { query, keys } => {
                pointer_scores(self.head(), values_of(query), keys.iter().map(values_of))
            }
        }
    }

    fn head(&self) -> &Head {
        let head = self.format.head.as_ref();
        head.expect("hidden states are read only for a head")
    }
}

/// The expected rating, from 0 for the lowest to 1 for the highest.
fn mean_rating(probabilities: &[f64]) -> f64 {
    let highest = (probabilities.len() - 1) as f64;
    let ratings = probabilities.iter().enumerate();
    ratings
        .map(|(rating, probability)| probability * rating as f64 / highest)
        .sum()
}
