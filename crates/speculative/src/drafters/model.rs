//! Drafts with a second, cheaper model.

use std::any::Any;
use std::collections::HashMap;
use std::fmt;

use furcate_core::{Error, Forest, KeepId, Model, ReadId, Result, SharedStore, State, Token};

use crate::drafter::{DraftMemory, DraftRequest, Drafter};

/// The tokens of one pass in which the draft model prefills a sequence.
const PREFILL_CHUNK: usize = 512;
/// Up to this many unread tokens need no pass of their own. They join the pass that guesses.
const MAX_INLINE_TOKENS: usize = 16;

/// Drafts with a cheaper model that has the same tokenizer.
///
/// That model reads a sequence only once it is asked to guess for it, so prefill takes no longer.
pub struct ModelDrafter<M: Model> {
    model: M,
    store: Option<SharedStore<M::State>>,
    shares_states: bool,
}

/// One sequence's part of a step's forest.
struct PlannedSequence<D: State> {
    states: Box<SequenceStates<D>>,
    nodes: Vec<PlannedNode>,
}

struct PlannedNode {
    logits: ReadId,
    state: KeepId,
}

impl<M: Model> ModelDrafter<M> {
    /// Drafts with a model that has states of its own.
    pub fn new(model: M) -> Self {
        Self {
            model,
            store: None,
            shares_states: false,
        }
    }

    /// Drafts with a model that can go on from the target model's states, such as a copy of it in
    /// fewer bits.
    pub fn sharing_states(model: M) -> Self {
        Self {
            shares_states: true,
            ..Self::new(model)
        }
    }

    /// Keeps the draft model's states in a prefix cache between jobs.
    #[must_use]
    pub fn with_store(mut self, store: SharedStore<M::State>) -> Self {
        self.store = Some(store);
        self
    }

    /// The model that drafts.
    pub fn model(&self) -> &M {
        &self.model
    }

    /// The draft model's states for a request, or `None` if it cannot guess there.
    fn load_states<S: State>(
        &self,
        request: &mut DraftRequest<'_, S>,
    ) -> Result<Option<Box<SequenceStates<M::State>>>> {
        let depth = request.nodes.iter().map(|node| node.path.len()).max();
        if request.tokens.len() + depth.unwrap_or(0) > self.model.info().context_length {
            return Ok(None);
        }
        let starts_round = request.nodes[0].path.is_empty();
        Ok(match (starts_round, self.shares_states) {
            (true, true) => Some(fork_target_state(request)?),
            (true, false) => {
                let store = self.store.as_ref().filter(|_| !request.is_private);
                Some(self.catch_up(request.job_memory.take(), request.tokens, store)?)
            }
            (false, true) => request.round_memory.take(),
            (false, false) => request.job_memory.take(),
        })
    }

    fn save_states<S: State>(
        &self,
        request: &mut DraftRequest<'_, S>,
        states: Box<SequenceStates<M::State>>,
    ) {
        if self.shares_states {
            request.round_memory.set(states);
        } else {
            request.job_memory.set(states);
        }
    }

    /// Brings the states of the last round, or else a cached one, close to the end of `tokens`.
    fn catch_up(
        &self,
        last_round: Option<Box<SequenceStates<M::State>>>,
        tokens: &[Token],
        store: Option<&SharedStore<M::State>>,
    ) -> Result<Box<SequenceStates<M::State>>> {
        let all_but_last = &tokens[..tokens.len() - 1];
        // Where this prompt leaves a cached one. A state there is worth caching for a third.
        let mut branch_point = 0;
        let mut states = match last_round {
            Some(mut states) => {
                states.follow_accepted(tokens);
                states
            }
            None => {
                let mut cached = None;
                if let Some(store) = store {
                    let found = store.lookup(all_but_last);
                    branch_point = found.shared;
                    cached = found.state;
                }
                let state = cached.unwrap_or_else(|| self.model.empty_state());
                Box::new(SequenceStates::new(state, tokens, store.cloned()))
            }
        };
        for end in [branch_point, all_but_last.len()] {
            if end > states.read_tokens.len() + MAX_INLINE_TOKENS {
                self.prefill(&mut states, &tokens[..end])?;
                states.offer_to_cache();
            }
        }
        Ok(states)
    }

    fn prefill(&self, states: &mut SequenceStates<M::State>, tokens: &[Token]) -> Result<()> {
        for chunk in tokens[states.read_tokens.len()..].chunks(PREFILL_CHUNK) {
            let mut forest = Forest::new();
            let root = forest.root(states.base.clone());
            let end = forest.extend(root, &self.clamp_to_vocabulary(chunk));
            let kept = forest.keep(end);
            let mut output = self.model.forward(forest)?;
            states.advance(output.take_state(kept), tokens);
        }
        Ok(())
    }

    /// Models of one tokenizer pad their vocabularies differently.
    fn clamp_to_vocabulary(&self, tokens: &[Token]) -> Vec<Token> {
        let last = self.model.info().vocab_size as Token - 1;
        tokens.iter().map(|&token| token.min(last)).collect()
    }

    /// Adds a span for each of the request's nodes.
    fn plan<S: State>(
        &self,
        forest: &mut Forest<M::State>,
        request: &DraftRequest<'_, S>,
        states: &SequenceStates<M::State>,
    ) -> Vec<PlannedNode> {
        let mut spans = HashMap::new();
        let mut planned = Vec::with_capacity(request.nodes.len());
        for node in &request.nodes {
            let span = match node.path.split_last() {
                None => {
                    let root = forest.root(states.base.clone());
                    let unread = &request.tokens[states.read_tokens.len()..];
                    forest.extend(root, &self.clamp_to_vocabulary(unread))
                }
                Some((&token, parent_path)) => {
                    let parent = *spans
                        .entry(parent_path)
                        .or_insert_with(|| forest.root(states.after(parent_path).clone()));
                    forest.extend(parent, &self.clamp_to_vocabulary(&[token]))
                }
            };
            spans.insert(node.path, span);
            planned.push(PlannedNode {
                logits: forest.read_last(span, node.read()),
                state: forest.keep(span),
            });
        }
        planned
    }
}

fn fork_target_state<S: State, D: State>(
    request: &DraftRequest<'_, S>,
) -> Result<Box<SequenceStates<D>>> {
    let Some(state) = (request.state as &dyn Any).downcast_ref::<D>() else {
        return Err(Error::input("its states are of another type"));
    };
    let states = SequenceStates::new(state.clone(), request.tokens, None);
    Ok(Box::new(states))
}

impl<S: State, M: Model> Drafter<S> for ModelDrafter<M> {
    fn name(&self) -> &str {
        if self.shares_states { "self" } else { "model" }
    }

    fn draft(&self, requests: &mut [DraftRequest<'_, S>]) -> Result<()> {
        let mut forest = Forest::new();
        let mut planned = Vec::with_capacity(requests.len());
        for request in requests {
            if let Some(states) = self.load_states(request)? {
                let nodes = self.plan(&mut forest, request, &states);
                planned.push((request, PlannedSequence { states, nodes }));
            }
        }
        if planned.is_empty() {
            return Ok(());
        }
        let mut output = self.model.forward(forest)?;
        for (request, PlannedSequence { mut states, nodes }) in planned {
            for (node, ids) in request.nodes.iter_mut().zip(nodes) {
                node.guess_from(output.reading(ids.logits));
                let state = output.take_state(ids.state);
                if node.path.is_empty() {
                    states.advance(state, request.tokens);
                } else {
                    states.after_guesses.insert(node.path.to_vec(), state);
                }
            }
            self.save_states(request, states);
        }
        Ok(())
    }

    fn catch_up_tokens(&self, tokens: &[Token], job_memory: &DraftMemory) -> usize {
        if self.shares_states {
            return 0;
        }
        let states = job_memory.get::<SequenceStates<M::State>>();
        let read = states.map_or(0, |states| states.reusable_tokens(tokens));
        // The last token is the root's own row.
        (tokens.len() - read).saturating_sub(1)
    }

    fn memory_bytes(&self, sequence_length: usize) -> usize {
        if self.shares_states {
            return 0;
        }
        self.model.info().state_bytes(sequence_length)
    }
}

/// The draft model's states of one sequence.
struct SequenceStates<D: State> {
    /// The state after `read_tokens`.
    base: D,
    read_tokens: Vec<Token>,
    /// The state after each path of guesses that follows. A recurrent state cannot be rolled back,
    /// so each one is kept.
    after_guesses: HashMap<Vec<Token>, D>,
    store: Option<SharedStore<D>>,
}

impl<D: State> SequenceStates<D> {
    /// `base` has read a prefix of `tokens`.
    fn new(base: D, tokens: &[Token], store: Option<SharedStore<D>>) -> Self {
        Self {
            read_tokens: tokens[..base.len()].to_vec(),
            base,
            after_guesses: HashMap::new(),
            store,
        }
    }

    fn after(&self, path: &[Token]) -> &D {
        self.after_guesses.get(path).unwrap_or(&self.base)
    }

    /// Moves on to `state`, which has read more of `tokens`.
    fn advance(&mut self, state: D, tokens: &[Token]) {
        let newly_read = &tokens[self.read_tokens.len()..state.len()];
        self.read_tokens.extend(newly_read);
        self.base = state;
        self.after_guesses.clear();
    }

    /// How many of `tokens` some state has read, counting the guesses that came true.
    fn reusable_tokens(&self, tokens: &[Token]) -> usize {
        let generated = &tokens[self.read_tokens.len()..];
        let paths = self.after_guesses.keys();
        let accepted = paths.filter(|path| generated.starts_with(path));
        self.read_tokens.len() + accepted.map(Vec::len).max().unwrap_or(0)
    }

    /// Moves on to the state after the last guess that came true, and drops the others.
    fn follow_accepted(&mut self, tokens: &[Token]) {
        let accepted_path = &tokens[self.read_tokens.len()..self.reusable_tokens(tokens)];
        match self.after_guesses.remove(accepted_path) {
            Some(state) => self.advance(state, tokens),
            None => self.after_guesses.clear(),
        }
    }

    fn offer_to_cache(&self) {
        if let Some(store) = &self.store
            && !self.read_tokens.is_empty()
        {
            store.insert(&self.read_tokens, &self.base);
        }
    }
}

/// A chat's next turn goes on from where this job ended, so the last state is cached.
impl<D: State> Drop for SequenceStates<D> {
    fn drop(&mut self) {
        self.offer_to_cache();
    }
}

impl<M: Model + Clone> Clone for ModelDrafter<M> {
    fn clone(&self) -> Self {
        Self {
            model: self.model.clone(),
            store: self.store.clone(),
            shares_states: self.shares_states,
        }
    }
}

impl<M: Model> fmt::Debug for ModelDrafter<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ModelDrafter")
            .field("model", self.model.info())
            .finish_non_exhaustive()
    }
}
