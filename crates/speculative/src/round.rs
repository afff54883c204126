//! The mechanics of one round of drafting: asks a drafter at given nodes, and grows the trees.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};

use furcate_core::{Error, Job, Result, State};

use crate::acceptance::{Acceptance, face_value};
use crate::drafter::{DraftMemory, DraftNode, DraftRequest, Guess};
use crate::options::Speculate;
use crate::sequence::{Draft, DrafterState, Sequence};
use crate::shared::{Shared, Stats};
use crate::tree::{Node, ROOT, RatedGuess};

/// The longest path in a tree, including tokens that a guide forces. The scheduler admits a job
/// with memory for this many tokens and one more.
const MAX_PATH_TOKENS: usize = 31;

/// A node in the tree of one of the round's sequences.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct NodeId {
    pub sequence: usize,
    pub node: usize,
}

pub(crate) struct Round<'a, 's, S: State> {
    pub shared: &'a Shared<S>,
    pub stats: &'a mut Stats,
    pub sequences: &'a mut [&'s mut Sequence<S>],
    /// One for each sequence.
    pub drafts: Vec<Draft>,
    /// The time that the drafters have taken so far.
    pub drafting_seconds: f64,
    /// The drafters' round memories: for each sequence, one for each drafter.
    memories: Vec<DraftMemory<dyn Any>>,
}

impl<'a, 's, S: State> Round<'a, 's, S> {
    pub fn new(
        shared: &'a Shared<S>,
        stats: &'a mut Stats,
        sequences: &'a mut [&'s mut Sequence<S>],
    ) -> Self {
        let memory_count = sequences.len() * shared.drafters.len();
        let mut round = Self {
            drafts: sequences.iter().map(|_| Draft::default()).collect(),
            memories: (0..memory_count).map(|_| DraftMemory::default()).collect(),
            drafting_seconds: 0.0,
            shared,
            stats,
            sequences,
        };
        round.enable_drafters();
        for root in round.roots() {
            round.add_forced_tokens(root);
        }
        round
    }

    /// Hands each sequence its draft.
    pub fn finish(self) {
        for (sequence, draft) in self.sequences.iter_mut().zip(self.drafts) {
            sequence.draft = Some(draft);
        }
    }

    pub fn roots(&self) -> impl Iterator<Item = NodeId> + use<S> {
        (0..self.sequences.len()).map(|sequence| NodeId {
            sequence,
            node: ROOT,
        })
    }

    pub fn node(&self, id: NodeId) -> &Node {
        &self.drafts[id.sequence].tree.nodes[id.node]
    }

    /// The nodes that `filter` keeps, likeliest first. A parent therefore precedes its children.
    pub fn likeliest_nodes(&self, filter: impl Fn(NodeId) -> bool) -> Vec<NodeId> {
        let mut ids = Vec::new();
        for (sequence, draft) in self.drafts.iter().enumerate() {
            let nodes = (0..draft.tree.nodes.len()).map(|node| NodeId { sequence, node });
            ids.extend(nodes.filter(|&id| filter(id)));
        }
        self.sort_likeliest_first(&mut ids);
        ids
    }

    pub fn sort_likeliest_first(&self, ids: &mut [NodeId]) {
        let probability = |&id: &NodeId| self.node(id).reach_probability;
        ids.sort_by(|a, b| probability(b).total_cmp(&probability(a)));
    }

    pub fn may_ask(&self, drafter: usize, id: NodeId) -> bool {
        let nodes = &self.drafts[id.sequence].tree.nodes;
        let node = &nodes[id.node];
        let guessed_tokens = node.path.len() - node.forced_tokens;
        let is_reachable = id.node == ROOT
            || !self.shared.drafters[drafter].needs_parent_first()
            || nodes[node.parent].asked_drafters.contains(&drafter);
        self.sequences[id.sequence].drafters[drafter].is_enabled
            && node.path.len() < self.max_path_tokens(id.sequence)
            && guessed_tokens < self.shared.max_depth
            && !node.asked_drafters.contains(&drafter)
            && is_reachable
    }

    /// The tokens that a drafter must read before it can guess at a node. Only a root has any.
    pub fn catch_up_tokens(&self, drafter: usize, id: NodeId) -> usize {
        if id.node != ROOT {
            return 0;
        }
        let sequence = &self.sequences[id.sequence];
        let memory = &sequence.drafters[drafter].memory;
        self.shared.drafters[drafter].catch_up_tokens(sequence.decoding.tokens(), memory)
    }

    /// The rows that a drafter computes in a step at these nodes.
    pub fn step_rows(&self, drafter: usize, nodes: &[NodeId]) -> usize {
        let rows = |&id: &NodeId| 1 + self.catch_up_tokens(drafter, id);
        nodes.iter().map(rows).sum()
    }

    /// Takes and times one step of a drafter. If it fails, it is dropped with a warning.
    pub fn ask(&mut self, drafter: usize, mut nodes: Vec<NodeId>) {
        if nodes.is_empty() {
            return;
        }
        nodes.sort_unstable();
        let rows = self.step_rows(drafter, &nodes);
        let start = (self.shared.clock)();
        let result = catch_unwind(AssertUnwindSafe(|| self.step(drafter, &nodes)));
        let seconds = (self.shared.clock)() - start;
        self.drafting_seconds += seconds;
        match result {
            Ok(Ok(())) => self.stats.drafters[drafter].record_step(rows, seconds),
            Ok(Err(error)) => self.drop_drafter(drafter, &error),
            Err(_) => self.drop_drafter(drafter, &Error::input("it panicked")),
        }
    }

    /// `nodes` are sorted.
    fn step(&mut self, drafter: usize, nodes: &[NodeId]) -> Result<()> {
        let mut requests = Vec::new();
        let mut by_sequence = nodes.chunk_by(|a, b| a.sequence == b.sequence).peekable();
        let memories = self.memories.chunks_mut(self.shared.drafters.len());
        for (index, (sequence, memories)) in self.sequences.iter_mut().zip(memories).enumerate() {
            let Some(ids) = by_sequence.next_if(|ids| ids[0].sequence == index) else {
                continue;
            };
            let decoding = &sequence.decoding;
            let tree = &self.drafts[index].tree;
            let max_guesses = self.shared.max_branches;
            let to_node =
                |id: &NodeId| DraftNode::new(decoding, &tree.nodes[id.node].path, max_guesses);
            requests.push(DraftRequest {
                sequence: index,
                tokens: decoding.tokens(),
                state: decoding.state().expect("nothing is drafted during prefill"),
                nodes: ids.iter().map(to_node).collect(),
                is_private: sequence.is_private,
                job_memory: &mut sequence.drafters[drafter].memory,
                round_memory: &mut memories[drafter],
            });
        }
        self.shared.drafters[drafter].draft(&mut requests)?;

        let answered = requests.into_iter().flat_map(|request| request.nodes);
        let answers: Vec<Vec<Guess>> = answered.map(|node| node.guesses).collect();
        // A node without an answer would be asked about again and again.
        if answers.len() != nodes.len() {
            return Err(Error::input("it added or removed a node"));
        }
        for (&id, guesses) in nodes.iter().zip(answers) {
            self.add_guesses(drafter, id, &guesses);
        }
        Ok(())
    }

    fn add_guesses(&mut self, drafter: usize, parent: NodeId, guesses: &[Guess]) {
        let sequence = &self.sequences[parent.sequence];
        let node = self.node(parent);
        let allowed = sequence.decoding.allowed(&node.path);
        let mut rated = Vec::new();
        for &guess in guesses.iter().take(self.shared.max_branches) {
            let is_possible = (guess.token as usize) < self.shared.vocab_size
                && allowed.as_ref().is_none_or(|set| set.contains(guess.token));
            if !is_possible || node.next_is_forced {
                continue;
            }
            let probability = if self.shared.policy == Speculate::Adaptive {
                let calibration = &self.stats.drafters[drafter].calibration;
                let acceptance = &sequence.drafters[drafter].acceptance;
                acceptance.probability(calibration, guess.confidence)
            } else {
                // Using what was learned would make a job's counters depend on earlier jobs.
                face_value(guess.confidence)
            };
            rated.push(RatedGuess { guess, probability });
        }

        let tree = &mut self.drafts[parent.sequence].tree;
        let first_new_node = tree.nodes.len();
        tree.add_guesses(parent.node, drafter, &rated);
        for node in first_new_node..tree.nodes.len() {
            self.add_forced_tokens(NodeId { node, ..parent });
        }
    }

    /// Hangs from a new node the run of tokens that the sequence's guide forces there.
    fn add_forced_tokens(&mut self, start: NodeId) {
        let max_path_tokens = self.max_path_tokens(start.sequence);
        let decoding = &self.sequences[start.sequence].decoding;
        let tree = &mut self.drafts[start.sequence].tree;
        let mut node = start.node;
        while tree.nodes[node].path.len() < max_path_tokens
            && let Some(allowed) = decoding.allowed(&tree.nodes[node].path)
            && let Some(token) = allowed.only()
        {
            node = tree.add_forced(node, token);
        }
    }

    fn max_path_tokens(&self, sequence: usize) -> usize {
        let sequence = &self.sequences[sequence];
        if sequence.is_in_prefill() {
            return 0;
        }
        // The pass gives one more token than it accepts.
        let room = sequence.decoding.remaining_tokens() - 1;
        self.shared.max_depth.max(MAX_PATH_TOKENS).min(room)
    }

    /// Drafters get only the memory that the jobs leave, so that drafting never preempts a job.
    fn enable_drafters(&mut self) {
        let mut free_bytes = self.shared.memory_bytes;
        for sequence in self.sequences.iter() {
            free_bytes = free_bytes.saturating_sub(sequence.decoding.needed_bytes());
        }
        for sequence in self.sequences.iter_mut() {
            for stats in &self.stats.drafters[sequence.drafters.len()..] {
                sequence.drafters.push(DrafterState {
                    acceptance: Acceptance::new(&stats.calibration),
                    memory: DraftMemory::default(),
                    is_enabled: true,
                });
            }
            let length = sequence.decoding.tokens().len() + self.shared.max_depth;
            for (index, state) in sequence.drafters.iter_mut().enumerate() {
                let drafter = &self.shared.drafters[index];
                let stats = &mut self.stats.drafters[index];
                let bytes = drafter.memory_bytes(length);
                let fits = bytes <= free_bytes;
                if fits {
                    free_bytes -= bytes;
                } else if !stats.has_warned_of_memory {
                    stats.has_warned_of_memory = true;
                    self.stats.warnings.push(format!(
                        "the drafter {} pauses while its states do not fit in memory",
                        drafter.name()
                    ));
                }
                state.is_enabled = fits && !stats.has_failed;
                if !state.is_enabled {
                    state.memory = DraftMemory::default();
                }
            }
        }
    }

    fn drop_drafter(&mut self, drafter: usize, error: &Error) {
        self.stats.drafters[drafter].has_failed = true;
        for sequence in self.sequences.iter_mut() {
            sequence.drafters[drafter].is_enabled = false;
        }
        let name = self.shared.drafters[drafter].name();
        let warning = format!("the drafter {name} is dropped: {error}");
        self.stats.warnings.push(warning);
    }
}
