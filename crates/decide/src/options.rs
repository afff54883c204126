use crate::{Layout, PromptTemplate, Readout};

/// How questions become prompts. Each setting but the limit can change the answers.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DecideOptions {
    /// How an answer is read.
    pub readout: Readout,
    /// The order of a prompt's parts.
    pub layout: Layout,
    /// Averages log-probabilities over up to this many rotations of the options, which cancels the
    /// bias of position.
    pub rotations: usize,
    /// The wording.
    pub template: PromptTemplate,
    /// The most tokens that a request's prompts may have, counting shared ones once.
    pub max_request_tokens: usize,
    /// As bits, which keeps the options `Eq`.
    pub(crate) min_probability: u64,
}

impl Default for DecideOptions {
    fn default() -> Self {
        Self {
            readout: Readout::default(),
            layout: Layout::default(),
            rotations: 1,
            template: PromptTemplate::default(),
            max_request_tokens: furcate_core::DEFAULT_MAX_REQUEST_TOKENS,
            min_probability: 0,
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

    /// Marks the answers whose probability is below this as [unsure](crate::Answer::unsure).
    #[must_use]
    pub fn with_min_probability(self, probability: f64) -> Self {
        Self {
            min_probability: probability.to_bits(),
            ..self
        }
    }

    /// The probability below which an answer is unsure. By default, zero.
    pub fn min_probability(&self) -> f64 {
        f64::from_bits(self.min_probability)
    }

    /// Sets the wording.
    #[must_use]
    pub fn with_template(self, template: PromptTemplate) -> Self {
        Self { template, ..self }
    }
}
