//! The one loop that uses tile registers: two tiles of rows by two of weights.

use crate::cpu::isa::tiles::{Sign, TILE_ROWS, Tile, Tiles};
use crate::cpu::isa::{Line, Simd, Words};

/// The inputs of one step: a line of bytes.
pub(super) const STEP_INPUTS: usize = size_of::<Line>();

/// For each tile of rows, the sums with each tile of weights.
pub(super) type Square = [[Tile; 2]; 2];
pub(super) const SQUARE_LINES: usize = size_of::<Square>() / size_of::<Line>();

/// A tile for each step.
#[derive(Clone, Copy)]
pub(super) struct Operand<'a> {
    pub lines: &'a [Line],
    pub sign: Sign,
}

/// Rows have a line for each step, and weights have 16.
#[derive(Clone, Copy)]
pub(super) struct Operands<'a> {
    pub first_rows: Operand<'a>,
    /// Without these, the second half of the sums is left as it is.
    pub second_rows: Option<Operand<'a>>,
    /// The lines from one row to the next.
    pub row_stride: usize,
    pub weights: [Operand<'a>; 2],
    pub steps: usize,
}

/// Hides which [`Tiles`] run, so that the code around the loop is compiled once.
pub(super) trait Multiplier {
    fn multiply(&mut self, operands: &Operands, sums: &mut Square);
}

// Registers 0 to 3 hold the sums, 4 and 5 the rows, and 6 and 7 the weights.
impl<T: Tiles> Multiplier for T {
    fn multiply(&mut self, operands: &Operands, sums: &mut Square) {
        let Operands {
            first_rows,
            second_rows,
            row_stride,
            weights: [left, right],
            steps,
        } = *operands;
        self.zero::<0>();
        self.zero::<1>();
        self.zero::<2>();
        self.zero::<3>();
        for step in 0..steps {
            self.load::<4>(&first_rows.lines[step..], row_stride);
            self.load::<6>(&left.lines[step * TILE_ROWS..], 1);
            Tiles::multiply::<0, 4, 6>(self, first_rows.sign, left.sign);
            self.load::<7>(&right.lines[step * TILE_ROWS..], 1);
            Tiles::multiply::<1, 4, 7>(self, first_rows.sign, right.sign);
            if let Some(second_rows) = second_rows {
                self.load::<5>(&second_rows.lines[step..], row_stride);
                Tiles::multiply::<2, 5, 6>(self, second_rows.sign, left.sign);
                Tiles::multiply::<3, 5, 7>(self, second_rows.sign, right.sign);
            }
        }
        self.store::<0>(&mut sums[0][0]);
        self.store::<1>(&mut sums[0][1]);
        if second_rows.is_some() {
            self.store::<2>(&mut sums[1][0]);
            self.store::<3>(&mut sums[1][1]);
        }
    }
}

/// Cuts `count` squares from the front of some spare lines.
pub(super) fn split_squares(spare: &mut [Line], count: usize) -> (&mut [Square], &mut [Line]) {
    let (squares, rest) = spare.split_at_mut(count * SQUARE_LINES);
    (bytemuck::cast_slice_mut(squares), rest)
}

/// The sums of one of a square's 32 rows with one of its tiles of weights.
#[inline(always)]
pub(super) fn sums_of<S: Simd>(simd: S, square: &Square, row: usize, weights: usize) -> Words<S> {
    simd.line(&square[row / TILE_ROWS][weights][row % TILE_ROWS])
}
