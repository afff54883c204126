//! Keeps the memory bus busy between two matmuls.
//!
//! Decode steps repeat their matmuls in the same order. So each thread remembers where its share of
//! each matmul's weights began, and prefetches the next share whenever it has to wait.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::ptr;

use super::isa::{Line, prefetch};

/// The most cache lines that are fetched ahead. They wait in the second-level cache.
const MAX_LINES: usize = 4096;
/// Few enough that the thread still sees its next task at once.
const LINES_PER_FETCH: usize = 4;

/// A matmul is known by the address of its first weights.
type MatmulId = *const Line;

/// The lines that this thread has yet to prefetch.
#[derive(Clone, Copy)]
struct Pending {
    next: *const Line,
    lines: usize,
}

const NOTHING_PENDING: Pending = Pending {
    next: ptr::null(),
    lines: 0,
};

thread_local! {
    static CURRENT_MATMUL: Cell<MatmulId> = const { Cell::new(ptr::null()) };
    /// For each matmul, where this thread began to read in the one after it. An address may be
    /// stale, which is harmless because it is only prefetched.
    static NEXT_WEIGHTS: RefCell<HashMap<MatmulId, *const Line>> = RefCell::default();
    static PENDING: Cell<Pending> = const { Cell::new(NOTHING_PENDING) };
}

/// Notes that this thread is about to read `weights`, as a part of `matmul`.
pub(super) fn note_reading(matmul: MatmulId, weights: *const Line) {
    let previous_matmul = CURRENT_MATMUL.replace(matmul);
    if previous_matmul == matmul {
        return;
    }
    NEXT_WEIGHTS.with_borrow_mut(|next_weights| {
        next_weights.insert(previous_matmul, weights);
        PENDING.set(match next_weights.get(&matmul) {
            Some(&next) => Pending {
                next,
                lines: MAX_LINES,
            },
            None => NOTHING_PENDING,
        });
    });
}

/// Fetches a little more of the next matmul's weights. Returns whether any were left.
pub(super) fn fetch_some() -> bool {
    let Pending { next, lines } = PENDING.get();
    if lines == 0 {
        return false;
    }
    for line in 0..LINES_PER_FETCH {
        prefetch(next.wrapping_add(line).cast());
    }
    PENDING.set(Pending {
        next: next.wrapping_add(LINES_PER_FETCH),
        lines: lines - LINES_PER_FETCH,
    });
    true
}

#[test]
fn from_the_second_step_on_the_next_matmul_is_fetched() {
    /// Returns where the prefetching started, and how many fetches it took.
    fn run_matmul(weights: &[Line; 3]) -> (*const Line, usize) {
        note_reading(&weights[0], &weights[1]);
        note_reading(&weights[0], &weights[2]);
        let start = PENDING.get().next;
        let mut fetches = 0;
        while fetch_some() {
            fetches += 1;
        }
        (start, fetches)
    }
    let [first, second] = &[[Line::default(); 3]; 2];
    let all_fetches = MAX_LINES / LINES_PER_FETCH;
    assert_eq!(run_matmul(first), (ptr::null(), 0));
    assert_eq!(run_matmul(second), (ptr::null(), 0));
    assert_eq!(run_matmul(first), (&raw const second[1], all_fetches));
    assert_eq!(run_matmul(second), (&raw const first[1], all_fetches));
}
