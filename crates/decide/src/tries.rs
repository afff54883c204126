//! The tries that hold one request's prompts.

use furcate_core::Trie;

/// A decision model may need a trie for each of `noul`, `choice` and `score`.
pub(crate) const MAX_TRIES: usize = 3;

/// A request's prompts, with a trie for each long prefix that they have. The prefix cache serves only
/// a trie's trunk, so prompts that part early are better kept apart. Unused tries are empty.
pub type Tries = [Trie; MAX_TRIES];
