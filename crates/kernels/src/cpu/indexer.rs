//! The indexer of sparse attention: it scores the groups on each query's path, and picks the best.

use super::buffer::Buffer;
use super::isa::Isa;
use super::kv_cache::KvCache;
use super::sparse_kv_cache::{NewRows, SequenceRows};
use super::sparse_matmul::QueryHeads;
use super::thread_pool;
use crate::kv_blocks::ATTENTION_CHUNK;
use crate::kv_format::KvFormat;
use crate::layout::{List, RowLayout};
use crate::sparsity::{IndexInput, Sparsity};

pub(super) fn choose_groups(
    isa: Isa,
    input: IndexInput<Buffer>,
    layout: &RowLayout,
    past: List<KvCache>,
) -> (Option<Buffer>, List<KvCache>) {
    let sparsity = input.sparsity;
    let head_size = input.keys.width();
    let new_rows = NewRows::for_indexer(isa, &input.keys, sparsity.group);
    let chosen = input.queries.map(|queries| {
        let choose = |index: usize| {
            let row = input.query_rows[index];
            let position = layout.position(row);
            if sparsity.dropped(position) == 0 {
                return sparsity.best_groups(&[]);
            }
            let query = QueryHeads::new(isa, queries.row(index), head_size, KvFormat::F32);
            let keys = new_rows.sequence_of(layout, &past, row);
            sparsity.best_groups(&score_groups(&query, &keys, sparsity, position))
        };
        let count = input.query_rows.len();
        let chosen = if thread_pool::has_enough_tasks(count) {
            thread_pool::map(count, choose)
        } else {
            // The threads share the groups of each query instead.
            (0..count).map(choose).collect()
        };
        Buffer::new(chosen.concat(), sparsity.budget)
    });
    (chosen, new_rows.append(layout, past))
}

/// The score of each whole group up to `position`.
fn score_groups(
    query: &QueryHeads,
    keys: &SequenceRows,
    sparsity: Sparsity,
    position: usize,
) -> Vec<f32> {
    // A group's key is stored at its last position, as the only head there.
    let key_of = |group: usize| keys.head((group + 1) * sparsity.group - 1, 0);
    let mut scores = vec![0.0; sparsity.whole_groups(position)];
    thread_pool::for_each_chunk(&mut scores, ATTENTION_CHUNK, |chunk, scores| {
        let first_group = chunk * ATTENTION_CHUNK;
        let chunk_keys: Vec<_> = (first_group..first_group + scores.len())
            .map(key_of)
            .collect();
        for head_dots in query.dot_products(&chunk_keys, &[]) {
            for (score, dot) in scores.iter_mut().zip(head_dots) {
                *score += dot.max(0.0);
            }
        }
    });
    scores
}
