//! Times fixed work between a benchmark's samples, to tell a slow machine from slow code.
//!
//! The work is in precompiled functions of the standard library, on plain threads. No change to
//! furcate's kernels, thread pool or build profile slows it, so none can pass for a slow machine.

use std::hint::black_box;
use std::thread;
use std::time::Instant;

use furcate_report::Run;

/// Two of these fit in any core's L2 cache, and add nothing that counts to the peak of memory.
const BLOCK_BYTES: usize = 64 << 10;
const PAGE_BYTES: usize = 4096;
/// Each half takes about 5 ms, so that the system's scheduler gives other programs their turn.
const COPIES: usize = 3500;
const VALIDATIONS: usize = 130;
/// With two, even the shortest benchmark has enough readings to show their spread.
const READINGS: usize = 2;

/// Adds readings to `run`. They would say nothing of a GPU's speed, so it gets none.
pub(crate) fn record(run: &mut Run) {
    if run.device != "cpu" {
        return;
    }
    for _ in 0..READINGS {
        let start = Instant::now();
        // As in a forward pass, the slowest thread sets the time.
        thread::scope(|scope| {
            for _ in 1..run.threads {
                scope.spawn(work);
            }
            work();
        });
        let milliseconds = 1e3 * start.elapsed().as_secs_f64();
        run.machine.probe_samples_ms.push(milliseconds);
    }
}

fn work() {
    copy_blocks();
    validate_text();
}

/// Scalar code. It loses far more than copying does to a neighbour on the core's other hyperthread.
fn validate_text() {
    // ASCII alone would be checked by whole words.
    const EACH_LENGTH: &str = "aé€😀";
    let text = EACH_LENGTH.repeat(BLOCK_BYTES / EACH_LENGTH.len());
    for _ in 0..VALIDATIONS {
        black_box(str::from_utf8(black_box(text.as_bytes())).is_ok());
    }
}

fn copy_blocks() {
    let mut memory = vec![1u8; 2 * BLOCK_BYTES + PAGE_BYTES];
    // The speed of a copy depends on its alignment, which would differ from run to run.
    let start = memory.as_ptr().align_offset(PAGE_BYTES);
    let (source, destination) = memory[start..][..2 * BLOCK_BYTES].split_at_mut(BLOCK_BYTES);
    for _ in 0..COPIES {
        black_box(&mut *destination).copy_from_slice(source);
    }
}
