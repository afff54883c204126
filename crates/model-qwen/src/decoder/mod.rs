//! The one decoder that every family is a variation of.
//!
//! Start with `forward`, which has the forward pass, and then `layer`. Each block of a layer has a
//! file of its own, with its weights, how they are loaded, and what it computes.

mod adapters;
mod attention;
mod context;
mod delta_net;
mod draft;
mod expert_weights;
mod forward;
mod hidden;
mod image_spans;
mod images;
mod indexer;
mod key_shift;
mod layer;
mod linear;
mod load;
mod measure;
mod mlp;
mod model;
mod moe;
mod mtp_head;
mod mtp_norms;
mod mtp_prefill;
mod ngram_table;
mod ngrams;
mod pass;
mod read_out;
mod reduced_vocabulary;
mod residual;
mod state;
mod stored;
#[cfg(test)]
mod tests;
mod tower;
mod weights;

pub(crate) use self::draft::{DraftState, DraftStep};
pub(crate) use self::hidden::StageOutput;
pub(crate) use self::measure::{
    WeightSizes, check_and_measure, final_norm_weight, layer_sizes, lm_head_view,
};
pub(crate) use self::model::{Decoder, StateSharing};
pub(crate) use self::state::DecoderState;
pub(crate) use self::tower::check_tower;
