use std::any::Any;
use std::collections::HashMap;
use std::fmt;

use furcate_core::{Error, Forest, KeepId, Model, ReadId, Result, SharedStore, State, Token};

use crate::steps::{Ask, Memory, Steps, chains};
use crate::{DraftRequest, Drafter, Guess};

/// The tokens of a pass in which a draft model catches up.
const CHUNK: usize = 512;
/// Fewer unread tokens than this go into the pass that guesses.
const FEW: usize = 16;

/// Drafts with a cheaper model that has the same tokenizer.
///
/// That model reads a sequence only once it is asked to guess for it, so prompts take no longer.
pub struct ModelDrafter<M: Model> {
    model: M,
    store: Option<SharedStore<M::State>>,
    shares_states: bool,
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

    /// Drafts with a model that can go on from the states of the one that it drafts for, such as
    /// a copy in fewer bits.
    pub fn sharing_states(model: M) -> Self {
        Self {
            shares_states: true,
            ..Self::new(model)
        }
    }

    /// Keeps its own states in `store` between jobs.
    #[must_use]
    pub fn with_store(self, store: SharedStore<M::State>) -> Self {
        Self {
            store: Some(store),
            ..self
        }
    }

    fn round(&self) -> ModelSteps<'_, M> {
        ModelSteps {
            drafter: self,
            recalls: HashMap::new(),
        }
    }

    /// What it knows of a sequence as a round begins.
    fn recall<S: State>(&self, ask: &mut Ask<'_, S>) -> Result<Recall<M::State>> {
        let tokens = ask.decoding.tokens();
        if self.shares_states {
            let state = ask
                .decoding
                .state()
                .and_then(|state| (state as &dyn Any).downcast_ref());
            let state = state.ok_or_else(|| Error::input("its states are of another type"))?;
            return Ok(Recall::new(M::State::clone(state), tokens, None));
        }
        let kept = ask
            .memory
            .take()
            .and_then(|memory| memory.downcast::<Recall<M::State>>().ok());
        let mut recall = kept.map(|recall| *recall);
        recall.iter_mut().for_each(|recall| recall.follow(tokens));
        let (before, mut fork) = (&tokens[..tokens.len() - 1], 0);
        let mut recall = recall.unwrap_or_else(|| {
            let found = self.store.as_ref().map(|store| store.lookup(before));
            fork = found.as_ref().map_or(0, |found| found.shared);
            let state = found.and_then(|found| found.state);
            Recall::new(
                state.unwrap_or_else(|| self.model.empty_state()),
                tokens,
                self.store.clone(),
            )
        });
        for end in [fork, before.len()] {
            if end > recall.read.len() + FEW {
                self.catch_up(&mut recall, &tokens[..end])?;
                recall.offer();
            }
        }
        Ok(recall)
    }

    fn catch_up(&self, recall: &mut Recall<M::State>, tokens: &[Token]) -> Result<()> {
        for chunk in tokens[recall.read.len()..].chunks(CHUNK) {
            let mut forest = Forest::new();
            let root = forest.root(recall.state.clone());
            let end = forest.extend(root, &self.known(chunk));
            let kept = forest.keep(end);
            recall.advance(self.model.forward(forest)?.take_state(kept), tokens);
        }
        Ok(())
    }

    /// Models of one tokenizer pad their vocabularies differently.
    fn known(&self, tokens: &[Token]) -> Vec<Token> {
        let last = self.model.info().vocab_size as Token - 1;
        tokens.iter().map(|&token| token.min(last)).collect()
    }

    fn plan<S: State>(
        &self,
        forest: &mut Forest<M::State>,
        ask: &Ask<'_, S>,
        recall: &Recall<M::State>,
    ) -> Vec<(ReadId, KeepId)> {
        let mut nodes = HashMap::new();
        let planned = ask.paths.iter().map(|path| {
            let (parent, tokens) = match path.split_last() {
                None => (
                    forest.root(recall.state.clone()),
                    &ask.decoding.tokens()[recall.read.len()..],
                ),
                Some((last, above)) => {
                    let root =
                        || forest.root(recall.guessed.get(above).unwrap_or(&recall.state).clone());
                    (
                        *nodes.entry(above).or_insert_with(root),
                        std::slice::from_ref(last),
                    )
                }
            };
            let node = forest.extend(parent, &self.known(tokens));
            nodes.insert(path, node);
            (forest.read_last(node, ask.read(path)), forest.keep(node))
        });
        planned.collect()
    }
}

/// A draft model's states of one sequence.
struct Recall<D: State> {
    state: D,
    /// What `state` has read.
    read: Vec<Token>,
    /// After the guesses that follow. A recurrent state cannot be cut back, so each is kept.
    guessed: HashMap<Vec<Token>, D>,
    store: Option<SharedStore<D>>,
}

impl<D: State> Recall<D> {
    fn new(state: D, tokens: &[Token], store: Option<SharedStore<D>>) -> Self {
        Self {
            read: tokens[..state.len()].to_vec(),
            state,
            guessed: HashMap::new(),
            store,
        }
    }

    /// `state` has read more of `tokens`.
    fn advance(&mut self, state: D, tokens: &[Token]) {
        self.read.extend(&tokens[self.read.len()..state.len()]);
        self.state = state;
        self.guessed.clear();
    }

    /// Goes on from the last guess that came true.
    fn follow(&mut self, tokens: &[Token]) {
        let new = &tokens[self.read.len()..];
        let right = self
            .guessed
            .drain()
            .filter(|(path, _)| new.starts_with(path));
        if let Some((_, state)) = right.max_by_key(|(path, _)| path.len()) {
            self.advance(state, tokens);
        }
    }

    fn offer(&self) {
        if let Some(store) = self.store.as_ref().filter(|_| !self.read.is_empty()) {
            store.insert(&self.read, &self.state);
        }
    }
}

/// A chat's next turn goes on from where its job ended.
impl<D: State> Drop for Recall<D> {
    fn drop(&mut self) {
        self.offer();
    }
}

struct ModelSteps<'a, M: Model> {
    drafter: &'a ModelDrafter<M>,
    /// Those that last only for the round, by sequence.
    recalls: HashMap<usize, Memory>,
}

impl<S: State, M: Model> Steps<S> for ModelSteps<'_, M> {
    fn step(&mut self, asks: &mut [Ask<'_, S>]) -> Result<Vec<Vec<Vec<Guess>>>> {
        let (drafter, mut forest, mut planned) = (self.drafter, Forest::new(), Vec::new());
        for ask in asks.iter_mut() {
            let deepest = ask.paths.iter().map(Vec::len).max().unwrap_or(0);
            if ask.decoding.tokens().len() + deepest > drafter.model.info().context_length {
                planned.push(None);
                continue;
            }
            let recall = match ask.paths[0].is_empty() {
                true => Some(Box::new(drafter.recall(ask)?)),
                false => self
                    .memory(ask)
                    .take()
                    .and_then(|memory| memory.downcast().ok()),
            };
            planned.push(recall.map(|recall| (drafter.plan(&mut forest, ask, &recall), recall)));
        }
        let mut answers = Vec::from_iter(asks.iter().map(|ask| vec![Vec::new(); ask.paths.len()]));
        if planned.iter().all(Option::is_none) {
            return Ok(answers);
        }
        let mut output = drafter.model.forward(forest)?;
        for ((ask, planned), answers) in asks.iter_mut().zip(planned).zip(&mut answers) {
            let Some((nodes, mut recall)) = planned else {
                continue;
            };
            for ((path, (read, kept)), answer) in ask.paths.iter().zip(nodes).zip(answers) {
                *answer = ask.guesses(path, output.reading(read));
                match output.take_state(kept) {
                    state if path.is_empty() => recall.advance(state, ask.decoding.tokens()),
                    state => drop(recall.guessed.insert(path.clone(), state)),
                }
            }
            *self.memory(ask) = Some(recall);
        }
        Ok(answers)
    }

    fn backlog(&self, tokens: &[Token], memory: &Memory) -> usize {
        let recall = memory
            .as_ref()
            .and_then(|memory| memory.downcast_ref::<Recall<M::State>>());
        let read = match recall {
            _ if self.drafter.shares_states => tokens.len(),
            Some(Recall { read, guessed, .. }) => {
                let right = guessed
                    .keys()
                    .filter(|path| tokens[read.len()..].starts_with(path));
                read.len() + right.map(Vec::len).max().unwrap_or(0)
            }
            None => 0,
        };
        (tokens.len() - read).saturating_sub(1)
    }

    fn memory_bytes(&self, len: usize) -> usize {
        if self.drafter.shares_states {
            0
        } else {
            self.drafter.model.info().state_bytes(len)
        }
    }
}

impl<M: Model> ModelSteps<'_, M> {
    /// A fork of the model's own state must be gone before its pass, which would otherwise copy it.
    fn memory<'a, S: State>(&'a mut self, ask: &'a mut Ask<'_, S>) -> &'a mut Memory {
        match self.drafter.shares_states {
            true => self.recalls.entry(ask.sequence).or_default(),
            false => ask.memory,
        }
    }
}

impl<S: State, M: Model> Drafter<S> for ModelDrafter<M> {
    fn name(&self) -> &str {
        if self.shares_states { "self" } else { "model" }
    }

    fn draft(&self, requests: &[DraftRequest<'_, S>]) -> Result<Vec<Vec<Guess>>> {
        chains(&mut [&mut self.round()], requests)
    }

    fn steps(&self) -> Option<Box<dyn Steps<S> + '_>> {
        Some(Box::new(self.round()))
    }
}

impl<M: Model + Clone> Clone for ModelDrafter<M> {
    fn clone(&self) -> Self {
        Self {
            model: self.model.clone(),
            store: self.store.clone(),
            ..*self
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
