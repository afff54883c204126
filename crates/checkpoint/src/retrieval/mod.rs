//! What a checkpoint's files say about embedding and reranking.

mod folder;
mod gguf;
mod modules;

use std::collections::BTreeMap;

use furcate_core::Token;
use furcate_retrieval::{ChatFraming, Layer, RerankPrompt};
pub use furcate_retrieval::{Embedder, FinalNorm, PoolingMode, Reranker};

pub use self::folder::read_folder;
pub use self::gguf::read_gguf;
pub(crate) use self::modules::{MODULES, companion_files};

/// The matrix of a sequence classifier, with a row for each label.
pub const CLASSIFIER: &str = "score.weight";
/// Its bias, which few have.
pub const CLASSIFIER_BIAS: &str = "score.bias";

/// The recipe, without what needs the model's own weights. The default is a plain language model's.
#[derive(Clone, Debug, Default)]
pub struct Recipe {
    /// It has none unless the model is an embedder.
    pub modes: Vec<PoolingMode>,
    /// Only a reranker has one.
    pub head: Option<ScoreHead>,
    skips_prompt: bool,
    /// By default, vectors are only scaled to unit length.
    layers: Option<Vec<Layer>>,
    prompts: BTreeMap<String, String>,
    default_prompt: Option<String>,
    chat: Option<ChatFraming>,
    /// Whether a text gets none of the tokenizer's special tokens.
    skips_special_tokens: bool,
    /// It replaces the tokenizer's closing tokens.
    closing: Option<Token>,
    rerank_prompt: Option<RerankPrompt>,
    gives_logits: bool,
    max_tokens: Option<usize>,
    dimensions: Option<usize>,
}

/// What a document's logit is: one row of a matrix times the last hidden state, less another's.
#[derive(Clone, Copy, Debug)]
pub struct ScoreHead {
    /// Whether the matrix is [`CLASSIFIER`]. Otherwise it is the output layer.
    pub is_classifier: bool,
    /// The row that speaks for a document.
    pub yes: usize,
    /// The row that speaks against it.
    pub no: Option<usize>,
}

impl Recipe {
    /// Gives `embedder` what the files say.
    pub fn apply_to_embedder(&self, embedder: &mut Embedder) {
        if !self.modes.is_empty() {
            embedder.pooler.modes = self.modes.clone();
        }
        if let Some(layers) = &self.layers {
            embedder.layers = layers.clone();
        }
        if self.skips_special_tokens {
            embedder.opening.clear();
            embedder.closing.clear();
        }
        if let Some(token) = self.closing {
            embedder.closing = vec![token];
        }
        embedder.pools_prompt = !self.skips_prompt;
        embedder.prompts = self.prompts.clone();
        embedder.default_prompt = self.default_prompt.clone();
        embedder.chat = self.chat.clone();
        embedder.default_dimensions = self.dimensions;
        embedder.max_tokens = embedder
            .max_tokens
            .min(self.max_tokens.unwrap_or(usize::MAX));
    }

    /// Gives `reranker` what the files say, if they are a reranker's.
    pub fn apply_to_reranker(&self, reranker: &mut Reranker) {
        if self.head.is_none() {
            return;
        }
        if let Some(prompt) = &self.rerank_prompt {
            reranker.prompt = prompt.clone();
            reranker.default_instruction = self.default_prompt.clone();
        }
        reranker.has_sigmoid = !self.gives_logits;
        reranker.max_tokens = reranker
            .max_tokens
            .min(self.max_tokens.unwrap_or(usize::MAX));
    }
}

impl ScoreHead {
    /// The head of a classifier with these labels. Of two, the second is the good one unless the
    /// first is named so.
    fn of_classifier(label_count: usize, first_label: &str) -> furcate_core::Result<Self> {
        let is_first_good = ["yes", "true", "relevant"].contains(&&*first_label.to_lowercase());
        let (yes, no) = match label_count {
            1 => (0, None),
            2 if is_first_good => (0, Some(1)),
            2 => (1, Some(0)),
            _ => {
                let what = format!("reranking with a classifier of {label_count} labels");
                return Err(crate::settings::unsupported(
                    what,
                    "use one with one or two",
                ));
            }
        };
        Ok(Self {
            is_classifier: true,
            yes,
            no,
        })
    }
}
