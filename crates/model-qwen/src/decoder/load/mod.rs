//! Loading weights, in two halves.
//!
//! A [`TensorReader`] finds tensors by name and shape, and undoes what converters did to them. A
//! [`Loader`] puts what it finds into a [`Storage`]. Only the second half is generic, and so compiled
//! once for each back end. Keep logic in the first.

mod experts;
mod loader;
mod reader;
mod storage;

pub(super) use self::experts::{ExpertPart, ExpertsSource};
pub(super) use self::loader::{Linear, Loader};
pub(super) use self::reader::{TensorReader, load_error};
pub(super) use self::storage::{ByteCounter, Storage, size_in_memory};
