//! Follows one reply token by token: masks what may come next, and feeds the splitter.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Mutex, PoisonError};

use furcate_core::{Finish, Guide, Parts, Result, Token, TokenSet};
use llguidance::Matcher;

use crate::calls::PARAMETER_END;
use crate::rules::{Phase, Rules};
use crate::splitter::{Splitter, Tag};

/// The [`Guide`] of one reply. [`Guides`](crate::Guides) makes it.
pub struct ReplyGuide {
    rules: Rules,
    position: Position,
    /// The position after each path of drafted tokens that was asked about. Computing a mask costs
    /// far more than looking it up again.
    lookahead: Mutex<HashMap<Vec<Token>, Result<Position>>>,
    splitter: Splitter,
    /// Where the constrained answer starts in the text, after any reasoning.
    answer_start: usize,
    /// Whether a token was pushed since the last read. An end token is never pushed.
    has_new_token: bool,
    may_fork_here: bool,
    was_cut_off: bool,
    violation: Option<String>,
}

/// A point in the reply, with its mask.
struct Position {
    phase: Phase,
    allowed: Option<TokenSet>,
}

impl Position {
    fn new(rules: &Rules, mut phase: Phase) -> Result<Self> {
        let allowed = rules.allowed_tokens(&mut phase)?;
        Ok(Self { phase, allowed })
    }

    fn after(&self, rules: &Rules, token: Token) -> Result<Self> {
        Self::new(rules, rules.next_phase(&self.phase, token)?)
    }

    fn allows(&self, token: Token) -> bool {
        self.allowed.as_ref().is_none_or(|set| set.contains(token))
    }
}

impl ReplyGuide {
    pub(crate) fn new(rules: Rules, phase: Phase, splitter: Splitter) -> Result<Self> {
        Ok(Self {
            position: Position::new(&rules, phase)?,
            rules,
            lookahead: Mutex::default(),
            splitter,
            answer_start: 0,
            has_new_token: false,
            may_fork_here: false,
            was_cut_off: false,
            violation: None,
        })
    }

    /// Whether a reply that a limit or a stop string has ended at `text` still meets its rules.
    fn is_complete(&self, text: &str) -> bool {
        if !self.rules.is_constrained() {
            return true;
        }
        match (&self.position.phase, &self.rules.answer_grammar) {
            (Phase::AfterCall { .. }, _) => !self.parts().tool_calls.is_empty(),
            // A stop string takes text back, so the matcher that followed the tokens is ahead of
            // the text, and a fresh one must read it again.
            (Phase::Answer(_), Some(grammar)) => text
                .get(self.answer_start..)
                .is_some_and(|answer| matches_whole(grammar, answer)),
            _ => false,
        }
    }

    /// How a reply that has ended at `text` breaks a rule that the masks could not enforce.
    fn find_violation(&self, text: &str) -> Option<String> {
        if let Some(violation) = &self.splitter.violation {
            return Some(violation.clone());
        }
        if self.rules.must_call() && self.parts().tool_calls.is_empty() {
            return Some("the model had to call a tool, and its call cannot be read".to_owned());
        }
        if !matches!(self.position.phase, Phase::Answer(_)) {
            return None;
        }
        let answer = text.get(self.answer_start..)?;
        let cause = self.rules.answer_check.as_ref()?.violation(answer)?;
        Some(format!("the model's output breaks its schema: {cause}"))
    }

    /// The tag that `token` is, if it leads to the phase `next`.
    fn tag_of(&self, token: Token, next: &Phase) -> Option<Tag> {
        let call_tags = self.rules.calls.as_ref().map(|calls| calls.tags);
        match (&self.position.phase, next) {
            (Phase::BeforeReasoning, Phase::Reasoning { .. }) => Some(Tag::OpenReasoning),
            (Phase::Reasoning { .. }, Phase::AfterReasoning) => Some(Tag::CloseReasoning),
            // Whether these open or close anything depends on the text, which the splitter has.
            _ if call_tags?.open == token => Some(Tag::OpenCall),
            _ if call_tags?.close == token => Some(Tag::CloseCall),
            _ => None,
        }
    }
}

impl Guide for ReplyGuide {
    fn allowed(&self, guesses: &[Token]) -> Option<TokenSet> {
        if guesses.is_empty() || self.rules.allows_everything() {
            return self.position.allowed.clone();
        }
        let mut lookahead = self
            .lookahead
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        for (depth, &token) in guesses.iter().enumerate() {
            let path = &guesses[..=depth];
            if lookahead.contains_key(path) {
                continue;
            }
            let parent = match lookahead.get(&guesses[..depth]) {
                Some(known) => known.as_ref().ok()?,
                None => &self.position,
            };
            // Nothing after such a token is ever accepted, so it needs no mask.
            if self.rules.end_tokens.contains(&token) || !parent.allows(token) {
                return None;
            }
            let position = parent.after(&self.rules, token);
            lookahead.insert(path.to_vec(), position);
        }
        lookahead[guesses].as_ref().ok()?.allowed.clone()
    }

    fn push(&mut self, token: Token) -> Result<()> {
        let lookahead = self
            .lookahead
            .get_mut()
            .unwrap_or_else(PoisonError::into_inner);
        let next = match lookahead.remove([token].as_slice()) {
            Some(known) => known?,
            None => self.position.after(&self.rules, token)?,
        };
        // Only the paths through this token can still come true.
        for (path, position) in std::mem::take(lookahead) {
            if path[0] == token {
                lookahead.insert(path[1..].to_vec(), position);
            }
        }
        self.splitter.newest_tag = self.tag_of(token, &next.phase);
        self.position = next;
        self.has_new_token = true;
        Ok(())
    }

    fn is_reasoning(&self) -> bool {
        matches!(self.position.phase, Phase::Reasoning { .. })
    }

    fn read(&mut self, text: &str, settled: usize, finish: Option<Finish>) {
        // Templates trim a thought, and write a call's values in their own way, such as `True`.
        let ends_part =
            self.splitter.newest_tag.is_some() || text.trim_end().ends_with(PARAMETER_END);
        self.may_fork_here = ends_part && self.rules.calls.is_some();
        self.splitter.read(text, settled, finish);
        if !matches!(self.position.phase, Phase::Answer(_)) {
            self.answer_start = text.len();
        }
        // The grammar allows an end token only where the reply is complete, so only a reply that
        // ended without one needs checking.
        let ended_without_end_token = self.has_new_token && finish.is_some();
        self.has_new_token = false;
        self.was_cut_off = ended_without_end_token && !self.is_complete(text);
        if finish.is_some() && !self.was_cut_off {
            self.violation = self.find_violation(text);
        }
    }

    fn may_fork_here(&self) -> bool {
        self.may_fork_here
    }

    fn was_cut_off(&self) -> bool {
        self.was_cut_off
    }

    fn violation(&self) -> Option<&str> {
        self.violation.as_deref()
    }

    fn parts(&self) -> &Parts {
        self.splitter.parts()
    }
}

fn matches_whole(grammar: &Matcher, text: &str) -> bool {
    let mut matcher = grammar.clone();
    let Ok(vocabulary) = matcher.tok_env() else {
        return false;
    };
    let tokens = vocabulary.tok_trie().greedy_tokenize(text.as_bytes());
    matcher.consume_tokens(&tokens).is_ok() && matcher.is_accepting().unwrap_or(false)
}

impl fmt::Debug for ReplyGuide {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReplyGuide")
            .field("parts", self.parts())
            .finish_non_exhaustive()
    }
}
