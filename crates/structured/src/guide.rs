use std::collections::HashMap;
use std::fmt;
use std::sync::{Mutex, PoisonError};

use furcate_core::{Finish, Guide, Parts, Result, Token, TokenSet};
use llguidance::Matcher;

use crate::rules::{Phase, Rules};
use crate::splitter::{Splitter, Tag};

/// The [`Guide`] of one reply. [`Guides`](crate::Guides) makes it.
pub struct ReplyGuide {
    rules: Rules,
    now: Place,
    /// After each path of guesses that was asked about. A mask costs far more than finding it again.
    ahead: Mutex<HashMap<Vec<Token>, Result<Place>>>,
    splitter: Splitter,
    /// Where the constrained answer starts in the text, after any reasoning.
    answer_start: usize,
    /// Whether the last token was text, and no end token.
    is_mid_text: bool,
    was_cut_off: bool,
}

struct Place {
    phase: Phase,
    allowed: Option<TokenSet>,
}

impl Place {
    fn new(rules: &Rules, mut phase: Phase) -> Result<Self> {
        Ok(Self {
            allowed: rules.allowed(&mut phase)?,
            phase,
        })
    }

    fn after(&self, rules: &Rules, token: Token) -> Result<Self> {
        Self::new(rules, rules.after(&self.phase, token)?)
    }
}

impl ReplyGuide {
    pub(crate) fn new(rules: Rules, phase: Phase, splitter: Splitter) -> Result<Self> {
        Ok(Self {
            now: Place::new(&rules, phase)?,
            rules,
            ahead: Mutex::default(),
            splitter,
            answer_start: 0,
            is_mid_text: false,
            was_cut_off: false,
        })
    }

    /// Whether a reply that a limit or a stop string has ended at `text` still meets its rules.
    fn is_whole(&self, text: &str) -> bool {
        match (&self.now.phase, &self.rules.answer) {
            _ if !self.rules.is_bound() => true,
            (Phase::AfterCall { .. }, _) => !self.splitter.parts.tool_calls.is_empty(),
            // A stop string takes text back, so the matcher that has followed the tokens is ahead.
            (Phase::Answer(_), Some(grammar)) => text
                .get(self.answer_start..)
                .is_some_and(|answer| matches_whole(grammar, answer)),
            _ => false,
        }
    }
}

impl Guide for ReplyGuide {
    fn allowed(&self, guesses: &[Token]) -> Option<TokenSet> {
        if guesses.is_empty() || self.rules.rules_nothing_out() {
            return self.now.allowed.clone();
        }
        let mut ahead = self.ahead.lock().unwrap_or_else(PoisonError::into_inner);
        for len in 1..=guesses.len() {
            if !ahead.contains_key(&guesses[..len]) {
                let before = ahead
                    .get(&guesses[..len - 1])
                    .map_or(Ok(&self.now), Result::as_ref)
                    .ok()?;
                let token = guesses[len - 1];
                if self.rules.ends.contains(&token)
                    || before
                        .allowed
                        .as_ref()
                        .is_some_and(|set| !set.contains(token))
                {
                    return None;
                }
                let place = before.after(&self.rules, token);
                ahead.insert(guesses[..len].to_vec(), place);
            }
        }
        ahead[guesses].as_ref().ok()?.allowed.clone()
    }

    fn push(&mut self, token: Token) -> Result<()> {
        let ahead = self.ahead.get_mut().unwrap_or_else(PoisonError::into_inner);
        let next = ahead
            .remove(&[token][..])
            .unwrap_or_else(|| self.now.after(&self.rules, token))?;
        let below = ahead.drain().filter(|(path, _)| path[0] == token);
        *ahead = below
            .map(|(path, place)| (path[1..].to_vec(), place))
            .collect();
        self.splitter.pending = match (&self.now.phase, &next.phase) {
            (Phase::Opening, Phase::Reasoning { .. }) => Some(Tag::OpenThought),
            (Phase::Reasoning { .. }, Phase::Gap) => Some(Tag::CloseThought),
            (Phase::Call(_), Phase::Call(_)) => None,
            (Phase::Call(_), _) => Some(Tag::CloseCall),
            (_, Phase::Call(_)) => Some(Tag::OpenCall),
            _ => None,
        };
        self.now = next;
        self.is_mid_text = true;
        Ok(())
    }

    fn is_reasoning(&self) -> bool {
        matches!(self.now.phase, Phase::Reasoning { .. })
    }

    fn read(&mut self, text: &str, settled: usize, finish: Option<Finish>) {
        self.splitter.read(text, settled, finish);
        if !matches!(self.now.phase, Phase::Answer(_)) {
            self.answer_start = text.len();
        }
        // The grammar allows an end token only where the reply is whole.
        let was_stopped = std::mem::take(&mut self.is_mid_text) && finish.is_some();
        self.was_cut_off = was_stopped && !self.is_whole(text);
    }

    fn was_cut_off(&self) -> bool {
        self.was_cut_off
    }

    fn parts(&self) -> &Parts {
        &self.splitter.parts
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
