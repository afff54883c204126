#![doc = include_str!("../README.md")]

mod any;
pub mod conformance;
#[doc(hidden)]
pub mod decision;
mod draft;
mod error;
mod forest;
mod generation;
mod job;
pub mod json;
mod limits;
mod logits;
mod model;
mod named;
pub mod pass;
pub mod random;
mod read;
#[doc(hidden)]
pub mod spelling;
mod store;
mod text;
pub mod toy;
mod trie;

pub use any::{AnyModel, AnyState, erase};
pub use draft::DraftModel;
pub use error::{Error, ErrorDetail, ErrorKind, Result};
pub use forest::{Forest, KeepId, Node, Output, ReadId};
pub use generation::{
    Completion, Decoding, Detail, Draw, Finish, Guide, Parts, Piece, Prediction, Predictions,
    Sampling, Speculation, StopRules, TokenReads, TokenSet, ToolCall,
};
pub use job::{Job, Usage, run};
pub use limits::{
    DEFAULT_MAX_REQUEST_TOKENS, DEFAULT_PASS_TOKENS, check_request_bytes, check_request_tokens,
    check_text_length,
};
pub use model::{Allocation, GpuUsage, Model, ModelInfo, State, Token};
pub use read::{Read, Reading};
pub use store::{Lookup, SharedStore, StateStore};
pub use text::{
    Chat, ChatTemplate, Input, Message, Prompt, TextTemplate, TokenPrefix, Tokenizer, decode_text,
};
pub use trie::{Cursor, Path, PathRead, Trie, TrieJob, common_length};
