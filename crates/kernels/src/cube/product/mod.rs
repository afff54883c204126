//! The matrix product. No sum is split along the inputs, so a row has the same bits in any batch.

mod kernel;
mod sums;
mod tile;

use burn_cubecl::CubeRuntime;
use cubecl::prelude::*;
use cubecl::server::Handle;

use self::kernel::{OperandsLaunch, PART_FIELDS, PARTS, product};
use self::sums::{MatrixSums, ScalarSums};
pub(super) use self::tile::Tile;
use super::context::{Bound, Context, Floats, WORD, launch};
use super::decode::Sections;
use super::memory::ALIGNMENT;
use super::weights::{Weights, pieces};

/// Rows, cut to a tile's height: each band's expert, first row and number of rows.
pub(super) struct Bands {
    pub table: Handle,
    pub count: usize,
    pub tile: Tile,
}

impl<R: CubeRuntime> Context<R> {
    pub fn dense_bands(&self, rows: usize, tile: Tile) -> Bands {
        let table = pieces(rows, tile.rows).flat_map(|rows| [0, rows.start, rows.len()]);
        Bands {
            table: self.table(table),
            count: rows.div_ceil(tile.rows),
            tile,
        }
    }

    /// Multiplies `x` by matrices of one type. The results share a buffer, so that one launch can
    /// write them all.
    pub fn multiply(&self, x: &Floats<R>, bands: &Bands, matrices: &[&Weights]) -> Vec<Floats<R>> {
        let ([rows, inputs], weight_type, tile) = (x.dims(), matrices[0].weight_type, bands.tile);
        let (mut starts, mut parts, mut end) = (Vec::new(), Vec::new(), 0usize);
        for weights in matrices {
            assert_eq!((weights.inputs, weights.weight_type), (inputs, weight_type));
            let start = end.next_multiple_of(ALIGNMENT);
            parts.extend(weights.parts.iter().map(|part| {
                let (experts, columns) = (&part.experts, part.outputs.len());
                let fields: [usize; PART_FIELDS] = [
                    columns.div_ceil(tile.columns),
                    experts.start,
                    experts.end,
                    weights.outputs,
                    columns,
                    start + part.outputs.start,
                ];
                (&part.words, fields)
            }));
            starts.push(start);
            end = start + rows * weights.outputs;
        }
        let output = self.empty(end);
        for parts in parts.chunks(PARTS) {
            // The first strip's cubes keep what they make, so each band must have one.
            let has_all_experts = parts[0].1[1..3] == [0, matrices[0].experts()];
            let deferred = (tile.makes_input() && has_all_experts).then(|| self.take_deferred(x));
            let input = deferred.flatten().unwrap_or_else(|| self.plain(x));
            let fields = parts
                .iter()
                .flat_map(|(_, fields)| *fields)
                .chain(std::iter::repeat(0));
            let table = self.table(fields.take(PARTS * PART_FIELDS));
            let cubes = bands.count * parts.iter().map(|(_, fields)| fields[0]).sum::<usize>();
            let words = |part: usize| parts[part.min(parts.len() - 1)].0.arg();
            let operands = OperandsLaunch::new(
                words(0),
                words(1),
                words(2),
                words(3),
                table.arg(),
                bands.table.arg(),
                bands.count,
                matrices[0].row_quads(),
            );
            macro_rules! launch_with {
                ($sums:ty) => {
                    launch!(
                        self,
                        product<$sums>,
                        cubes,
                        input.vector_size(),
                        input.source(),
                        operands,
                        input.sum.arg(),
                        input.made.arg(),
                        output.arg(),
                        tile,
                        Sections::of(weight_type)
                    )
                };
            }
            match tile.tensor_cores {
                Some(_) => launch_with!(MatrixSums),
                None => launch_with!(ScalarSums),
            }
        }
        let results = matrices.iter().zip(starts).map(|(weights, start)| {
            let after = output.size_in_used() as usize / WORD - start - rows * weights.outputs;
            let own = output
                .clone()
                .offset_start((start * WORD) as u64)
                .offset_end((after * WORD) as u64);
            self.floats(own, [rows, weights.outputs])
        });
        results.collect()
    }
}
