//! Decides which requests of a batch share one trie, and runs them so.

use furcate_batching::Strategy;
use furcate_core::Error;

use crate::context::TaskContext;
use crate::handle::Handle;
use crate::task::Task;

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

/// The output of each group's task. A failed pass fails its whole group, whose requests then run
/// alone, each with an output of its own. `failed` makes that of a request that fails there too.
pub(super) async fn run_in_groups<R, T: Task>(
    handle: &Handle,
    groups: Vec<&[R]>,
    task_of: impl Fn(&[R]) -> T,
    failed: impl Fn(Error) -> T::Output,
) -> Vec<T::Output> {
    let tickets = handle.submit_all(groups.iter().map(|group| task_of(group)));
    let mut outputs = Vec::new();
    for (group, ticket) in groups.into_iter().zip(tickets) {
        match async { ticket?.await }.await {
            Ok(output) => outputs.push(output),
            Err(error) if group.len() == 1 => outputs.push(failed(error)),
            Err(_) => {
                for request in group.chunks(1) {
                    let alone = handle.submit(task_of(request));
                    outputs.push(async { alone?.await }.await.unwrap_or_else(&failed));
                }
            }
        }
    }
    outputs
}
