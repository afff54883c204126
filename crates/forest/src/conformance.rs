//! The test that any [`Model`] must pass: a random forest equals each of its paths run alone.

use crate::codec::{RUN_ALIGNMENT, StateCodec};
use crate::error::{Error, ErrorKind, Result};
use crate::forest::{Forest, Node};
use crate::model::Model;
use crate::output::{KeepId, ReadId};
use crate::random::Stream;
use crate::read::Read;
use crate::reading::Reading;
use crate::state::State;
use crate::token::Token;

const PASSES: usize = 4;
const MAX_ROOTS_PER_PASS: usize = 3;
const SPANS_PER_PASS: usize = 7;
/// Each span's length is drawn up to one of these, to mix decode steps with prefill chunks.
const MAX_SPAN_LENGTHS: [usize; 4] = [1, 3, 12, 70];

/// Runs a few random forests, each growing from states that earlier ones kept, and compares
/// every reading with that of the same path run alone from the empty state, bit for bit.
///
/// The forests have ragged spans, padding, several roots, roots that are read, and states that
/// were cut back where the model allows it. If it has a [`codec`](Model::codec), every other state is
/// written and read back before it is used. Run it for several seeds.
///
/// ```
/// use furcate_forest::{conformance, toy::ToyModel};
///
/// for seed in 0..4 {
///     conformance::check(&ToyModel::default(), seed)?;
/// }
/// # Ok::<(), furcate_forest::Error>(())
/// ```
pub fn check<M: Model + ?Sized>(model: &M, seed: u64) -> Result<()> {
    check_within(model, seed, 0.0)
}

/// As [`check`], for a device that is not exact: values may differ by `tolerance`.
pub fn check_within<M: Model + ?Sized>(model: &M, seed: u64, tolerance: f32) -> Result<()> {
    let mut checker = Checker {
        model,
        random: Stream::new(seed),
        kept_states: Vec::new(),
        tolerance,
        seed,
    };
    for _ in 0..PASSES {
        let forest = checker.random_forest();
        checker.verify(forest)?;
    }
    Ok(())
}

struct Checker<'a, M: Model + ?Sized> {
    model: &'a M,
    random: Stream,
    /// The states that earlier passes kept, each after the tokens that it has read.
    kept_states: Vec<(Vec<Token>, M::State)>,
    tolerance: f32,
    seed: u64,
}

/// A forest, with the whole path to everything in it that is read or kept.
struct RandomForest<S> {
    forest: Forest<S>,
    nodes: Vec<(Node, Vec<Token>)>,
    reads: Vec<PlannedRead>,
    kept: Vec<(KeepId, Vec<Token>)>,
}

struct PlannedRead {
    id: ReadId,
    read: Read,
    path: Vec<Token>,
}

struct Root<S> {
    path: Vec<Token>,
    state: S,
    /// An empty state cannot be read, and one that was cut back need not be readable.
    is_readable: bool,
}

impl<S: State> RandomForest<S> {
    fn read(&mut self, node: Node, row: usize, read: Read, path: Vec<Token>) {
        let id = self.forest.read(node, row, read.clone());
        self.reads.push(PlannedRead { id, read, path });
    }

    fn keep(&mut self, node: Node, path: &[Token]) {
        self.kept.push((self.forest.keep(node), path.to_vec()));
    }
}

impl<M: Model + ?Sized> Checker<'_, M> {
    fn one_in(&mut self, odds: usize) -> bool {
        self.random.below(odds) == 0
    }

    fn random_forest(&mut self) -> RandomForest<M::State> {
        let mut forest = RandomForest {
            forest: Forest::new(),
            nodes: Vec::new(),
            reads: Vec::new(),
            kept: Vec::new(),
        };
        for _ in 0..=self.random.below(MAX_ROOTS_PER_PASS) {
            self.add_root(&mut forest);
        }
        for _ in 0..SPANS_PER_PASS {
            self.add_span(&mut forest);
        }
        forest
    }

    fn add_root(&mut self, plan: &mut RandomForest<M::State>) {
        let root = self.pick_root();
        let node = plan.forest.root(root.state);
        if root.is_readable {
            plan.read(node, 0, self.pick_read(), root.path.clone());
            if self.one_in(4) {
                plan.keep(node, &root.path);
            }
        }
        plan.nodes.push((node, root.path));
    }

    fn add_span(&mut self, plan: &mut RandomForest<M::State>) {
        let info = self.model.info();
        let (parent, mut path) = plan.nodes[self.random.below(plan.nodes.len())].clone();
        let max_len = MAX_SPAN_LENGTHS[self.random.below(MAX_SPAN_LENGTHS.len())];
        let len = (1 + self.random.below(max_len)).min(info.context_length - path.len());
        let tokens = self.random.tokens(len, info.vocab_size);
        if len == 0 {
            return;
        }
        if self.one_in(8) {
            plan.forest.pad(parent, tokens[0], len);
            return;
        }
        let node = plan.forest.extend(parent, &tokens);
        for row in [self.random.below(len), len - 1] {
            if self.one_in(3) {
                continue;
            }
            let read = if info.layers > 0 && self.one_in(5) {
                Read::Hidden(1 + self.random.below(info.layers))
            } else {
                self.pick_read()
            };
            plan.read(node, row, read, [&path, &tokens[..=row]].concat());
        }
        path.extend(tokens);
        if self.one_in(2) {
            plan.keep(node, &path);
        }
        plan.nodes.push((node, path));
    }

    fn pick_root(&mut self) -> Root<M::State> {
        if self.kept_states.is_empty() || self.one_in(6) {
            return Root {
                path: Vec::new(),
                state: self.model.empty_state(),
                is_readable: false,
            };
        }
        let index = self.random.below(self.kept_states.len());
        let (path, state) = if self.one_in(3) {
            // Giving up the only copy lets the model extend it in place.
            self.kept_states.swap_remove(index)
        } else {
            self.kept_states[index].clone()
        };
        let prefix_len = self.random.below(path.len());
        if let Some(prefix) = state.prefix(prefix_len)
            && self.one_in(3)
        {
            return Root {
                path: path[..prefix_len].to_vec(),
                state: prefix,
                is_readable: false,
            };
        }
        Root {
            path,
            state,
            is_readable: true,
        }
    }

    fn pick_read(&mut self) -> Read {
        match self.random.below(3) {
            0 => Read::LogProbs(self.random.tokens(5, self.model.info().vocab_size)),
            // On a device that is not exact, a near tie may change the order.
            1 if self.tolerance == 0.0 => Read::TopK(3),
            _ => Read::Logits,
        }
    }

    /// Runs the forest, checks its results, and saves its states for later forests.
    fn verify(&mut self, plan: RandomForest<M::State>) -> Result<()> {
        let mut output = self.model.forward(plan.forest)?;
        for PlannedRead { id, read, path } in plan.reads {
            self.compare_with_alone(output.reading(id), read, &path)?;
        }
        for (index, (id, path)) in plan.kept.into_iter().enumerate() {
            let mut state = output.take_state(id);
            if let Some(codec) = self.model.codec()
                && index.is_multiple_of(2)
            {
                state = written_and_read(codec, &state)?;
            }
            if state.len() != path.len() {
                return Err(self.failure(&format!("a state's length is {}", state.len()), &path));
            }
            self.kept_states.push((path, state));
        }
        Ok(())
    }

    fn compare_with_alone(&self, in_forest: &Reading, read: Read, path: &[Token]) -> Result<()> {
        let mut forest = Forest::new();
        let root = forest.root(self.model.empty_state());
        let node = forest.extend(root, path);
        let id = forest.read_last(node, read);
        let output = self.model.forward(forest)?;
        let alone = output.reading(id);

        if in_forest.tokens != alone.tokens || in_forest.values.len() != alone.values.len() {
            return Err(self.failure("other tokens are read than alone", path));
        }
        for (a, b) in in_forest.values.iter().zip(&alone.values) {
            let agree = a.to_bits() == b.to_bits() || (a - b).abs() < self.tolerance;
            if !agree {
                return Err(self.failure(&format!("{a:e} in a forest is {b:e} alone"), path));
            }
        }
        Ok(())
    }

    fn failure(&self, problem: &str, path: &[Token]) -> Error {
        let seed = self.seed;
        let message = format!("conformance, seed {seed}: {problem}, after the tokens {path:?}");
        Error::new(ErrorKind::Model, message)
    }
}

fn written_and_read<S: State>(codec: &dyn StateCodec<S>, state: &S) -> Result<S> {
    let runs_end = state.len() / RUN_ALIGNMENT * RUN_ALIGNMENT;
    let mut reader = codec.reader();
    for start in (0..runs_end).step_by(RUN_ALIGNMENT) {
        reader.read_run(&codec.write_run(state, start..start + RUN_ALIGNMENT)?)?;
    }
    reader.finish(Some(&codec.write_end(state, runs_end)?))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::info::ModelInfo;
    use crate::output::Output;
    use crate::pass::Place;
    use crate::toy::{ToyModel, ToyState};

    /// Lets each span see the one added before it, as a wrong mask would.
    struct Leaky(ToyModel);

    impl Model for Leaky {
        type State = ToyState;

        fn info(&self) -> &ModelInfo {
            self.0.info()
        }

        fn empty_state(&self) -> ToyState {
            self.0.empty_state()
        }

        fn forward(&self, mut forest: Forest<ToyState>) -> Result<Output<ToyState>> {
            for (previous, branch) in forest.branches.iter_mut().skip(1).enumerate() {
                branch.parent = Place::Span(previous);
            }
            self.0.forward(forest)
        }
    }

    #[test]
    fn the_toy_model_conforms_even_at_the_end_of_its_context() {
        for seed in 0..50 {
            check(&ToyModel::new(64, 4096), seed).unwrap();
            check(&ToyModel::new(64, 20), seed).unwrap();
        }
    }

    #[test]
    fn a_model_that_leaks_between_branches_fails() {
        for seed in 0..10 {
            let error = check(&Leaky(ToyModel::new(64, 4096)), seed).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Model);
        }
    }
}
