//! Attention over a forest, in two launches. The first stores the pass's keys and values, and does
//! the chunks that lie wholly behind their queries. The second does the rest, and merges.

mod chunk;
mod heads;
mod kernel;
mod plan;

use std::collections::BTreeMap;
use std::sync::Arc;

use burn_cubecl::CubeRuntime;
use cubecl::prelude::*;
use half::f16;

use self::chunk::{TALLEST, Tile};
use self::heads::{HEADS_A_CUBE, HeadsLaunch, RotationLaunch};
use self::kernel::{WorkLaunch, attend};
use self::plan::{Forest, TASK_FIELDS, Tasks};
use super::context::{Bound, Context, Floats, launch};
use super::pool::{Pool, SECOND, Slot, Slots};
use crate::blocks::{BLOCK, Blocks};
use crate::{AttentionInput, KvFormat, List, RowLayout};

pub(super) type KeyValues = Blocks<Arc<Slot>>;

/// How a pass changes the pool.
pub(super) struct Appended {
    pub kept: List<KeyValues>,
    /// For each place that is written, the row or the other place that it comes from.
    pub sources: BTreeMap<usize, usize>,
    /// Each row's place, and how many of those are not in the pool.
    places: Vec<usize>,
    passing: usize,
    /// What must stay as it is until the launches, which read it.
    _held: (Vec<Arc<Slot>>, Vec<KeyValues>),
}

pub(super) fn append(slots: &Arc<Slots>, layout: &RowLayout, past: List<KeyValues>) -> Appended {
    let keeps_nothing =
        |tree: &std::ops::Range<usize>| layout.spans()[tree.clone()].iter().all(|span| !span.keep);
    let ending = layout
        .trees()
        .iter()
        .filter(|(_, tree)| keeps_nothing(tree));
    let ending = ending.map(|(root, _)| past[*root].clone()).collect();
    let (mut sources, mut copied) = (BTreeMap::new(), Vec::new());
    let places_of = |block: &Slot| SECOND + block.index * BLOCK..;
    let write = |block: &mut Arc<Slot>, filled: usize, rows| {
        if Arc::strong_count(block) > 1 {
            let old = std::mem::replace(block, slots.take());
            for (from, to) in places_of(&old).zip(places_of(block)).take(filled) {
                sources.insert(to, sources.get(&from).copied().unwrap_or(from));
            }
            copied.push(old);
        }
        sources.extend(places_of(block).skip(filled).zip(rows));
    };
    let kept = Blocks::append_kv(layout, past, || slots.take(), write);

    let mut places = vec![None; layout.rows()];
    for (&to, &row) in sources.iter().filter(|&(_, &from)| from < SECOND) {
        places[row].get_or_insert(to);
    }
    let mut passing = 0;
    let places = places.into_iter().enumerate().map(|(row, place)| {
        place.unwrap_or_else(|| {
            sources.insert(passing, row);
            passing += 1;
            passing - 1
        })
    });
    let places = places.collect();
    Appended {
        kept,
        sources,
        places,
        passing,
        _held: (copied, ending),
    }
}

impl<R: CubeRuntime> Context<R> {
    pub fn attend(
        &self,
        pool: &Pool,
        input: &AttentionInput<Floats<R>>,
        layout: &RowLayout,
        past: List<KeyValues>,
    ) -> (Option<Floats<R>>, List<KeyValues>) {
        let &AttentionInput {
            rows,
            ref keys,
            ref values,
            angles,
            heads,
            ..
        } = input;
        let ([cos, sin], pairs) =
            angles.map_or(([keys; 2], 0), |own| (own.each_ref(), own[0].dims()[1]));
        let value_words = heads.kv.element_bytes();
        let block_words = 2 * heads.key_value * heads.size.div_ceil(4) * BLOCK * value_words;
        let slots = pool.of_width(block_words);
        let blocks = past
            .iter()
            .map(|past| past.iter().map(|block| block.index).collect());
        let blocks: Vec<_> = blocks.collect();
        let appended = append(&slots, layout, past);

        let tile = |height| Tile {
            height,
            size: heads.size,
            plane: self.abilities.plane,
        };
        let fits = |&height: &usize| tile(height).shared_bytes() <= self.abilities.shared_bytes;
        let tall = [TALLEST, TALLEST / 2, TALLEST / 4]
            .into_iter()
            .find(fits)
            .unwrap_or(4);
        let short = (heads.query / heads.key_value)
            .next_multiple_of(4)
            .min(tall);
        let (sparsity, chosen) = input
            .sparse
            .as_ref()
            .and_then(|own| Some((own.sparsity, own.chosen?)))
            .unzip();
        let forest = Forest {
            layout,
            heads,
            sparsity,
            rows,
            blocks: &blocks,
            places: &appended.places,
        };
        let mut plan = forest.plan(tall, 4 * self.abilities.cubes_to_fill);

        let mut push = |words: &mut dyn Iterator<Item = usize>| {
            let offset = plan.table.len();
            plan.table.extend(words);
            offset
        };
        let moves = push(&mut appended.sources.iter().flat_map(|(&to, &from)| [from, to]));
        let mut launches = [&plan.early, &plan.last]
            .map(|Tasks { fields, height }| {
                (
                    push(&mut fields.iter().copied()),
                    fields.len() / TASK_FIELDS,
                    *height,
                )
            })
            .to_vec();
        if plan.early_needs_rows {
            launches.insert(0, (0, 0, 0));
        }
        launches.pop_if(|_| rows.is_empty());

        let (pool, table) = (slots.buffer(self), self.table(plan.table));
        let passing = self.empty(appended.passing.div_ceil(BLOCK) * block_words);
        let (partials, unused) = (self.empty(plan.partial_words), self.empty(0));
        let output = input
            .queries
            .as_ref()
            .map(|queries| self.unfilled(queries.dims()));
        let [query_norm, key_norm] = input.norms.unwrap_or([keys; 2]);
        let epsilon = if input.norms.is_some() {
            input.epsilon
        } else {
            -1.0
        };
        let mut move_cubes = (appended.sources.len() * heads.key_value).div_ceil(HEADS_A_CUBE);
        for (tasks, count, height) in launches {
            let work = WorkLaunch::new(
                table.arg(),
                moves,
                appended.sources.len(),
                move_cubes,
                tasks,
                count,
                heads.key_value,
                heads.query / heads.key_value,
                chosen.unwrap_or(keys).arg(),
                sparsity.map_or(0, |own| own.budget),
                sparsity.map_or(1, |own| own.group),
            );
            let cubes = std::mem::take(&mut move_cubes) + count * heads.key_value;
            macro_rules! launch_with {
                ($stored:ty) => {
                    launch!(
                        self,
                        attend<$stored>,
                        cubes,
                        HeadsLaunch::new(
                            input.queries.as_ref().unwrap_or(keys).arg(),
                            query_norm.arg()
                        ),
                        HeadsLaunch::new(keys.arg(), key_norm.arg()),
                        values.arg(),
                        RotationLaunch::new(cos.arg(), sin.arg(), pairs, epsilon),
                        work,
                        pool.arg_of::<$stored>(),
                        passing.arg_of::<$stored>(),
                        partials.arg(),
                        output.as_ref().map_or(unused.arg(), Bound::arg),
                        tile(if height <= short { short } else { tall })
                    )
                };
            }
            if heads.kv == KvFormat::F16 {
                launch_with!(f16)
            } else {
                launch_with!(f32)
            }
        }
        (output, appended.kept)
    }
}
