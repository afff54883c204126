#![doc = include_str!("../README.md")]

mod generation;
#[doc(hidden)]
pub mod image;
pub mod json;
#[doc(hidden)]
pub mod spelling;
pub mod step;
mod text;
#[doc(hidden)]
pub mod thread;

pub use furcate_forest::{
    Allocation, AnyModel, AnyState, Cursor, DEFAULT_MAX_REQUEST_TOKENS, DEFAULT_PASS_TOKENS,
    DraftModel, Draw, Error, ErrorDetail, ErrorKind, FIRST_IMAGE_TOKEN, Forest, GpuUsage, Job,
    KeepId, Lookup, Model, ModelInfo, Node, Output, Path, PathRead, Prediction, RUN_ALIGNMENT,
    Read, ReadId, Reading, Result, Sampling, SharedStore, State, StateCodec, StateReader,
    StateStore, Token, TokenSet, Trie, TrieJob, Usage, check_request_bytes, check_request_tokens,
    common_length, conformance, erase, pass, random, run, toy,
};
#[doc(hidden)]
pub use furcate_forest::{Opaque, named_enum};
#[doc(hidden)]
pub use generation::PartLengths;
pub use generation::{
    CallEvent, Completion, Decoding, Detail, Finish, Guide, Parts, Piece, Predictions, Speculation,
    StopRules, TokenReads, ToolCall,
};
pub use image::Image;
#[doc(hidden)]
pub use text::check_text_length;
pub use text::{
    Chat, ChatTemplate, Input, Message, Prompt, TextTemplate, TokenPrefix, Tokenizer, decode_text,
};
