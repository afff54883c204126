//! The order in which a task goes through its weights.
//!
//! A *stripe* is the one or two panels that a kernel multiplies together. A task takes the first
//! chunk of each of its stripes, then the second chunk of each, and so on. So a chunk of the
//! activations stays in the cache while all stripes use it.

use std::ops::Range;

use super::kernel::Kernel;
use super::layout::BlockLines;
use super::packed::PackedWeights;
use super::prefetch::{FASTEST_PREFETCH, PrefetchMode, StreamPrefetcher, WINDOW_BYTES};
use super::tile::{CHUNK, CHUNK_BLOCKS};
use crate::Quantized;
use crate::cpu::isa::{LANES, Line};

/// How far the prefetching of a panel runs ahead of its reading, at least.
const MIN_PREFETCH_DISTANCE: usize = 4096;
/// The length of [`WorkItem::spare`].
pub const SPARE_LINES: usize = 3 * CHUNK;

/// One thread's share of a matmul: some rows times some panels.
pub struct Task<'a> {
    pub kernel: Kernel,
    pub weights: &'a PackedWeights,
    pub panels: Range<usize>,
    /// The panels of a stripe.
    pub panels_at_once: usize,
    pub x: PreparedRows<'a>,
    /// They start as zeros, and lie stripe by stripe, then row by row, then panel by panel.
    pub sums: &'a mut [Line],
    pub spare: &'a mut [Line],
}

/// A group of rows, rounded and laid out for the kernel.
#[derive(Clone, Copy)]
pub struct PreparedRows<'a> {
    pub rows: usize,
    /// These start with the group's first chunk.
    pub words: &'a [u32],
    pub chunk_words: usize,
    /// The words from the start of one chunk to the start of the next.
    pub chunk_stride: usize,
}

/// One chunk of one stripe, times the task's rows.
pub struct WorkItem<'a, const PANELS: usize> {
    /// The stripe's whole panels, one after the other.
    pub lines: &'a [Line],
    pub chunk: usize,
    /// The inputs of this chunk. Only the last chunk can have fewer than [`CHUNK`].
    pub depth: usize,
    /// Where this chunk's blocks lie in a panel, if the weights are quantized.
    pub blocks: &'a [BlockLines],
    /// This chunk of the prepared rows.
    pub x: &'a [u32],
    /// The kernel adds to these, as `sums[row][panel]`.
    pub sums: &'a mut [[Line; PANELS]],
    /// Room that the kernel may use as it likes.
    pub spare: &'a mut [Line],
    /// The weights of a later item, which the kernel prefetches while it computes.
    pub prefetcher: StreamPrefetcher,
}

impl<'a, const PANELS: usize> WorkItem<'a, PANELS> {
    #[inline(always)]
    pub fn panels(&self) -> [&'a [Line]; PANELS] {
        let len = self.lines.len() / PANELS;
        std::array::from_fn(|panel| &self.lines[panel * len..][..len])
    }
}

/// Where a [`WorkItem`] lies.
#[derive(Clone, Copy, Default)]
struct Cursor {
    stripe: usize,
    chunk: usize,
    /// Zero within this task. Prefetching runs on into the panels of the tasks that follow.
    tasks_ahead: usize,
}

/// The items of a task, in order.
///
/// Kernels inline the loop over these, because with one row an item takes well under a microsecond.
pub struct WorkItems<'a, const PANELS: usize> {
    weights: &'a PackedWeights,
    /// The task's panels.
    lines: &'a [Line],
    x: PreparedRows<'a>,
    sums: &'a mut [[Line; PANELS]],
    spare: &'a mut [Line],
    stripes: usize,
    /// The bytes of one chunk of one panel.
    chunk_bytes: usize,
    prefetch_mode: PrefetchMode,
    next: Cursor,
    next_to_prefetch: Cursor,
}

impl<'a, const PANELS: usize> WorkItems<'a, PANELS> {
    pub fn new(task: Task<'a>) -> Self {
        let Task {
            weights, panels, ..
        } = task;
        let panel_bytes = weights.panel_lines * size_of::<Line>();
        let bits_per_weight = 8 * panel_bytes / (LANES * weights.inputs);
        let is_memory_bound = 2 * task.x.rows <= bits_per_weight;
        let prefetch_mode = if is_memory_bound {
            // Few rows have instructions to spare, even for interleaving.
            *FASTEST_PREFETCH
        } else if task.kernel == Kernel::Amx {
            // L1 is full of unpacked weights.
            PrefetchMode::L2
        } else {
            PrefetchMode::L1
        };
        let lines = panels.start * weights.panel_lines..panels.end * weights.panel_lines;
        let mut items = Self {
            weights,
            lines: &weights.lines()[lines],
            x: task.x,
            sums: task.sums.as_chunks_mut().0,
            spare: task.spare,
            stripes: panels.len() / PANELS,
            chunk_bytes: panel_bytes * CHUNK.min(weights.inputs) / weights.inputs,
            prefetch_mode,
            next: Cursor::default(),
            next_to_prefetch: Cursor::default(),
        };
        let distance = match prefetch_mode {
            PrefetchMode::L1Interleaved => WINDOW_BYTES,
            PrefetchMode::L1 | PrefetchMode::L2 => MIN_PREFETCH_DISTANCE,
        };
        for _ in 0..distance.div_ceil(items.chunk_bytes) {
            items.next_to_prefetch = items.after(items.next_to_prefetch);
        }
        items
    }

    /// How the weights are quantized. It panics if they are not.
    pub fn quantized_form(&self) -> Quantized {
        self.weights.quantized_form()
    }

    /// This is no `Iterator`, because each item borrows the spare room.
    #[inline(always)]
    pub fn next(&mut self) -> Option<WorkItem<'_, PANELS>> {
        let Cursor {
            stripe,
            chunk,
            tasks_ahead,
        } = self.next;
        if tasks_ahead > 0 {
            return None;
        }
        let prefetcher = self.prefetcher(self.next_to_prefetch);
        self.next = self.after(self.next);
        self.next_to_prefetch = self.after(self.next_to_prefetch);

        let weights = self.weights;
        let stripe_lines = PANELS * weights.panel_lines;
        let blocks = weights
            .blocks
            .get(chunk * CHUNK_BLOCKS..)
            .unwrap_or_default();
        Some(WorkItem {
            lines: &self.lines[stripe * stripe_lines..][..stripe_lines],
            chunk,
            depth: CHUNK.min(weights.inputs - chunk * CHUNK),
            blocks: &blocks[..CHUNK_BLOCKS.min(blocks.len())],
            x: &self.x.words[chunk * self.x.chunk_stride..][..self.x.chunk_words],
            sums: &mut self.sums[stripe * self.x.rows..][..self.x.rows],
            spare: self.spare,
            prefetcher,
        })
    }

    #[inline(always)]
    fn after(&self, cursor: Cursor) -> Cursor {
        if cursor.stripe + 1 < self.stripes {
            Cursor {
                stripe: cursor.stripe + 1,
                ..cursor
            }
        } else if (cursor.chunk + 1) * CHUNK < self.weights.inputs {
            Cursor {
                stripe: 0,
                chunk: cursor.chunk + 1,
                ..cursor
            }
        } else {
            Cursor {
                stripe: 0,
                chunk: 0,
                tasks_ahead: cursor.tasks_ahead + 1,
            }
        }
    }

    /// Prefetches the item at `cursor`, which may lie past the end of the weights.
    #[inline(always)]
    fn prefetcher(&self, cursor: Cursor) -> StreamPrefetcher {
        let panel_lines = self.weights.panel_lines;
        let first_line =
            cursor.tasks_ahead * self.lines.len() + cursor.stripe * PANELS * panel_lines;
        let stripe = self.lines.as_ptr().wrapping_add(first_line).cast::<u8>();
        let start = stripe.wrapping_add(cursor.chunk * self.chunk_bytes);
        StreamPrefetcher::new(start, panel_lines * size_of::<Line>(), self.chunk_bytes)
            .with_mode(self.prefetch_mode)
    }
}
