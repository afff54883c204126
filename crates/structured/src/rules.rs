//! What may come next in a reply: reasoning, then an answer or calls.

use furcate_core::{Result, Token, TokenSet};
use llguidance::Matcher;

use crate::compiler::refusal;

/// What holds for one reply.
#[derive(Default)]
pub(crate) struct Rules {
    pub vocab_size: usize,
    pub ends: Vec<Token>,
    /// One and two line feeds.
    pub breaks: Vec<Token>,
    /// The tags of a thought.
    pub thought: Option<[Token; 2]>,
    pub reasoning_budget: Option<usize>,
    pub answer: Option<Matcher>,
    pub calls: Option<Calls>,
    pub banned: Option<Token>,
}

pub(crate) struct Calls {
    pub tags: [Token; 2],
    pub grammar: Option<Matcher>,
    pub is_required: bool,
    pub is_parallel: bool,
}

#[derive(Clone)]
pub(crate) enum Phase {
    /// The model may open a thought.
    Opening,
    Reasoning {
        tokens: usize,
    },
    /// A line break may follow the thought.
    Gap,
    /// The answer or the first call comes now.
    Start,
    Answer(Option<Matcher>),
    Call(Option<Matcher>),
    AfterCall {
        has_break: bool,
    },
}

impl Rules {
    /// Whether a grammar covers all that follows the reasoning.
    pub fn is_bound(&self) -> bool {
        self.answer.is_some() || self.calls.as_ref().is_some_and(|calls| calls.is_required)
    }

    pub fn rules_nothing_out(&self) -> bool {
        let is_free = |calls: &Calls| calls.grammar.is_none() && calls.is_parallel;
        self.answer.is_none()
            && self.reasoning_budget.is_none()
            && self.banned.is_none()
            && self.calls.iter().all(is_free)
    }

    pub fn after(&self, phase: &Phase, token: Token) -> Result<Phase> {
        let consume = |matcher: &Option<Matcher>| {
            let consumed = matcher
                .clone()
                .map(|mut own| own.consume_token(token).map(|()| own));
            consumed.transpose().map_err(refusal)
        };
        let is_thought = |side: usize| self.thought.is_some_and(|tags| tags[side] == token);
        let call = |side: usize| {
            self.calls
                .as_ref()
                .filter(|calls| calls.tags[side] == token)
        };
        let is_break = self.breaks.contains(&token);
        Ok(match (phase, call(0)) {
            (Phase::Opening, _) if is_thought(0) => Phase::Reasoning { tokens: 0 },
            (Phase::Opening, _) if is_break && !self.is_bound() => Phase::Opening,
            (Phase::Reasoning { .. }, _) if is_thought(1) => Phase::Gap,
            (Phase::Reasoning { tokens }, _) => Phase::Reasoning { tokens: tokens + 1 },
            (Phase::Gap, _) if is_break => Phase::Start,
            (Phase::Call(_), _) if call(1).is_some() => Phase::AfterCall { has_break: false },
            (Phase::Call(matcher), _) => Phase::Call(consume(matcher)?),
            (_, Some(calls)) => Phase::Call(calls.grammar.clone()),
            (Phase::Answer(matcher), _) => Phase::Answer(consume(matcher)?),
            (Phase::AfterCall { .. }, _) if self.is_bound() => Phase::AfterCall { has_break: true },
            _ => Phase::Answer(consume(&self.answer)?),
        })
    }

    pub fn allowed(&self, phase: &mut Phase) -> Result<Option<TokenSet>> {
        let mask = |matcher: &mut Matcher| {
            Ok(matcher
                .compute_mask_or_eos()
                .map_err(refusal)?
                .as_slice()
                .to_vec())
        };
        let (none, all) = (
            || vec![0; self.vocab_size.div_ceil(32)],
            || vec![!0; self.vocab_size.div_ceil(32)],
        );
        let open_call = self.calls.as_ref().map(|calls| calls.tags[0]);
        let words = match phase {
            Phase::Reasoning { tokens }
                if self.reasoning_budget.is_some_and(|most| *tokens >= most) =>
            {
                set(none(), self.thought.map(|tags| tags[1]), true)
            }
            // The reply must not end before its answer.
            Phase::Reasoning { .. } if self.is_bound() => set(all(), self.ends.clone(), false),
            Phase::Answer(Some(matcher)) | Phase::Call(Some(matcher)) => mask(matcher)?,
            Phase::AfterCall { .. } if self.calls.iter().all(|calls| !calls.is_parallel) => {
                set(none(), self.ends.clone(), true)
            }
            Phase::AfterCall { has_break: true } => set(none(), open_call, true),
            Phase::AfterCall { .. } if self.is_bound() => {
                set(none(), [&self.ends[..], &self.breaks].concat(), true)
            }
            Phase::Opening | Phase::Gap | Phase::Start if self.is_bound() => {
                let words = self
                    .answer
                    .clone()
                    .map_or(Ok(none()), |mut own| mask(&mut own))?;
                let others = match phase {
                    Phase::Opening => Vec::from_iter(self.thought.map(|tags| tags[0])),
                    Phase::Gap => self.breaks.clone(),
                    _ => Vec::new(),
                };
                set(words, others.into_iter().chain(open_call), true)
            }
            _ if self.banned.is_some() => set(all(), self.banned, false),
            _ => return Ok(None),
        };
        Ok(Some(TokenSet::from_words(words)))
    }
}

fn set(mut words: Vec<u32>, tokens: impl IntoIterator<Item = Token>, is_in: bool) -> Vec<u32> {
    for token in tokens {
        if let Some(word) = words.get_mut(token as usize / 32) {
            *word = *word & !(1 << (token % 32)) | u32::from(is_in) << (token % 32);
        }
    }
    words
}
