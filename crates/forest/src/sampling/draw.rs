//! The inputs of one sampling step, and the penalties that they put on the logits.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::RangeBounds;
use std::sync::Arc;

use super::settings::Sampling;
use crate::token::{Token, TokenSet};

/// How often each token is in the output. A token that is only in the prompt counts zero.
pub(super) type TokenCounts = BTreeMap<Token, u32>;

/// Everything but the logits that decides one token.
///
/// It samples by the Gumbel-max trick: it takes the token with the largest sum of its logit and
/// Gumbel noise. The noise is keyed by the seed, the index in the output and the token. So the pick
/// does not depend on any batch, and a drafter that uses the same draw tends to pick the same token.
#[derive(Clone, Debug)]
pub struct Draw {
    pub(super) sampling: Sampling,
    pub(super) key: u64,
    /// The prompt and the output so far.
    pub(super) seen: Arc<TokenCounts>,
    /// The draft tokens after those. They are apart so that all drafts can share `seen`.
    pub(super) drafted: TokenCounts,
    pub(super) allowed: Option<TokenSet>,
}

impl PartialEq for Draw {
    fn eq(&self, other: &Self) -> bool {
        self.sampling == other.sampling
            && self.key == other.key
            && self.allowed == other.allowed
            && self.seen().eq(other.seen())
    }
}

impl Draw {
    /// For models that sample in another process: the draw whose methods give these values.
    #[doc(hidden)]
    pub fn from_parts(
        sampling: Sampling,
        key: u64,
        seen: impl IntoIterator<Item = (Token, u32)>,
        allowed: Option<TokenSet>,
    ) -> Self {
        Self {
            sampling,
            key,
            seen: Arc::new(seen.into_iter().collect()),
            drafted: TokenCounts::new(),
            allowed,
        }
    }

    /// The tokens that it picks among, unless those are all.
    #[doc(hidden)]
    pub fn allowed(&self) -> Option<&TokenSet> {
        self.allowed.as_ref()
    }

    /// For models that sample on their own device: the settings.
    pub fn sampling(&self) -> &Sampling {
        &self.sampling
    }

    /// For such models: whether tokens are biased or ruled out. Then use [`pick`](Self::pick).
    pub fn is_filtered(&self) -> bool {
        self.allowed.is_some() || !self.sampling.logit_bias.is_empty()
    }

    /// For such models: a token's noise comes from [`mix`](crate::random::mix) of this and its id.
    pub fn key(&self) -> u64 {
        self.key
    }

    /// For such models: each token that is penalised, and how often it is in the output.
    pub fn seen(&self) -> impl Iterator<Item = (Token, u32)> + '_ {
        self.seen_among(..)
    }

    /// Merges `seen` and `drafted` within a range of tokens, in the order of their ids.
    pub(super) fn seen_among(
        &self,
        tokens: impl RangeBounds<Token> + Clone,
    ) -> impl Iterator<Item = (Token, u32)> {
        let mut seen = self.seen.range(tokens.clone()).peekable();
        let mut drafted = self.drafted.range(tokens).peekable();
        std::iter::from_fn(move || {
            let token = match (seen.peek(), drafted.peek()) {
                (Some(&(&a, _)), Some(&(&b, _))) => a.min(b),
                (Some(&(&token, _)), None) | (None, Some(&(&token, _))) => token,
                (None, None) => return None,
            };
            let mut total = 0;
            for counts in [&mut seen, &mut drafted] {
                if let Some((_, count)) = counts.next_if(|&(&next, _)| next == token) {
                    total += count;
                }
            }
            Some((token, total))
        })
    }

    /// Applies the biases, the mask and the penalties to `logits`, which start at `first_token`.
    pub(super) fn penalise(&self, first_token: Token, logits: &mut Cow<[f32]>) {
        let sampling = &self.sampling;
        let tokens = first_token..first_token + logits.len() as Token;
        for (token, bias) in sampling.logit_bias.range(tokens.clone()) {
            logits.to_mut()[(token - first_token) as usize] += bias;
        }
        if let Some(allowed) = &self.allowed {
            allowed.mask(first_token, logits.to_mut());
        }
        for (token, count) in self.seen_among(tokens) {
            let logit = &mut logits.to_mut()[(token - first_token) as usize];
            if *logit > 0.0 {
                *logit /= sampling.repetition_penalty;
            } else {
                *logit *= sampling.repetition_penalty;
            }
            let frequency_penalty = sampling.frequency_penalty * count as f32;
            let presence_penalty = sampling.presence_penalty * count.min(1) as f32;
            *logit -= frequency_penalty + presence_penalty;
        }
    }
}
