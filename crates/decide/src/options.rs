//! The settings of a [`Decider`](crate::Decider).

use serde::{Deserialize, Serialize};

use crate::min_probability::MinProbability;
use crate::template::{Layout, PromptTemplate, Readout};

/// How questions become prompts. Each setting but the limit can change the answers.
///
/// With serde every key is optional, and the template is the text of its file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct DecideOptions {
    /// How an answer is read.
    #[serde(with = "by_name")]
    pub readout: Readout,
    /// The order of a prompt's parts.
    #[serde(with = "by_name")]
    pub layout: Layout,
    /// Averages log-probabilities over up to this many rotations of the options, which cancels the
    /// bias of position.
    pub rotations: usize,
    /// The wording.
    pub template: PromptTemplate,
    /// The most tokens that a request's prompts may have, counting shared ones once.
    pub max_request_tokens: usize,
    pub(crate) min_probability: MinProbability,
}

impl Default for DecideOptions {
    fn default() -> Self {
        Self {
            readout: Readout::default(),
            layout: Layout::default(),
            rotations: 1,
            template: PromptTemplate::default(),
            max_request_tokens: furcate_core::DEFAULT_MAX_REQUEST_TOKENS,
            min_probability: MinProbability::default(),
        }
    }
}

impl DecideOptions {
    /// Sets how an answer is read.
    #[must_use]
    pub fn with_readout(self, readout: Readout) -> Self {
        Self { readout, ..self }
    }

    /// Sets the order of a prompt's parts.
    #[must_use]
    pub fn with_layout(self, layout: Layout) -> Self {
        Self { layout, ..self }
    }

    /// Sets how many rotations of the options are averaged.
    #[must_use]
    pub fn with_rotations(self, rotations: usize) -> Self {
        Self { rotations, ..self }
    }

    /// Sets the wording.
    #[must_use]
    pub fn with_template(self, template: PromptTemplate) -> Self {
        Self { template, ..self }
    }

    /// Marks the answers whose probability is below this as [unsure](crate::Answer::unsure).
    #[must_use]
    pub fn with_min_probability(self, probability: f64) -> Self {
        Self {
            min_probability: self.min_probability.with_others(probability),
            ..self
        }
    }

    /// The same, with a value for each question.
    #[must_use]
    pub fn with_min_probabilities(self, min_probability: MinProbability) -> Self {
        Self {
            min_probability,
            ..self
        }
    }

    /// The probability below which an answer is unsure, unless its question has its own. By
    /// default, it is zero.
    pub fn min_probability(&self) -> f64 {
        self.min_probability.of_others()
    }

    /// That probability for each question.
    pub fn min_probabilities(&self) -> &MinProbability {
        &self.min_probability
    }
}

/// Writes and reads a setting by the name that its flag takes.
mod by_name {
    use std::fmt::Display;
    use std::str::FromStr;

    use serde::{Deserialize, Deserializer, Serializer, de};

    pub fn serialize<S: Serializer>(
        value: &impl Display,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        serializer.collect_str(value)
    }

    pub fn deserialize<'de, D, T>(deserializer: D) -> Result<T, D::Error>
    where
        D: Deserializer<'de>,
        T: FromStr<Err: Display>,
    {
        let name = String::deserialize(deserializer)?;
        name.parse().map_err(de::Error::custom)
    }
}
