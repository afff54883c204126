//! Attention over a forest, without a mask. A query goes through its path in chunks of absolute
//! positions, and reads each key where it lies: in a block of the pool, or in this pass's rows.

use std::collections::BTreeMap;
use std::sync::Arc;

use burn_cubecl::CubeRuntime;
use cubecl::prelude::*;

use super::context::{Bound, Context, Floats, launch};
use super::elementwise::UNITS;
use super::pool::{Pool, SECOND, Slot};
use super::reductions::{LOWEST, at};
use crate::blocks::{BLOCK, Blocks};
use crate::{HeadShape, Parent, RowLayout};

pub(super) type KeyValues = Blocks<Arc<Slot>>;

/// A block holds its keys with a row for each dimension, then its values with one a position.
/// `place` counts positions through the whole pool.
#[cube]
fn key_address(place: usize, column: usize, width: usize) -> usize {
    (place / BLOCK * 2 * width + column) * BLOCK + place % BLOCK
}

#[cube]
fn value_address(place: usize, column: usize, width: usize) -> usize {
    ((place / BLOCK * 2 + 1) * BLOCK + place % BLOCK) * width + column
}

#[derive(CubeLaunch, CubeType)]
struct Paths {
    /// For each query: its position, its span, and where its root's blocks start.
    queries: Array<u32>,
    /// For each span: its position, its first row and its parent. Span 0 stands for any root.
    spans: Array<u32>,
    blocks: Array<u32>,
}

/// A row of this pass or, marked as `SECOND`, a place in the pool.
#[cube]
fn source(paths: &Paths, query: usize, position: usize) -> usize {
    let mut span = at(&paths.queries, 3 * query + 1);
    while at(&paths.spans, 3 * span) > position {
        span = at(&paths.spans, 3 * span + 2);
    }
    let mut found = at(&paths.spans, 3 * span + 1) + position - at(&paths.spans, 3 * span);
    if span == 0 {
        let block = at(&paths.blocks, at(&paths.queries, 3 * query + 2) + position / BLOCK);
        found = SECOND + block * BLOCK + position % BLOCK;
    }
    found
}

/// A cube serves one row's `group` of query heads, which share their keys and values.
#[cube(launch)]
fn attend_kernel(
    queries: &Array<f32>,
    keys: &Array<f32>,
    values: &Array<f32>,
    pool: &Array<f32>,
    paths: &Paths,
    output: &mut Array<f32>,
    rows: usize,
    heads: usize,
    scale: f32,
    #[comptime] group: usize,
    #[comptime] size: usize,
) {
    let query = CUBE_POS / heads;
    if query >= rows {
        terminate!();
    }
    let unit = UNIT_POS as usize;
    let width = heads * size;
    let head = CUBE_POS % heads * size;
    let start = CUBE_POS * group * size;
    let len = at(&paths.queries, 3 * query) + 1;
    let slices = comptime!(size.div_ceil(UNITS));
    let mut scores = SharedMemory::<f32>::new(comptime!(group * UNITS));
    let mut weights = SharedMemory::<f32>::new(comptime!(group * UNITS));
    let mut sources = SharedMemory::<u32>::new(UNITS);
    let mut products = Array::<f32>::new(group);
    let mut tops = Array::<f32>::new(group);
    let mut totals = Array::<f32>::new(group);
    let mut mixed = Array::<f32>::new(comptime!(group * slices));
    #[unroll]
    for member in 0..group {
        tops[member] = f32::new(LOWEST);
        totals[member] = 0.0;
        #[unroll]
        for slice in 0..slices {
            mixed[member * slices + slice] = 0.0;
        }
    }
    for first in range_stepped(0usize, len, UNITS) {
        let count = usize::min(len - first, UNITS);
        if unit < count {
            let from = source(paths, query, first + unit);
            sources[unit] = from as u32;
            #[unroll]
            for member in 0..group {
                products[member] = 0.0;
            }
            for column in 0..size {
                let key = if from < SECOND {
                    keys[from * width + head + column]
                } else {
                    pool[key_address(from - SECOND, head + column, width)]
                };
                #[unroll]
                for member in 0..group {
                    products[member] =
                        fma(queries[start + member * size + column], key, products[member]);
                }
            }
            #[unroll]
            for member in 0..group {
                scores[member * UNITS + unit] = products[member] * scale;
            }
        }
        sync_cube();
        #[unroll]
        for member in 0..group {
            let mut top = tops[member];
            for other in 0..count {
                top = f32::max(top, scores[member * UNITS + other]);
            }
            let shrink = f32::exp(f32::max(tops[member] - top, -100.0));
            tops[member] = top;
            totals[member] *= shrink;
            #[unroll]
            for slice in 0..slices {
                mixed[member * slices + slice] *= shrink;
            }
            weights[member * UNITS + unit] = f32::exp(scores[member * UNITS + unit] - top);
        }
        sync_cube();
        for other in 0..count {
            let from = sources[other] as usize;
            #[unroll]
            for slice in 0..slices {
                let column = head + usize::min(slice * UNITS + unit, size - 1);
                let value = if from < SECOND {
                    values[from * width + column]
                } else {
                    pool[value_address(from - SECOND, column, width)]
                };
                #[unroll]
                for member in 0..group {
                    let own = member * slices + slice;
                    mixed[own] = fma(weights[member * UNITS + other], value, mixed[own]);
                }
            }
            #[unroll]
            for member in 0..group {
                totals[member] += weights[member * UNITS + other];
            }
        }
        sync_cube();
    }
    #[unroll]
    for slice in 0..slices {
        #[unroll]
        for member in 0..group {
            if slice * UNITS + unit < size {
                output[start + member * size + slice * UNITS + unit] =
                    mixed[member * slices + slice] / totals[member];
            }
        }
    }
}

#[cube(launch)]
fn remember_kernel(
    keys: &Array<f32>,
    values: &Array<f32>,
    pool: &mut Array<f32>,
    moves: &Array<u32>,
    count: usize,
    width: usize,
) {
    let index = ABSOLUTE_POS / width;
    let column = ABSOLUTE_POS % width;
    if index < count {
        let from = at(moves, 2 * index);
        let key = key_address(at(moves, 2 * index + 1), column, width);
        let value = value_address(at(moves, 2 * index + 1), column, width);
        if from < SECOND {
            pool[key] = keys[from * width + column];
            pool[value] = values[from * width + column];
        } else {
            pool[key] = pool[key_address(from - SECOND, column, width)];
            pool[value] = pool[value_address(from - SECOND, column, width)];
        }
    }
}

impl<R: CubeRuntime> Context<R> {
    pub fn attend(
        &self,
        pool: &Pool,
        (queries, query_rows): (&Floats<R>, &[usize]),
        [keys, values]: [&Floats<R>; 2],
        heads: HeadShape,
        layout: &RowLayout,
        past: &[KeyValues],
    ) -> Floats<R> {
        let (mut blocks, mut blocks_of_span) = (Vec::new(), Vec::new());
        for (root, tree) in layout.trees() {
            blocks_of_span.resize(tree.end, blocks.len());
            blocks.extend(past[*root].iter().map(|block| block.index));
        }
        let spans = layout.spans().iter().flat_map(|span| match span.parent {
            Parent::Root(_) => [span.position, span.rows.start, 0],
            Parent::Span(parent) => [span.position, span.rows.start, parent + 1],
        });
        let asked = query_rows.iter().flat_map(|&row| {
            [layout.position(row), layout.span_of(row) + 1, blocks_of_span[layout.span_of(row)]]
        });
        let paths = PathsLaunch::new(
            self.table(asked).arg(),
            self.table([0; 3].into_iter().chain(spans)).arg(),
            self.table(blocks).arg(),
        );
        let (pool, output) =
            (pool.of_width(2 * BLOCK * keys.dims()[1]).buffer(self), self.unfilled(queries.dims()));
        let (rows, scale) = (query_rows.len(), 1.0 / (heads.size as f32).sqrt());
        launch!(
            self,
            attend_kernel,
            rows * heads.key_value,
            UNITS,
            queries.arg(),
            keys.arg(),
            values.arg(),
            pool.arg(),
            paths,
            output.arg(),
            rows,
            heads.key_value,
            scale,
            heads.query / heads.key_value,
            heads.size
        );
        output
    }

    pub fn append_kv(
        &self,
        pool: &Pool,
        [keys, values]: [&Floats<R>; 2],
        layout: &RowLayout,
        past: Vec<KeyValues>,
    ) -> Vec<KeyValues> {
        let width = keys.dims()[1];
        let slots = pool.of_width(2 * BLOCK * width);
        // All of it happens in one launch, so a block that is copied must stay as it is until then.
        let (mut sources, mut copied) = (BTreeMap::new(), Vec::new());
        let kept = Blocks::append_kv(
            layout,
            past,
            || slots.take(),
            |block, filled, rows| {
                if Arc::strong_count(block) > 1 {
                    let old = std::mem::replace(block, slots.take());
                    for (from, to) in (old.index * BLOCK..).zip(block.index * BLOCK..).take(filled)
                    {
                        sources.insert(to, sources.get(&from).copied().unwrap_or(SECOND + from));
                    }
                    copied.push(old);
                }
                sources.extend((block.index * BLOCK + filled..).zip(rows));
            },
        );
        if !sources.is_empty() {
            let moves = self.table(sources.iter().flat_map(|(&to, &from)| [from, to]));
            let pool = slots.buffer(self);
            launch!(
                self,
                remember_kernel,
                (sources.len() * width).div_ceil(UNITS),
                UNITS,
                keys.arg(),
                values.arg(),
                pool.arg(),
                moves.arg(),
                sources.len(),
                width
            );
        }
        kept
    }
}
