//! The job that verifies a tree of guesses in one pass, and accepts its longest right path.

use std::collections::HashMap;

use furcate_core::{
    Completion, Decoding, Forest, Job, KeepId, Output, Piece, Result, Speculation, State,
    TokenReads,
};

use crate::acceptance::Outcome;
use crate::drafter::DraftMemory;
use crate::drafting::{OtherWork, draft_round};
use crate::options::Speculate;
use crate::sequence::Sequence;
use crate::shared::Shared;
use crate::tree::{Node, ROOT};

/// The job of continuing one prompt, several tokens a pass.
/// [`Speculator::job`](crate::Speculator::job) makes one.
///
/// Each guess is a span of its own whose state is kept, so a rejection needs no rollback: the job
/// goes on from the last state that was right, and the others are dropped.
pub struct Speculating<S: State> {
    pub(crate) sequence: Sequence<S>,
    shared: Shared<S>,
    counters: Speculation,
    /// The guesses in the pass under way, by their node.
    in_flight: HashMap<usize, PlannedGuess>,
    pass_start_seconds: f64,
}

/// Where a pass's output has what follows a guess.
struct PlannedGuess {
    next_token: TokenReads,
    state: KeepId,
}

impl<S: State> Speculating<S> {
    pub(crate) fn new(decoding: Decoding<S>, shared: Shared<S>) -> Self {
        Self {
            sequence: Sequence::new(decoding),
            shared,
            counters: Speculation::default(),
            in_flight: HashMap::new(),
            pass_start_seconds: 0.0,
        }
    }

    /// Keeps its tokens out of the drafters' caches, which all jobs share.
    pub fn make_private(&mut self) {
        self.sequence.is_private = true;
    }

    /// The job that it speeds up.
    pub fn decoding(&self) -> &Decoding<S> {
        &self.sequence.decoding
    }

    /// What was generated since the last call.
    pub fn take_piece(&mut self) -> Piece {
        self.sequence.decoding.take_piece()
    }

    /// The whole result, once the job is done.
    pub fn completion(&self) -> Option<Completion> {
        let mut completion = self.decoding().completion()?;
        completion.speculation = (self.shared.policy != Speculate::Off).then_some(self.counters);
        Some(completion)
    }

    /// Moves the job to another speculator. What it knew of the old one's drafters is dropped.
    pub(crate) fn move_to(&mut self, shared: &Shared<S>) {
        if !self.shared.shares_stats_with(shared) {
            self.shared = shared.clone();
            self.sequence.drafters.clear();
            self.sequence.draft = None;
        }
    }

    /// Compares the guesses after `node` with the token that was just generated. Guesses that were
    /// not verified count too, which costs nothing.
    fn record_outcomes(&mut self, node: &Node) {
        let mut stats = self.shared.stats();
        let generated = self.sequence.decoding.tokens().last();
        for proposal in &node.proposals {
            let outcome = Outcome {
                guess: proposal.guess,
                is_top_guess: proposal.is_top_guess,
                is_right: generated == Some(&proposal.guess.token),
            };
            let calibration = &mut stats.drafters[proposal.drafter].calibration;
            let acceptance = &mut self.sequence.drafters[proposal.drafter].acceptance;
            acceptance.record(calibration, outcome);
        }
    }
}

impl<S: State> Job<S> for Speculating<S> {
    fn plan(&mut self, forest: &mut Forest<S>, token_budget: usize) {
        if self.sequence.draft.is_none() && !self.is_done() {
            draft_round(&self.shared, &mut [&mut self.sequence], OtherWork::None);
        }
        let decoding = &mut self.sequence.decoding;
        let draft = self.sequence.draft.get_or_insert_default();
        // A forced round ignores the budget, so that its counters are repeatable.
        if self.shared.policy == Speculate::Adaptive && draft.to_verify.len() >= token_budget {
            draft.to_verify.truncate(token_budget.saturating_sub(1));
            draft.timed_rows = None;
        }
        let root_span = decoding.plan_node(forest, token_budget);
        let mut spans = vec![root_span; draft.tree.nodes.len()];
        for &index in &draft.to_verify {
            let node = &draft.tree.nodes[index];
            let last_token = &node.path[node.path.len() - 1..];
            let span = forest.extend(spans[node.parent], last_token);
            spans[index] = span;
            let planned = PlannedGuess {
                next_token: decoding.read_next(forest, span, &node.path),
                state: forest.keep(span),
            };
            self.in_flight.insert(index, planned);
        }
        self.pass_start_seconds = (self.shared.clock)();
    }

    fn absorb(&mut self, output: &mut Output<S>) -> Result<()> {
        let draft = self.sequence.draft.take().unwrap_or_default();
        let mut in_flight = std::mem::take(&mut self.in_flight);
        if let Some(rows) = draft.timed_rows {
            let seconds = (self.shared.clock)() - self.pass_start_seconds;
            self.shared.stats().record_pass(rows, seconds);
        }
        self.sequence.decoding.absorb(output)?;
        for drafter in &mut self.sequence.drafters {
            drafter.acceptance.decay();
        }
        self.counters.rounds += usize::from(!draft.to_verify.is_empty());
        self.counters.drafted += draft.to_verify.len();

        // While the newest token is a guess that was verified, the pass also has the one after it.
        let mut node = ROOT;
        loop {
            self.record_outcomes(&draft.tree.nodes[node]);
            let newest = self.decoding().tokens().last();
            let Some(child) = newest.and_then(|&token| draft.tree.child(node, token)) else {
                break;
            };
            let Some(accepted) = in_flight.remove(&child) else {
                break;
            };
            self.counters.accepted += 1;
            if self.is_done() {
                break;
            }
            let state = output.take_state(accepted.state);
            self.sequence
                .decoding
                .advance(state, output, &accepted.next_token)?;
            node = child;
        }
        if self.is_done() {
            self.sequence.drafters.clear();
        }
        Ok(())
    }

    fn is_done(&self) -> bool {
        self.decoding().is_done()
    }

    fn demand(&self) -> usize {
        self.decoding().demand()
    }

    fn peak_bytes(&self) -> usize {
        self.decoding().peak_bytes()
    }

    fn needed_bytes(&self) -> usize {
        self.decoding().needed_bytes()
    }

    fn preempt(&mut self) -> bool {
        self.sequence.draft = None;
        for drafter in &mut self.sequence.drafters {
            drafter.memory = DraftMemory::default();
        }
        self.sequence.decoding.preempt()
    }

    fn cancel(&mut self) {
        self.sequence.decoding.cancel();
    }
}
