//! The crate's entry point: makes speculating jobs, and drafts for a batch of them at once.

use std::sync::Arc;

use furcate_core::{Decoding, Job, Model, State};

use crate::drafter::Drafter;
use crate::drafting::{OtherWork, draft_round};
use crate::job::Speculating;
use crate::options::SpeculateOptions;
use crate::shared::Shared;

/// Drafters, and what has been measured of their costs and acceptance rates. Clones share both.
#[derive(Clone)]
pub struct Speculator<S: State> {
    pub(crate) shared: Shared<S>,
}

impl<S: State> Speculator<S> {
    /// Speculates for `model` with `drafter`.
    pub fn new<M: Model<State = S> + ?Sized>(
        model: &M,
        drafter: impl Drafter<S> + 'static,
        options: &SpeculateOptions,
    ) -> Self {
        Self::from_drafters(model, Vec::new(), options).with_drafter(drafter)
    }

    /// Speculates for `model` with any number of drafters.
    #[doc(hidden)]
    pub fn from_drafters<M: Model<State = S> + ?Sized>(
        model: &M,
        drafters: Vec<Arc<dyn Drafter<S>>>,
        options: &SpeculateOptions,
    ) -> Self {
        let mut shared = Shared::new(model.info(), options);
        for drafter in drafters {
            shared.add_drafter(drafter);
        }
        Self { shared }
    }

    /// Also drafts with `drafter`, and forgets what was measured. All guesses go into one tree.
    #[must_use]
    pub fn with_drafter(mut self, drafter: impl Drafter<S> + 'static) -> Self {
        self.shared.add_drafter(Arc::new(drafter));
        self
    }

    /// Keeps the drafters' memory within what the jobs of a pass leave of `bytes`.
    #[must_use]
    pub fn with_memory_bytes(mut self, bytes: usize) -> Self {
        self.shared.memory_bytes = bytes;
        self
    }

    /// The job that does the work of `decoding` in fewer passes.
    pub fn job(&self, decoding: Decoding<S>) -> Speculating<S> {
        Speculating::new(decoding, self.shared.clone())
    }

    /// Takes over a job of the same model that another speculator made, between two passes.
    #[doc(hidden)]
    pub fn adopt(&self, job: &mut Speculating<S>) {
        job.move_to(&self.shared);
    }

    /// The drafter's name, or the drafters' names joined by `+`.
    pub fn drafter(&self) -> &str {
        &self.shared.name
    }

    /// Whether the first drafter's guesses are almost never right. A head that guesses so was made
    /// for another model.
    pub fn is_rarely_right(&self) -> bool {
        let stats = self.shared.stats();
        let first = stats.drafters.first();
        first.is_some_and(|drafter| drafter.calibration.is_rarely_right())
    }

    /// What has gone wrong with drafters since the last call. No job fails for it.
    pub fn take_warnings(&self) -> Vec<String> {
        std::mem::take(&mut self.shared.stats().warnings)
    }

    /// Drafts for all the jobs of the next pass at once. Call it before each pass of a scheduler,
    /// so that drafting is batched and the policy sees how full the pass is. A job that was left
    /// out drafts for itself.
    pub fn draft<'a>(&self, jobs: impl IntoIterator<Item = &'a mut Speculating<S>>) {
        self.draft_beside(jobs, OtherWork::None);
    }

    /// As [`draft`](Self::draft), for a pass that other work fills. Only a forced policy drafts.
    pub fn draft_in_full_pass<'a>(&self, jobs: impl IntoIterator<Item = &'a mut Speculating<S>>) {
        self.draft_beside(jobs, OtherWork::FillsThePass);
    }

    fn draft_beside<'a>(
        &self,
        jobs: impl IntoIterator<Item = &'a mut Speculating<S>>,
        other_work: OtherWork,
    ) {
        let mut sequences = Vec::new();
        for job in jobs {
            if !job.is_done() {
                self.adopt(job);
                sequences.push(&mut job.sequence);
            }
        }
        draft_round(&self.shared, &mut sequences, other_work);
    }
}
