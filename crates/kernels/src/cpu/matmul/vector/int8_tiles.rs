//! Takes one block of quantized weights through all rows. Its codes are unpacked once, and stay in
//! registers while the rows pass.

use crate::cpu::isa::{Codes, Dot, Line};

/// A tile of this many rows needs all of AVX2's registers for its sums.
pub const TALL_TILE_ROWS: usize = 4;

/// One block of one or two panels, with its scales.
pub trait WeightBlock<D: Dot, const PANELS: usize> {
    /// The same block of one row of activations.
    type RowBlock;
    /// The height of the tallest tile: 1, 2 or [`TALL_TILE_ROWS`].
    const MAX_TILE_ROWS: usize;

    fn unpack(&self) -> Codes<D::Simd, PANELS>;

    /// Adds the block's dot products with `ROWS` rows to their sums.
    fn add_tile<const ROWS: usize>(
        &self,
        codes: &Codes<D::Simd, PANELS>,
        x: &[Self::RowBlock; ROWS],
        sums: &mut [[Line; PANELS]; ROWS],
    );
}

/// Adds the block's dot products with all rows of `x` to their sums.
#[inline(always)]
pub fn add_block<D: Dot, B: WeightBlock<D, PANELS>, const PANELS: usize>(
    block: &B,
    x: &[B::RowBlock],
    sums: &mut [[Line; PANELS]],
) {
    let mut rows = RemainingRows { x, sums };
    if const { B::MAX_TILE_ROWS == TALL_TILE_ROWS } && x.len() >= TALL_TILE_ROWS {
        // Tall tiles leave no registers for the codes. Hiding them from the compiler makes it put
        // them in memory once, and not spill them again for each tile.
        let stored = block.unpack();
        let codes = std::hint::black_box(&stored);
        rows = rows.add_tiles::<D, B, TALL_TILE_ROWS>(block, codes);
        rows.add_short_tiles(block, codes);
    } else {
        rows.add_short_tiles(block, &block.unpack());
    }
}

/// The rows that the block has not met yet.
struct RemainingRows<'a, RowBlock, const PANELS: usize> {
    x: &'a [RowBlock],
    sums: &'a mut [[Line; PANELS]],
}

impl<RowBlock, const PANELS: usize> RemainingRows<'_, RowBlock, PANELS> {
    /// Takes as many tiles of `ROWS` rows as there are, and returns the rest.
    #[inline(always)]
    fn add_tiles<D: Dot, B: WeightBlock<D, PANELS, RowBlock = RowBlock>, const ROWS: usize>(
        self,
        block: &B,
        codes: &Codes<D::Simd, PANELS>,
    ) -> Self {
        let (x_tiles, x) = self.x.as_chunks::<ROWS>();
        let (sum_tiles, sums) = self.sums.as_chunks_mut::<ROWS>();
        for (x_tile, sum_tile) in x_tiles.iter().zip(sum_tiles) {
            block.add_tile(codes, x_tile, sum_tile);
        }
        Self { x, sums }
    }

    /// Takes all rows, in tiles of two and one.
    #[inline(always)]
    fn add_short_tiles<D: Dot, B: WeightBlock<D, PANELS, RowBlock = RowBlock>>(
        self,
        block: &B,
        codes: &Codes<D::Simd, PANELS>,
    ) {
        if const { B::MAX_TILE_ROWS == 1 } {
            self.add_tiles::<D, B, 1>(block, codes);
            return;
        }
        let rest = self.add_tiles::<D, B, 2>(block, codes);
        if let (Some(x), Some(sums)) = (rest.x.first_chunk(), rest.sums.first_chunk_mut()) {
            block.add_tile::<1>(codes, x, sums);
        }
    }
}
