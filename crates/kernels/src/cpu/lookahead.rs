//! Keeps the memory busy between two products. Steps repeat their products in one order, so a
//! thread remembers where its share of each began, and fetches that whenever it has to wait.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::ptr;

use super::isa::{Line, prefetch};

/// What waits in the second-level cache, at most.
const MOST_LINES: usize = 4096;
/// Few enough that the thread still sees its next task at once.
const LINES_AT_ONCE: usize = 4;

thread_local! {
    /// The first weights of the product that this thread last worked on.
    static PRODUCT: Cell<*const Line> = const { Cell::new(ptr::null()) };
    /// For each such product, where this thread began the one after it. A stale address is harmless.
    static NEXT: RefCell<HashMap<*const Line, *const Line>> = RefCell::default();
    static WANTED: Cell<(*const Line, usize)> = const { Cell::new((ptr::null(), 0)) };
}

/// Notes that this thread is about to read `weights`, in the product that starts with `product`.
pub(super) fn reading(product: *const Line, weights: *const Line) {
    let before = PRODUCT.replace(product);
    if before != product {
        NEXT.with_borrow_mut(|next| {
            next.insert(before, weights);
            WANTED.set(
                next.get(&product)
                    .map_or((ptr::null(), 0), |&start| (start, MOST_LINES)),
            );
        });
    }
}

/// Fetches a little more of the next product's weights. Returns whether any were left.
pub(super) fn fetch() -> bool {
    let (start, lines) = WANTED.get();
    if lines > 0 {
        (0..LINES_AT_ONCE).for_each(|line| prefetch(start.wrapping_add(line).cast()));
        WANTED.set((start.wrapping_add(LINES_AT_ONCE), lines - LINES_AT_ONCE));
    }
    lines > 0
}

#[test]
fn from_the_second_step_on_the_next_product_is_fetched() {
    let lines = [Line::default(); 6];
    let mut wanted = Vec::new();
    for product in [0, 3, 0, 3] {
        reading(&lines[product], &lines[product + 1]);
        reading(&lines[product], &lines[product + 2]);
        wanted.push((
            WANTED.get().0,
            std::iter::repeat_with(fetch)
                .take_while(|&left| left)
                .count(),
        ));
    }
    let (none, all) = ((ptr::null(), 0), MOST_LINES / LINES_AT_ONCE);
    assert_eq!(
        wanted,
        [
            none,
            none,
            (&raw const lines[4], all),
            (&raw const lines[1], all)
        ]
    );
}
