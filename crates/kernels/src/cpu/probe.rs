//! Measures the limits of this machine, for benchmarks to be read against.

use std::hint::black_box;
use std::io;
use std::time::{Duration, Instant};

use super::isa::{LANES, Line, Simd, with_simd};
use super::{Cpu, team};

/// How long the passes that this thread ran have had work for several threads.
pub fn shared_time() -> Duration {
    team::SHARED_TIME.get()
}

/// The best rate of fused multiply-adds in registers, in GFLOP/s, over a few short runs.
pub fn multiply_add_peak(threads: usize) -> io::Result<f64> {
    #[inline(always)]
    fn chains<S: Simd, const CHAINS: usize>(simd: S) -> usize {
        const STEPS: usize = 4_000_000;
        let (factor, term) = black_box((simd.splat(0.999), simd.splat(0.1)));
        let mut sums = black_box([factor; CHAINS]);
        for _ in 0..STEPS {
            for sum in &mut sums {
                *sum = sum.mul_add(factor, term);
            }
        }
        2 * STEPS * black_box(sums).len() * LANES
    }
    let cpu = Cpu::new(threads)?;
    Ok(best_rate(&cpu, threads, |_| match cpu.isa().registers() {
        32 => with_simd!(cpu.isa(), simd => chains::<_, 12>(simd)),
        _ => with_simd!(cpu.isa(), simd => chains::<_, 6>(simd)),
    }))
}

/// The best rate of reading memory that no cache holds, in GB/s, over a few runs.
pub fn memory_bandwidth(threads: usize) -> io::Result<f64> {
    const BYTES: usize = 512 << 20;
    const STREAMS: usize = 8;
    let cpu = Cpu::new(threads)?;
    let mut memory = cpu.arena.allocate(BYTES)?;
    memory.fill(1);
    let lines: &[Line] = bytemuck::cast_slice(&memory);
    let length = lines.len() / threads / STREAMS;
    Ok(best_rate(&cpu, threads, |thread| {
        let own = &lines[thread * STREAMS * length..][..STREAMS * length];
        with_simd!(cpu.isa(), simd => {
            let mut sums = [simd.splat(0.0); STREAMS];
            for at in 0..length {
                for (stream, sum) in sums.iter_mut().enumerate() {
                    *sum = *sum + simd.floats(own[stream * length + at].0);
                }
            }
            black_box(sums);
        });
        size_of_val(own)
    }))
}

/// Billions a second of whatever `work` counts, with every thread at it.
fn best_rate(cpu: &Cpu, threads: usize, work: impl Fn(usize) -> usize + Sync) -> f64 {
    let rates = (0..8).map(|_| {
        let start = Instant::now();
        let done: usize = cpu.team.lead(|| team::map(threads, 1, &work)).iter().sum();
        done as f64 / start.elapsed().as_secs_f64() / 1e9
    });
    rates.fold(0.0, f64::max)
}

/// Returns freed memory to the system, so that one measurement's peak is not the next one's floor.
pub fn release_free_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: `malloc_trim` touches only memory that is free, under the allocator's locks.
    unsafe {
        libc::malloc_trim(0);
    }
}
