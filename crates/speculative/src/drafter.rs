use furcate_core::{Decoding, Draw, Result, State, Token};

use crate::acceptance::{Acceptance, Calibration};
use crate::steps::Steps;

/// Guesses how sequences go on. A wrong guess costs time, and changes no result.
pub trait Drafter<S: State>: Send + Sync {
    /// What reports call it.
    fn name(&self) -> &str;

    /// For each request, guesses that each follow the one before: up to its depth, or for as long
    /// as it [wants more](DraftRequest::wants_more). After an error it is not asked again.
    fn draft(&self, requests: &[DraftRequest<'_, S>]) -> Result<Vec<Vec<Guess>>>;

    /// One round of this crate's own drafters, which can guess at any node of a tree.
    #[doc(hidden)]
    fn steps(&self) -> Option<Box<dyn Steps<S> + '_>> {
        None
    }
}

/// One sequence to guess for.
#[non_exhaustive]
pub struct DraftRequest<'a, S: State> {
    /// The prompt, then the output so far.
    pub tokens: &'a [Token],
    /// The state that has read all of them but the last.
    pub state: &'a S,
    /// How many guesses are wanted. It is never zero.
    pub depth: usize,
    decoding: &'a Decoding<S>,
    pub(crate) leeway: Option<Leeway>,
}

/// Lets the guesses' own confidence set the depth.
pub(crate) struct Leeway {
    pub most: usize,
    /// One more guess pays if its chance of being accepted is above this.
    pub break_even: f64,
    pub acceptance: Acceptance,
    pub calibration: Calibration,
}

/// A drafted token.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Guess {
    /// The token.
    pub token: Token,
    /// From 0 to 1: how likely the drafter thinks it right, if the guesses before it are. A rough
    /// ranking will do, because the policy learns what each level is worth.
    pub confidence: f32,
}

impl<'a, S: State> DraftRequest<'a, S> {
    /// A request to go on from `decoding`, once that has its first token.
    pub fn new(decoding: &'a Decoding<S>, depth: usize) -> Option<Self> {
        let state = decoding.state().filter(|_| depth > 0)?;
        Some(Self {
            tokens: decoding.tokens(),
            state,
            depth,
            decoding,
            leeway: None,
        })
    }

    /// Whether one more guess is worth drafting. Under the adaptive policy, sure guesses go past
    /// the depth, and a doubtful one ends them before it.
    pub fn wants_more(&self, guesses: &[Guess]) -> bool {
        let Some(Leeway {
            most,
            break_even,
            acceptance,
            calibration,
        }) = self.leeway.as_ref().filter(|_| !guesses.is_empty())
        else {
            return guesses.len() < self.depth;
        };
        let chances = guesses
            .iter()
            .map(|guess| acceptance.chance(calibration, guess.confidence));
        guesses.len() < *most && chances.product::<f64>() * acceptance.rate() > *break_even
    }

    /// The model's own draw of the token after `guesses`. Picking with it shares the model's
    /// randomness, which keeps acceptance high when tokens are sampled.
    pub fn draw(&self, guesses: &[Guess]) -> Draw {
        self.decoding
            .draw(&guesses.iter().map(|guess| guess.token).collect::<Vec<_>>())
    }

    pub(crate) fn decoding(&self) -> &'a Decoding<S> {
        self.decoding
    }
}

impl Guess {
    /// Describes a guess.
    pub fn new(token: Token, confidence: f32) -> Self {
        Self { token, confidence }
    }
}
