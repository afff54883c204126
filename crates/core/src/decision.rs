//! What a checkpoint says about how it was trained to answer questions. It promises no stability.

pub use furcate_forest::decision::{Dialect, Format, Head};

pub use crate::text::marked::{MarkedPrompt, MarkedTemplate, MarkedTokens, SharedStart};
