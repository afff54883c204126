//! Scores the groups on each query's path, and picks the best.

use super::buffer::Buffer;
use super::isa::Isa;
use super::key_values::KeyValues;
use super::row_blocks::Fresh;
use super::scattered::Query;
use super::team;
use crate::blocks::CHUNK;
use crate::{IndexInput, KvFormat, List, RowLayout};

pub(super) fn choose_groups(
    isa: Isa,
    IndexInput {
        queries,
        rows,
        keys,
        sparsity,
    }: IndexInput<Buffer>,
    layout: &RowLayout,
    past: List<KeyValues>,
) -> (Option<Buffer>, List<KeyValues>) {
    let size = keys.width();
    let fresh = Fresh::of_groups(isa, &keys, sparsity.group);
    let chosen = queries.map(|queries| {
        let choose = |index: usize| {
            let position = layout.position(rows[index]);
            if sparsity.dropped(position) == 0 {
                return sparsity.best(&[]);
            }
            let (query, path) = (
                Query::new(isa, queries.row(index), size, KvFormat::F32),
                fresh.path(layout, &past, rows[index]),
            );
            let mut scores = vec![0.0; sparsity.groups(position)];
            team::chunks(&mut scores, CHUNK, |chunk, sums| {
                let ends = (chunk * CHUNK + 1..)
                    .take(sums.len())
                    .map(|nth| nth * sparsity.group - 1);
                for head in query.scores(&Vec::from_iter(ends.map(|end| path.row(end, 0))), &[]) {
                    sums.iter_mut()
                        .zip(head)
                        .for_each(|(sum, score)| *sum += score.max(0.0));
                }
            });
            sparsity.best(&scores)
        };
        // With too few queries to go round, the threads share each of them.
        let chosen = match rows.len() < 4 * team::threads() {
            true => (0..rows.len()).map(choose).collect(),
            false => team::map(rows.len(), 1, choose),
        };
        Buffer::new(chosen.concat(), sparsity.budget)
    });
    (chosen, fresh.append(layout, past))
}
