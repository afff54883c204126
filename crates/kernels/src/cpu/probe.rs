//! Measures the limits of this machine, for benchmarks to be read against.

use std::hint::black_box;
use std::io;
use std::time::{Duration, Instant};

use super::arena::Arena;
use super::isa::{Isa, LANES, Line, Simd, with_simd};
use super::thread_pool::{self, ThreadPool};

/// How long the passes that this thread ran have had work for several threads.
pub fn shared_time() -> Duration {
    thread_pool::parallel_time()
}

/// The best rate of fused multiply-adds in registers, in GFLOP/s, over a few short runs.
pub fn multiply_add_peak(threads: usize) -> io::Result<f64> {
    let isa = Isa::fastest();
    best_rate(threads, &|_| with_simd!(isa, simd => multiply_adds(simd)))
}

/// Independent chains hide the latency of each other, as long as they fit in the registers.
#[inline(always)]
fn multiply_adds<S: Simd>(simd: S) -> usize {
    if const { S::REGISTERS == 32 } {
        multiply_add_chains::<S, 12>(simd)
    } else {
        multiply_add_chains::<S, 6>(simd)
    }
}

/// Returns the number of floating-point operations that it did.
#[inline(always)]
fn multiply_add_chains<S: Simd, const CHAINS: usize>(simd: S) -> usize {
    const STEPS: usize = 4_000_000;
    let factor = black_box(simd.splat(0.999));
    let term = black_box(simd.splat(0.1));
    let mut sums = black_box([factor; CHAINS]);
    for _ in 0..STEPS {
        for sum in &mut sums {
            *sum = sum.mul_add(factor, term);
        }
    }
    black_box(sums);
    2 * STEPS * CHAINS * LANES
}

/// The best rate of reading memory that no cache holds, in GB/s, over a few runs.
pub fn memory_bandwidth(threads: usize) -> io::Result<f64> {
    const BYTES: usize = 512 << 20;
    /// Each thread reads this many runs of memory at once, to keep more requests in flight.
    const STREAMS: usize = 8;

    let isa = Isa::fastest();
    let mut memory = Arena::default().allocate(BYTES)?;
    // Pages that were never written would all be the system's one page of zeros.
    memory.fill(1);
    let lines: &[Line] = bytemuck::cast_slice(&memory);
    let stream_len = lines.len() / threads / STREAMS;
    best_rate(threads, &|thread| {
        let thread_lines = &lines[thread * STREAMS * stream_len..][..STREAMS * stream_len];
        with_simd!(isa, simd => {
            let mut sums = [simd.splat(0.0); STREAMS];
            for line in 0..stream_len {
                for (stream, sum) in sums.iter_mut().enumerate() {
                    *sum = *sum + simd.floats(thread_lines[stream * stream_len + line].0);
                }
            }
            black_box(sums);
        });
        size_of_val(thread_lines)
    })
}

/// Runs `work` on every thread at once, and returns billions a second of whatever it counts.
fn best_rate(threads: usize, work: &(dyn Fn(usize) -> usize + Sync)) -> io::Result<f64> {
    const RUNS: usize = 8;
    let pool = ThreadPool::new(threads)?;
    let mut best = 0f64;
    for _ in 0..RUNS {
        let start = Instant::now();
        let counts = pool.install(|| thread_pool::map(threads, work));
        let total: usize = counts.iter().sum();
        best = best.max(total as f64 / start.elapsed().as_secs_f64() / 1e9);
    }
    Ok(best)
}

/// Returns freed memory to the system, so that one measurement's peak is not the next one's floor.
pub fn release_free_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: `malloc_trim` touches only memory that is free, under the allocator's locks.
    unsafe {
        libc::malloc_trim(0);
    }
}
