//! The state machine of a reply: optional reasoning, then an answer or tool calls.

use furcate_core::{Result, Token, TokenSet};
use llguidance::Matcher;

use crate::errors::grammar_error;
use crate::schema::SchemaCheck;

/// What holds for the whole of one reply.
pub(crate) struct Rules {
    pub vocab_size: usize,
    pub end_tokens: Vec<Token>,
    /// The tokens for one and for two line feeds.
    pub line_breaks: Vec<Token>,
    pub reasoning_tags: Option<TagPair>,
    pub reasoning_budget: Option<usize>,
    pub answer_grammar: Option<Matcher>,
    /// For what that grammar cannot enforce.
    pub answer_check: Option<SchemaCheck>,
    pub calls: Option<CallRules>,
    /// The tag that opens a call, if the chat has tools and the model must not call them.
    pub banned_token: Option<Token>,
}

#[derive(Clone, Copy)]
pub(crate) struct TagPair {
    pub open: Token,
    pub close: Token,
}

pub(crate) struct CallRules {
    pub tags: TagPair,
    pub grammar: Option<Matcher>,
    pub is_required: bool,
    pub allows_several: bool,
    pub quotable_tags: Vec<QuotableTag>,
}

/// A tag that an argument may hold, as code about chat templates does. A grammar matches no control
/// token, so it is given the tag's text in the token's place.
pub(crate) struct QuotableTag {
    pub token: Token,
    pub as_text: Vec<Token>,
}

impl QuotableTag {
    /// Whether the grammar takes it here as text, and not as the tag that closes the call.
    fn is_text_at(&self, matcher: &mut Matcher) -> bool {
        let mut takes = |tokens: &[Token]| {
            matcher
                .validate_tokens(tokens)
                .is_ok_and(|count| count == tokens.len())
        };
        takes(&self.as_text) && !takes(&[self.token])
    }
}

/// The part of the reply that the next token belongs to.
#[derive(Clone)]
pub(crate) enum Phase {
    /// The model may start to reason.
    BeforeReasoning,
    Reasoning {
        tokens: usize,
    },
    /// A line break may follow the reasoning.
    AfterReasoning,
    /// The answer or the first call comes now.
    BeforeAnswer,
    Answer(Option<Matcher>),
    Call(Option<Matcher>),
    AfterCall {
        has_line_break: bool,
    },
}

impl Rules {
    /// Whether a grammar covers everything that follows the reasoning.
    pub fn is_constrained(&self) -> bool {
        self.answer_grammar.is_some() || self.must_call()
    }

    pub fn must_call(&self) -> bool {
        self.calls.as_ref().is_some_and(|calls| calls.is_required)
    }

    /// Whether every token is allowed in every phase.
    pub fn allows_everything(&self) -> bool {
        let calls_are_free = |calls: &CallRules| calls.grammar.is_none() && calls.allows_several;
        self.answer_grammar.is_none()
            && self.reasoning_budget.is_none()
            && self.banned_token.is_none()
            && self.calls.as_ref().is_none_or(calls_are_free)
    }

    pub fn next_phase(&self, phase: &Phase, token: Token) -> Result<Phase> {
        let opens_reasoning = self.reasoning_tags.is_some_and(|tags| tags.open == token);
        let closes_reasoning = self.reasoning_tags.is_some_and(|tags| tags.close == token);
        let calls = self.calls.as_ref();
        let opens_call = calls.is_some_and(|calls| calls.tags.open == token);
        let closes_call = calls.is_some_and(|calls| calls.tags.close == token);
        let is_line_break = self.line_breaks.contains(&token);

        if let Phase::Call(Some(matcher)) = phase
            && let Some(tag) = self.quotable_tags().iter().find(|tag| tag.token == token)
        {
            let mut matcher = matcher.clone();
            if tag.is_text_at(&mut matcher) {
                matcher
                    .consume_tokens(&tag.as_text)
                    .map_err(grammar_error)?;
                return Ok(Phase::Call(Some(matcher)));
            }
        }
        Ok(match phase {
            Phase::BeforeReasoning if opens_reasoning => Phase::Reasoning { tokens: 0 },
            Phase::BeforeReasoning if is_line_break && !self.is_constrained() => {
                Phase::BeforeReasoning
            }
            Phase::Reasoning { .. } if closes_reasoning => Phase::AfterReasoning,
            Phase::Reasoning { tokens } => Phase::Reasoning { tokens: tokens + 1 },
            Phase::AfterReasoning if is_line_break => Phase::BeforeAnswer,
            Phase::Call(_) if closes_call => Phase::AfterCall {
                has_line_break: false,
            },
            Phase::Call(matcher) => Phase::Call(advance(matcher.as_ref(), token)?),
            _ if opens_call => Phase::Call(calls.and_then(|calls| calls.grammar.clone())),
            Phase::Answer(matcher) => Phase::Answer(advance(matcher.as_ref(), token)?),
            Phase::AfterCall { .. } if self.is_constrained() => Phase::AfterCall {
                has_line_break: true,
            },
            _ => Phase::Answer(advance(self.answer_grammar.as_ref(), token)?),
        })
    }

    /// The tokens that may come next, or `None` if any may.
    pub fn allowed_tokens(&self, phase: &mut Phase) -> Result<Option<TokenSet>> {
        let only = |tokens: &[Token]| Mask::nothing(self.vocab_size).allow(tokens);
        let all_but = |tokens: &[Token]| Mask::everything(self.vocab_size).forbid(tokens);
        let allows_several_calls = self
            .calls
            .as_ref()
            .is_some_and(|calls| calls.allows_several);

        let mask = match phase {
            Phase::Reasoning { tokens } if self.has_spent_budget(*tokens) => {
                only(self.reasoning_tags.map(|tags| tags.close).as_slice())
            }
            // The reply must not end before its answer.
            Phase::Reasoning { .. } if self.is_constrained() => all_but(&self.end_tokens),
            Phase::Answer(Some(matcher)) => Mask::of(matcher)?,
            Phase::Call(Some(matcher)) => {
                let mask = Mask::of(matcher)?;
                let quoted = self
                    .quotable_tags()
                    .iter()
                    .filter(|tag| tag.is_text_at(matcher));
                mask.allow(&Vec::from_iter(quoted.map(|tag| tag.token)))
            }
            Phase::AfterCall { .. } if !allows_several_calls => only(&self.end_tokens),
            Phase::AfterCall {
                has_line_break: true,
            } => only(self.call_tag().as_slice()),
            Phase::AfterCall { .. } if self.is_constrained() => {
                only(&self.end_tokens).allow(&self.line_breaks)
            }
            Phase::BeforeReasoning if self.is_constrained() => {
                let reasoning_tag = self.reasoning_tags.map(|tags| tags.open);
                self.first_tokens()?.allow(reasoning_tag.as_slice())
            }
            Phase::AfterReasoning if self.is_constrained() => {
                self.first_tokens()?.allow(&self.line_breaks)
            }
            Phase::BeforeAnswer if self.is_constrained() => self.first_tokens()?,
            _ if self.banned_token.is_some() => all_but(self.banned_token.as_slice()),
            _ => return Ok(None),
        };
        Ok(Some(TokenSet::from_words(mask.words)))
    }

    fn has_spent_budget(&self, reasoning_tokens: usize) -> bool {
        self.reasoning_budget
            .is_some_and(|budget| reasoning_tokens >= budget)
    }

    fn quotable_tags(&self) -> &[QuotableTag] {
        self.calls
            .as_ref()
            .map_or(&[], |calls| &calls.quotable_tags)
    }

    fn call_tag(&self) -> Option<Token> {
        self.calls.as_ref().map(|calls| calls.tags.open)
    }

    /// The tokens with which a constrained answer, or a call, can start.
    fn first_tokens(&self) -> Result<Mask> {
        let mask = match self.answer_grammar.clone() {
            Some(mut matcher) => Mask::of(&mut matcher)?,
            None => Mask::nothing(self.vocab_size),
        };
        Ok(mask.allow(self.call_tag().as_slice()))
    }
}

/// A copy of the matcher that has consumed `token`.
fn advance(matcher: Option<&Matcher>, token: Token) -> Result<Option<Matcher>> {
    let Some(mut matcher) = matcher.cloned() else {
        return Ok(None);
    };
    matcher.consume_token(token).map_err(grammar_error)?;
    Ok(Some(matcher))
}

/// One bit for each token, in llguidance's layout. Tokens beyond the vocabulary are ignored.
struct Mask {
    words: Vec<u32>,
}

impl Mask {
    fn nothing(vocab_size: usize) -> Self {
        let words = vec![0; vocab_size.div_ceil(u32::BITS as usize)];
        Self { words }
    }

    fn everything(vocab_size: usize) -> Self {
        let words = vec![u32::MAX; vocab_size.div_ceil(u32::BITS as usize)];
        Self { words }
    }

    fn of(matcher: &mut Matcher) -> Result<Self> {
        let mask = matcher.compute_mask_or_eos().map_err(grammar_error)?;
        let words = mask.as_slice().to_vec();
        Ok(Self { words })
    }

    fn allow(mut self, tokens: &[Token]) -> Self {
        for token in tokens {
            if let Some(word) = self.words.get_mut((token / u32::BITS) as usize) {
                *word |= 1 << (token % u32::BITS);
            }
        }
        self
    }

    fn forbid(mut self, tokens: &[Token]) -> Self {
        for token in tokens {
            if let Some(word) = self.words.get_mut((token / u32::BITS) as usize) {
                *word &= !(1 << (token % u32::BITS));
            }
        }
        self
    }
}
