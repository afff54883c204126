//! Finds out whether an MTP head's stored norms include the added one, by trying both forms on a
//! short text.

use furcate_core::{Forest, ModelInfo, Prompt, Read, Result, Token, Tokenizer};
use furcate_kernels::Kernels;

use super::draft::DraftStep;
use super::load::Loader;
use super::model::Decoder;
use super::mtp_head::MtpHead;
use crate::mtp::MtpNorms;
use crate::sources::Sources;

/// The model continues this, so that the head meets the kind of text that it was trained on.
const TRIAL_PROMPT: &str = "The";
const TRIAL_TOKENS: usize = 24;
/// The skill by which the form with the one included must win. Two useless forms then tie.
const MIN_SKILL_GAIN: f32 = 0.005;

impl<K: Kernels> Decoder<K> {
    /// Leaves the better form of the head loaded. It must have been loaded with bare norms.
    pub fn choose_mtp_norms(
        &mut self,
        sources: &Sources,
        info: &ModelInfo,
        tokenizer: &Tokenizer,
    ) -> Result<()> {
        let prompt = tokenizer.encode(&Prompt::markup(TRIAL_PROMPT))?;
        let text = self.continue_greedily(info, prompt)?;
        // A form that fails is no error. It only loses to one that works.
        let bare_skill = self.mtp_skill(info, &text).unwrap_or(0.0);
        self.reload_mtp_head(sources, MtpNorms::IncludeOne)?;
        let included_skill = self.mtp_skill(info, &text).unwrap_or(0.0);
        if included_skill > bare_skill + MIN_SKILL_GAIN {
            return Ok(());
        }
        self.reload_mtp_head(sources, MtpNorms::Bare)
    }

    fn continue_greedily(&self, info: &ModelInfo, mut text: Vec<Token>) -> Result<Vec<Token>> {
        let len = info.context_length.min(text.len() + TRIAL_TOKENS);
        text.truncate(len);
        let mut state = self.empty_state();
        while text.len() < len {
            let unread = &text[state.len..];
            let mut forest = Forest::new();
            let root = forest.root(state);
            let end = forest.extend(root, unread);
            let next = forest.read_last(end, Read::TopK(1));
            let kept = forest.keep(end);
            let mut output = self.forward(forest.flatten(info)?)?.whole()?;
            text.push(output.reading(next).tokens[0]);
            state = output.take_state(kept);
        }
        Ok(text)
    }

    fn reload_mtp_head(&mut self, sources: &Sources, norms: MtpNorms) -> Result<()> {
        // The old head goes first, so that memory never holds two.
        self.weights.mtp_head = None;
        self.weights.mtp_head = self.kernels.enter(|| {
            let mut loader = Loader::new(&*self.kernels, sources);
            loader.reader.mtp_norms = norms;
            MtpHead::load(&mut loader)
        })?;
        Ok(())
    }

    /// One minus the Brier score of the head against the model, and zero at worst. A one that is
    /// added twice makes a head too confident, which a count of right guesses would not show.
    fn mtp_skill(&self, info: &ModelInfo, text: &[Token]) -> Result<f32> {
        let mut forest = Forest::new();
        let mut end = forest.root(self.empty_state());
        let mut reads = Vec::new();
        let mut kept = Vec::new();
        for &token in text {
            end = forest.extend(end, &[token]);
            reads.push(forest.read_last(end, Read::Logits));
            kept.push(forest.keep(end));
        }
        let mut output = self.forward(forest.flatten(info)?)?.whole()?;

        let mut sum = 0.0;
        // After `len` tokens and the next one, the head predicts what the model does after `len + 1`.
        for (len, kept) in (1..text.len()).zip(kept) {
            let state = self.start_draft(&output.take_state(kept), &text[..len], true)?;
            let step = DraftStep {
                state,
                token: text[len],
                read: Read::Logits,
            };
            let (_, drafted) = self.draft(vec![step])?.remove(0);
            sum += skill(&drafted.values, &output.reading(reads[len]).values);
        }
        Ok((sum / text.len() as f32).max(0.0))
    }
}

fn skill(draft_logits: &[f32], target_logits: &[f32]) -> f32 {
    let probabilities = softmax(draft_logits).zip(softmax(target_logits));
    probabilities
        .map(|(draft, target)| draft * (2.0 * target - draft))
        .sum()
}

fn softmax(logits: &[f32]) -> impl Iterator<Item = f32> {
    let max = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    let total: f32 = logits.iter().map(|logit| (logit - max).exp()).sum();
    logits.iter().map(move |logit| (logit - max).exp() / total)
}
