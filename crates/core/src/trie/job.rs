use std::collections::HashMap;

use super::{Cursor, Trie};
use crate::{Forest, Job, KeepId, Model, Node, Output, ReadId, Result, SharedStore, State, Token};

/// Evaluates a [`Trie`], computing each of its tokens once.
///
/// It goes depth first, and between passes holds only the states that still have branches to come.
pub struct TrieJob<S: State> {
    trie: Trie,
    /// The edges in the order of their computation, and how many of them are planned.
    order: Vec<usize>,
    planned: usize,
    /// For each edge, its children that are not planned yet.
    waiting: Vec<usize>,
    states: HashMap<usize, S>,
    /// The slots that each read of the pass fills.
    reads: Vec<(Vec<usize>, ReadId)>,
    kept: Vec<(usize, KeepId)>,
    store: Option<SharedStore<S>>,
    values: Vec<f32>,
    computed: usize,
    peak_bytes: usize,
}

impl<S: State> TrieJob<S> {
    /// Checks `trie` against the model's limits. No work is done yet.
    pub fn new<M: Model<State = S> + ?Sized>(model: &M, trie: Trie) -> Result<Self> {
        let info = model.info();
        trie.check(info)?;
        let open_forks = trie.leaves().count().max(1).ilog2() as usize;
        Ok(Self {
            order: trie.walk(),
            planned: 0,
            waiting: trie.edges.iter().map(|edge| edge.children).collect(),
            states: HashMap::from([(0, model.empty_state())]),
            reads: Vec::new(),
            kept: Vec::new(),
            store: None,
            values: vec![f32::NAN; trie.slot_count()],
            computed: 0,
            peak_bytes: info.state_bytes(trie.depth()) + open_forks * info.state_fixed_bytes,
            trie,
        })
    }

    /// Starts from what `store` has, and offers it the states at marks and at the first fork.
    #[must_use]
    pub fn with_store(mut self, store: SharedStore<S>) -> Self {
        self.store = Some(store);
        self
    }

    /// The log-probability of each slot, once the job is done.
    pub fn values(&self) -> &[f32] {
        &self.values
    }

    /// How many tokens the job has sent through the model.
    pub fn computed_tokens(&self) -> usize {
        self.computed
    }

    /// The tokens that a store could spare it.
    pub fn trunk_tokens(&self) -> Vec<Token> {
        self.tokens(self.trunk())
    }

    /// The edges that every path starts with, up to the first one that is read.
    fn trunk(&self) -> &[usize] {
        let edges = &self.trie.edges;
        let on_trunk = |&at: &usize| edges[edges[at].parent].children == 1 && !edges[at].is_read();
        let unread = self.order.iter().take_while(|at| on_trunk(at)).count();
        // The last edge is left to compute, so that the job's first pass is never empty.
        &self.order[..unread.min(self.order.len().saturating_sub(1))]
    }

    /// Skips what the store has. This waits for the first pass, by when earlier jobs have run.
    fn resume(&mut self, store: &SharedStore<S>) {
        let trunk = self.trunk().to_vec();
        let found = store.lookup(&self.tokens(&trunk));
        let fork = trunk.last().filter(|&&at| self.trie.edges[at].children > 1);
        let departure = found.shared.checked_sub(1).map(|last| &trunk[last]);
        for &at in fork.into_iter().chain(departure) {
            self.trie.mark(Cursor(at));
        }
        if let Some(state) = found.state.filter(|state| !state.is_empty()) {
            self.planned = state.len();
            self.states = HashMap::from([(trunk[state.len() - 1], state)]);
        }
    }

    fn tokens(&self, edges: &[usize]) -> Vec<Token> {
        edges.iter().map(|&at| self.trie.edges[at].token).collect()
    }

    fn is_offered(&self, at: usize) -> bool {
        self.store.is_some() && self.trie.edges[at].marked
    }

    fn offer(&self, at: usize, state: &S) {
        if let Some(store) = &self.store {
            store.insert(&self.trie.path(Cursor(at)).tokens, state);
        }
    }

    fn root(&mut self, forest: &mut Forest<S>, at: usize) -> Node {
        let state = match self.waiting[at] {
            0 => self.states.remove(&at),
            _ => self.states.get(&at).cloned(),
        };
        forest.root(state.expect("a state is held until its last child is planned"))
    }
}

impl<S: State> Job<S> for TrieJob<S> {
    fn plan(&mut self, forest: &mut Forest<S>, token_budget: usize) {
        if let Some(store) = self.store.clone().filter(|_| self.planned == 0) {
            self.resume(&store);
        }
        let count = token_budget.min(self.demand());
        let window = self.order[self.planned..][..count].to_vec();
        self.planned += count;
        self.computed += count;
        for &at in &window {
            self.waiting[self.trie.edges[at].parent] -= 1;
        }

        let unbroken =
            |&at: &usize, _: &usize| self.trie.edges[at].children == 1 && !self.is_offered(at);
        let spans: Vec<&[usize]> = window.chunk_by(unbroken).collect();
        let mut nodes = HashMap::new();
        for span in spans {
            let (above, last) = (self.trie.edges[span[0]].parent, span[span.len() - 1]);
            let parent = *nodes
                .entry(above)
                .or_insert_with(|| self.root(forest, above));
            let node = forest.extend(parent, &self.tokens(span));
            nodes.insert(last, node);
            for (row, &at) in span.iter().enumerate() {
                for read in self.trie.reads(at) {
                    let id = forest.read(node, row, read.what());
                    self.reads.push((read.slots, id));
                }
            }
            if self.waiting[last] > 0 || self.is_offered(last) {
                self.kept.push((last, forest.keep(node)));
            }
        }
    }

    fn absorb(&mut self, output: &mut Output<S>) -> Result<()> {
        for (slots, id) in self.reads.drain(..) {
            for (&slot, &value) in slots.iter().zip(&output.reading(id).values) {
                self.values[slot] = value;
            }
        }
        for (at, id) in std::mem::take(&mut self.kept) {
            let state = output.take_state(id);
            if self.is_offered(at) {
                self.offer(at, &state);
            }
            if self.waiting[at] > 0 {
                self.states.insert(at, state);
            }
        }
        Ok(())
    }

    fn is_done(&self) -> bool {
        self.demand() == 0
    }

    fn demand(&self) -> usize {
        self.order.len() - self.planned
    }

    fn peak_bytes(&self) -> usize {
        self.peak_bytes
    }

    fn cancel(&mut self) {
        let mut trunk = self.trunk().iter().rev();
        if let Some((at, state)) = trunk.find_map(|&at| Some((at, self.states.get(&at)?))) {
            self.offer(at, state);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::run;
    use crate::toy::ToyModel;

    fn evaluate(sequences: &[Vec<Token>], budget: usize) -> (Vec<f32>, usize, usize) {
        let model = ToyModel::new(3, 64);
        let mut trie = Trie::new();
        for sequence in sequences {
            let start = trie.extend(Cursor::START, &sequence[..1]);
            trie.score(start, &sequence[1..]);
        }
        let size = trie.token_count();
        let mut job = TrieJob::new(&model, trie).unwrap();
        let usage = run(&model, &mut job, budget).unwrap();
        (job.values().to_vec(), usage.tokens, size)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn merged_sequences_equal_separate_ones_and_each_token_is_computed_once(
            sequences in vec(vec(0..3u32, 2..9), 1..12),
            budget in 1..40usize,
        ) {
            let (merged, computed, size) = evaluate(&sequences, budget);
            let alone = sequences.chunks(1).flat_map(|sequence| evaluate(sequence, 64).0);
            prop_assert_eq!(merged, alone.collect::<Vec<_>>());
            prop_assert_eq!(computed, size);
        }
    }

    #[test]
    fn the_best_log_probability_is_the_largest_of_all_also_after_a_merge() {
        let (model, mut trie, mut merged) = (ToyModel::new(3, 64), Trie::new(), Trie::new());
        let end = trie.extend(Cursor::START, &[2, 0, 1]);
        let (all, best) = (trie.read(end, &[0, 1, 2]), trie.read_best(end));
        let other = merged.extend(Cursor::START, &[2]);
        merged.read(other, &[1]);
        let slots = merged.merge(&trie);
        let mut job = TrieJob::new(&model, merged).unwrap();
        run(&model, &mut job, 2).unwrap();
        let values = &job.values()[slots];
        assert_eq!(
            Some(values[best]),
            values[all].iter().copied().reduce(f32::max)
        );
    }

    #[test]
    fn a_comb_of_forks_holds_few_states() {
        let model = ToyModel::new(3, 512);
        let mut trie = Trie::new();
        let mut spine = Cursor::START;
        let forks: Vec<Cursor> = (0..200)
            .map(|_| {
                spine = trie.extend(spine, &[0]);
                spine
            })
            .collect();
        for fork in forks {
            trie.score(fork, &[1, 2]);
        }
        let mut job = TrieJob::new(&model, trie).unwrap();
        while !job.is_done() {
            let mut forest = Forest::new();
            job.plan(&mut forest, 5);
            job.absorb(&mut model.forward(forest).unwrap()).unwrap();
            assert!(
                job.states.len() <= 2,
                "{} states are held",
                job.states.len()
            );
        }
    }
}
