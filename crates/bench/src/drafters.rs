//! Drafters that exist to be measured, and steppers that speculate in a given way.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use furcate_core::{AnyState, Completion, Result, Token};
use furcate_engine::{
    DraftMemory, DraftRequest, Drafter, Engine, GenerateOptions, Guess, Speculate, Stepper,
};

pub(crate) type SharedDrafter = Arc<dyn Drafter<AnyState>>;

/// The default options, but for the policy of speculation.
pub(crate) fn with_policy(policy: Speculate) -> GenerateOptions {
    let mut options = GenerateOptions::default();
    options.speculation.policy = policy;
    options
}

/// A stepper that drafts with `drafter` alone.
pub(crate) fn stepper_with(
    engine: &Engine,
    drafter: SharedDrafter,
    options: &GenerateOptions,
) -> Stepper {
    engine.with_drafters(vec![drafter]).stepper(options)
}

/// Knows the output, and is sure of its guesses, which are all right or all wrong.
pub(crate) struct Replay {
    prompt_tokens: usize,
    /// One for each token of the output.
    guesses: Vec<Token>,
    name: &'static str,
}

impl Replay {
    pub fn always_right(known: &Completion) -> SharedDrafter {
        Arc::new(Self {
            prompt_tokens: known.prompt_tokens,
            guesses: known.tokens.clone(),
            name: "replay",
        })
    }

    pub fn always_wrong(known: &Completion) -> SharedDrafter {
        let other_token = |&token: &Token| if token == 0 { 1 } else { 0 };
        Arc::new(Self {
            prompt_tokens: known.prompt_tokens,
            guesses: known.tokens.iter().map(other_token).collect(),
            name: "useless",
        })
    }
}

impl Drafter<AnyState> for Replay {
    fn name(&self) -> &str {
        self.name
    }

    fn draft(&self, requests: &mut [DraftRequest<'_, AnyState>]) -> Result<()> {
        for request in requests {
            for node in &mut request.nodes {
                let position = request.tokens.len() + node.path.len() - self.prompt_tokens;
                if let Some(&token) = self.guesses.get(position) {
                    node.guesses.push(Guess::new(token, 1.0));
                }
            }
        }
        Ok(())
    }
}

/// Notes how long the steps of another drafter take, for one sequence.
pub(crate) struct Timed {
    drafter: SharedDrafter,
    rounds: Mutex<Vec<Round>>,
}

#[derive(Default)]
struct Round {
    seconds: f64,
    steps: usize,
}

impl Timed {
    pub fn new(drafter: SharedDrafter) -> Self {
        Self {
            drafter,
            rounds: Mutex::default(),
        }
    }

    /// The mean time of a step in each round. A round's first step also reads the accepted tokens.
    pub fn step_seconds(&self) -> Vec<f64> {
        let mean = |round: &Round| round.seconds / round.steps as f64;
        self.rounds().iter().map(mean).collect()
    }

    fn rounds(&self) -> MutexGuard<'_, Vec<Round>> {
        self.rounds.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drafter<AnyState> for Timed {
    fn name(&self) -> &str {
        self.drafter.name()
    }

    fn draft(&self, requests: &mut [DraftRequest<'_, AnyState>]) -> Result<()> {
        let starts_round = requests[0].nodes[0].path.is_empty();
        let start = Instant::now();
        self.drafter.draft(requests)?;
        let seconds = start.elapsed().as_secs_f64();

        let mut rounds = self.rounds();
        if starts_round {
            rounds.push(Round::default());
        }
        if let Some(round) = rounds.last_mut() {
            round.seconds += seconds;
            round.steps += 1;
        }
        Ok(())
    }

    fn needs_parent_first(&self) -> bool {
        self.drafter.needs_parent_first()
    }

    fn catch_up_tokens(&self, tokens: &[Token], job_memory: &DraftMemory) -> usize {
        self.drafter.catch_up_tokens(tokens, job_memory)
    }

    fn memory_bytes(&self, sequence_length: usize) -> usize {
        self.drafter.memory_bytes(sequence_length)
    }
}
