//! What furcate's crates share: the forest forward pass, resumable jobs, and text handling.
//!
//! A [`Model`] evaluates a [`Forest`] of token spans. Each span hangs from a saved [`State`] or
//! from an earlier span, and sees only its ancestors.
//!
//! ```
//! use furcate_core::{Forest, Model, Read, toy::ToyModel};
//!
//! let model = ToyModel::default();
//! let mut forest = Forest::new();
//! let root = forest.root(model.empty_state());
//! let text = forest.extend(root, &[1, 2, 3]);
//! let question = forest.extend(text, &[4]);
//! let answer = forest.read_last(question, Read::LogProbs(vec![7, 8]));
//! let output = model.forward(forest)?;
//! assert_eq!(output.reading(answer).values.len(), 2);
//! # Ok::<(), furcate_core::Error>(())
//! ```

pub mod conformance;
mod draft;
mod error;
mod forest;
mod generation;
mod job;
pub mod json;
mod limits;
mod model;
mod named;
pub mod pass;
pub mod random;
mod read;
mod store;
mod text;
pub mod toy;
mod trie;

pub use draft::DraftModel;
pub use error::{Error, ErrorKind, Result};
pub use forest::{Forest, KeepId, Node, Output, ReadId};
pub use generation::{Completion, Decoding, Draw, Finish, Piece, Sampling, Speculation, StopRules};
pub use job::{Job, Usage, run};
pub use limits::{
    DEFAULT_MAX_REQUEST_TOKENS, DEFAULT_PASS_TOKENS, check_request_bytes, check_request_tokens,
};
pub use model::{Allocation, GpuUsage, Model, ModelInfo, State, Token};
pub use read::{Read, Reading};
pub use store::{Lookup, SharedStore, StateStore};
pub use text::{
    Chat, ChatTemplate, Input, Message, Prompt, TextTemplate, TokenPrefix, Tokenizer, decode_text,
};
pub use trie::{Cursor, Path, PathRead, Trie, TrieJob, common_length};
