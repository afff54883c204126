//! Divides the token budget of one pass among the running jobs.
//!
//! Decoding has priority over prefill. What is left goes to the prompts, in chunks.

use std::ops::Range;

use furcate_core::{Forest, Job, State};

use crate::limits::Limits;

/// A job that wants no more tokens than this counts as decoding. It may be verifying a draft.
const MAX_DECODE_DEMAND: usize = 16;

/// What one job has added to the forest.
#[derive(Clone)]
pub(super) struct Planned {
    pub tokens: usize,
    /// The numbers of its reads.
    pub reads: Range<usize>,
}

/// For each job, what it has added. It is `None` for one that got no turn.
pub(super) type Plans = Vec<Option<Planned>>;

/// The order in which the unfinished jobs get their tokens, as indices. Those that decode are first.
///
/// Even passes then serve the prompts by arrival, and odd ones serve the shortest first. So a long
/// prompt neither blocks the others nor starves.
pub(super) fn priority_order<S: State, Id>(jobs: &[(Id, impl Job<S>)], pass: usize) -> Vec<usize> {
    let serves_by_arrival = pass.is_multiple_of(2);
    let mut order: Vec<usize> = (0..jobs.len()).collect();
    order.retain(|&index| {
        let (_, job) = &jobs[index];
        !job.is_done()
    });
    // The sort is stable, so jobs of equal rank stay in their order.
    order.sort_by_key(|&index| {
        let (_, job) = &jobs[index];
        match job.demand() {
            ..=MAX_DECODE_DEMAND => Priority::Decode,
            _ if serves_by_arrival => Priority::ByArrival,
            tokens => Priority::ByLength { tokens },
        }
    });
    order
}

/// The lowest goes first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Priority {
    Decode,
    ByArrival,
    ByLength { tokens: usize },
}

/// Gives each job in `order` all that is left of the budget. The pass `is_awaited` if other
/// models wait for their turn.
pub(super) fn plan_packed<S: State, Id>(
    forest: &mut Forest<S>,
    jobs: &mut [(Id, impl Job<S>)],
    order: &[usize],
    limits: &Limits,
    is_awaited: bool,
) -> Plans {
    let mut planned = vec![None; jobs.len()];
    // The next job may be decoding too, so what is left must be enough for that.
    let prefill_tokens = limits.mixed_pass_tokens.max(MAX_DECODE_DEMAND);
    let mut max_tokens = limits.pass_tokens;
    if is_awaited {
        max_tokens = max_tokens.min(prefill_tokens);
    }
    for &index in order {
        let (_, job) = &mut jobs[index];
        let budget = max_tokens.saturating_sub(forest.token_count());
        if budget == 0 {
            continue;
        }
        let is_decoding = job.demand() <= MAX_DECODE_DEMAND;
        planned[index] = Some(plan_job(forest, job, budget));
        if is_decoding {
            let with_prefill = forest.token_count().saturating_add(prefill_tokens);
            max_tokens = with_prefill.min(limits.pass_tokens);
        }
    }
    planned
}

/// Gives each job in `order` an equal share of the budget, and pads all `batch_size` sequences to
/// the longest. The sequences whose jobs have ended are all padding.
pub(super) fn plan_padded<S: State, Id>(
    forest: &mut Forest<S>,
    jobs: &mut [(Id, impl Job<S>)],
    order: &[usize],
    limits: &Limits,
    batch_size: usize,
    empty_state: impl Fn() -> S,
) -> Plans {
    let mut planned = vec![None; jobs.len()];
    for &index in order {
        let (_, job) = &mut jobs[index];
        let budget = (limits.pass_tokens / batch_size).max(1);
        planned[index] = Some(plan_job(forest, job, budget));
    }
    let length_of = |plan: &Option<Planned>| plan.as_ref().map_or(0, |plan| plan.tokens);
    let longest = planned.iter().map(length_of).max().unwrap_or(0);
    for index in 0..batch_size {
        let length = planned.get(index).map_or(0, length_of);
        let root = forest.root(empty_state());
        forest.pad(root, limits.pad_token, longest - length);
    }
    planned
}

fn plan_job<S: State>(forest: &mut Forest<S>, job: &mut impl Job<S>, budget: usize) -> Planned {
    let tokens_before = forest.token_count();
    let reads_before = forest.read_count();
    job.plan(forest, budget);
    Planned {
        tokens: forest.token_count() - tokens_before,
        reads: reads_before..forest.read_count(),
    }
}
