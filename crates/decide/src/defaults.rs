//! What `auto` chooses for a model that was not trained on questions. `scripts/readout_evidence.py`
//! measures it, and `docs/performance.md` has the figures.

use crate::prompter::Prompter;
use crate::{Question, QuestionKind, Readout};

/// What a model answers about this says how it leans before it has read anything.
pub(crate) const EMPTY_TEXT: &str = "N/A";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Method {
    pub readout: Readout,
    /// How much of an option's score on the empty text is taken from its score.
    pub bias_share: f64,
}

/// A method for each kind of question.
#[derive(Clone, Debug)]
pub(crate) struct Methods {
    noul: Method,
    choice: Method,
    /// For a choice of more options than there are letters.
    long_choice: Method,
}

impl Method {
    const fn plain(readout: Readout) -> Self {
        Self {
            readout,
            bias_share: 0.0,
        }
    }

    pub fn prompter(self, all: &[Prompter]) -> &Prompter {
        all.iter()
            .find(|own| own.readout == self.readout)
            .expect("each method has a prompter")
    }
}

impl Methods {
    pub fn only(readout: Readout) -> Self {
        let method = Method::plain(readout);
        Self {
            noul: method,
            choice: method,
            long_choice: method,
        }
    }

    pub fn best(weight_count: usize) -> Self {
        let words = Method {
            readout: Readout::Likelihood,
            bias_share: 0.75,
        };
        match weight_count / 1_000_000 {
            // Only models for tests are so small, and those of unknown size count as zero.
            ..50 => Self::only(Readout::Label),
            50..2500 => Self {
                noul: Method::plain(Readout::Likelihood),
                choice: words,
                long_choice: words,
            },
            2500..3500 => Self {
                choice: words,
                long_choice: words,
                ..Self::only(Readout::Label)
            },
            // No larger one was measured. Labels cost least, and gain with a model's size.
            _ => Self {
                long_choice: words,
                ..Self::only(Readout::Label)
            },
        }
    }

    pub fn of(&self, question: &Question) -> Method {
        match (question.kind, question.options.len()) {
            (QuestionKind::Noul, _) => self.noul,
            (_, ..=26) => self.choice,
            _ => self.long_choice,
        }
    }

    /// Each that it uses, once.
    pub fn readouts(&self) -> impl Iterator<Item = Readout> {
        let all = [self.noul, self.choice, self.long_choice].map(|method| method.readout);
        (0..all.len())
            .filter(move |&at| !all[..at].contains(&all[at]))
            .map(move |at| all[at])
    }
}
