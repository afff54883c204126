//! Scores many token sequences at once, computing each shared prefix only once.

mod job;
mod path;
#[cfg(test)]
mod tests;
mod tree;

pub use job::TrieJob;
pub use path::{Path, PathRead};
pub use tree::{Cursor, Trie};
