//! Drafters that exist to be measured.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use furcate_core::{Result, Token};
use furcate_engine::{DraftRequest, Drafter, Guess, QwenState};

/// Knows the output, and is sure of its guesses, which are all right or all wrong.
pub(super) struct Replay {
    pub prompt_tokens: usize,
    pub output: Vec<Token>,
    pub right: bool,
}

impl Drafter<QwenState> for Replay {
    fn name(&self) -> &str {
        if self.right { "replay" } else { "useless" }
    }

    fn draft(&self, requests: &[DraftRequest<'_, QwenState>]) -> Result<Vec<Vec<Guess>>> {
        let guess = |&token: &Token| {
            Guess::new(
                if self.right {
                    token
                } else {
                    Token::from(token == 0)
                },
                1.0,
            )
        };
        let guesses = requests.iter().map(|request| {
            let rest = self
                .output
                .iter()
                .skip(request.tokens.len() - self.prompt_tokens);
            rest.take(request.depth).map(guess).collect()
        });
        Ok(guesses.collect())
    }
}

/// Notes how long each step of a drafter takes.
pub(super) struct Timed<D>(pub D, pub Arc<Mutex<Vec<f64>>>);

impl<D: Drafter<QwenState>> Drafter<QwenState> for Timed<D> {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn draft(&self, requests: &[DraftRequest<'_, QwenState>]) -> Result<Vec<Vec<Guess>>> {
        let start = Instant::now();
        let guesses = self.0.draft(requests)?;
        let seconds = start.elapsed().as_secs_f64() / requests[0].depth as f64;
        self.1
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .push(seconds);
        Ok(guesses)
    }
}
