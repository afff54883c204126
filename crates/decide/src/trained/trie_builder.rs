//! Collects a decision model's prompts into tries.

use furcate_core::{Cursor, Result, Token, Trie, common_length};

use super::marked::SharedPrefix;
use crate::question::QuestionKind;
use crate::tries::{MAX_TRIES, Tries};

#[derive(Default)]
pub(super) struct TriesBuilder {
    tries: [TrieBuilder; MAX_TRIES],
    trunks: Vec<Trunk>,
}

/// How the prompts of one kind of question start. Some templates name the kind before the text. Each
/// kind then needs a trie of its own, because the prefix cache serves only a trie's trunk.
pub(super) struct Trunk {
    kind: QuestionKind,
    pub prefix: SharedPrefix,
    /// The index of the trie that holds it.
    pub trie: usize,
}

/// A trie that remembers its latest prompt, so that the next is added only from where it differs.
#[derive(Default)]
struct TrieBuilder {
    trie: Trie,
    latest_tokens: Vec<Token>,
    /// The cursor after each of those tokens.
    latest_cursors: Vec<Cursor>,
}

impl TriesBuilder {
    /// The trunk for a kind of question. `find_prefix` is called for the first question of the kind.
    pub fn trunk_for(
        &mut self,
        kind: QuestionKind,
        find_prefix: impl FnOnce() -> Result<SharedPrefix>,
    ) -> Result<&Trunk> {
        if let Some(index) = self.trunks.iter().position(|trunk| trunk.kind == kind) {
            return Ok(&self.trunks[index]);
        }
        let prefix = find_prefix()?;
        let shares_half = |trunk: &&Trunk| {
            2 * common_length(trunk.prefix.tokens(), prefix.tokens()) >= prefix.tokens().len()
        };
        let index = self.trunks.len();
        let trie = match self.trunks.iter().find(shares_half) {
            Some(similar) => similar.trie,
            None => index,
        };
        self.trunks.push(Trunk { kind, prefix, trie });
        Ok(&self.trunks[index])
    }

    /// Adds a prompt to a trie, and returns the cursor after each of `positions` of its tokens.
    pub fn add_prompt(
        &mut self,
        trie_index: usize,
        mut tokens: Vec<Token>,
        positions: &[usize],
    ) -> Vec<Cursor> {
        let builder = &mut self.tries[trie_index];
        // What follows the last position cannot change an answer.
        tokens.truncate(positions.iter().copied().max().unwrap_or(0));
        let known_count = common_length(&builder.latest_tokens, &tokens);
        let cursors = &mut builder.latest_cursors;
        cursors.truncate(known_count);
        for &token in &tokens[known_count..] {
            let end = cursors.last().copied().unwrap_or(Cursor::START);
            cursors.push(builder.trie.extend(end, &[token]));
        }
        builder.latest_tokens = tokens;
        positions.iter().map(|count| cursors[count - 1]).collect()
    }

    pub fn trie_mut(&mut self, index: usize) -> &mut Trie {
        &mut self.tries[index].trie
    }

    pub fn token_count(&self) -> usize {
        let tries = self.tries.iter();
        tries.map(|builder| builder.trie.token_count()).sum()
    }

    /// Marks the end of each trunk as worth caching.
    pub fn finish(self) -> Tries {
        let mut tries = self.tries.map(|builder| builder.trie);
        for trunk in self.trunks {
            let trie = &mut tries[trunk.trie];
            let end = trie.follow(Cursor::START, trunk.prefix.tokens());
            trie.mark(end);
        }
        tries
    }
}
