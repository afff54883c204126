//! Decides which requests of a batch share one trie.

use furcate_batching::Strategy;

use crate::context::TaskContext;

/// A text of this many bytes is worth a task of its own, which is about 250 tokens.
pub(super) const LONG_TEXT_BYTES: usize = 1000;
pub(super) const LONG_TEXT_TOKENS: usize = 250;

/// The groups, in order. A trie takes from the cache only what all its requests share. So where the
/// cache has a tier on disk, each long text goes alone.
pub(super) fn groups<'a, R>(
    context: &TaskContext,
    strategy: Strategy,
    requests: &'a [R],
    has_long_text: impl Fn(&R) -> bool,
) -> Vec<&'a [R]> {
    if !context.has_disk_cache() || strategy != Strategy::Shared {
        return vec![requests];
    }
    let stay_together = |first: &R, second: &R| !has_long_text(first) && !has_long_text(second);
    requests.chunk_by(stay_together).collect()
}
