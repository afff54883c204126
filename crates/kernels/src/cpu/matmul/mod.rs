//! The CPU's matmuls: activations times packed weights.
//!
//! A matmul goes through four stages:
//! 1. [`packed`] lays the weights out once, when the model loads.
//! 2. [`activations`] rounds the rows, and lays them out as the kernel reads them.
//! 3. [`schedule`] cuts the matmul into tasks for the thread pool.
//! 4. [`dispatch`] picks the kernel for each task, from [`vector`], [`winograd`] or [`amx`].
//!
//! | Word | Meaning |
//! |---|---|
//! | line | A cache line, which is also one vector of 16 lanes |
//! | panel | The weights of 16 outputs, one in each lane |
//! | chunk | 256 inputs. Kernels go through the inputs a chunk at a time |
//! | block | 32 inputs, which in quantized weights share a scale |
//! | step | The inputs that one line of a panel holds: four for int8, two for 16-bit weights |
//! | code | A quantized weight, before its scale |
//! | tile | The rows whose sums a kernel keeps in registers |

mod accumulate;
mod activations;
mod amx;
mod codes;
mod dequantize;
mod dispatch;
pub(super) mod float;
mod formats;
mod kernel;
mod layout;
mod packed;
pub(super) mod prefetch;
pub(super) mod rounding;
mod scales;
mod schedule;
pub(super) mod tile;
mod vector;
mod winograd;
mod work_items;

pub use self::packed::PackedWeights;
pub(super) use self::schedule::{Matmul, run_matmuls};
