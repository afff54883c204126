//! What a checkpoint says about how it was trained to answer questions. It promises no stability.

#![allow(missing_docs, reason = "it only joins furcate's own crates")]

use std::collections::BTreeMap;
use std::fmt;

/// A decision model's prompts, and how its answers are read.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Format {
    pub dialect: Dialect,
    /// Its Jinja template of whole prompts.
    pub template: String,
    /// Whether the template gives only a user's message, for the chat template to wrap.
    pub is_message: bool,
    /// Variables of the template such as `eos_token`.
    pub special_tokens: Vec<(String, String)>,
    /// The options' labels, by the type of question, where the dialect's own do not serve.
    pub labels: BTreeMap<String, Vec<String>>,
    /// By the type of question, which may be followed by a dot and a range of option counts.
    pub temperatures: BTreeMap<String, f64>,
    /// What is added to a level's score, by the count of levels and the level.
    pub level_biases: BTreeMap<(usize, usize), f64>,
    /// Whether a `noul` lists true before false.
    pub true_first: bool,
    /// Without one, the logits of the labels are read.
    pub head: Option<Head>,
}

// Loaders refuse NaN.
impl Eq for Format {}

/// Whose conventions the template follows. All but the first are llama.cpp's types.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Dialect {
    #[default]
    Transformers,
    OpenJev,
    Lev,
    Kev,
    Nimble,
    PplxDecider,
    H2oLightning,
}

/// A linear layer on the last hidden state, after its RMS norm.
#[derive(Clone, Default, PartialEq)]
pub struct Head {
    /// A row for each output, with the norm's weight multiplied in.
    pub weights: Vec<f32>,
    pub biases: Vec<f32>,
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
