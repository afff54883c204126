use super::sampling::History;
use super::text_stream::TextStream;
use super::{
    Completion, Detail, Draw, Finish, Guide, Parts, Piece, Predictions, Sampling, StopRules,
    TokenReads, TokenSet,
};
use crate::{
    Error, Forest, Job, KeepId, Model, Node, Output, Read, Result, SharedStore, State, Token,
    Tokenizer,
};

/// How far before a fork a scored prompt keeps further states. Two choices may start alike, and a
/// state that cannot be cut back must still serve the third.
const BEFORE_FORK: [usize; 2] = [4, 32];
/// A state that cannot be cut back is also kept at these eighths of a long prompt, and this far
/// before its end, so that the next prompt that starts alike finds one near where it forks.
const EIGHTHS: [usize; 4] = [1, 2, 4, 6];
const BEFORE_END: [usize; 2] = [48, 256];
/// Fewer tokens than this are not worth such a state.
const LEAST_SPACING: usize = 96;
/// The tokens that a job reserves memory for, beyond those that it has: drafts, and the unused end
/// of a block of the KV cache.
const HEADROOM: usize = 32;

/// The job of continuing one prompt: prefill in chunks, then decode, a token a pass.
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
    history: History,
    stop: StopRules,
    finish: Option<Finish>,
    guide: Option<Box<dyn Guide>>,
    /// Has read some of `tokens`, but never the last. `None` while a pass holds it.
    state: Option<S>,
    kept: Vec<KeepId>,
    next: Option<TokenReads>,
    detail: Detail,
    predictions: Predictions,
    /// The prompt's tokens that the pass scores.
    scored: Vec<TokenReads>,
    store: Option<SharedStore<S>>,
    /// The lengths at which the prompt's states are offered to the store.
    marks: Vec<usize>,
    cached_tokens: usize,
    /// The tokens and the bytes that pieces have carried.
    streamed: (usize, usize),
    streamed_parts: [usize; 3],
    empty: S,
    was_preempted: bool,
    /// A pass holds the fixed part of a state twice.
    fixed_bytes: usize,
    token_bytes: usize,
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
        info.check_tokens(sampling.logit_bias.keys().copied())
            .map_err(|error| error.within("logit_bias"))?;
        stop.check()?;
        // The last token is only predicted, so it needs no place in the context.
        stop.max_tokens = stop.max_tokens.min(info.context_length - prompt.len() + 1);
        Ok(Self {
            prompt_length: prompt.len(),
            fixed_bytes: info.state_fixed_bytes.saturating_mul(2),
            token_bytes: info.state_token_bytes,
            empty: model.empty_state(),
            was_preempted: false,
            history: History::new(&sampling, &prompt),
            tokens: prompt,
            log_probs: Vec::new(),
            text: TextStream::new(tokenizer, stop.strings.clone(), last)?,
            sampling,
            stop,
            finish: None,
            state: Some(model.empty_state()),
            kept: Vec::new(),
            next: None,
            detail: Detail::default(),
            predictions: Predictions::default(),
            scored: Vec::new(),
            store: None,
            marks: Vec::new(),
            cached_tokens: 0,
            streamed: (0, 0),
            streamed_parts: [0; 3],
            guide: None,
        })
    }

    /// Starts from what `store` has. Offers it the states after the first message, after the last
    /// one, at the end of the prompt, and where generation ends or is cancelled.
    #[must_use]
    pub fn with_store(mut self, store: SharedStore<S>) -> Self {
        self.store = Some(store);
        self
    }

    /// Also reports what `detail` asks for.
    #[must_use]
    pub fn with_detail(mut self, detail: Detail) -> Self {
        self.detail = detail;
        self
    }

    /// Lets `guide` restrict its tokens, and split its text.
    #[must_use]
    pub fn with_guide(mut self, guide: impl Guide + 'static) -> Self {
        self.guide = Some(Box::new(guide));
        self
    }

    /// What was generated since the last call.
    pub fn take_piece(&mut self) -> Piece {
        let settled = self.text.settled();
        let (tokens, bytes) =
            std::mem::replace(&mut self.streamed, (self.log_probs.len(), settled.len()));
        let text = settled[bytes..].to_owned();
        let parts = match self.guide.as_ref().map(|guide| guide.parts()) {
            Some(parts) => {
                parts.after(std::mem::replace(&mut self.streamed_parts, parts.lengths()))
            }
            None => Parts {
                content: text.clone(),
                ..Parts::default()
            },
        };
        Piece {
            text,
            parts,
            tokens: self.tokens[self.prompt_length + tokens..].to_vec(),
            log_probs: self.log_probs[tokens..].to_vec(),
            predictions: Predictions {
                prompt: if tokens == 0 && self.streamed.0 > 0 {
                    self.predictions.prompt.clone()
                } else {
                    Vec::new()
                },
                output: self
                    .predictions
                    .output
                    .get(tokens..)
                    .unwrap_or_default()
                    .to_vec(),
            },
        }
    }

    /// The whole result, once the job is done.
    pub fn completion(&self) -> Option<Completion> {
        let (finish, text) = (self.finish?, self.text.settled());
        let parts = self.guide.as_ref().map(|guide| guide.parts().clone());
        let Parts {
            reasoning_content: reasoning,
            content,
            tool_calls,
        } = parts.unwrap_or_default();
        let was_cut_off = self.guide.as_ref().is_some_and(|guide| guide.was_cut_off());
        Some(Completion {
            finish: if was_cut_off { Finish::Length } else { finish },
            was_cut_off,
            text: text.to_owned(),
            content: (self.guide.is_some() && content != text).then_some(content),
            reasoning_content: (!reasoning.is_empty()).then_some(reasoning),
            tool_calls,
            tokens: self.tokens[self.prompt_length..].to_vec(),
            log_probs: self.log_probs.clone(),
            prompt_tokens: self.prompt_length,
            completion_tokens: self.log_probs.len(),
            cached_tokens: self.cached_tokens,
            seed: (self.sampling.temperature > 0.0).then_some(self.sampling.seed),
            speculation: None,
            predictions: self.predictions.clone(),
        })
    }

    /// The prompt, then the output so far.
    pub fn tokens(&self) -> &[Token] {
        &self.tokens
    }

    /// The state that has read all of [`tokens`](Self::tokens) but the last. There is none until
    /// the first token is generated, or while a preempted job catches up.
    pub fn state(&self) -> Option<&S> {
        self.state
            .as_ref()
            .filter(|_| !self.log_probs.is_empty() && self.demand() == 1)
    }

    /// How many more tokens may be generated.
    pub fn room(&self) -> usize {
        self.stop.max_tokens - self.log_probs.len()
    }

    /// The draw of the token that would come after `guesses`, if those came next.
    pub fn draw(&self, guesses: &[Token]) -> Draw {
        let mut draw = self.history.draw(&self.sampling, guesses);
        draw.allowed = self.allowed(guesses);
        draw
    }

    /// The tokens that its guide lets follow `guesses`. `None` stands for all.
    pub fn allowed(&self, guesses: &[Token]) -> Option<TokenSet> {
        self.guide.as_ref()?.allowed(guesses)
    }

    /// Plans the reads of that token at the end of `node`, which has read the guesses.
    pub fn read_next(&self, forest: &mut Forest<S>, node: Node, guesses: &[Token]) -> TokenReads {
        let last = (node, forest.rows(node) - 1);
        TokenReads::plan(
            forest,
            last,
            Read::Sample(self.draw(guesses)),
            self.detail.top,
        )
    }

    /// As [`Job::plan`], and returns the end of what was planned, for guesses to hang from.
    pub fn plan_node(&mut self, forest: &mut Forest<S>, token_budget: usize) -> Node {
        let mut state = self
            .state
            .take()
            .expect("a plan is absorbed before the next");
        if state.is_empty() {
            state = self.resume().unwrap_or(state);
        }
        let mut at = state.len();
        let end = self.tokens.len().min(at + token_budget);
        let mut node = forest.root(state);
        while at < end {
            let next = self
                .marks
                .iter()
                .copied()
                .filter(|&mark| mark > at)
                .fold(end, usize::min);
            node = forest.extend(node, &self.tokens[at..next]);
            self.kept.push(forest.keep(node));
            if self.detail.prompt {
                for row in at.max(self.predictions.prompt.len())..next.min(self.prompt_length - 1) {
                    let own = Read::LogProbs(vec![self.tokens[row + 1]]);
                    self.scored.push(TokenReads::plan(
                        forest,
                        (node, row - at),
                        own,
                        self.detail.top,
                    ));
                }
            }
            at = next;
        }
        if end == self.tokens.len() {
            self.next = Some(self.read_next(forest, node, &[]));
        }
        node
    }

    /// Takes one more token from `output`. `state` has read all the tokens before it.
    pub fn advance(&mut self, state: S, output: &Output<S>, reads: &TokenReads) -> Result<()> {
        assert!(self.finish.is_none() && state.len() == self.tokens.len());
        let (token, prediction) = (reads.token(output), reads.prediction(output));
        self.state = Some(state);
        self.tokens.push(token);
        self.history.push(token);
        self.log_probs.push(prediction.log_prob);
        self.predictions
            .output
            .extend((self.detail.top > 0).then_some(prediction));
        let ends = !self.stop.ignore_end_tokens && self.stop.end_tokens.contains(&token);
        if let Some(guide) = self.guide.as_mut().filter(|_| !ends) {
            let was_reasoning = guide.is_reasoning();
            guide.push(token)?;
            self.text.ignores_stops = was_reasoning || guide.is_reasoning();
        }
        if ends || self.text.push(token)? || self.room() == 0 {
            self.finish = Some(if self.text.close()? || ends {
                Finish::Stop
            } else {
                Finish::Length
            });
            self.state.iter().for_each(|state| self.offer(state));
        }
        if let Some(guide) = &mut self.guide {
            guide.read(self.text.text(), self.text.settled().len(), self.finish);
        }
        Ok(())
    }

    /// Looks the prompt up. This waits for the first pass, by when earlier jobs have run.
    fn resume(&mut self) -> Option<S> {
        let (store, known) = (self.store.as_ref()?, &self.tokens[..self.prompt_length - 1]);
        if !self.log_probs.is_empty() {
            return store.lookup(&self.tokens[..self.tokens.len() - 1]).state;
        }
        let mut usable = known.len();
        if self.detail.prompt {
            // A state is of no use past the predictions that the store has too.
            self.predictions.prompt = store.predictions(&self.tokens, self.detail.top);
            usable = self.predictions.prompt.len();
        }
        let found = store.lookup(&known[..usable]);
        let mut message_ends =
            (1..=known.len()).filter(|&end| self.stop.end_tokens.contains(&known[end - 1]));
        let messages = message_ends
            .next()
            .into_iter()
            .chain(message_ends.next_back());
        let earlier = BEFORE_FORK
            .iter()
            .filter(|_| self.detail.prompt)
            .map(|back| found.shared.saturating_sub(*back));
        self.marks = messages
            .chain([found.shared, known.len()])
            .chain(earlier)
            .collect();
        if self.fixed_bytes > 0 {
            let spread = EIGHTHS.map(|eighths| known.len() * eighths / 8).into_iter();
            for mark in BEFORE_END
                .map(|back| known.len().saturating_sub(back))
                .into_iter()
                .chain(spread)
            {
                let before = self
                    .marks
                    .iter()
                    .filter(|&&other| other <= mark)
                    .max()
                    .unwrap_or(&0);
                if mark >= LEAST_SPACING + before.max(&found.shared) {
                    self.marks.push(mark);
                }
            }
        }
        if !self.was_preempted {
            self.cached_tokens = found.state.as_ref().map_or(0, State::len);
        }
        found.state
    }

    fn bytes(&self, tokens: usize) -> usize {
        self.token_bytes
            .saturating_mul(tokens)
            .saturating_add(self.fixed_bytes)
    }

    fn offer(&self, state: &S) {
        if let Some(store) = &self.store {
            store.insert(&self.tokens[..state.len()], state);
            let scored = state.len().saturating_sub(1);
            if let Some(predictions) = self.predictions.prompt.get(..scored).filter(|_| scored > 0)
            {
                store.insert_predictions(&self.tokens[..state.len()], predictions);
            }
        }
    }
}

impl<S: State> Job<S> for Decoding<S> {
    fn plan(&mut self, forest: &mut Forest<S>, token_budget: usize) {
        self.plan_node(forest, token_budget);
    }

    fn absorb(&mut self, output: &mut Output<S>) -> Result<()> {
        self.predictions
            .prompt
            .extend(self.scored.drain(..).map(|reads| reads.prediction(output)));
        let mut states: Vec<S> = self
            .kept
            .drain(..)
            .map(|id| output.take_state(id))
            .collect();
        states
            .iter()
            .filter(|state| self.marks.contains(&state.len()))
            .for_each(|state| self.offer(state));
        let state = states.pop().expect("a plan keeps its last state");
        match self.next.take() {
            Some(reads) => self.advance(state, output, &reads)?,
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
        self.bytes(self.prompt_length + self.stop.max_tokens)
    }

    fn needed_bytes(&self) -> usize {
        self.bytes(self.tokens.len() + HEADROOM.min(self.room()))
    }

    fn preempt(&mut self) -> bool {
        self.cancel();
        self.state = Some(self.empty.clone());
        self.was_preempted = true;
        true
    }

    fn cancel(&mut self) {
        self.state.iter().for_each(|state| self.offer(state));
    }
}
