//! What a checkpoint says about how its model was trained to answer questions.
//!
//! `furcate-checkpoint` fills these types in, and a model hands them on in [`ModelInfo`]. They only
//! join furcate's own crates, and promise no stability.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use furcate_core::{ModelInfo, Opaque};

/// A decision model's prompts, and how its answers are read.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Format {
    /// Whose conventions the template follows.
    pub dialect: PromptDialect,
    /// The Jinja template of its prompts.
    pub template: String,
    /// Whether the template gives only a user's message, for the chat template to wrap.
    pub is_message: bool,
    /// Variables of the template, such as `eos_token`, with their values.
    pub special_tokens: Vec<(String, String)>,
    /// The options' labels, by the type of question, where they are not the dialect's default ones.
    pub labels: BTreeMap<String, Vec<String>>,
    /// By the type of question, which may be followed by a dot and a range of option counts.
    pub temperatures: BTreeMap<String, f64>,
    /// What is added to the logit of a level of a `score` question.
    pub level_biases: BTreeMap<ScaleLevel, f64>,
    /// Whether a `noul` lists true before false.
    pub true_first: bool,
    /// The head that scores the options. Without one, the logits of the labels are read.
    pub head: Option<Head>,
}

// The loaders refuse NaN, so every format equals itself.
impl Eq for Format {}

impl Format {
    /// The value for `ModelInfo::decision`.
    pub fn into_opaque(self: Arc<Self>) -> Opaque {
        Opaque::new(self)
    }

    /// The format of a model, if it is a decision model.
    pub(crate) fn of_model(info: &ModelInfo) -> Option<Arc<Self>> {
        info.decision.as_ref()?.downcast()
    }
}

/// Whose conventions a template follows. All but the first are llama.cpp's types of decision model.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PromptDialect {
    /// transformers' `decision` pipeline.
    #[default]
    Transformers,
    /// Its labels are the letters of both cases.
    OpenJev,
    /// It reads a choice in both orders, and a `noul` on a scale of ratings.
    Lev,
    /// It has a pointer head, which compares each option's hidden state with the prompt's last one.
    Kev,
    /// Each of its prompts lists all the questions.
    Nimble,
    /// It has no conventions beyond llama.cpp's common ones.
    PplxDecider,
    /// It is given objects and arrays as JSON text.
    H2oLightning,
}

/// One level of a scale.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ScaleLevel {
    /// How many levels the scale has.
    pub level_count: usize,
    /// Which of them this is, from zero.
    pub index: usize,
}

/// A linear layer on the last hidden state, after its RMS norm.
#[derive(Clone, Default, PartialEq)]
pub struct Head {
    /// A row for each output, with the norm's weight multiplied in.
    pub weights: Vec<f32>,
    /// One for each output.
    pub biases: Vec<f32>,
    /// The norm's epsilon.
    pub epsilon: f32,
    /// The output of the first option, by the type of question. A pointer head has none.
    pub first_outputs: BTreeMap<String, usize>,
    /// Bounds the outputs by a tanh of this height.
    pub soft_cap: Option<f64>,
}

impl fmt::Debug for Head {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Head")
            .field("outputs", &self.biases.len())
            .finish_non_exhaustive()
    }
}
