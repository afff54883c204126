//! Finds out how a head's norms are stored, by trying both forms on a short text.

use furcate_core::{Forest, ModelInfo, Read, Result, Token};
use furcate_kernels::Kernels;

use super::loader::Loader;
use super::model::Decoder;
use super::weights::Weights;
use crate::sources::Sources;

/// The model goes on from here, so that the head meets text that it was trained on.
pub(crate) const TRIAL_TEXT: &str = "The";
const TRIAL_TOKENS: usize = 24;
/// The skill by which the converted form must win. Two useless ones tie.
const MARGIN: f32 = 0.005;

impl<K: Kernels> Decoder<K> {
    /// The head must have been loaded with bare norms.
    pub fn try_head_norms(
        &mut self,
        sources: &Sources,
        info: &ModelInfo,
        text: &[Token],
    ) -> Result<()> {
        let text = &self.continued(info, text)?;
        // A head that fails is only worse than one that does not.
        let bare = self.skill(info, text).unwrap_or(0.0);
        self.reload_head(sources, true)?;
        match self.skill(info, text).unwrap_or(0.0) > bare + MARGIN {
            true => Ok(()),
            false => self.reload_head(sources, false),
        }
    }

    fn continued(&self, info: &ModelInfo, opening: &[Token]) -> Result<Vec<Token>> {
        let len = info.context_length.min(opening.len() + TRIAL_TOKENS);
        let (mut text, mut state) = (
            opening[..len.min(opening.len())].to_vec(),
            self.empty_state(),
        );
        while text.len() < len {
            let (mut forest, unread) = (Forest::new(), &text[state.len..]);
            let root = forest.root(state);
            let end = forest.extend(root, unread);
            let (next, kept) = (forest.read_last(end, Read::TopK(1)), forest.keep(end));
            let mut output = self.forward(forest.flatten(info)?)?;
            text.push(output.reading(next).tokens[0]);
            state = output.take_state(kept);
        }
        Ok(text)
    }

    fn reload_head(&mut self, sources: &Sources, guesses_held_one: bool) -> Result<()> {
        self.weights.mtp_head = None;
        self.weights.mtp_head = self.kernels.enter(|| {
            let mut loader = Loader::new(&*self.kernels, sources);
            loader.guesses_held_one = guesses_held_one;
            Weights::load_head(&mut loader)
        })?;
        Ok(())
    }

    /// One less the Brier score of the head against the model, and zero at worst. A one that is
    /// added twice makes a head too sure, which a count of right guesses would not show.
    fn skill(&self, info: &ModelInfo, text: &[Token]) -> Result<f32> {
        let mut forest = Forest::new();
        let mut end = forest.root(self.empty_state());
        let links = text.chunks(1).map(|token| {
            end = forest.extend(end, token);
            (forest.read_last(end, Read::Logits), forest.keep(end))
        });
        let (reads, keeps): (Vec<_>, Vec<_>) = links.unzip();
        let (mut output, mut sum) = (self.forward(forest.flatten(info)?)?, 0.0);
        for ((keep, next), len) in keeps.into_iter().zip(reads.into_iter().skip(1)).zip(1..) {
            let draft = self.start_draft(&output.take_state(keep), &text[..len], true)?;
            let (_, drafted) = self
                .draft(vec![(draft, text[len], Read::Logits)])?
                .remove(0);
            let pairs = softmax(&drafted.values).zip(softmax(&output.reading(next).values));
            sum += pairs
                .map(|(own, wanted)| own * (2.0 * wanted - own))
                .sum::<f32>();
        }
        Ok((sum / text.len() as f32).max(0.0))
    }
}

fn softmax(logits: &[f32]) -> impl Iterator<Item = f32> {
    let top = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    let total: f32 = logits.iter().map(|logit| (logit - top).exp()).sum();
    logits.iter().map(move |logit| (logit - top).exp() / total)
}
