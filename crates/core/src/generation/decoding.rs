//! The job that generates text: chunked prefill, then decode.

use std::ops::Range;

use furcate_forest::{
    Draw, Error, Forest, Job, KeepId, Model, Node, Output, Read, Result, Sampler, Sampling,
    SharedStore, State, Token, TokenSet,
};

use super::cache_points::{CachePolicy, MIN_SPACING_IN_REPLY};
use super::completion::{Completion, Detail, Finish, Piece, Predictions};
use super::guide::Guide;
use super::output_text::OutputText;
use super::stop::StopRules;
use super::text_stream::TextStream;
use super::token_reads::TokenReads;
use crate::text::Tokenizer;

/// The tokens that a job reserves memory for, beyond those that it has: draft tokens, and the
/// unused end of a block of the KV cache.
const HEADROOM_TOKENS: usize = 32;

/// The job of continuing one prompt: prefill in chunks, then decode, one token a pass.
///
/// ```
/// use furcate_core::{Decoding, Sampling, StopRules, Tokenizer, run, toy::ToyModel};
///
/// let model = ToyModel::default();
/// let mut stop = StopRules::default();
/// stop.max_tokens = 5;
/// let mut job = Decoding::new(&model, Tokenizer::bytes(), vec![1, 2], Sampling::default(), stop)?;
/// run(&model, &mut job, 64)?;
/// assert_eq!(job.completion().unwrap().tokens.len(), 5);
/// # Ok::<(), furcate_core::Error>(())
/// ```
pub struct Decoding<S: State> {
    sampler: Sampler,
    stop: StopRules,
    detail: Detail,

    /// The prompt, then the output.
    tokens: Vec<Token>,
    prompt_length: usize,
    /// One for each token of the output.
    log_probs: Vec<f32>,
    predictions: Predictions,
    text: OutputText,
    finish: Option<Finish>,
    /// How many tokens of the output [`take_piece`](Self::take_piece) has returned.
    streamed_tokens: usize,

    /// Has read some of `tokens`, but never the last. `None` while a pass holds it.
    state: Option<S>,
    /// What the job starts again from when it is preempted.
    empty_state: S,
    was_preempted: bool,
    pending: PendingPass,

    store: Option<SharedStore<S>>,
    /// The lengths at which states are offered to the store.
    cache_points: Vec<usize>,
    cached_tokens: usize,

    state_fixed_bytes: usize,
    state_token_bytes: usize,
}

/// What the job has asked of the pass in flight.
#[derive(Default)]
struct PendingPass {
    /// The state at the end of each span.
    states: Vec<KeepId>,
    /// The prompt's tokens that the pass scores.
    prompt_reads: Vec<TokenReads>,
    /// The next token. It is `None` until the last chunk of the prefill.
    next_token: Option<TokenReads>,
}

impl<S: State> Decoding<S> {
    /// Checks the prompt and the settings. No work is done yet.
    ///
    /// If `sampling` has a temperature and no seed, the job draws a fresh seed.
    pub fn new<M: Model<State = S> + ?Sized>(
        model: &M,
        tokenizer: Tokenizer,
        prompt: Vec<Token>,
        sampling: Sampling,
        mut stop: StopRules,
    ) -> Result<Self> {
        let info = model.info();
        let Some(&last_token) = prompt.last() else {
            return Err(Error::input("the prompt is empty; give at least one token"));
        };
        info.check_length(prompt.len())?;
        info.check_prompt(prompt.iter().copied())?;
        sampling.check()?;
        info.check_tokens(sampling.logit_bias.keys().copied())
            .map_err(|error| error.within("logit_bias"))?;
        stop.check()?;
        // The last token is only predicted, so it needs no place in the context.
        stop.max_tokens = stop.max_tokens.min(info.context_length - prompt.len() + 1);
        let stream = TextStream::new(tokenizer, stop.strings.clone(), last_token)?;
        Ok(Self {
            sampler: Sampler::new(sampling, &prompt),
            stop,
            detail: Detail::default(),
            prompt_length: prompt.len(),
            tokens: prompt,
            log_probs: Vec::new(),
            predictions: Predictions::default(),
            text: OutputText::new(stream),
            finish: None,
            streamed_tokens: 0,
            state: Some(model.empty_state()),
            empty_state: model.empty_state(),
            was_preempted: false,
            pending: PendingPass::default(),
            store: None,
            cache_points: Vec::new(),
            cached_tokens: 0,
            state_fixed_bytes: info.state_fixed_bytes,
            state_token_bytes: info.state_token_bytes,
        })
    }

    /// Starts from what the prefix cache `store` has. Offers it the states after the first message,
    /// after the last one, at the end of the prompt, and where generation ends or is cancelled.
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
        self.text.guide = Some(Box::new(guide));
        self
    }

    /// What was generated since the last call.
    pub fn take_piece(&mut self) -> Piece {
        let first_new = self.streamed_tokens;
        self.streamed_tokens = self.output_length();

        let mut predictions = Predictions::default();
        if first_new == 0 && self.output_length() > 0 {
            predictions.prompt = self.predictions.prompt.clone();
        }
        if let Some(new) = self.predictions.output.get(first_new..) {
            predictions.output = new.to_vec();
        }
        let (text, parts) = self.text.take_new();
        Piece {
            text,
            parts,
            tokens: self.tokens[self.prompt_length + first_new..].to_vec(),
            log_probs: self.log_probs[first_new..].to_vec(),
            predictions,
        }
    }

    /// The whole result, once the job is done.
    pub fn completion(&self) -> Option<Completion> {
        let mut completion = Completion {
            finish: self.finish?,
            was_cut_off: false,
            violation: None,
            stop_string: self.text.stop_string().map(str::to_owned),
            text: self.text.settled().to_owned(),
            content: None,
            reasoning_content: None,
            tool_calls: Vec::new(),
            tokens: self.tokens[self.prompt_length..].to_vec(),
            log_probs: self.log_probs.clone(),
            prompt_tokens: self.prompt_length,
            completion_tokens: self.output_length(),
            cached_tokens: self.cached_tokens,
            seed: self.sampler.seed(),
            speculation: None,
            predictions: self.predictions.clone(),
        };
        if let Some(guide) = &self.text.guide {
            completion.set_parts(guide.parts().clone());
            if guide.was_cut_off() {
                completion.was_cut_off = true;
                completion.finish = Finish::Length;
            } else if let Some(violation) = guide.violation() {
                completion.violation = Some(violation.to_owned());
                completion.finish = Finish::Invalid;
            }
        }
        Some(completion)
    }

    /// The prompt, then the output so far.
    pub fn tokens(&self) -> &[Token] {
        &self.tokens
    }

    /// The state that has read all of [`tokens`](Self::tokens) but the last. There is none until
    /// the first token is generated, or while a preempted job catches up.
    pub fn state(&self) -> Option<&S> {
        let is_decoding = self.output_length() > 0 && self.demand() == 1;
        self.state.as_ref().filter(|_| is_decoding)
    }

    /// How many more tokens may be generated.
    pub fn remaining_tokens(&self) -> usize {
        self.stop.max_tokens - self.output_length()
    }

    /// The draw of the token that would follow `drafted`, if those tokens came next.
    pub fn draw(&self, drafted: &[Token]) -> Draw {
        self.sampler.draw(drafted, self.allowed(drafted))
    }

    /// The tokens that its guide lets follow `drafted`. `None` stands for all.
    pub fn allowed(&self, drafted: &[Token]) -> Option<TokenSet> {
        self.text.guide.as_ref()?.allowed(drafted)
    }

    /// Plans the sampling of the token that follows `drafted`, at the end of `node`, which has
    /// read those tokens.
    pub fn read_next(&self, forest: &mut Forest<S>, node: Node, drafted: &[Token]) -> TokenReads {
        let last_row = forest.row_count(node) - 1;
        let sample = Read::Sample(self.draw(drafted));
        TokenReads::plan(forest, node, last_row, sample, self.detail.top)
    }

    /// As [`Job::plan`], and returns the end of what was planned, for draft tokens to hang from.
    pub fn plan_node(&mut self, forest: &mut Forest<S>, token_budget: usize) -> Node {
        let mut state = self
            .state
            .take()
            .expect("a plan is absorbed before the next");
        if state.is_empty() {
            state = self.resume_from_store().unwrap_or(state);
        }
        let mut start = state.len();
        let chunk_end = self.tokens.len().min(start + token_budget);
        let mut node = forest.root(state);

        // A state can only be kept at the end of a span, so each cache point ends one.
        while start < chunk_end {
            let later_points = self.cache_points.iter().filter(|&&point| point > start);
            let end = later_points.copied().fold(chunk_end, usize::min);
            node = forest.extend(node, &self.tokens[start..end]);
            self.pending.states.push(forest.keep(node));
            if self.detail.prompt {
                self.plan_prompt_reads(forest, node, start..end);
            }
            start = end;
        }
        if chunk_end == self.tokens.len() {
            self.pending.next_token = Some(self.read_next(forest, node, &[]));
        }
        node
    }

    /// Scores the prompt tokens that `node` predicts, unless their predictions are known already.
    fn plan_prompt_reads(&mut self, forest: &mut Forest<S>, node: Node, positions: Range<usize>) {
        let first = positions.start.max(self.predictions.prompt.len());
        let end = positions.end.min(self.prompt_length - 1);
        for position in first..end {
            let next_token = Read::LogProbs(vec![self.tokens[position + 1]]);
            let row = position - positions.start;
            let reads = TokenReads::plan(forest, node, row, next_token, self.detail.top);
            self.pending.prompt_reads.push(reads);
        }
    }

    /// Takes one more token from `output`. `state` has read all the tokens before it.
    pub fn advance(&mut self, state: S, output: &Output<S>, reads: &TokenReads) -> Result<()> {
        assert!(self.finish.is_none() && state.len() == self.tokens.len());
        let token = reads.sampled_token(output);
        let prediction = reads.prediction(output);
        self.state = Some(state);
        self.tokens.push(token);
        self.sampler.push(token);
        self.log_probs.push(prediction.log_prob);
        if self.detail.top > 0 {
            self.predictions.output.push(prediction);
        }

        // An end token is left out of the text.
        let has_stopped = self.stop.stops_at(token) || self.text.push(token)?;
        if has_stopped || self.remaining_tokens() == 0 {
            let ends_in_stop_string = self.text.close()?;
            self.finish = if has_stopped || ends_in_stop_string {
                Some(Finish::Stop)
            } else {
                Some(Finish::Length)
            };
            self.offer_current_state();
        }
        self.text.update_guide(self.finish);
        self.offer_where_reply_may_fork();
        Ok(())
    }

    /// A recurrent state cannot be cut back. Without this, a reply that comes back with one word
    /// changed near its end would be computed again from its start.
    fn offer_where_reply_may_fork(&mut self) {
        let may_fork = self
            .text
            .guide
            .as_ref()
            .is_some_and(|guide| guide.may_fork_here());
        if !may_fork || self.state_fixed_bytes == 0 {
            return;
        }
        let length = self.tokens.len() - 1;
        let previous = self.cache_points.iter().copied().max().unwrap_or(0);
        if length >= previous + MIN_SPACING_IN_REPLY {
            self.cache_points.push(length);
            self.offer_current_state();
        }
    }

    fn output_length(&self) -> usize {
        self.log_probs.len()
    }

    /// Finds the longest cached state to start from, and chooses where to cache new ones.
    ///
    /// This waits until the first pass, so that it finds what earlier jobs have stored.
    fn resume_from_store(&mut self) -> Option<S> {
        let store = self.store.as_ref()?;
        // The last token is always computed, because its logits are needed.
        let prefix = &self.tokens[..self.tokens.len() - 1];
        if self.output_length() > 0 {
            // The job was preempted after its prefill.
            return store.lookup(prefix).state;
        }

        let mut usable_length = prefix.len();
        if self.detail.prompt {
            // A state is of no use past the predictions that the store has too.
            self.predictions.prompt = store.predictions(&self.tokens, self.detail.top);
            usable_length = self.predictions.prompt.len();
        }
        let found = store.lookup(&prefix[..usable_length]);
        let policy = CachePolicy {
            prefix,
            fork: found.shared,
            end_tokens: &self.stop.end_tokens,
            is_prompt_scored: self.detail.prompt,
            has_recurrent_state: self.state_fixed_bytes > 0,
        };
        self.cache_points = policy.cache_points();
        if !self.was_preempted {
            self.cached_tokens = found.state.as_ref().map_or(0, State::len);
        }
        found.state
    }

    /// Offers `state` to the store, with the predictions of its tokens if the prompt is scored.
    fn offer(&self, state: &S) {
        let Some(store) = &self.store else {
            return;
        };
        let tokens = &self.tokens[..state.len()];
        store.insert(tokens, state);
        if tokens.len() > 1
            && let Some(predictions) = self.predictions.prompt.get(..tokens.len() - 1)
        {
            store.insert_predictions(tokens, predictions);
        }
    }

    fn offer_current_state(&self) {
        if let Some(state) = &self.state {
            self.offer(state);
        }
    }

    /// The memory for a sequence of `length` tokens.
    fn bytes_for(&self, length: usize) -> usize {
        // A pass holds the fixed part twice: the old recurrent state, and the new one.
        let fixed_bytes = self.state_fixed_bytes.saturating_mul(2);
        let growing_bytes = self.state_token_bytes.saturating_mul(length);
        growing_bytes.saturating_add(fixed_bytes)
    }
}

impl<S: State> Job<S> for Decoding<S> {
    fn plan(&mut self, forest: &mut Forest<S>, token_budget: usize) {
        self.plan_node(forest, token_budget);
    }

    fn absorb(&mut self, output: &mut Output<S>) -> Result<()> {
        for reads in self.pending.prompt_reads.drain(..) {
            self.predictions.prompt.push(reads.prediction(output));
        }
        let kept = self.pending.states.drain(..);
        let mut states: Vec<S> = kept.map(|id| output.take_state(id)).collect();
        for state in &states {
            if self.cache_points.contains(&state.len()) {
                self.offer(state);
            }
        }
        let state = states.pop().expect("a plan keeps its last state");
        match self.pending.next_token.take() {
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
        self.bytes_for(self.prompt_length + self.stop.max_tokens)
    }

    fn needed_bytes(&self) -> usize {
        self.bytes_for(self.tokens.len() + HEADROOM_TOKENS.min(self.remaining_tokens()))
    }

    fn preempt(&mut self) -> bool {
        self.offer_current_state();
        self.state = Some(self.empty_state.clone());
        self.was_preempted = true;
        true
    }

    fn cancel(&mut self) {
        self.offer_current_state();
    }
}
