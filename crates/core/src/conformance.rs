//! The test that any [`Model`] must pass: a random forest equals each of its paths run alone.

use crate::random::Stream;
use crate::{Error, ErrorKind, Forest, Model, Node, Read, Reading, Result, State, Token};

const PASSES: usize = 4;
const SPANS_A_PASS: usize = 7;

/// Runs a few random forests, each growing from states that earlier ones kept, and compares
/// every reading with that of the same path run alone from the empty state, bit for bit.
///
/// The forests have ragged spans, padding, several roots, roots that are read, and states that
/// were cut back where the model allows it. Run it for several seeds.
///
/// ```
/// use furcate_core::{conformance, toy::ToyModel};
///
/// for seed in 0..4 {
///     conformance::check(&ToyModel::default(), seed)?;
/// }
/// # Ok::<(), furcate_core::Error>(())
/// ```
pub fn check<M: Model + ?Sized>(model: &M, seed: u64) -> Result<()> {
    check_within(model, seed, 0.0)
}

/// As [`check`], for a device that is not exact: values may differ by `tolerance`.
pub fn check_within<M: Model + ?Sized>(model: &M, seed: u64, tolerance: f32) -> Result<()> {
    let mut trial = Trial {
        model,
        random: Stream::new(seed),
        saved: Vec::new(),
        tolerance,
        seed,
    };
    (0..PASSES).try_for_each(|_| trial.pass())
}

struct Trial<'a, M: Model + ?Sized> {
    model: &'a M,
    random: Stream,
    saved: Vec<(Vec<Token>, M::State)>,
    tolerance: f32,
    seed: u64,
}

impl<M: Model + ?Sized> Trial<'_, M> {
    fn pass(&mut self) -> Result<()> {
        let info = self.model.info();
        let mut forest = Forest::new();
        let mut ends: Vec<(Node, Vec<Token>)> = Vec::new();
        let (mut reads, mut kept) = (Vec::new(), Vec::new());
        for _ in 0..=self.random.below(3) {
            let (path, state, readable) = self.pick_root();
            let root = forest.root(state);
            if readable {
                let what = self.pick_read();
                reads.push((forest.read_last(root, what.clone()), what, path.clone()));
                if self.random.below(4) == 0 {
                    kept.push((forest.keep(root), path.clone()));
                }
            }
            ends.push((root, path));
        }
        for _ in 0..SPANS_A_PASS {
            let (parent, mut path) = ends[self.random.below(ends.len())].clone();
            let longest = [1, 3, 12, 70][self.random.below(4)];
            let len = (1 + self.random.below(longest)).min(info.context_length - path.len());
            let tokens = self.random.tokens(len, info.vocab_size);
            if len == 0 {
                continue;
            } else if self.random.below(8) == 0 {
                forest.pad(parent, tokens[0], len);
                continue;
            }
            let node = forest.extend(parent, &tokens);
            for row in [self.random.below(len), len - 1] {
                if self.random.below(3) != 0 {
                    let what = match info.layers > 0 && self.random.below(5) == 0 {
                        true => Read::Hidden(1 + self.random.below(info.layers)),
                        false => self.pick_read(),
                    };
                    let seen = [&path, &tokens[..=row]].concat();
                    reads.push((forest.read(node, row, what.clone()), what, seen));
                }
            }
            path.extend(tokens);
            if self.random.below(2) == 0 {
                kept.push((forest.keep(node), path.clone()));
            }
            ends.push((node, path));
        }

        let mut output = self.model.forward(forest)?;
        for (id, what, path) in reads {
            self.compare(output.reading(id), what, &path)?;
        }
        for (id, path) in kept {
            let state = output.take_state(id);
            if state.len() != path.len() {
                return Err(self.failure(format!("a state's length is {}", state.len()), &path));
            }
            self.saved.push((path, state));
        }
        Ok(())
    }

    /// A path, its state, and whether that state can be read.
    fn pick_root(&mut self) -> (Vec<Token>, M::State, bool) {
        if self.saved.is_empty() || self.random.below(6) == 0 {
            return (Vec::new(), self.model.empty_state(), false);
        }
        let index = self.random.below(self.saved.len());
        // Giving up the only copy lets the model extend it in place.
        let (path, state) = match self.random.below(3) {
            0 => self.saved.swap_remove(index),
            _ => self.saved[index].clone(),
        };
        let cut = self.random.below(path.len());
        match state.prefix(cut).filter(|_| self.random.below(3) == 0) {
            Some(prefix) => (path[..cut].to_vec(), prefix, false),
            None => (path, state, true),
        }
    }

    fn pick_read(&mut self) -> Read {
        match self.random.below(3) {
            0 => Read::LogProbs(self.random.tokens(5, self.model.info().vocab_size)),
            1 if self.tolerance == 0.0 => Read::TopK(3),
            _ => Read::Logits,
        }
    }

    fn compare(&self, found: &Reading, what: Read, path: &[Token]) -> Result<()> {
        let mut forest = Forest::new();
        let root = forest.root(self.model.empty_state());
        let node = forest.extend(root, path);
        let id = forest.read_last(node, what);
        let output = self.model.forward(forest)?;
        let alone = output.reading(id);
        if found.tokens != alone.tokens || found.values.len() != alone.values.len() {
            return Err(self.failure("other tokens are read than alone".into(), path));
        }
        let agree = |a: f32, b: f32| a.to_bits() == b.to_bits() || (a - b).abs() < self.tolerance;
        match found
            .values
            .iter()
            .zip(&alone.values)
            .find(|(a, b)| !agree(**a, **b))
        {
            Some((a, b)) => Err(self.failure(format!("{a:e} in a forest is {b:e} alone"), path)),
            None => Ok(()),
        }
    }

    fn failure(&self, what: String, path: &[Token]) -> Error {
        let message = format!(
            "conformance, seed {}: {what}, after the tokens {path:?}",
            self.seed
        );
        Error::new(ErrorKind::Model, message)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::toy::{ToyModel, ToyState};
    use crate::{ModelInfo, Output};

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
            for (before, branch) in forest.branches.iter_mut().skip(1).enumerate() {
                branch.parent = crate::pass::Place::Span(before);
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
