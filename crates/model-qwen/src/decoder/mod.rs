//! The one decoder that every family is a variation of.

mod attention;
mod context;
mod delta_net;
mod draft;
mod expert_stack;
mod forward;
mod head_trial;
mod indexer;
mod key_shift;
mod layer;
mod linear;
mod loader;
mod measure;
mod mlp;
mod model;
mod mtp_head;
mod ngram_table;
mod ngrams;
mod residual;
mod state;
mod storage;
mod weights;

pub(crate) use self::draft::Draft;
pub(crate) use self::head_trial::TRIAL_TEXT;
#[cfg(feature = "unstable-training")]
pub(crate) use self::measure::output;
pub(crate) use self::measure::{Sizes, final_norm, measure};
pub(crate) use self::model::Decoder;
pub(crate) use self::state::DecoderState;
#[cfg(feature = "unstable-training")]
pub(crate) use self::weights::EMBEDDING;
