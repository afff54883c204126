//! Attention over the positions that an indexer chose. A query's chunks are runs of 256 of those.

use super::chunk::{Partials, exponentiate};
use super::merge_chunks;
use crate::blocks::CHUNK;
use crate::cpu::buffer::{Buffer, Unfilled};
use crate::cpu::isa::{Isa, LANES, with_simd};
use crate::cpu::key_values::KeyValues;
use crate::cpu::row_blocks::Fresh;
use crate::cpu::scattered::Query;
use crate::{HeadShape, RowLayout, Sparsity};

/// `fresh` has the pass's keys and then its values.
pub(in crate::cpu) fn attend(
    isa: Isa,
    (queries, rows): (&Buffer, &[usize]),
    fresh: &Fresh,
    (heads, sparsity, chosen): (HeadShape, Sparsity, Option<Buffer>),
    layout: &RowLayout,
    past: &[KeyValues],
) -> Buffer {
    let (size, sharing) = (heads.size, heads.query / heads.key_value);
    assert_eq!([queries.rows(), queries.width()], [rows.len(), heads.key_value * sharing * size]);
    let (output, scale) = (Unfilled::new(rows.len(), queries.width()), 1.0 / (size as f32).sqrt());
    // A thread's tasks follow each other in one head, and so read much the same rows.
    let query_and_head = |task: usize| (task % rows.len(), task / rows.len());
    let seen = |query: usize| {
        let position = layout.position(rows[query]);
        position + 1 - sparsity.dropped(position)
    };
    let tasks = 0..rows.len() * heads.key_value;
    let chunks = Vec::from_iter(tasks.map(|task| seen(query_and_head(task).0).div_ceil(CHUNK)));

    let attend = |task, chunks: std::ops::Range<usize>| {
        let (index, head) = query_and_head(task);
        let own = &queries.row(index)[head * sharing * size..][..sharing * size];
        let (query, path) =
            (Query::new(isa, own, size, heads.half), fresh.path(layout, past, rows[index]));
        let (position, groups) =
            (layout.position(rows[index]), chosen.as_ref().map_or(&[][..], |all| all.row(index)));
        let partials = chunks.map(|chunk| {
            let listed = chunk * CHUNK..seen(index).min((chunk + 1) * CHUNK);
            let positions = listed.map(|at| sparsity.seen(position, groups, at));
            let (keys, values): (Vec<_>, Vec<_>) = positions
                .map(|at| (path.row(at, head), path.row(at, heads.key_value + head)))
                .unzip();
            let (mut scores, mut weights) = (query.scores(&keys, &values), Vec::new());
            with_simd!(isa, simd => for scores in &mut scores[..sharing] {
                weights.push(Some(exponentiate(simd, scores, keys.len(), scale)));
            });
            let mut sums = query.mix(&scores, &values);
            sums.truncate(sharing * size.div_ceil(LANES));
            Partials { weights, sums, scale }
        });
        Partials::merged(isa, partials)
    };
    merge_chunks(isa, &chunks, attend, |task, merged| {
        let ((index, head), mut values) = (query_and_head(task), vec![0.0; sharing * size]);
        values.chunks_exact_mut(size).enumerate().for_each(|(at, own)| merged.finish(at, own));
        // SAFETY: only this task has these heads of this query.
        unsafe { output.write(index, head * values.len(), &values) };
    });
    // SAFETY: the tasks cover every query and head, which is the whole shape as asserted above.
    unsafe { output.finish() }
}
