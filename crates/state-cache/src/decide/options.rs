use furcate_core::named_enum;

use super::PromptTemplate;

named_enum! {
    /// How an answer is read from the model.
    pub enum Readout {
        /// Lists the options under the labels A, B, …, and reads the labels' probabilities.
        #[default]
        Label = "label",
        /// Reads the probability of each option's own words. Small models do best with this.
        Likelihood = "likelihood",
        /// Proposes each option, and reads how much likelier yes is than no.
        Verify = "verify",
    }
}

named_enum! {
    /// The order of a prompt's parts.
    pub enum Layout {
        /// The text, the question, then its options.
        #[default]
        QuestionFirst = "default",
        /// The options before the question, so that a list that questions share is computed once.
        OptionsFirst = "options-first",
        /// The text after the question, so that texts share that. Each question reads the text anew.
        TextLast = "text-last",
    }
}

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
}

impl Default for DecideOptions {
    fn default() -> Self {
        Self {
            readout: Readout::default(),
            layout: Layout::default(),
            rotations: 1,
            template: PromptTemplate::default(),
            max_request_tokens: furcate_core::DEFAULT_MAX_REQUEST_TOKENS,
        }
    }
}
