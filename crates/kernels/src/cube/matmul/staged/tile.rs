//! The tiles of the staged matmul, and how their work is shared out.

use crate::cube::capabilities::{Capabilities, TensorCores};
use crate::cube::reduce::REDUCER_BYTES;
use crate::cube::workgroup::{LANES, WORKGROUP_SIZE};
use crate::quantized::BLOCK;

/// The extent of a rectangle of results, of fragments or of workers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Extent {
    pub rows: usize,
    pub columns: usize,
}

impl Extent {
    const fn new(rows: usize, columns: usize) -> Self {
        Self { rows, columns }
    }

    pub fn count(self) -> usize {
        self.rows * self.columns
    }
}

/// The tile for decoding, where the matmul streams the weights past a few rows.
const DECODE_TILE: Extent = Extent::new(8, 16);
/// The tiles to choose from, smallest first.
const TENSOR_CORE_TILES: &[Extent] = &[
    DECODE_TILE,
    Extent::new(32, 32),
    Extent::new(64, 64),
    Extent::new(128, 128),
];
const SCALAR_TILES: &[Extent] = &[DECODE_TILE, Extent::new(64, 32)];
/// A tile with more accumulator fragments than this spills them from the subgroups' registers.
const MAX_FRAGMENTS: usize = 64;
/// Shared memory for the norms' scales and for alignment.
const SPARE_SHARED_BYTES: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::cube) struct StagedTile {
    pub rows: usize,
    pub columns: usize,
    /// How many inputs are in shared memory at once.
    pub depth: usize,
    pub tensor_cores: Option<TensorCores>,
    pub subgroup_size: usize,
}

/// How a tile is divided among workers. On tensor cores, a worker is a subgroup that accumulates
/// fragments. Otherwise it is [`LANES`] threads that accumulate single results.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Partition {
    pub workers: Extent,
    /// The fragments or the results of one worker.
    pub per_worker: Extent,
}

impl StagedTile {
    /// The largest tile that `rows` make good use of, and that leaves work for the whole device.
    pub fn choose(
        capabilities: &Capabilities,
        tensor_cores: Option<TensorCores>,
        rows: usize,
        outputs: usize,
    ) -> Self {
        let extents = if tensor_cores.is_some() {
            TENSOR_CORE_TILES
        } else {
            SCALAR_TILES
        };
        let mut tiles = extents
            .iter()
            .filter_map(|&extent| Self::deepest(extent, capabilities, tensor_cores));
        let mut best = tiles
            .next()
            .expect("every device has 16 KiB of shared memory");
        let mut smaller_rows = best.rows;
        for tile in tiles {
            let has_enough_rows = rows > smaller_rows.max(tile.rows / 4);
            let workgroups = rows.div_ceil(tile.rows) * outputs.div_ceil(tile.columns);
            let fills_device = workgroups >= capabilities.workgroups_to_fill;
            if has_enough_rows && fills_device && tile.fragments() <= MAX_FRAGMENTS {
                best = tile;
            }
            smaller_rows = tile.rows;
        }
        best
    }

    /// The deepest tile of that extent which fits in shared memory. At the greatest depth, every
    /// thread stages one block of weights.
    fn deepest(
        extent: Extent,
        capabilities: &Capabilities,
        tensor_cores: Option<TensorCores>,
    ) -> Option<Self> {
        let mut tile = Self {
            rows: extent.rows,
            columns: extent.columns,
            depth: WORKGROUP_SIZE / extent.columns * BLOCK,
            tensor_cores,
            subgroup_size: capabilities.subgroup_size,
        };
        while tile.depth >= BLOCK {
            if tile.shared_bytes() <= capabilities.shared_bytes {
                return Some(tile);
            }
            tile.depth /= 2;
        }
        None
    }

    fn fragments(self) -> usize {
        match self.tensor_cores {
            Some(cores) => self.rows / cores.rows * self.columns / cores.columns,
            None => 0,
        }
    }

    /// Whether the kernel for this tile can compute a prologue as it reads its input.
    pub fn fuses_prologue(self) -> bool {
        self.rows == DECODE_TILE.rows
    }

    /// The vectors of one row in shared memory. The padding avoids bank conflicts.
    pub(super) fn stride(self) -> usize {
        let padding = if self.tensor_cores.is_some() { 2 } else { 1 };
        self.depth / 4 + padding
    }

    /// A tensor core reads a whole fragment, even if the tile has fewer rows.
    pub(super) fn staged_rows(self) -> usize {
        match self.tensor_cores {
            Some(cores) => cores.rows.max(self.rows),
            None => self.rows,
        }
    }

    pub(super) fn cores(self) -> TensorCores {
        self.tensor_cores.expect("the tile is for tensor cores")
    }

    /// Halves the longer side of a worker's part, until every worker has one.
    pub(super) fn partition(self) -> Partition {
        let mut per_worker = Extent::new(self.staged_rows(), self.columns);
        let mut max_workers = WORKGROUP_SIZE / LANES;
        if let Some(cores) = self.tensor_cores {
            per_worker.rows /= cores.rows;
            per_worker.columns /= cores.columns;
            max_workers = cores.subgroups;
        }
        let mut workers = Extent::new(1, 1);
        while workers.count() < max_workers && per_worker.count() > 1 {
            if per_worker.columns >= per_worker.rows {
                workers.columns *= 2;
                per_worker.columns /= 2;
            } else {
                workers.rows *= 2;
                per_worker.rows /= 2;
            }
        }
        Partition {
            workers,
            per_worker,
        }
    }

    fn shared_bytes(self) -> usize {
        let mut staged_value_bytes = size_of::<f32>();
        let mut results = 0;
        let mut scales = 0;
        if let Some(cores) = self.tensor_cores {
            staged_value_bytes = size_of::<half::f16>();
            results = self.partition().workers.count() * cores.rows * cores.columns;
            scales = self.staged_rows() + self.columns;
        }
        let staged_values = (self.staged_rows() + self.columns) * self.stride() * 4;
        let biases = self.columns;
        staged_values * staged_value_bytes
            + (results + scales + biases) * size_of::<f32>()
            + REDUCER_BYTES
            + SPARE_SHARED_BYTES
    }
}
