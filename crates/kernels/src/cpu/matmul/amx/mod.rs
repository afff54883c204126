//! The integer matmuls on AMX's tile registers.
//!
//! Tiles multiply bytes, so a number of 16 bits becomes two *planes*: its low bytes and its high
//! ones. A chunk of weights is unpacked into planes once, and all rows pass over it. The integer sums
//! are those of the vector kernels, and are scaled in f32 by the same functions. So the bits are the
//! same, and a matmul can choose between the two by its number of rows.
//!
//! Each kernel multiplies two tiles of rows by two of weights, for a *square* of four tiles of sums:
//!
//! | Weights | The two tiles of rows | The two tiles of weights |
//! |---|---|---|
//! | int16 | The planes of 16 rows | The planes of a panel |
//! | K-quants | 32 rows | The planes of a panel's codes times their integer scales |
//! | A float scale a block | 32 rows | A panel's even and odd blocks, each beside zeros |
//! | Those of `--quantize` | 32 rows | Two panels |

pub mod block_quant;
pub mod bounded;
pub mod int16;
pub mod k_quant;
mod planes;
pub mod rows;
pub mod square;
