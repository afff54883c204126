//! Fetches the next chunk's keys and values while this chunk's are multiplied.
//!
//! A chunk lies in eight blocks, and one head's part of each is only a few pages. Taking a line from
//! each in turn keeps more requests in flight than taking one after the other: on Zen 3, a fifth
//! more bytes a second.

use super::segment::Segment;
use crate::cpu::isa::{Line, prefetch};
use crate::kv_blocks::{ATTENTION_CHUNK, KV_BLOCK};

const STREAMS: usize = ATTENTION_CHUNK / KV_BLOCK;

/// Fetches in rounds of one line from each stream, spaced evenly over the work on a chunk.
pub(super) struct Prefetcher {
    streams: [*const Line; STREAMS],
    /// How many lines of each stream have been fetched.
    fetched_lines: usize,
    /// How many lines each stream has.
    lines: usize,
    /// The bytes that were multiplied since the last round, each counted once for each vector.
    work: usize,
    work_per_round: usize,
}

impl Prefetcher {
    /// For a chunk that `vectors` query vectors attend to.
    pub fn new(segments: &[Segment], vectors: usize) -> Self {
        Self {
            streams: std::array::from_fn(|index| {
                segments[index % segments.len()].next_memory.as_ptr()
            }),
            fetched_lines: 0,
            lines: segments[0].next_memory.len(),
            work: 0,
            work_per_round: segments.len().min(STREAMS) * size_of::<Line>() * vectors,
        }
    }

    /// Keeps pace with the kernel, which is about to multiply `bytes` by some of the vectors.
    #[inline(always)]
    pub fn advance(&mut self, bytes: usize, vectors: usize) {
        self.work += bytes * vectors;
        while self.work >= self.work_per_round && self.fetched_lines < self.lines {
            self.work -= self.work_per_round;
            for stream in self.streams {
                prefetch(stream.wrapping_add(self.fetched_lines).cast());
            }
            self.fetched_lines += 1;
        }
    }
}
