use std::time::Instant;

use furcate_core::{
    Completion, Decoding, Error, Forest, Job, KeepId, Output, Piece, Result, Speculation, State,
    Token, TokenReads,
};

use crate::acceptance::Acceptance;
use crate::{Guess, Speculate, Speculator};

/// The job of continuing one prompt, several tokens a pass. [`Speculator::job`] makes one.
///
/// Each guess is a span of its own whose state is kept, so a rejection needs no going back: the
/// job goes on from the last state that was right, and the others are dropped.
pub struct Speculating<S: State> {
    pub(crate) decoding: Decoding<S>,
    pub(crate) speculator: Speculator<S>,
    pub(crate) acceptance: Option<Acceptance>,
    counters: Speculation,
    pub(crate) round: Option<Round>,
    /// What follows each guess that is being verified.
    chain: Vec<(TokenReads, KeepId)>,
    planned_at: Instant,
}

/// What was drafted for the next pass.
#[derive(Default)]
pub(crate) struct Round {
    pub guesses: Vec<Guess>,
    /// How many of them are verified.
    pub width: usize,
    /// The rows of the whole pass, for the one job that times it.
    pub timed_rows: Option<usize>,
    pub failure: Option<Error>,
}

impl<S: State> Speculating<S> {
    pub(crate) fn new(decoding: Decoding<S>, speculator: Speculator<S>) -> Self {
        Self {
            decoding,
            speculator,
            acceptance: None,
            counters: Speculation::default(),
            round: None,
            chain: Vec::new(),
            planned_at: Instant::now(),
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

    pub(crate) fn acceptance(&mut self) -> &mut Acceptance {
        self.acceptance.get_or_insert_with(|| self.speculator.expectation())
    }

    /// Whether `guess` is the token that was just generated.
    fn judge(&mut self, guess: &Guess, is_first: bool) -> bool {
        let right = self.decoding.tokens().last() == Some(&guess.token);
        self.acceptance().judge(guess.confidence, right);
        if is_first {
            let mut learned = self.speculator.learned();
            (learned.guesses, learned.right) =
                (learned.guesses + 1, learned.right + usize::from(right));
        }
        right
    }
}

impl<S: State> Job<S> for Speculating<S> {
    fn plan(&mut self, forest: &mut Forest<S>, token_budget: usize) {
        if self.round.is_none() {
            self.speculator.clone().draft([&mut *self]);
        }
        let round = self.round.get_or_insert_default();
        // A forced round is one step whatever the budget, so that its counters are repeatable.
        if self.speculator.policy == Speculate::Adaptive && round.width >= token_budget {
            (round.width, round.timed_rows) = (token_budget.saturating_sub(1), None);
        }
        let guesses: Vec<Token> = round.guesses.iter().map(|guess| guess.token).collect();
        let mut node = self.decoding.plan_node(forest, token_budget);
        for count in 1..=round.width {
            node = forest.extend(node, &guesses[count - 1..count]);
            self.chain.push((
                self.decoding.read_next(forest, node, &guesses[..count]),
                forest.keep(node),
            ));
        }
        self.planned_at = Instant::now();
    }

    fn absorb(&mut self, output: &mut Output<S>) -> Result<()> {
        let round = self.round.take().unwrap_or_default();
        if let Some(error) = round.failure {
            return Err(error);
        } else if let Some(rows) = round.timed_rows {
            let seconds = self.planned_at.elapsed().as_secs_f64();
            self.speculator.learned().policy.record_pass(rows, seconds);
        }
        self.decoding.absorb(output)?;
        self.acceptance.iter_mut().for_each(Acceptance::age);
        self.counters.rounds += usize::from(round.width > 0);
        self.counters.drafted += round.width;

        // The first guess that was not verified is judged too, which costs nothing.
        let mut chain = std::mem::take(&mut self.chain).into_iter();
        for (index, guess) in round.guesses.iter().enumerate() {
            let right = self.judge(guess, index == 0);
            let Some((reads, state)) = chain.next().filter(|_| right) else { break };
            self.counters.accepted += 1;
            if self.is_done() {
                break;
            }
            self.decoding.advance(output.take_state(state), output, &reads)?;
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
        self.decoding.preempt()
    }

    fn cancel(&mut self) {
        self.decoding.cancel();
    }
}
