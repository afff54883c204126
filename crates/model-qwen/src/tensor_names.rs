//! The names of tensors that several modules look for, as transformers has them without `model.`.

pub(crate) const EMBEDDING: &str = "embed_tokens.weight";
pub(crate) const LM_HEAD: &str = "lm_head.weight";
/// The start of the name of every tensor of an MTP head.
pub(crate) const MTP_PREFIX: &str = "mtp.";
/// The start of the names of the tensors in an MTP head's one layer.
pub(crate) const MTP_LAYER_PREFIX: &str = "mtp.layers.0.";
