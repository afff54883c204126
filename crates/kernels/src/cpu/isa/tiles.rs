//! Tile registers as Intel's AMX has them, and a model of them in plain code that runs anywhere.

use bytemuck::{cast_slice, cast_slice_mut};

use super::vector::{LANES, Line};

/// The rows of a tile. Each is a cache line.
pub const TILE_ROWS: usize = 16;
pub const TILE_REGISTERS: usize = 8;

/// The contents of a tile register, which are one of three things:
/// - activations: 16 rows of 64 bytes;
/// - weights: 16 lines, each with 4 inputs for each of 16 outputs;
/// - sums: 16 rows of 16 int32.
pub type Tile = [Line; TILE_ROWS];

/// How the bytes of a tile are read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sign {
    Signed,
    Unsigned,
}

/// Eight tile registers, which are named by their numbers.
pub trait Tiles {
    fn zero<const TILE: usize>(&mut self);

    /// Loads every `stride`th line.
    fn load<const TILE: usize>(&mut self, lines: &[Line], stride: usize);

    fn store<const TILE: usize>(&mut self, tile: &mut Tile);

    /// Adds the matmul of two tiles of bytes to a tile of int32.
    fn multiply<const SUMS: usize, const X: usize, const WEIGHTS: usize>(
        &mut self,
        x_sign: Sign,
        weight_sign: Sign,
    );
}

/// Does what the instructions do, slowly, so that their kernels are tested on any machine.
#[derive(Default)]
pub struct TileModel(Box<[Tile; TILE_REGISTERS]>);

impl Tiles for TileModel {
    fn zero<const TILE: usize>(&mut self) {
        self.0[TILE] = Tile::default();
    }

    fn load<const TILE: usize>(&mut self, lines: &[Line], stride: usize) {
        self.0[TILE] = std::array::from_fn(|row| lines[row * stride]);
    }

    fn store<const TILE: usize>(&mut self, tile: &mut Tile) {
        *tile = self.0[TILE];
    }

    fn multiply<const SUMS: usize, const X: usize, const WEIGHTS: usize>(
        &mut self,
        x_sign: Sign,
        weight_sign: Sign,
    ) {
        // The processor faults if an instruction names a register twice.
        assert!(SUMS != X && SUMS != WEIGHTS && X != WEIGHTS);
        let x = widen(&self.0[X], x_sign);
        let weights = widen(&self.0[WEIGHTS], weight_sign);
        add_matmul(&mut self.0[SUMS], &x, &weights);
    }
}

/// For each row of a tile and each of its words, the word's four bytes.
type Widened = [[[i32; 4]; LANES]; TILE_ROWS];

fn widen(tile: &Tile, sign: Sign) -> Widened {
    let mut widened = Widened::default();
    let numbers = widened.as_flattened_mut().as_flattened_mut();
    for (number, &byte) in numbers.iter_mut().zip(cast_slice::<Line, u8>(tile)) {
        *number = match sign {
            Sign::Signed => byte.cast_signed().into(),
            Sign::Unsigned => byte.into(),
        };
    }
    widened
}

fn add_matmul(sums: &mut Tile, x: &Widened, weights: &Widened) {
    let sums: &mut [[i32; LANES]] = cast_slice_mut(sums);
    for (row_sums, row) in sums.iter_mut().zip(x) {
        for (x, weight_line) in row.iter().zip(weights) {
            for (sum, w) in row_sums.iter_mut().zip(weight_line) {
                *sum = sum.wrapping_add(x[0] * w[0] + x[1] * w[1] + x[2] * w[2] + x[3] * w[3]);
            }
        }
    }
}

/// Whether `tiles` give the model's sums for every pair of signs. AMX is used only if they do.
#[cfg(any(test, all(target_arch = "x86_64", target_os = "linux")))]
pub fn agree_with_model(tiles: &mut impl Tiles) -> bool {
    fn trial(tiles: &mut impl Tiles) -> Vec<u8> {
        let mut lines = [Line::default(); 2 * TILE_ROWS];
        for (word, index) in cast_slice_mut::<Line, u64>(&mut lines).iter_mut().zip(0..) {
            *word = furcate_forest::random::mix(0, index);
        }
        tiles.load::<4>(&lines, 2);
        tiles.load::<6>(&lines[1..], 1);
        let mut results = Vec::new();
        for x_sign in [Sign::Signed, Sign::Unsigned] {
            tiles.zero::<0>();
            for weight_sign in [Sign::Signed, Sign::Unsigned] {
                let mut sums = Tile::default();
                tiles.multiply::<0, 4, 6>(x_sign, weight_sign);
                tiles.store::<0>(&mut sums);
                results.extend_from_slice(cast_slice(&sums));
            }
        }
        results
    }
    trial(tiles) == trial(&mut TileModel::default())
}

#[test]
fn tiles_that_mix_up_signs_fail_the_trial() {
    struct AlwaysSigned(TileModel);
    impl Tiles for AlwaysSigned {
        fn zero<const TILE: usize>(&mut self) {
            self.0.zero::<TILE>();
        }
        fn load<const TILE: usize>(&mut self, lines: &[Line], stride: usize) {
            self.0.load::<TILE>(lines, stride);
        }
        fn store<const TILE: usize>(&mut self, tile: &mut Tile) {
            self.0.store::<TILE>(tile);
        }
        fn multiply<const S: usize, const X: usize, const W: usize>(&mut self, x: Sign, _: Sign) {
            self.0.multiply::<S, X, W>(x, Sign::Signed);
        }
    }
    assert!(agree_with_model(&mut TileModel::default()));
    assert!(!agree_with_model(&mut AlwaysSigned(TileModel::default())));
}
