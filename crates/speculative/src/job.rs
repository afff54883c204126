use std::collections::HashMap;

use furcate_core::{
    Completion, Decoding, Forest, Job, KeepId, Output, Piece, Result, Speculation, State,
    TokenReads,
};

use crate::acceptance::Acceptance;
use crate::speculator::Learned;
use crate::steps::Memory;
use crate::tree::{Node, Tree};
use crate::{Speculate, Speculator};

/// The job of continuing one prompt, several tokens a pass. [`Speculator::job`] makes one.
///
/// Each guess is a span of its own whose state is kept, so a rejection needs no going back: the
/// job goes on from the last state that was right, and the others are dropped.
pub struct Speculating<S: State> {
    pub(crate) decoding: Decoding<S>,
    pub(crate) speculator: Speculator<S>,
    /// One for each drafter, from its first round on.
    pub(crate) seats: Vec<Seat>,
    counters: Speculation,
    pub(crate) round: Option<Round>,
    /// What follows each node that is being verified.
    planned: HashMap<usize, (TokenReads, KeepId)>,
    planned_at: f64,
}

/// What one drafter has to do with one job.
pub(crate) struct Seat {
    pub acceptance: Acceptance,
    pub memory: Memory,
    /// Whether it may guess in this round.
    pub is_open: bool,
}

/// What was drafted for the next pass.
#[derive(Default)]
pub(crate) struct Round {
    pub tree: Tree,
    /// The nodes that are verified, each after its parent.
    pub verified: Vec<usize>,
    /// The rows of the whole pass, for the one job that times it.
    pub timed_rows: Option<usize>,
}

impl<S: State> Speculating<S> {
    pub(crate) fn new(decoding: Decoding<S>, speculator: Speculator<S>) -> Self {
        Self {
            decoding,
            speculator,
            seats: Vec::new(),
            counters: Speculation::default(),
            round: None,
            planned: HashMap::new(),
            planned_at: 0.0,
        }
    }

    /// The job that it speeds up.
    pub fn decoding(&self) -> &Decoding<S> {
        &self.decoding
    }

    /// What was generated since the last call.
    pub fn take_piece(&mut self) -> Piece {
        self.decoding.take_piece()
    }

    /// The whole result, once the job is done.
    pub fn completion(&self) -> Option<Completion> {
        let mut completion = self.decoding.completion()?;
        completion.speculation =
            (self.speculator.policy != Speculate::Off).then_some(self.counters);
        Some(completion)
    }

    pub(crate) fn take_seats(&mut self, learned: &Learned) {
        let new = learned.members[self.seats.len()..]
            .iter()
            .map(|member| Seat {
                acceptance: member.calibration.expectation(),
                memory: None,
                is_open: true,
            });
        self.seats.extend(new);
    }

    /// Compares the guesses after `node` with the token that was just generated. Those that were
    /// not verified count too, which costs nothing.
    fn judge(&mut self, node: &Node) {
        let mut learned = self.speculator.learned();
        for proposal in &node.proposals {
            let right = self.decoding.tokens().last() == Some(&proposal.guess.token);
            let shared = &mut learned.members[proposal.drafter].calibration;
            let own = &mut self.seats[proposal.drafter].acceptance;
            own.judge(shared, proposal.guess.confidence, proposal.is_best, right);
        }
    }
}

impl<S: State> Job<S> for Speculating<S> {
    fn plan(&mut self, forest: &mut Forest<S>, token_budget: usize) {
        if self.round.is_none() {
            self.speculator.clone().draft([&mut *self]);
        }
        let round = self.round.get_or_insert_default();
        // A forced round is one step whatever the budget, so that its counters are repeatable.
        if self.speculator.policy == Speculate::Adaptive && round.verified.len() >= token_budget {
            round.verified.truncate(token_budget.saturating_sub(1));
            round.timed_rows = None;
        }
        let mut spans = vec![self.decoding.plan_node(forest, token_budget); round.tree.nodes.len()];
        for &at in &round.verified {
            let Node { parent, path, .. } = &round.tree.nodes[at];
            spans[at] = forest.extend(spans[*parent], &path[path.len() - 1..]);
            let reads = self.decoding.read_next(forest, spans[at], path);
            self.planned.insert(at, (reads, forest.keep(spans[at])));
        }
        self.planned_at = (self.speculator.clock)();
    }

    fn absorb(&mut self, output: &mut Output<S>) -> Result<()> {
        let Round {
            tree,
            verified,
            timed_rows,
        } = self.round.take().unwrap_or_default();
        if let Some(rows) = timed_rows {
            let seconds = (self.speculator.clock)() - self.planned_at;
            self.speculator.learned().record_pass(rows, seconds);
        }
        let (mut planned, mut at) = (std::mem::take(&mut self.planned), 0);
        self.decoding.absorb(output)?;
        self.seats.iter_mut().for_each(|seat| seat.acceptance.age());
        self.counters.rounds += usize::from(!verified.is_empty());
        self.counters.drafted += verified.len();
        loop {
            self.judge(&tree.nodes[at]);
            let right = self
                .decoding
                .tokens()
                .last()
                .and_then(|&token| tree.child(at, token));
            let Some((child, (reads, state))) = right.and_then(|own| planned.remove_entry(&own))
            else {
                break;
            };
            self.counters.accepted += 1;
            if self.is_done() {
                break;
            }
            self.decoding
                .advance(output.take_state(state), output, &reads)?;
            at = child;
        }
        if self.is_done() {
            self.seats.clear();
        }
        Ok(())
    }

    fn is_done(&self) -> bool {
        self.decoding.is_done()
    }

    fn demand(&self) -> usize {
        self.decoding.demand()
    }

    fn peak_bytes(&self) -> usize {
        self.decoding.peak_bytes()
    }

    fn needed_bytes(&self) -> usize {
        self.decoding.needed_bytes()
    }

    fn preempt(&mut self) -> bool {
        self.round = None;
        self.seats.iter_mut().for_each(|seat| seat.memory = None);
        self.decoding.preempt()
    }

    fn cancel(&mut self) {
        self.decoding.cancel();
    }
}
