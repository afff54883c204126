#![doc = include_str!("../README.md")]

mod any;
mod codec;
pub mod conformance;
mod draft;
mod error;
mod flatten;
mod forest;
mod info;
mod job;
mod limits;
mod logits;
mod model;
mod named;
mod opaque;
mod output;
pub mod pass;
pub mod random;
mod read;
mod reading;
mod sampling;
mod state;
mod store;
mod token;
pub mod toy;
mod trie;

pub use any::{AnyModel, AnyState, erase};
pub use codec::{RUN_ALIGNMENT, StateCodec, StateReader};
pub use draft::DraftModel;
pub use error::{Error, ErrorDetail, ErrorKind, Result};
pub use forest::{Forest, Node};
pub use info::{GpuUsage, ModelInfo};
pub use job::{Job, Usage, run};
pub use limits::{
    DEFAULT_MAX_REQUEST_TOKENS, DEFAULT_PASS_TOKENS, check_request_bytes, check_request_tokens,
};
pub use model::Model;
#[doc(hidden)]
pub use opaque::Opaque;
pub use output::{KeepId, Output, ReadId};
pub use read::Read;
pub use reading::Reading;
#[doc(hidden)]
pub use sampling::Sampler;
pub use sampling::{Draw, Sampling};
pub use state::{Allocation, State};
pub use store::{Lookup, Prediction, SharedStore, StateStore};
pub use token::{FIRST_IMAGE_TOKEN, Token, TokenSet, common_length};
pub use trie::{Cursor, Path, PathRead, Trie, TrieJob};
