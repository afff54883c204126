//! What a workgroup keeps in shared memory for each *row* of its tile, which is one query head, and
//! how the softmax of one chunk is merged into that of the chunks before it.

use cubecl::prelude::*;

use super::tasks::{QUERY_FIRST_PARTIAL, QUERY_POSITION, Work};

/// An exponent is cut off here, which keeps fast math away from infinities.
const MIN_EXPONENT: f32 = -100.0;
/// The words that [`TileRows`] has for each row.
pub(super) const SHARED_WORDS_PER_ROW: usize = 7;

/// The words of one head's partial result: its weighted values, its maximum score, and its sum of
/// weights.
pub(super) fn partial_words(head_size: usize) -> usize {
    head_size + 2
}

#[derive(CubeType)]
pub(super) struct TileRows {
    /// The last position that the row sees.
    pub positions: SharedMemory<u32>,
    pub output_starts: SharedMemory<u32>,
    /// Where its first chunk's partial result starts.
    pub partial_starts: SharedMemory<u32>,
    /// The largest score so far.
    pub maxima: SharedMemory<f32>,
    /// The sum of the weights so far.
    pub totals: SharedMemory<f32>,
    /// What merging this chunk multiplies the earlier chunks by.
    old_scales: SharedMemory<f32>,
    /// What it multiplies this chunk by.
    new_scales: SharedMemory<f32>,
    #[cube(comptime)]
    head_size: usize,
}

#[cube]
impl TileRows {
    pub fn new(#[comptime] height: usize, #[comptime] head_size: usize) -> TileRows {
        TileRows {
            positions: SharedMemory::<u32>::new(height),
            output_starts: SharedMemory::<u32>::new(height),
            partial_starts: SharedMemory::<u32>::new(height),
            maxima: SharedMemory::<f32>::new(height),
            totals: SharedMemory::<f32>::new(height),
            old_scales: SharedMemory::<f32>::new(height),
            new_scales: SharedMemory::<f32>::new(height),
            head_size,
        }
    }

    /// Reads what the task's table says of `row`, whose query starts at `query_start`.
    pub fn describe(
        &mut self,
        work: &Work,
        task: usize,
        kv_head: usize,
        row: usize,
        query_start: usize,
    ) {
        self.positions[row] = work.query_field(task, row, QUERY_POSITION) as u32;
        self.output_starts[row] = query_start as u32;
        let first_partial = work.query_field(task, row, QUERY_FIRST_PARTIAL);
        let partial_head = work.head_index(task, row, kv_head, first_partial);
        self.partial_starts[row] = (partial_head * comptime!(partial_words(self.head_size))) as u32;
    }

    /// Merges a chunk's maximum and total into those of `row`. One thread does this for a row.
    pub fn merge_chunk(&mut self, row: usize, chunk_maximum: f32, chunk_total: f32) {
        let maximum = f32::max(self.maxima[row], chunk_maximum);
        let old_scale = rescaling(self.maxima[row], maximum);
        let new_scale = rescaling(chunk_maximum, maximum);
        self.totals[row] = merge(self.totals[row], old_scale, chunk_total, new_scale);
        self.maxima[row] = maximum;
        self.old_scales[row] = old_scale;
        self.new_scales[row] = new_scale;
    }

    /// Merges one of that chunk's weighted values into an output of `row`.
    pub fn merge_value(&self, row: usize, output: f32, chunk_value: f32) -> f32 {
        merge(
            output,
            self.old_scales[row],
            chunk_value,
            self.new_scales[row],
        )
    }

    /// Writes one value of a final task's output.
    pub fn write_output(&self, output: &mut Array<f32>, row: usize, column: usize, value: f32) {
        let start = self.output_starts[row] as usize;
        output[start + column] = value / self.totals[row];
    }

    /// Where the partial result of `row` starts, for the chunk whose results start at `offset`.
    pub fn partial_start(&self, row: usize, offset: usize) -> usize {
        self.partial_starts[row] as usize + offset
    }

    /// Ends that partial result with its maximum and its total.
    pub fn finish_partial(&self, partials: &mut Array<f32>, row: usize, offset: usize) {
        let after_values = self.partial_start(row, offset) + self.head_size;
        partials[after_values] = self.maxima[row];
        partials[after_values + 1] = self.totals[row];
    }
}

/// What rescales weights that were taken against `maximum`, so that they are against `new_maximum`.
#[cube]
pub(super) fn rescaling(maximum: f32, new_maximum: f32) -> f32 {
    select(
        maximum == new_maximum,
        1.0,
        f32::exp(f32::max(maximum - new_maximum, MIN_EXPONENT)),
    )
}

#[cube]
pub(super) fn merge(old: f32, old_scale: f32, new: f32, new_scale: f32) -> f32 {
    fma(old, old_scale, new * new_scale)
}
