use std::collections::HashMap;
use std::fmt;
use std::sync::{Mutex, PoisonError};

use furcate_core::{Finish, Guide, Parts, Result, Token, TokenSet};

use crate::rules::{Phase, Rules};
use crate::splitter::{Splitter, Tag};

/// The [`Guide`] of one reply. [`Guides`](crate::Guides) makes it.
pub struct ReplyGuide {
    rules: Rules,
    now: Place,
    /// After each path of guesses that was asked about. A mask costs far more than finding it again.
    ahead: Mutex<HashMap<Vec<Token>, Result<Place>>>,
    splitter: Splitter,
}

struct Place {
    phase: Phase,
    allowed: Option<TokenSet>,
}

impl Place {
    fn new(rules: &Rules, mut phase: Phase) -> Result<Self> {
        Ok(Self { allowed: rules.allowed(&mut phase)?, phase })
    }

    fn after(&self, rules: &Rules, token: Token) -> Result<Self> {
        Self::new(rules, rules.after(&self.phase, token)?)
    }
}

impl ReplyGuide {
    pub(crate) fn new(rules: Rules, phase: Phase, splitter: Splitter) -> Result<Self> {
        Ok(Self { now: Place::new(&rules, phase)?, rules, ahead: Mutex::default(), splitter })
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
                let before =
                    ahead.get(&guesses[..len - 1]).map_or(Ok(&self.now), Result::as_ref).ok()?;
                let token = guesses[len - 1];
                if self.rules.ends.contains(&token)
                    || before.allowed.as_ref().is_some_and(|set| !set.contains(token))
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
        let next =
            ahead.remove(&[token][..]).unwrap_or_else(|| self.now.after(&self.rules, token))?;
        let below = ahead.drain().filter(|(path, _)| path[0] == token);
        *ahead = below.map(|(path, place)| (path[1..].to_vec(), place)).collect();
        self.splitter.pending = match (&self.now.phase, &next.phase) {
            (Phase::Opening, Phase::Reasoning { .. }) => Some(Tag::OpenThought),
            (Phase::Reasoning { .. }, Phase::Gap) => Some(Tag::CloseThought),
            (Phase::Call(_), Phase::Call(_)) => None,
            (Phase::Call(_), _) => Some(Tag::CloseCall),
            (_, Phase::Call(_)) => Some(Tag::OpenCall),
            _ => None,
        };
        self.now = next;
        Ok(())
    }

    fn is_reasoning(&self) -> bool {
        matches!(self.now.phase, Phase::Reasoning { .. })
    }

    fn read(&mut self, text: &str, settled: usize, finish: Option<Finish>) {
        self.splitter.read(text, settled, finish);
    }

    fn parts(&self) -> &Parts {
        &self.splitter.parts
    }
}

impl fmt::Debug for ReplyGuide {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReplyGuide").field("parts", self.parts()).finish_non_exhaustive()
    }
}
