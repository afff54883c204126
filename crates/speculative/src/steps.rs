//! Drafters that guess a step at a time, at whichever nodes of a tree they are asked.

use std::any::Any;

use furcate_core::{Decoding, Read, Reading, Result, State, Token};

use crate::{DraftRequest, Guess};

/// How many of a drafter's likeliest tokens a draw chooses among.
const CANDIDATES: usize = 24;

/// What a drafter remembers of one sequence between rounds.
pub type Memory = Option<Box<dyn Any + Send + Sync>>;

/// One drafter in one round.
pub trait Steps<S: State> {
    /// For each ask and each of its paths, guesses at the next token, best first.
    fn step(&mut self, asks: &mut [Ask<'_, S>]) -> Result<Vec<Vec<Vec<Guess>>>>;

    /// Whether a step can take a node together with its parent.
    fn takes_chains(&self) -> bool {
        true
    }

    /// The tokens that it must read before it can guess at the root.
    fn backlog(&self, _tokens: &[Token], _memory: &Memory) -> usize {
        0
    }

    /// The size of its memory of a sequence.
    fn memory_bytes(&self, _len: usize) -> usize {
        0
    }

    /// Whether lookup drafts beside it.
    fn wants_lookup(&self) -> bool {
        false
    }
}

/// What one step is asked about one sequence.
pub struct Ask<'a, S: State> {
    /// Tells the sequences of a round apart.
    pub sequence: usize,
    pub decoding: &'a Decoding<S>,
    pub memory: &'a mut Memory,
    /// The guesses that lead to each node. A node's parent was asked about before it.
    pub paths: Vec<Vec<Token>>,
    /// The most guesses at a node.
    pub branches: usize,
}

impl<S: State> Ask<'_, S> {
    /// What to read of a drafter's prediction after `path`.
    pub fn read(&self, path: &[Token]) -> Read {
        let draw = self.decoding.draw(path);
        match draw.sampling() {
            // This penalty scales logits, which log-probabilities do not give.
            sampling if sampling.repetition_penalty != 1.0 => Read::Sample(draw),
            sampling
                if sampling.temperature == 0.0
                    && draw.seen().next().is_none()
                    && !draw.is_filtered() =>
            {
                Read::TopK(self.branches)
            }
            _ => Read::TopK(CANDIDATES),
        }
    }

    /// The guesses in the answer to that read.
    pub fn guesses(&self, path: &[Token], reading: &Reading) -> Vec<Guess> {
        let ranked = self
            .decoding
            .draw(path)
            .rank(reading)
            .into_iter()
            .take(self.branches);
        ranked
            .map(|(token, confidence)| Guess::new(token, confidence))
            .collect()
    }
}

/// One chain for each request, of the surest guess that any of `drafters` has at each step.
pub(crate) fn chains<S: State>(
    drafters: &mut [&mut dyn Steps<S>],
    requests: &[DraftRequest<'_, S>],
) -> Result<Vec<Vec<Guess>>> {
    let mut chains = vec![Vec::<Guess>::new(); requests.len()];
    let mut memories = Vec::from_iter(requests.iter().map(|_| None));
    for depth in 0.. {
        let asks = requests.iter().zip(&mut memories).zip(&chains).enumerate();
        let asks = asks.filter_map(|(sequence, ((request, memory), chain))| {
            let paths = vec![chain.iter().map(|guess| guess.token).collect()];
            let ask = Ask {
                sequence,
                decoding: request.decoding(),
                memory,
                paths,
                branches: 1,
            };
            (chain.len() == depth && request.wants_more(chain)).then_some(ask)
        });
        let mut asks = Vec::from_iter(asks);
        if asks.is_empty() {
            break;
        }
        let answers = drafters.iter_mut().map(|drafter| drafter.step(&mut asks));
        let answers = answers.collect::<Result<Vec<_>>>()?;
        for (at, ask) in asks.iter().enumerate() {
            let guesses = answers.iter().filter_map(|answer| answer[at][0].first());
            chains[ask.sequence]
                .extend(guesses.max_by(|a, b| a.confidence.total_cmp(&b.confidence)));
        }
    }
    Ok(chains)
}
