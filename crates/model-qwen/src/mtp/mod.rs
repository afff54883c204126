//! Finds a model's multi-token-prediction (MTP) head. The decoder loads and runs it.

pub(crate) mod fitted;
mod source;
mod vocabulary;

pub(crate) use self::source::{MtpNorms, MtpSource, WRONG_HEAD_REMEDY, missing_head};
