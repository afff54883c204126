use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use furcate_core::{Decoding, Job, Model, State, named_enum};

use crate::acceptance::Calibration;
use crate::costs::Costs;
use crate::drafting::Drafting;
use crate::job::Round;
use crate::policy::Policy;
use crate::{Drafter, LookupDrafter, Speculating};

/// The share of the time that may go into a drafter that is not expected to pay.
const PROBING_SHARE: f64 = 0.012;

named_enum! {
    /// How many tokens are drafted. All three give the same bits.
    pub enum Speculate {
        /// None.
        Off = "off",
        /// As many as pay, by measured costs and recent acceptance.
        #[default]
        Adaptive = "adaptive",
        /// Always the depth, where the drafter has guesses and the output has room.
        Forced = "forced",
    }
}

/// How a [`Speculator`] drafts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct SpeculateOptions {
    /// The policy.
    pub policy: Speculate,
    /// The guesses in a row: 3 by default when forced, and at most 8 when adaptive.
    pub depth: Option<usize>,
    /// The guesses at one place: 1 by default when forced, and at most 3 a drafter when adaptive.
    pub branches: Option<usize>,
}

/// Drafters, and what has been learned of their cost and worth. Clones share both.
#[derive(Clone)]
pub struct Speculator<S: State> {
    pub(crate) drafters: Vec<Arc<dyn Drafter<S>>>,
    name: Arc<str>,
    learned: Arc<Mutex<Learned>>,
    pub(crate) vocab_size: usize,
    pub(crate) depth: usize,
    pub(crate) branches: usize,
    pub(crate) policy: Speculate,
    pub(crate) memory_bytes: usize,
    /// In seconds. Tests simulate a machine with it.
    pub(crate) clock: fn() -> f64,
}

#[derive(Default)]
pub(crate) struct Learned {
    pub policy: Policy,
    /// One for each drafter.
    pub members: Vec<Member>,
    pub warnings: Vec<String>,
}

#[derive(Default)]
pub(crate) struct Member {
    /// Of one step, by its rows.
    pub costs: Costs,
    pub steps_taken: usize,
    pub calibration: Calibration,
    /// The seconds that probing may spend.
    pub credit: f64,
    pub has_failed: bool,
    pub has_lacked_memory: bool,
}

impl Learned {
    pub fn record_pass(&mut self, rows: usize, seconds: f64) {
        self.policy.passes.record(rows, seconds);
        self.members
            .iter_mut()
            .for_each(|member| member.credit += PROBING_SHARE * seconds);
    }
}

impl<S: State> Speculator<S> {
    /// Speculates for `model` with `drafter`.
    pub fn new<M: Model<State = S> + ?Sized>(
        model: &M,
        drafter: impl Drafter<S> + 'static,
        options: &SpeculateOptions,
    ) -> Self {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        let (depth, branches) = match options.policy {
            Speculate::Off => (0, 1),
            Speculate::Adaptive => (options.depth.unwrap_or(8), options.branches.unwrap_or(3)),
            Speculate::Forced => (options.depth.unwrap_or(3), options.branches.unwrap_or(1)),
        };
        let empty = Self {
            drafters: Vec::new(),
            name: "".into(),
            learned: Arc::default(),
            vocab_size: model.info().vocab_size,
            depth: depth.min(model.info().context_length),
            branches: branches.max(1),
            policy: options.policy,
            memory_bytes: usize::MAX,
            clock: || START.elapsed().as_secs_f64(),
        };
        empty.with_drafter(drafter)
    }

    /// Also drafts with `drafter`, and forgets what was learned. All guesses go into one tree.
    #[must_use]
    pub fn with_drafter(mut self, drafter: impl Drafter<S> + 'static) -> Self {
        self.name = format!("{}+{}", self.name, drafter.name())
            .trim_start_matches('+')
            .into();
        let wants_lookup = drafter.steps().is_some_and(|steps| steps.wants_lookup());
        self.drafters.push(Arc::new(drafter));
        if wants_lookup {
            self.drafters.push(Arc::new(LookupDrafter));
        }
        let members = self.drafters.iter().map(|_| Member::default()).collect();
        Self {
            learned: Arc::new(Mutex::new(Learned {
                members,
                ..Learned::default()
            })),
            ..self
        }
    }

    /// Keeps a draft model's states within what the jobs of a pass leave of `bytes`.
    #[must_use]
    pub fn with_memory_bytes(self, bytes: usize) -> Self {
        Self {
            memory_bytes: bytes,
            ..self
        }
    }

    /// The job that does the work of `decoding` in fewer passes.
    pub fn job(&self, decoding: Decoding<S>) -> Speculating<S> {
        Speculating::new(decoding, self.clone())
    }

    /// Takes over a job of the same model that another speculator made, between two passes.
    #[doc(hidden)]
    pub fn adopt(&self, job: &mut Speculating<S>) {
        if !Arc::ptr_eq(&self.learned, &job.speculator.learned) {
            (job.speculator, job.seats, job.round) = (self.clone(), Vec::new(), None);
        }
    }

    /// The drafter's name, or the drafters' names joined by `+`.
    pub fn drafter(&self) -> &str {
        &self.name
    }

    /// Whether the first drafter's guesses are almost never right. A head that guesses so was made
    /// for another model.
    pub fn is_rarely_right(&self) -> bool {
        self.learned().members[0].calibration.is_rarely_right()
    }

    /// What has gone wrong with drafters since the last call. No job fails for it.
    pub fn take_warnings(&self) -> Vec<String> {
        std::mem::take(&mut self.learned().warnings)
    }

    /// Drafts for all the jobs of the next pass at once. Call it before each pass of a scheduler,
    /// so that drafting is batched and the policy sees how full the pass is. A job that was left
    /// out drafts for itself.
    pub fn draft<'a>(&self, jobs: impl IntoIterator<Item = &'a mut Speculating<S>>) {
        self.draft_for(jobs, false);
    }

    /// As [`draft`](Self::draft), for a pass that other work fills. Only a forced policy drafts.
    pub fn draft_in_full_pass<'a>(&self, jobs: impl IntoIterator<Item = &'a mut Speculating<S>>) {
        self.draft_for(jobs, true);
    }

    fn draft_for<'a>(&self, jobs: impl IntoIterator<Item = &'a mut Speculating<S>>, is_full: bool) {
        let mut jobs: Vec<_> = jobs.into_iter().filter(|job| !job.is_done()).collect();
        jobs.iter_mut().for_each(|job| self.adopt(job));
        // A prompt's chunk fills the pass already, and spoils its timing.
        let is_full = is_full || jobs.iter().any(|job| job.decoding.state().is_none());
        let rounds = match self.policy {
            _ if jobs.is_empty() => return,
            Speculate::Forced => Drafting::new(self, &mut self.learned(), &mut jobs).forced(),
            Speculate::Adaptive if !is_full => {
                Drafting::new(self, &mut self.learned(), &mut jobs).adaptive()
            }
            _ => jobs.iter().map(|_| Round::default()).collect(),
        };
        jobs.into_iter()
            .zip(rounds)
            .for_each(|(job, round)| job.round = Some(round));
    }

    pub(crate) fn learned(&self) -> MutexGuard<'_, Learned> {
        self.learned.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
