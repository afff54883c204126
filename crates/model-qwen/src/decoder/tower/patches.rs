//! The inputs of a tower, which the host computes: each patch's pixels, position and RoPE angles.

use furcate_vision::{CHANNELS, Pixels, Size};

use crate::config::RopeTables;
use crate::vision::{Normalization, TowerConfig};

const ROPE_THETA: f64 = 10_000.0;

/// The patches of a tile. They go token by token, and within a token row by row.
pub(super) struct PatchGrid<'a> {
    config: &'a TowerConfig,
    rows: usize,
    columns: usize,
    /// Each patch's row and column.
    patches: Vec<(usize, usize)>,
}

/// An entry along one axis of the position table, with its share.
type Tap = (usize, f32);

impl<'a> PatchGrid<'a> {
    pub fn new(config: &'a TowerConfig, size: Size) -> Self {
        let rows = size.height / config.patch_side;
        let columns = size.width / config.patch_side;
        let merge = config.merge;
        let mut patches = Vec::with_capacity(rows * columns);
        for top in (0..rows).step_by(merge) {
            for left in (0..columns).step_by(merge) {
                for row in top..top + merge {
                    patches.extend((left..left + merge).map(|column| (row, column)));
                }
            }
        }
        Self {
            config,
            rows,
            columns,
            patches,
        }
    }

    pub fn len(&self) -> usize {
        self.patches.len()
    }

    /// Each patch's normalized values, by row, column and channel.
    pub fn values(&self, pixels: &Pixels, normalization: &Normalization) -> Vec<f32> {
        let side = self.config.patch_side;
        let Normalization { mean, deviation } = normalization;
        let mut values = Vec::with_capacity(pixels.bytes.len());
        for &(row, column) in &self.patches {
            for y in row * side..(row + 1) * side {
                let (run, _) = pixels.run(column * side, y, side).as_chunks::<CHANNELS>();
                for pixel in run {
                    values.extend((0..CHANNELS).map(|channel| {
                        let share = f32::from(pixel[channel]) / f32::from(u8::MAX);
                        (share - mean[channel]) / deviation[channel]
                    }));
                }
            }
        }
        values
    }

    /// Each patch's row of the square `table`, which is stretched bilinearly over the grid.
    pub fn position_embeddings(&self, table: &[f32]) -> Vec<f32> {
        let width = self.config.width;
        let mut embeddings = vec![0.0; self.len() * width];
        for (&(row, column), sums) in self.patches.iter().zip(embeddings.chunks_mut(width)) {
            for (table_row, row_share) in self.taps(row, self.rows) {
                for (table_column, column_share) in self.taps(column, self.columns) {
                    let entry = table_row * self.config.table_side + table_column;
                    for (sum, value) in sums.iter_mut().zip(&table[entry * width..]) {
                        *sum += value * (row_share * column_share);
                    }
                }
            }
        }
        embeddings
    }

    /// The corners of the grid lie on those of the table. Otherwise boxes would drift.
    fn taps(&self, index: usize, length: usize) -> [Tap; 2] {
        let last_entry = self.config.table_side - 1;
        let place = (index * last_entry) as f32 / (length - 1).max(1) as f32;
        let below = place as usize;
        let above = (below + 1).min(last_entry);
        [(below, 1.0 - place.fract()), (above, place.fract())]
    }

    /// Half of a head's pairs turn with the patch's row, and the others with its column.
    pub fn rope_tables(&self) -> RopeTables {
        let frequency_count = self.config.head_size() / 4;
        let frequency = |index: usize| {
            let exponent = index as f32 / frequency_count as f32;
            1.0 / libm::pow(ROPE_THETA, exponent.into()) as f32
        };
        let frequencies = Vec::from_iter((0..frequency_count).map(frequency));
        let mut sin = Vec::new();
        let mut cos = Vec::new();
        for &(row, column) in &self.patches {
            for position in [row, column] {
                for frequency in &frequencies {
                    let (sine, cosine) = libm::sincosf(position as f32 * frequency);
                    sin.push(sine);
                    cos.push(cosine);
                }
            }
        }
        RopeTables { cos, sin }
    }
}
