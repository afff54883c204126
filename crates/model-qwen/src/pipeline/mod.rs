//! Pipeline parallelism: one model as a chain of *stages*, each with a range of its layers.
//!
//! The engine's process holds a [`Pipeline`], which has no weights. It sends each pass as a message
//! through a [`Link`] to the first [`Stage`], each stage hands its rows on to the next, and the last
//! one answers. A cut between layers reorders no sum, so the bits are those of one device.
//!
//! The stages keep the states. The pipeline knows a state by an id and by its tokens, from which it
//! computes the state again if the stages lose it.

mod connection;
mod decoder;
mod forward;
mod link;
mod local;
mod message;
mod placement;
mod reads;
mod split;
mod stage;
mod state;
mod wire_error;

pub(crate) use self::decoder::{Hosts, Pipeline, StagePlan};
pub use self::link::Link;
pub(crate) use self::message::Assignment;
pub use self::placement::{Placement, StagePlace};
pub(crate) use self::split::{LayerSizes, split_layers};
pub use self::stage::Stage;
