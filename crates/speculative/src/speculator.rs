use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use furcate_core::{Decoding, Job, Model, State, named_enum};

use crate::acceptance::Acceptance;
use crate::drafter::Leeway;
use crate::job::Round;
use crate::policy::Policy;
use crate::{DraftRequest, Drafter, Guess, Speculating};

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
    /// The guesses of a round: 3 by default when forced, and at most 8 when adaptive.
    pub depth: Option<usize>,
}

/// A drafter, and what has been learned of its cost and worth. Clones share both.
#[derive(Clone)]
pub struct Speculator<S: State> {
    drafter: Arc<dyn Drafter<S>>,
    learned: Arc<Mutex<Learned>>,
    vocab_size: usize,
    depth: usize,
    pub(crate) policy: Speculate,
}

#[derive(Default)]
pub(crate) struct Learned {
    pub policy: Policy,
    /// The first guesses of rounds, and how many of them were right.
    pub guesses: usize,
    pub right: usize,
}

impl<S: State> Speculator<S> {
    /// Speculates for `model` with `drafter`.
    pub fn new<M: Model<State = S> + ?Sized>(
        model: &M,
        drafter: impl Drafter<S> + 'static,
        options: &SpeculateOptions,
    ) -> Self {
        Self {
            drafter: Arc::new(drafter),
            learned: Arc::default(),
            vocab_size: model.info().vocab_size,
            depth: match options.policy {
                Speculate::Off => 0,
                Speculate::Adaptive => options.depth.unwrap_or(8),
                Speculate::Forced => options.depth.unwrap_or(3),
            }
            .min(model.info().context_length),
            policy: options.policy,
        }
    }

    /// The job that does the work of `decoding` in fewer passes.
    pub fn job(&self, decoding: Decoding<S>) -> Speculating<S> {
        Speculating::new(decoding, self.clone())
    }

    /// Takes over a job of the same model that another speculator made, between two passes.
    pub fn adopt(&self, job: &mut Speculating<S>) {
        job.speculator = self.clone();
    }

    /// The drafter's name.
    pub fn drafter(&self) -> &str {
        self.drafter.name()
    }

    /// Whether guesses are almost never right. A head that guesses so was made for another model.
    pub fn is_rarely_right(&self) -> bool {
        let learned = self.learned();
        learned.guesses >= 10 && 20 * learned.right < learned.guesses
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
        // A prompt's chunk fills the pass already, and spoils its timing.
        let is_full = is_full || jobs.iter().any(|job| job.decoding.state().is_none());
        let (depth, break_even) = match self.policy {
            Speculate::Adaptive if is_full || jobs.is_empty() => (0, None),
            Speculate::Adaptive => {
                let rates: Vec<f64> = jobs.iter_mut().map(|job| job.acceptance().rate()).collect();
                let policy = &self.learned().policy;
                (policy.depth(&rates, self.depth), policy.break_even(&rates))
            }
            Speculate::Off | Speculate::Forced => (self.depth, None),
        };
        let mut rounds = self.guess(&jobs, depth, break_even);
        if self.policy == Speculate::Adaptive && !is_full && !jobs.is_empty() {
            let chances = jobs.iter_mut().zip(&rounds).map(|(job, round)| {
                round
                    .guesses
                    .iter()
                    .map(|guess| job.acceptance().chance(guess.confidence))
                    .collect()
            });
            let chances: Vec<_> = chances.collect();
            let widths = self.learned().policy.widths(&chances);
            rounds[0].timed_rows = Some(jobs.len() + widths.iter().sum::<usize>());
            rounds.iter_mut().zip(widths).for_each(|(round, width)| round.width = width);
        }
        jobs.into_iter().zip(rounds).for_each(|(job, round)| job.round = Some(round));
    }

    /// A round for each job, that would verify all its guesses.
    fn guess(
        &self,
        jobs: &[&mut Speculating<S>],
        depth: usize,
        break_even: Option<f64>,
    ) -> Vec<Round> {
        let mut rounds: Vec<Round> = jobs.iter().map(|_| Round::default()).collect();
        let requests = jobs.iter().enumerate().filter_map(|(index, job)| {
            // The pass itself gives one more token than it verifies.
            let room = job.decoding.room() - 1;
            let mut request = DraftRequest::new(&job.decoding, depth.min(room))?;
            request.leeway =
                break_even.zip(job.acceptance.clone()).map(|(break_even, acceptance)| Leeway {
                    most: self.depth.min(room),
                    break_even,
                    acceptance,
                });
            Some((index, request))
        });
        let (indices, requests): (Vec<usize>, Vec<_>) = requests.unzip();
        if requests.is_empty() {
            return rounds;
        }
        let start = Instant::now();
        let drafted = self.drafter.draft(&requests);
        let deepest = drafted.iter().flatten().map(Vec::len).fold(1, usize::max);
        self.learned().policy.record_drafts(jobs.len(), deepest, start.elapsed().as_secs_f64());
        match drafted {
            Ok(drafted) => {
                for ((index, request), guesses) in indices.into_iter().zip(&requests).zip(drafted) {
                    let is_token = |guess: &Guess| (guess.token as usize) < self.vocab_size;
                    let (round, most) = (
                        &mut rounds[index],
                        request.leeway.as_ref().map_or(request.depth, |own| own.most),
                    );
                    round.guesses.extend(guesses.into_iter().take(most).take_while(is_token));
                    round.width = round.guesses.len();
                }
            }
            Err(error) => indices.iter().for_each(|&at| rounds[at].failure = Some(error.clone())),
        }
        rounds
    }

    /// What a new job expects of its guesses, from how earlier jobs fared.
    pub(crate) fn expectation(&self) -> Acceptance {
        let learned = self.learned();
        let (right, guesses) = (learned.right as f64, learned.guesses as f64);
        Acceptance::new((right + 4.0 * Acceptance::HOPED) / (guesses + 4.0))
    }

    pub(crate) fn learned(&self) -> MutexGuard<'_, Learned> {
        self.learned.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
