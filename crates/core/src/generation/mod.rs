mod completion;
mod sampling;
mod text_stream;

pub use self::completion::{Completion, Finish, Piece, Speculation};
pub use self::sampling::{Draw, Sampling};
use self::text_stream::TextStream;
use crate::{
    Error, Forest, Job, KeepId, Model, Node, Output, Read, ReadId, Reading, Result, SharedStore,
    State, Token, Tokenizer,
};

/// When generation ends.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StopRules {
    /// The most tokens to generate.
    pub max_tokens: usize,
    /// Texts that end generation, and are left out of it.
    pub strings: Vec<String>,
    /// The tokens that end a message or a text.
    pub end_tokens: Vec<Token>,
    /// Whether to go on past those tokens.
    pub ignore_end_tokens: bool,
}

impl Default for StopRules {
    fn default() -> Self {
        Self {
            max_tokens: 256,
            strings: Vec::new(),
            end_tokens: Vec::new(),
            ignore_end_tokens: false,
        }
    }
}

impl StopRules {
    /// Refuses values that mean nothing.
    pub fn check(&self) -> Result<()> {
        if self.max_tokens == 0 {
            Err(Error::input("must be 1 or more").within("max_tokens"))
        } else if self.strings.iter().any(String::is_empty) {
            Err(Error::input("a stop string cannot be empty").within("stop"))
        } else {
            Ok(())
        }
    }
}

/// The job of continuing one prompt: its chunks first, then a token a pass.
///
/// ```
/// use furcate_core::{Decoding, Sampling, StopRules, Tokenizer, run, toy::ToyModel};
///
/// let (model, mut stop) = (ToyModel::default(), StopRules::default());
/// stop.max_tokens = 5;
/// let mut job = Decoding::new(&model, Tokenizer::bytes(), vec![1, 2], Sampling::default(), stop)?;
/// run(&model, &mut job, 64)?;
/// assert_eq!(job.completion().unwrap().tokens.len(), 5);
/// # Ok::<(), furcate_core::Error>(())
/// ```
pub struct Decoding<S: State> {
    /// The prompt, then the output.
    tokens: Vec<Token>,
    prompt_length: usize,
    log_probs: Vec<f32>,
    text: TextStream,
    sampling: Sampling,
    stop: StopRules,
    finish: Option<Finish>,
    /// Has read some of `tokens`, but never the last. `None` while a pass holds it.
    state: Option<S>,
    kept: Vec<KeepId>,
    next: Option<ReadId>,
    store: Option<SharedStore<S>>,
    /// The lengths at which the prompt's states are offered to the store.
    marks: Vec<usize>,
    cached_tokens: usize,
    /// The tokens and the bytes that pieces have carried.
    streamed: (usize, usize),
    peak_bytes: usize,
}

impl<S: State> Decoding<S> {
    /// Checks the prompt and the settings. No work is done yet.
    pub fn new<M: Model<State = S> + ?Sized>(
        model: &M,
        tokenizer: Tokenizer,
        prompt: Vec<Token>,
        sampling: Sampling,
        mut stop: StopRules,
    ) -> Result<Self> {
        let info = model.info();
        let &last = prompt
            .last()
            .ok_or_else(|| Error::input("the prompt is empty; give at least one token"))?;
        info.check_length(prompt.len())?;
        info.check_tokens(prompt.iter().copied())?;
        sampling.check()?;
        stop.check()?;
        // The last token is only predicted, so it needs no place in the context.
        stop.max_tokens = stop.max_tokens.min(info.context_length - prompt.len() + 1);
        Ok(Self {
            prompt_length: prompt.len(),
            peak_bytes: info.state_bytes(prompt.len() + stop.max_tokens) + info.state_fixed_bytes,
            tokens: prompt,
            log_probs: Vec::new(),
            text: TextStream::new(tokenizer, stop.strings.clone(), last)?,
            sampling,
            stop,
            finish: None,
            state: Some(model.empty_state()),
            kept: Vec::new(),
            next: None,
            store: None,
            marks: Vec::new(),
            cached_tokens: 0,
            streamed: (0, 0),
        })
    }

    /// Starts from what `store` has. Offers it the states after the first message, after the last
    /// one, at the end of the prompt, and where generation ends or is cancelled.
    #[must_use]
    pub fn with_store(mut self, store: SharedStore<S>) -> Self {
        self.store = Some(store);
        self
    }

    /// What was generated since the last call.
    pub fn take_piece(&mut self) -> Piece {
        let settled = self.text.settled();
        let (tokens, bytes) =
            std::mem::replace(&mut self.streamed, (self.log_probs.len(), settled.len()));
        Piece {
            text: settled[bytes..].to_owned(),
            tokens: self.tokens[self.prompt_length + tokens..].to_vec(),
            log_probs: self.log_probs[tokens..].to_vec(),
        }
    }

    /// The whole result, once the job is done.
    pub fn completion(&self) -> Option<Completion> {
        Some(Completion {
            finish: self.finish?,
            text: self.text.settled().to_owned(),
            tokens: self.tokens[self.prompt_length..].to_vec(),
            log_probs: self.log_probs.clone(),
            prompt_tokens: self.prompt_length,
            completion_tokens: self.log_probs.len(),
            cached_tokens: self.cached_tokens,
            seed: (self.sampling.temperature > 0.0).then_some(self.sampling.seed),
            speculation: None,
        })
    }

    /// The prompt, then the output so far.
    pub fn tokens(&self) -> &[Token] {
        &self.tokens
    }

    /// The state that has read all of [`tokens`](Self::tokens) but the last. There is none until
    /// the first token is generated.
    pub fn state(&self) -> Option<&S> {
        self.state.as_ref().filter(|_| !self.log_probs.is_empty())
    }

    /// How many more tokens may be generated.
    pub fn room(&self) -> usize {
        self.stop.max_tokens - self.log_probs.len()
    }

    /// The draw of the token that would come after `guesses`, if those came next.
    pub fn draw(&self, guesses: &[Token]) -> Draw {
        self.sampling.draw(&[&self.tokens, guesses].concat(), self.prompt_length)
    }

    /// As [`Job::plan`], and returns the end of what was planned, for guesses to hang from.
    pub fn plan_node(&mut self, forest: &mut Forest<S>, token_budget: usize) -> Node {
        let mut state = self.state.take().expect("a plan is absorbed before the next");
        if state.is_empty() {
            state = self.resume().unwrap_or(state);
        }
        let mut at = state.len();
        let end = self.tokens.len().min(at + token_budget);
        let mut node = forest.root(state);
        while at < end {
            let next = self.marks.iter().copied().filter(|&mark| mark > at).fold(end, usize::min);
            node = forest.extend(node, &self.tokens[at..next]);
            self.kept.push(forest.keep(node));
            at = next;
        }
        if end == self.tokens.len() {
            self.next = Some(forest.read_last(node, Read::Sample(self.draw(&[]))));
        }
        node
    }

    /// Takes one more token: `reading` is its [`draw`](Self::draw), and `state` has read all the
    /// tokens before it.
    pub fn advance(&mut self, state: S, reading: &Reading) -> Result<()> {
        assert!(self.finish.is_none() && state.len() == self.tokens.len());
        let token = reading.tokens[0];
        self.state = Some(state);
        self.tokens.push(token);
        self.log_probs.push(reading.values[0]);
        let ends = !self.stop.ignore_end_tokens && self.stop.end_tokens.contains(&token);
        if ends || self.text.push(token)? || self.room() == 0 {
            self.finish =
                Some(if self.text.close()? || ends { Finish::Stop } else { Finish::Length });
            self.state.iter().for_each(|state| self.offer(state));
        }
        Ok(())
    }

    /// Looks the prompt up. This waits for the first pass, by when earlier jobs have run.
    fn resume(&mut self) -> Option<S> {
        let known = &self.tokens[..self.prompt_length - 1];
        let found = self.store.as_ref()?.lookup(known);
        let mut message_ends =
            (1..=known.len()).filter(|&end| self.stop.end_tokens.contains(&known[end - 1]));
        let messages = message_ends.next().into_iter().chain(message_ends.next_back());
        self.marks = messages.chain([found.shared, known.len()]).collect();
        self.cached_tokens = found.state.as_ref().map_or(0, State::len);
        found.state
    }

    fn offer(&self, state: &S) {
        if let Some(store) = &self.store {
            store.insert(&self.tokens[..state.len()], state);
        }
    }
}

impl<S: State> Job<S> for Decoding<S> {
    fn plan(&mut self, forest: &mut Forest<S>, token_budget: usize) {
        self.plan_node(forest, token_budget);
    }

    fn absorb(&mut self, output: &mut Output<S>) -> Result<()> {
        let mut states: Vec<S> = self.kept.drain(..).map(|id| output.take_state(id)).collect();
        states
            .iter()
            .filter(|state| self.marks.contains(&state.len()))
            .for_each(|state| self.offer(state));
        let state = states.pop().expect("a plan keeps its last state");
        match self.next.take() {
            Some(id) => self.advance(state, output.reading(id))?,
            None => self.state = Some(state),
        }
        Ok(())
    }

    fn is_done(&self) -> bool {
        self.finish.is_some()
    }

    fn demand(&self) -> usize {
        self.tokens.len() - self.state.as_ref().map_or(0, State::len)
    }

    fn peak_bytes(&self) -> usize {
        self.peak_bytes
    }

    fn cancel(&mut self) {
        self.state.iter().for_each(|state| self.offer(state));
    }
}
