//! What `auto` chooses for a model that was not trained on questions. `scripts/readout_evidence.py`
//! and `scripts/tag_and_score_evidence.py` measure it, and `docs/accuracy.md` has the figures.

use crate::labels::LETTER_COUNT;
use crate::question::{Question, QuestionKind};
use crate::template::Readout;

/// What a model answers about this text shows its bias: how it leans before it has read anything.
pub(super) const EMPTY_TEXT: &str = "N/A";

/// Only models for tests have fewer weights than this, and those of unknown size, which count as 0.
const MIN_SMALL_WEIGHTS: u64 = 50_000_000;
/// From this size on, labels answer a `noul` best.
const MIN_MEDIUM_WEIGHTS: u64 = 2_500_000_000;
/// From this size on, labels also answer a choice. No larger class was measured, but labels cost
/// least, and they gain with a model's size.
const MIN_LARGE_WEIGHTS: u64 = 3_500_000_000;

/// How one question is read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Method {
    pub readout: Readout,
    /// The share of an option's score on the empty text that is subtracted from its score.
    pub bias_share: f64,
}

impl Method {
    const LABEL: Self = Self::without_debiasing(Readout::Label);
    const LIKELIHOOD: Self = Self::without_debiasing(Readout::Likelihood);
    const DEBIASED_LIKELIHOOD: Self = Self {
        readout: Readout::Likelihood,
        bias_share: 0.75,
    };

    const DEBIASED_LABEL: Self = Self {
        readout: Readout::Label,
        bias_share: 1.0,
    };

    const fn without_debiasing(readout: Readout) -> Self {
        Self {
            readout,
            bias_share: 0.0,
        }
    }
}

/// A method for each kind of question.
#[derive(Debug)]
pub(super) struct Methods {
    noul: Method,
    choice: Method,
    /// For a choice of more options than there are letters.
    long_choice: Method,
    /// For the `noul` about a tag. With `None`, the tag is read as a choice's option, by its words.
    tag: Option<Method>,
}

impl Methods {
    pub fn only(readout: Readout) -> Self {
        let method = Method::without_debiasing(readout);
        Self {
            noul: method,
            choice: method,
            long_choice: method,
            tag: Some(method),
        }
    }

    pub fn best_for_size(weight_count: usize) -> Self {
        match weight_count as u64 {
            ..MIN_SMALL_WEIGHTS => Self::only(Readout::Label),
            MIN_SMALL_WEIGHTS..MIN_MEDIUM_WEIGHTS => Self {
                noul: Method::LIKELIHOOD,
                choice: Method::DEBIASED_LIKELIHOOD,
                long_choice: Method::DEBIASED_LIKELIHOOD,
                tag: None,
            },
            MIN_MEDIUM_WEIGHTS..MIN_LARGE_WEIGHTS => Self {
                noul: Method::LABEL,
                choice: Method::DEBIASED_LIKELIHOOD,
                long_choice: Method::DEBIASED_LIKELIHOOD,
                tag: Some(Method::DEBIASED_LABEL),
            },
            MIN_LARGE_WEIGHTS.. => Self {
                noul: Method::LABEL,
                choice: Method::LABEL,
                long_choice: Method::DEBIASED_LIKELIHOOD,
                tag: Some(Method::LABEL),
            },
        }
    }

    /// The question that the model gets in place of this one.
    pub fn as_asked<'a>(&self, question: &'a Question) -> &'a Question {
        match &question.tag_as_choice {
            Some(as_choice) if self.tag.is_none() => as_choice,
            _ => question,
        }
    }

    pub fn for_question(&self, question: &Question) -> Method {
        if question.tag_as_choice.is_some()
            && let Some(method) = self.tag
        {
            method
        } else if question.kind == QuestionKind::Noul {
            self.noul
        } else if question.options.len() <= LETTER_COUNT {
            self.choice
        } else {
            self.long_choice
        }
    }

    /// The readouts that the methods use, each once.
    pub fn readouts(&self) -> Vec<Readout> {
        let mut readouts = Vec::new();
        for method in [self.noul, self.choice, self.long_choice]
            .into_iter()
            .chain(self.tag)
        {
            if !readouts.contains(&method.readout) {
                readouts.push(method.readout);
            }
        }
        readouts
    }
}
