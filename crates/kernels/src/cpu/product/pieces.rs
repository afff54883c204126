//! A task's walk through its weights: a group of panels, through one chunk after another.

use std::ops::Range;

use super::Packed;
use super::activations::{Activations, Kernel};
use super::codes::{BLOCKS, BlockLines};
use super::tile::{Ahead, CHUNK, FASTEST_FETCH, Fetch, WINDOW_BYTES};
use crate::cpu::isa::{LANES, Line};

/// How far ahead of its reading a panel is fetched, at least.
const LEAD_BYTES: usize = 4096;
/// The lines of [`Piece::spare`].
pub(super) const SPARE_LINES: usize = 3 * CHUNK;

/// One chunk of one or two panels, times some rows.
pub(super) struct Piece<'a, const PANELS: usize> {
    /// The panels, whole and one after the other.
    pub lines: &'a [Line],
    pub chunk: usize,
    /// The inputs of this chunk.
    pub depth: usize,
    /// Those of this chunk, if the weights are quantized.
    pub blocks: &'a [BlockLines],
    /// The rows' chunk, as [`Activations`] prepared it.
    pub x: &'a [u32],
    /// For each row, a line for each panel.
    pub sums: &'a mut [[Line; PANELS]],
    /// Room for a product's own use.
    pub spare: &'a mut [Line],
    pub ahead: Ahead,
}

impl<'a, const PANELS: usize> Piece<'a, PANELS> {
    #[inline(always)]
    pub fn panels(&self) -> [&'a [Line]; PANELS] {
        let len = self.lines.len() / PANELS;
        std::array::from_fn(|panel| &self.lines[panel * len..][..len])
    }
}

/// The products inline this, because with one row a piece takes well under a microsecond.
pub(super) struct Pieces<'a, const PANELS: usize> {
    weights: &'a Packed,
    /// Those of the group.
    lines: &'a [Line],
    rows: usize,
    /// From the rows' first chunk on, with a chunk's length and the distance to the next.
    x: (&'a [u32], usize, usize),
    sums: &'a mut [[Line; PANELS]],
    spare: &'a mut [Line],
    /// A stripe is `PANELS` panels.
    stripes: usize,
    chunk_bytes: usize,
    /// Few rows wait for memory, and have instructions to spare for fetching it faster.
    fetch: Fetch,
    /// The stripe and the chunk of the next piece, and how many groups it lies ahead.
    next: [usize; 3],
    /// The same for the piece to fetch. Past this task's last one come those of the next.
    fetched: [usize; 3],
}

impl<'a, const PANELS: usize> Pieces<'a, PANELS> {
    /// `scratch` has the sums, stripe by stripe and in each row by row, and then the spare lines.
    pub fn new(
        weights: &'a Packed,
        panels: Range<usize>,
        (x, part, prepared): (&Activations, usize, &'a [u32]),
        scratch: &'a mut [Line],
    ) -> Self {
        let (rows, words) = (x.rows_of(part).len(), x.words_of(part, 0));
        let (sums, spare) = scratch.split_at_mut(panels.len() * rows);
        let panel_bytes = weights.panel_lines * size_of::<Line>();
        let weight_bits = 8 * panel_bytes / (LANES * weights.inputs);
        let waits_for_memory = 2 * rows <= weight_bits;
        let mut pieces = Self {
            weights,
            lines: &weights.lines()
                [panels.start * weights.panel_lines..panels.end * weights.panel_lines],
            rows,
            x: (&prepared[words.start..], words.len(), x.chunk_stride()),
            sums: sums.as_chunks_mut().0,
            spare,
            stripes: panels.len() / PANELS,
            chunk_bytes: panel_bytes * CHUNK.min(weights.inputs) / weights.inputs,
            fetch: match (waits_for_memory, x.kernel == Kernel::Tiles) {
                (true, _) => *FASTEST_FETCH,
                (false, false) => Fetch::Near,
                // The first level is full of unpacked weights.
                (false, true) => Fetch::Far,
            },
            next: [0; 3],
            fetched: [0; 3],
        };
        let lead = if pieces.fetch == Fetch::Interleaved {
            WINDOW_BYTES
        } else {
            LEAD_BYTES
        };
        for _ in (0..lead).step_by(pieces.chunk_bytes) {
            pieces.fetched = pieces.after(pieces.fetched);
        }
        pieces
    }

    #[inline(always)]
    fn after(&self, place: [usize; 3]) -> [usize; 3] {
        match place {
            [stripe, chunk, group] if stripe + 1 < self.stripes => [stripe + 1, chunk, group],
            [_, chunk, group] if (chunk + 1) * CHUNK < self.weights.inputs => [0, chunk + 1, group],
            [_, _, group] => [0, 0, group + 1],
        }
    }

    #[inline(always)]
    pub fn next(&mut self) -> Option<Piece<'_, PANELS>> {
        let [stripe, chunk, 0] = self.next else {
            return None;
        };
        let (
            Packed {
                panel_lines,
                inputs,
                blocks,
                ..
            },
            (x, len, stride),
        ) = (self.weights, self.x);
        let [far_stripe, far_chunk, far_group] = self.fetched;
        let far = self
            .lines
            .as_ptr()
            .wrapping_add(far_group * self.lines.len() + far_stripe * PANELS * panel_lines);
        let far = far.cast::<u8>().wrapping_add(far_chunk * self.chunk_bytes);
        (self.next, self.fetched) = (self.after(self.next), self.after(self.fetched));
        let blocks = blocks.get(chunk * BLOCKS..).unwrap_or_default();
        Some(Piece {
            lines: &self.lines[stripe * PANELS * panel_lines..][..PANELS * panel_lines],
            chunk,
            depth: CHUNK.min(inputs - chunk * CHUNK),
            blocks: &blocks[..BLOCKS.min(blocks.len())],
            x: &x[chunk * stride..][..len],
            sums: &mut self.sums[stripe * self.rows..][..self.rows],
            spare: self.spare,
            ahead: Ahead::new(far, panel_lines * size_of::<Line>(), self.chunk_bytes)
                .fetching(self.fetch),
        })
    }
}
