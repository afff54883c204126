//! What the products share: tiles of rows, and fetching the weights that come next.

use std::sync::LazyLock;

use crate::cpu::isa::{Line, Simd, prefetch, prefetch_near};

/// The inputs that a product takes at a time. A chunk of a panel stays in the first-level cache.
pub const CHUNK: usize = 256;
// Attention multiplies a chunk of positions as one chunk of inputs.
const _: () = assert!(CHUNK == crate::blocks::CHUNK);
/// Four pages. Intel's own prefetcher runs ahead in each page that is being read, so reading four at
/// once keeps more requests in flight: a third more bytes a second on Ice Lake.
pub const WINDOW_BYTES: usize = 4 * 4096;

/// How weights are fetched ahead on x86.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fetch {
    /// Into the first level, which makes the processor's own prefetcher help.
    Near,
    /// The same, with the pages of a window in turn. The streams must lie a window ahead.
    Interleaved,
    /// Into the second level.
    Far,
}

/// What brings most bytes a second. Interleaving costs Zen 4 a fifth of them.
pub static FASTEST_FETCH: LazyLock<Fetch> = LazyLock::new(|| {
    #[cfg(target_arch = "x86_64")]
    if std::arch::x86_64::__cpuid(0).ebx.to_le_bytes() == *b"Genu" {
        return Fetch::Interleaved;
    }
    Fetch::Far
});

/// Memory that is needed next, in a stream for each panel. Fetching a little of it with every step
/// keeps the memory busy while the processor computes.
#[derive(Clone, Copy)]
pub struct Ahead {
    next: *const u8,
    apart: usize,
    stride: usize,
    fetch: Fetch,
}

impl Ahead {
    /// `bytes` of each stream.
    pub fn new(start: *const u8, apart: usize, bytes: usize) -> Self {
        Self {
            next: start,
            apart,
            stride: bytes,
            fetch: Fetch::Near,
        }
    }

    #[inline(always)]
    pub fn fetching(self, fetch: Fetch) -> Self {
        Self { fetch, ..self }
    }

    /// Shares its bytes out over `steps`.
    #[inline(always)]
    pub fn over(self, steps: usize) -> Self {
        Self {
            stride: self.stride.div_ceil(steps.max(1)),
            ..self
        }
    }

    /// Shares its bytes out over `bursts`, for kernels whose steps take several lines each.
    #[inline(always)]
    pub fn in_bursts(self, bursts: usize) -> Bursts {
        let lines = self.stride.div_ceil(size_of::<Line>());
        let lines_a_burst = lines.div_ceil(bursts.max(1));
        Bursts {
            ahead: Self {
                stride: size_of::<Line>(),
                ..self
            },
            lines_left: lines,
            lines_a_burst,
        }
    }

    #[inline(always)]
    pub fn step<const STREAMS: usize>(&mut self) {
        self.steps::<STREAMS>(1);
    }

    #[inline(always)]
    pub fn steps<const STREAMS: usize>(&mut self, count: usize) {
        match self.fetch {
            Fetch::Near if cfg!(target_arch = "x86_64") => {
                self.each::<STREAMS>(count, prefetch_near)
            }
            Fetch::Interleaved if cfg!(target_arch = "x86_64") => {
                self.each::<STREAMS>(count, |address| prefetch_near(address.map_addr(interleave)));
            }
            _ => self.each::<STREAMS>(count, prefetch),
        }
    }

    #[inline(always)]
    fn each<const STREAMS: usize>(&mut self, steps: usize, fetch: impl Fn(*const u8)) {
        for _ in 0..steps {
            for stream in 0..STREAMS {
                fetch(self.next.wrapping_add(stream * self.apart));
            }
            self.next = self.next.wrapping_add(self.stride);
        }
    }
}

/// An [`Ahead`] that fetches several lines at a time.
pub struct Bursts {
    ahead: Ahead,
    lines_left: usize,
    lines_a_burst: usize,
}

impl Bursts {
    #[inline(always)]
    pub fn burst<const STREAMS: usize>(&mut self) {
        if self.lines_left > 0 {
            let lines = self.lines_a_burst.min(self.lines_left);
            self.lines_left -= lines;
            self.ahead.steps::<STREAMS>(lines);
        }
    }
}

/// Reorders the 256 cache lines of a window, so that successive ones lie in its pages in turn.
#[inline(always)]
fn interleave(address: usize) -> usize {
    let line = ((address / 64) as u8).rotate_right(2);
    (address & !(WINDOW_BYTES - 1)) | (usize::from(line) * 64)
}

/// The most rows whose sums fit in the registers, beside the operands.
pub const fn tile_rows<S: Simd>(panels: usize) -> usize {
    match (S::REGISTERS, panels) {
        (32, _) => 12,
        (_, 1) => 6,
        _ => 2,
    }
}

/// Whether to take two panels at once: to fill 32 registers, or to hide the latency of a few
/// rows' chains of sums.
pub fn takes_two_panels(registers: usize, rows: usize) -> bool {
    registers == 32 || rows <= 2
}

/// Cuts `rows` into tiles of at most `most`, and evaluates the body for each: with its first row,
/// and with its height as a constant.
macro_rules! each_tile {
    ($rows:expr, $most:expr, |$first:ident, $height:ident| $body:expr) => {
        each_tile!(@ $rows, $most, $first, $height, $body, 12 8 6 4 2 1)
    };
    (@ $rows:expr, $most:expr, $first:ident, $height:ident, $body:expr, $($heights:literal)*) => {{
        let mut $first = 0;
        $(if const { $heights <= $most && ($heights != 6 || $most == 6) } {
            const $height: usize = $heights;
            while $rows - $first >= $height {
                $body;
                $first += $height;
            }
        })*
    }};
}
pub(in crate::cpu) use each_tile;

#[test]
fn a_windows_pages_take_turns_and_each_is_fetched_whole_and_in_order() {
    let order = Vec::from_iter(
        (0..WINDOW_BYTES)
            .step_by(64)
            .map(|at| interleave(WINDOW_BYTES + at)),
    );
    for page in 0..4 {
        let lines = (0..4096)
            .step_by(64)
            .map(|at| WINDOW_BYTES + page * 4096 + at);
        assert!(order[page..].iter().copied().step_by(4).eq(lines));
    }
}
