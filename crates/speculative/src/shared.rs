//! What the jobs of one speculator share: its drafters, its settings and its measurements.

use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use furcate_core::{ModelInfo, State};

use crate::acceptance::Calibration;
use crate::drafter::Drafter;
use crate::options::{Speculate, SpeculateOptions};
use crate::policy::RecentSpeedup;
use crate::timings::Timings;

/// The share of the time that may go into probing a drafter that is not expected to pay.
const PROBE_SHARE: f64 = 0.012;

/// Clones share the drafters and the measurements.
#[derive(Clone)]
pub(crate) struct Shared<S: State> {
    pub drafters: Vec<Arc<dyn Drafter<S>>>,
    /// The drafters' names, joined by `+`.
    pub name: Arc<str>,
    pub policy: Speculate,
    pub max_depth: usize,
    pub max_branches: usize,
    pub vocab_size: usize,
    pub memory_bytes: usize,
    /// The time in seconds. Tests replace it to simulate a machine.
    pub clock: fn() -> f64,
    stats: Arc<Mutex<Stats>>,
}

/// What has been measured while running.
#[derive(Default)]
pub(crate) struct Stats {
    pub pass_timings: Timings,
    pub speedup: RecentSpeedup,
    pub drafters: Vec<DrafterStats>,
    pub warnings: Vec<String>,
}

#[derive(Default)]
pub(crate) struct DrafterStats {
    pub step_timings: Timings,
    pub steps_taken: usize,
    pub calibration: Calibration,
    /// Grows with each pass, and goes back to zero with each step.
    pub probe_budget_seconds: f64,
    pub has_failed: bool,
    pub has_warned_of_memory: bool,
}

impl<S: State> Shared<S> {
    /// It has no drafters yet.
    pub fn new(model: &ModelInfo, options: &SpeculateOptions) -> Self {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        Self {
            drafters: Vec::new(),
            name: "".into(),
            policy: options.policy,
            max_depth: options.max_depth().min(model.context_length),
            max_branches: options.max_branches(),
            vocab_size: model.vocab_size,
            memory_bytes: usize::MAX,
            clock: || START.elapsed().as_secs_f64(),
            stats: Arc::default(),
        }
    }

    /// Adds a drafter, and starts measuring afresh.
    pub fn add_drafter(&mut self, drafter: Arc<dyn Drafter<S>>) {
        self.drafters.push(drafter);
        let names: Vec<&str> = self.drafters.iter().map(|drafter| drafter.name()).collect();
        self.name = names.join("+").into();
        let mut stats = Stats::default();
        stats.drafters.resize_with(names.len(), Default::default);
        self.stats = Arc::new(Mutex::new(stats));
    }

    pub fn stats(&self) -> MutexGuard<'_, Stats> {
        self.stats.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn shares_stats_with(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.stats, &other.stats)
    }
}

impl Stats {
    pub fn record_pass(&mut self, rows: usize, seconds: f64) {
        self.pass_timings.record(rows, seconds);
        for drafter in &mut self.drafters {
            drafter.probe_budget_seconds += PROBE_SHARE * seconds;
        }
    }
}

impl DrafterStats {
    pub fn record_step(&mut self, rows: usize, seconds: f64) {
        self.step_timings.record(rows, seconds);
        self.steps_taken += 1;
        self.probe_budget_seconds = 0.0;
    }
}
