//! The one loop that uses tile registers: two tiles of rows by two tiles of weights.

use crate::cpu::isa::tiles::{Sign, TILE_ROWS, Tile, Tiles};
use crate::cpu::isa::{Line, Simd, Words};
use crate::cpu::matmul::tile::CHUNK;

/// The panels that AMX's kernels take at once.
pub const PANELS: usize = 2;
/// The inputs that one tile instruction takes, which are a line of bytes. Here that is a *step*.
pub const STEP_INPUTS: usize = size_of::<Line>();
/// The steps of a whole chunk.
pub const CHUNK_STEPS: usize = CHUNK / STEP_INPUTS;
/// The rows of int8 activations that one square has sums for.
pub const SQUARE_ROWS: usize = 2 * TILE_ROWS;

/// Integer sums, as `square[tile of rows][tile of weights]`.
pub type Square = [[Tile; 2]; 2];
const SQUARE_LINES: usize = size_of::<Square>() / size_of::<Line>();

/// Bytes that give a tile for each step.
#[derive(Clone, Copy)]
pub struct Operand<'a> {
    lines: &'a [Line],
    sign: Sign,
}

impl<'a> Operand<'a> {
    pub fn signed(lines: &'a [Line]) -> Self {
        Self {
            lines,
            sign: Sign::Signed,
        }
    }

    pub fn unsigned(lines: &'a [Line]) -> Self {
        Self {
            lines,
            sign: Sign::Unsigned,
        }
    }
}

/// What a square is the matmul of. Each step takes one line of each row, and 16 lines of weights.
#[derive(Clone, Copy)]
pub struct Operands<'a> {
    pub first_rows: Operand<'a>,
    /// Without these, the second half of the square is left as it is.
    pub second_rows: Option<Operand<'a>>,
    /// The lines from one row to the next.
    pub row_stride: usize,
    pub weights: [Operand<'a>; 2],
    pub steps: usize,
}

/// Hides whether AMX or its model runs, so that the kernels around this loop are compiled once.
pub trait SquareMatmul {
    /// Replaces `square` by the matmul of the operands.
    fn multiply_square(&mut self, operands: &Operands, square: &mut Square);
}

// What each of the eight tile registers holds.
const FIRST_BY_LEFT: usize = 0;
const FIRST_BY_RIGHT: usize = 1;
const SECOND_BY_LEFT: usize = 2;
const SECOND_BY_RIGHT: usize = 3;
const FIRST_ROWS: usize = 4;
const SECOND_ROWS: usize = 5;
const LEFT_WEIGHTS: usize = 6;
const RIGHT_WEIGHTS: usize = 7;

impl<T: Tiles> SquareMatmul for T {
    fn multiply_square(&mut self, operands: &Operands, square: &mut Square) {
        let Operands {
            first_rows,
            second_rows,
            row_stride,
            weights: [left, right],
            steps,
        } = *operands;
        self.zero::<FIRST_BY_LEFT>();
        self.zero::<FIRST_BY_RIGHT>();
        self.zero::<SECOND_BY_LEFT>();
        self.zero::<SECOND_BY_RIGHT>();
        for step in 0..steps {
            self.load::<FIRST_ROWS>(&first_rows.lines[step..], row_stride);
            self.load::<LEFT_WEIGHTS>(&left.lines[step * TILE_ROWS..], 1);
            self.multiply::<FIRST_BY_LEFT, FIRST_ROWS, LEFT_WEIGHTS>(first_rows.sign, left.sign);
            self.load::<RIGHT_WEIGHTS>(&right.lines[step * TILE_ROWS..], 1);
            self.multiply::<FIRST_BY_RIGHT, FIRST_ROWS, RIGHT_WEIGHTS>(first_rows.sign, right.sign);
            if let Some(Operand { lines, sign }) = second_rows {
                self.load::<SECOND_ROWS>(&lines[step..], row_stride);
                self.multiply::<SECOND_BY_LEFT, SECOND_ROWS, LEFT_WEIGHTS>(sign, left.sign);
                self.multiply::<SECOND_BY_RIGHT, SECOND_ROWS, RIGHT_WEIGHTS>(sign, right.sign);
            }
        }
        self.store::<FIRST_BY_LEFT>(&mut square[0][0]);
        self.store::<FIRST_BY_RIGHT>(&mut square[0][1]);
        if second_rows.is_some() {
            self.store::<SECOND_BY_LEFT>(&mut square[1][0]);
            self.store::<SECOND_BY_RIGHT>(&mut square[1][1]);
        }
    }
}

/// Cuts `count` squares from the front of some spare lines, and returns the rest too.
pub fn split_squares(spare: &mut [Line], count: usize) -> (&mut [Square], &mut [Line]) {
    let (squares, rest) = spare.split_at_mut(count * SQUARE_LINES);
    (bytemuck::cast_slice_mut(squares), rest)
}

/// The sums of one of a square's 32 rows with one of its two tiles of weights.
#[inline(always)]
pub fn row_sums<S: Simd>(simd: S, square: &Square, row: usize, weight_tile: usize) -> Words<S> {
    simd.line(&square[row / TILE_ROWS][weight_tile][row % TILE_ROWS])
}
