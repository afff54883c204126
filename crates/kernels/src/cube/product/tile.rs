//! The shape of one cube's work. It decides the speed, and never a bit of the result.

use crate::cube::abilities::{Abilities, TensorCores};
use crate::cube::team::{LANES, TEAM_BYTES, UNITS};
use crate::quantized::BLOCK;

/// The rows and columns of each tile, smallest first. The first streams weights for a few rows.
const FOR_TENSOR_CORES: &[[usize; 2]] = &[[8, 16], [32, 32], [64, 64], [128, 128]];
const FOR_SCALARS: &[[usize; 2]] = &[[8, 16], [64, 32]];
/// More sums than this in one subgroup's matrices spill from its registers.
const MOST_MATRICES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::cube) struct Tile {
    pub rows: usize,
    pub columns: usize,
    /// The inputs that are in shared memory at once.
    pub depth: usize,
    pub tensor_cores: Option<TensorCores>,
    pub plane: usize,
}

/// How a grid of sums is shared out: the workers, and the sums of each, down and across.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Shares {
    pub workers: [usize; 2],
    pub each: [usize; 2],
}

impl Tile {
    /// The largest tile that the rows can use and that leaves work for all of the device.
    pub fn choose(abilities: &Abilities, uses_cores: bool, [rows, outputs]: [usize; 2]) -> Self {
        let tensor_cores = abilities.tensor_cores.filter(|_| uses_cores);
        let sides = if tensor_cores.is_some() {
            FOR_TENSOR_CORES
        } else {
            FOR_SCALARS
        };
        let mut tiles = sides.iter().filter_map(|&[rows, columns]| {
            let depths = std::iter::successors(Some(UNITS / columns * BLOCK), |depth| {
                Some(depth / 2).filter(|&depth| depth >= BLOCK)
            });
            let plane = abilities.plane;
            let mut tiles = depths.map(|depth| Self {
                rows,
                columns,
                depth,
                tensor_cores,
                plane,
            });
            tiles.find(|tile| tile.shared_bytes() <= abilities.shared_bytes)
        });
        let smallest = tiles
            .next()
            .expect("every device has 16 KiB of shared memory");
        let mut smaller = smallest.rows;
        let suitable = tiles.filter(|tile| {
            let cubes = rows.div_ceil(tile.rows) * outputs.div_ceil(tile.columns);
            let matrices = tensor_cores.map_or(0, |cores| {
                tile.rows / cores.rows * tile.columns / cores.columns
            });
            let is_used = rows > std::mem::replace(&mut smaller, tile.rows).max(tile.rows / 4);
            is_used && cubes >= abilities.cubes_to_fill && matrices <= MOST_MATRICES
        });
        suitable.last().unwrap_or(smallest)
    }

    /// Whether it can make its input as it reads it.
    pub fn makes_input(self) -> bool {
        self.rows == FOR_SCALARS[0][0]
    }

    /// The vectors of a row in shared memory. The padding spreads rows over its banks.
    pub(super) fn stride(self) -> usize {
        self.depth / 4 + if self.tensor_cores.is_some() { 2 } else { 1 }
    }

    /// An instruction reads all its rows, even if the tile has fewer.
    pub(super) fn staged_rows(self) -> usize {
        self.tensor_cores
            .map_or(self.rows, |cores| cores.rows.max(self.rows))
    }

    pub(super) fn cores(self) -> TensorCores {
        self.tensor_cores.expect("the tile is for tensor cores")
    }

    /// A worker is a subgroup with matrices of sums, or [`LANES`] units with single ones.
    pub(super) fn shares(self) -> Shares {
        let (mut each, most) = match self.tensor_cores {
            Some(cores) => (
                [
                    self.staged_rows() / cores.rows,
                    self.columns / cores.columns,
                ],
                cores.planes,
            ),
            None => ([self.rows, self.columns], UNITS / LANES),
        };
        let mut workers = [1, 1];
        while workers[0] * workers[1] < most && each != [1, 1] {
            let side = usize::from(each[1] >= each[0]);
            (workers[side], each[side]) = (2 * workers[side], each[side] / 2);
        }
        Shares { workers, each }
    }

    fn shared_bytes(self) -> usize {
        let (value_bytes, results) = match self.tensor_cores {
            Some(cores) => (2, self.shares().count() * cores.rows * cores.columns),
            None => (4, 0),
        };
        let staged = (self.staged_rows() + self.columns) * self.stride() * 4 * value_bytes;
        staged + 4 * (results + self.columns) + TEAM_BYTES + 256
    }
}

impl Shares {
    pub fn count(self) -> usize {
        self.workers[0] * self.workers[1]
    }
}
