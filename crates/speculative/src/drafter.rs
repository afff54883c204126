//! The trait that every drafter implements, and what a drafter is asked.

use std::any::Any;

use furcate_core::{Decoding, Read, Reading, Result, State, Token};

/// When tokens are sampled, a drafter's draw chooses among this many of its likeliest tokens.
const SAMPLING_CANDIDATES: usize = 24;

/// Guesses how sequences go on. A wrong guess costs time, and changes no result.
///
/// The guesses for one sequence form a tree, whose root is the sequence so far. A *round* grows
/// these trees, and then one forward pass verifies them. In a round, [`draft`](Self::draft) is
/// called several times, and each call is one *step*: it guesses one token ahead at some nodes.
/// The speculator decides which nodes are worth a step, so a drafter needs no policy of its own.
/// A drafter that gives one guess at each node drafts a chain.
///
/// ```
/// use furcate_speculative::furcate_core::{Result, State};
/// use furcate_speculative::{DraftRequest, Drafter, Guess};
///
/// /// Guesses that the last token comes again.
/// struct Repeat;
///
/// impl<S: State> Drafter<S> for Repeat {
///     fn name(&self) -> &str {
///         "repeat"
///     }
///
///     fn draft(&self, requests: &mut [DraftRequest<'_, S>]) -> Result<()> {
///         for request in requests {
///             for node in &mut request.nodes {
///                 node.guesses.push(Guess::new(node.last_token(), 0.5));
///             }
///         }
///         Ok(())
///     }
/// }
/// ```
pub trait Drafter<S: State>: Send + Sync {
    /// What reports call it.
    fn name(&self) -> &str;

    /// Fills in the [`guesses`](DraftNode::guesses) of the requests' nodes. A node may be left
    /// without any. After an error or a panic, the drafter is not asked again.
    fn draft(&self, requests: &mut [DraftRequest<'_, S>]) -> Result<()>;

    /// Whether it can guess at a node only after an earlier step has guessed at the node's parent.
    /// By default, a node may come in the same step as its parent.
    fn needs_parent_first(&self) -> bool {
        false
    }

    /// How many of a sequence's `tokens` it must read before it can guess at the root, given its
    /// [`job_memory`](DraftRequest::job_memory). The adaptive policy counts their cost.
    fn catch_up_tokens(&self, _tokens: &[Token], _job_memory: &DraftMemory) -> usize {
        0
    }

    /// The size of its job memory for a sequence of this length. The drafter pauses for a sequence
    /// while that does not fit beside the jobs' own states.
    fn memory_bytes(&self, _sequence_length: usize) -> usize {
        0
    }
}

/// What one step asks about one sequence.
#[non_exhaustive]
pub struct DraftRequest<'a, S: State> {
    /// The sequence's index among those of this round.
    pub sequence: usize,
    /// The prompt, then the output so far.
    pub tokens: &'a [Token],
    /// The target model's state, which has read all of those tokens but the last.
    pub state: &'a S,
    /// The nodes to guess at. There is at least one, and a parent comes before its children.
    pub nodes: Vec<DraftNode<'a, S>>,
    /// Whether nothing about the sequence may be shared with other jobs, as a cache would.
    pub is_private: bool,
    /// Lasts until the job ends. It is emptied if the job is preempted or memory runs short.
    pub job_memory: &'a mut DraftMemory,
    /// Lasts for this round, and is dropped before the pass that verifies it. A fork of `state`
    /// belongs here: if it outlived the round, that pass would have to copy the state.
    pub round_memory: &'a mut DraftMemory<dyn Any>,
}

/// A place in a sequence's tree, at which the next token is to be guessed.
pub struct DraftNode<'a, S: State> {
    /// The guesses that lead here from the end of the sequence. It is empty at the root.
    pub path: &'a [Token],
    /// The drafter's answer: alternatives for the next token, best first.
    pub guesses: Vec<Guess>,
    /// Guesses beyond this many are ignored.
    pub max_guesses: usize,
    decoding: &'a Decoding<S>,
}

/// A drafted token.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Guess {
    /// The token.
    pub token: Token,
    /// From 0 to 1: how likely the drafter thinks it right, if the guesses before it are. A rough
    /// ranking will do, because the policy learns how often each level is right.
    pub confidence: f32,
}

/// A slot in which one drafter keeps a value of any type about one sequence. It starts empty.
pub struct DraftMemory<A: ?Sized = dyn Any + Send + Sync>(Option<Box<A>>);

impl<'a, S: State> DraftNode<'a, S> {
    pub(crate) fn new(decoding: &'a Decoding<S>, path: &'a [Token], max_guesses: usize) -> Self {
        Self {
            path,
            guesses: Vec::new(),
            max_guesses,
            decoding,
        }
    }

    /// The token that the guesses would follow.
    pub fn last_token(&self) -> Token {
        let last = self.path.last().or(self.decoding.tokens().last());
        *last.expect("a prompt is never empty")
    }

    /// For a drafter that runs a model: what to read of that model's logits at this node.
    pub fn read(&self) -> Read {
        let draw = self.decoding.draw(self.path);
        // This penalty scales logits, and top-k reads give only log-probabilities.
        if draw.sampling().repetition_penalty != 1.0 {
            return Read::Sample(draw);
        }
        let is_plain_argmax = draw.sampling().temperature == 0.0
            && draw.seen().next().is_none()
            && !draw.is_filtered();
        if is_plain_argmax {
            Read::TopK(self.max_guesses)
        } else {
            Read::TopK(SAMPLING_CANDIDATES)
        }
    }

    /// Sets the guesses from the answer to [`read`](Self::read). They are ranked with the target
    /// model's own sampling noise, which keeps the acceptance rate high above temperature 0.
    pub fn guess_from(&mut self, reading: &Reading) {
        let ranked = self.decoding.draw(self.path).rank(reading);
        self.guesses = ranked
            .into_iter()
            .take(self.max_guesses)
            .map(|(token, confidence)| Guess::new(token, confidence))
            .collect();
    }
}

impl Guess {
    /// Describes a guess.
    pub fn new(token: Token, confidence: f32) -> Self {
        Self { token, confidence }
    }
}

impl<A: ?Sized> Default for DraftMemory<A> {
    fn default() -> Self {
        Self(None)
    }
}

/// The memory of a job, which may move between threads.
impl DraftMemory {
    /// The value, if there is one of this type.
    pub fn get<T: Any>(&self) -> Option<&T> {
        self.0.as_ref()?.downcast_ref()
    }

    /// Empties the slot, and returns the value if it was of this type.
    pub fn take<T: Any>(&mut self) -> Option<Box<T>> {
        self.0.take()?.downcast().ok()
    }

    /// Replaces the value.
    pub fn set<T: Any + Send + Sync>(&mut self, value: Box<T>) {
        self.0 = Some(value);
    }
}

/// The memory of a round, which stays on one thread.
impl DraftMemory<dyn Any> {
    /// Empties the slot, and returns the value if it was of this type.
    pub fn take<T: Any>(&mut self) -> Option<Box<T>> {
        self.0.take()?.downcast().ok()
    }

    /// Replaces the value.
    pub fn set<T: Any>(&mut self, value: Box<T>) {
        self.0 = Some(value);
    }

    /// The value, which starts as the type's default.
    pub fn get_or_default<T: Any + Default>(&mut self) -> &mut T {
        let value = self.take::<T>().unwrap_or_default();
        let slot = self.0.insert(value);
        slot.downcast_mut().expect("it was just stored")
    }
}
