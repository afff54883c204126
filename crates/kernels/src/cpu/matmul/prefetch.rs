//! Prefetches the weights that come next, a little with every step of a kernel, so that memory is
//! busy while the processor computes.

use std::sync::LazyLock;

use crate::cpu::isa::{Line, prefetch, prefetch_near};

const PAGE_BYTES: usize = 4096;
const LINE_BYTES: usize = size_of::<Line>();
/// Intel's hardware prefetcher runs ahead in each page that is being read. Reading four pages at
/// once keeps more requests in flight, for a third more bytes a second on Ice Lake.
const WINDOW_PAGES: usize = 4;
pub const WINDOW_BYTES: usize = WINDOW_PAGES * PAGE_BYTES;

/// How weights are prefetched on x86. Other processors always prefetch into L2.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PrefetchMode {
    /// Into L1, which makes the hardware prefetcher help.
    L1,
    /// Into L1, from the pages of a window in turn. It must run a whole window ahead of the reading.
    #[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
    L1Interleaved,
    /// Into L2.
    L2,
}

/// The mode that brings most bytes a second. Interleaving helps Intel, and costs Zen 4 a fifth.
pub static FASTEST_PREFETCH: LazyLock<PrefetchMode> = LazyLock::new(|| {
    // The vendor's name is "GenuineIntel", and this register has its first four letters.
    #[cfg(target_arch = "x86_64")]
    if std::arch::x86_64::__cpuid(0).ebx.to_le_bytes() == *b"Genu" {
        return PrefetchMode::L1Interleaved;
    }
    PrefetchMode::L2
});

/// Prefetches equally spaced streams of memory, one for each panel.
#[derive(Clone, Copy)]
pub struct StreamPrefetcher {
    /// The next address of the first stream.
    next: *const u8,
    stream_distance: usize,
    bytes_per_step: usize,
    mode: PrefetchMode,
}

impl StreamPrefetcher {
    /// Covers `bytes` of each stream. Call [`over`](Self::over) or [`in_bursts`](Self::in_bursts)
    /// next, to say at what pace.
    pub fn new(start: *const u8, stream_distance: usize, bytes: usize) -> Self {
        Self {
            next: start,
            stream_distance,
            bytes_per_step: bytes,
            mode: PrefetchMode::L1,
        }
    }

    #[inline(always)]
    pub fn with_mode(self, mode: PrefetchMode) -> Self {
        Self { mode, ..self }
    }

    /// Divides the bytes evenly over `steps` steps. Each step prefetches one line of each stream.
    #[inline(always)]
    pub fn over(self, steps: usize) -> Self {
        Self {
            bytes_per_step: self.bytes_per_step.div_ceil(steps.max(1)),
            ..self
        }
    }

    /// Divides the lines evenly over `bursts` bursts, for kernels that prefetch less often than
    /// once a line.
    #[inline(always)]
    pub fn in_bursts(self, bursts: usize) -> BurstPrefetcher {
        let lines = self.bytes_per_step.div_ceil(LINE_BYTES);
        BurstPrefetcher {
            streams: Self {
                bytes_per_step: LINE_BYTES,
                ..self
            },
            lines_left: lines,
            lines_per_burst: lines.div_ceil(bursts.max(1)),
        }
    }

    #[inline(always)]
    pub fn step<const STREAMS: usize>(&mut self) {
        self.steps::<STREAMS>(1);
    }

    #[inline(always)]
    pub fn steps<const STREAMS: usize>(&mut self, count: usize) {
        match self.mode {
            PrefetchMode::L1 if cfg!(target_arch = "x86_64") => {
                self.steps_with::<STREAMS>(count, prefetch_near);
            }
            PrefetchMode::L1Interleaved if cfg!(target_arch = "x86_64") => {
                self.steps_with::<STREAMS>(count, prefetch_interleaved);
            }
            _ => self.steps_with::<STREAMS>(count, prefetch),
        }
    }

    #[inline(always)]
    fn steps_with<const STREAMS: usize>(
        &mut self,
        count: usize,
        prefetch_line: impl Fn(*const u8),
    ) {
        for _ in 0..count {
            for stream in 0..STREAMS {
                prefetch_line(self.next.wrapping_add(stream * self.stream_distance));
            }
            self.next = self.next.wrapping_add(self.bytes_per_step);
        }
    }
}

/// A [`StreamPrefetcher`] that prefetches several lines at a time.
pub struct BurstPrefetcher {
    streams: StreamPrefetcher,
    lines_left: usize,
    lines_per_burst: usize,
}

impl BurstPrefetcher {
    #[inline(always)]
    pub fn burst<const STREAMS: usize>(&mut self) {
        if self.lines_left > 0 {
            let lines = self.lines_per_burst.min(self.lines_left);
            self.lines_left -= lines;
            self.streams.steps::<STREAMS>(lines);
        }
    }
}

#[inline(always)]
fn prefetch_interleaved(address: *const u8) {
    prefetch_near(address.map_addr(interleave));
}

/// Reorders the 256 lines of a window, so that successive ones lie in its pages in turn.
#[inline(always)]
fn interleave(address: usize) -> usize {
    let window = address & !(WINDOW_BYTES - 1);
    let line = (address / LINE_BYTES) as u8;
    // The lowest bits of the line's number become the number of the page.
    let reordered = line.rotate_right(WINDOW_PAGES.ilog2());
    window | (usize::from(reordered) * LINE_BYTES)
}

#[test]
fn a_windows_pages_take_turns_and_each_is_fetched_whole_and_in_order() {
    let window = WINDOW_BYTES..2 * WINDOW_BYTES;
    let order: Vec<usize> = window.clone().step_by(LINE_BYTES).map(interleave).collect();
    for page in 0..WINDOW_PAGES {
        let page_start = window.start + page * PAGE_BYTES;
        let page_lines = (page_start..page_start + PAGE_BYTES).step_by(LINE_BYTES);
        let fetched_on_its_turns = order[page..].iter().copied().step_by(WINDOW_PAGES);
        assert!(fetched_on_its_turns.eq(page_lines));
    }
}
