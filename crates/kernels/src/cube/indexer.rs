//! The indexer of sparse attention. It scores the groups of positions on each query's path, and
//! picks the best. The choice stays on the device, so the host never waits for it.

use std::collections::{BTreeMap, HashMap};

use burn_cubecl::CubeRuntime;
use cubecl::prelude::*;

use super::buffer::{Buffer, GpuTensor};
use super::context::{Context, launch};
use super::kv_cache::{KvCache, KvWrites};
use super::math::read_usize;
use super::pool::{IN_POOL, LayerPools, SlotPool};
use super::reduce::Reducer;
use super::util::split_range;
use super::workgroup::{LANES, WORKGROUP_SIZE, workgroups_for};
use crate::kv_blocks::KV_BLOCK;
use crate::sparsity::{slot_in_block, slots_per_block};
use crate::{IndexInput, List, RowLayout, Sparsity};

/// Bounds the memory of the scores that exist at once, at 32 MiB.
const MAX_SCORES: usize = 8 << 20;

// The words of a query's entry in the table. The offsets point into the same table.
/// How many groups it chooses among. It is zero for a query that drops nothing.
const GROUP_COUNT: usize = 0;
/// How many of those groups have their keys in its root's cache.
const CACHED_GROUPS: usize = 1;
/// The offset of the root's block table.
const BLOCK_TABLE: usize = 2;
/// The offset of the rows of this pass that end the other groups, and so have their keys.
const KEY_ROWS: usize = 3;
const QUERY_FIELDS: usize = 4;

/// The bits of a float below its sign, and the highest of them.
const MAGNITUDE_BITS: u32 = 31;
const TOP_MAGNITUDE_BIT: u32 = 0x4000_0000;

/// [`LANES`] threads score one group for one query. Each query has `max_groups` scores.
#[cube(launch)]
fn score_groups_kernel(
    queries: &Array<f32>,
    keys: &Array<f32>,
    pool: &Array<f32>,
    table: &Array<u32>,
    scores: &mut Array<f32>,
    first_query: usize,
    query_count: usize,
    max_groups: usize,
    heads: usize,
    head_size: usize,
    group_len: usize,
    #[comptime] subgroup_size: usize,
) {
    let item = ABSOLUTE_POS / LANES;
    let query = first_query + usize::min(item / max_groups, query_count - 1);
    let group = item % max_groups;
    let entry = query * QUERY_FIELDS;
    let exists = item < query_count * max_groups && group < read_usize(table, entry + GROUP_COUNT);
    let cached_groups = read_usize(table, entry + CACHED_GROUPS);

    // Find the group's key, which is a row of the pool or of this pass.
    let mut key_row = 0usize;
    if group < cached_groups {
        let last_position = (group + 1) * group_len - 1;
        let block_table = read_usize(table, entry + BLOCK_TABLE);
        let block = read_usize(table, block_table + last_position / KV_BLOCK);
        let keys_per_block = (group_len + KV_BLOCK - 1) / group_len;
        key_row = block * keys_per_block + last_position % KV_BLOCK / group_len;
    } else if exists {
        let key_rows = read_usize(table, entry + KEY_ROWS);
        key_row = read_usize(table, key_rows + group - cached_groups);
    }

    let mut reducer = Reducer::new(subgroup_size);
    let mut score = 0.0f32;
    for head in query * heads..(query + 1) * heads {
        let mut dot = 0.0f32;
        for column in range_stepped(ABSOLUTE_POS % LANES, select(exists, head_size, 0), LANES) {
            let key = if group < cached_groups {
                pool[key_row * head_size + column]
            } else {
                keys[key_row * head_size + column]
            };
            dot = fma(queries[head * head_size + column], key, dot);
        }
        dot = reducer.sum(dot, LANES);
        score += select(dot > 0.0, dot, 0.0);
    }
    if exists && ABSOLUTE_POS.is_multiple_of(LANES) {
        scores[item] = score;
    }
}

/// How many of the scores from `start` to `end` are at least `threshold`.
#[cube]
fn count_at_least(scores: &Array<u32>, start: usize, end: usize, threshold: u32) -> u32 {
    let mut count = 0u32;
    for index in start..end {
        count += u32::cast_from(scores[index] >= threshold);
    }
    count
}

/// A workgroup picks one query's `budget` best groups, and each thread has a run of those groups.
/// No score is negative, so scores can be compared by their bits.
#[cube(launch)]
fn pick_groups_kernel(
    scores: &Array<u32>,
    table: &Array<u32>,
    chosen: &mut Array<f32>,
    first_query: usize,
    query_count: usize,
    max_groups: usize,
    budget: usize,
    #[comptime] subgroup_size: usize,
) {
    if CUBE_POS >= query_count {
        terminate!();
    }
    let thread = UNIT_POS as usize;
    let query = first_query + CUBE_POS;
    let groups = read_usize(table, query * QUERY_FIELDS + GROUP_COUNT);
    let groups_per_thread = groups.div_ceil(WORKGROUP_SIZE);
    let row_start = CUBE_POS * max_groups;
    let start = row_start + usize::min(thread * groups_per_thread, groups);
    let end = usize::min(start + groups_per_thread, row_start + groups);
    let mut reducer = Reducer::new(subgroup_size);

    // Find the lowest score that is chosen, one bit at a time from the top.
    let mut threshold = 0u32;
    for bit in 0..MAGNITUDE_BITS {
        let candidate = threshold | (TOP_MAGNITUDE_BIT >> bit);
        let (_after, total) = reducer.suffix_sum(count_at_least(scores, start, end, candidate));
        threshold = select(total as usize >= budget, candidate, threshold);
    }

    // Every score above it is chosen, and the earliest ties fill the rest of the budget.
    let above = count_at_least(scores, start, end, threshold + 1);
    let ties = count_at_least(scores, start, end, threshold) - above;
    let (above_after, total_above) = reducer.suffix_sum(above);
    let (ties_after, total_ties) = reducer.suffix_sum(ties);
    let ties_allowed = budget as u32 - total_above;
    let mut ties_before = total_ties - ties_after - ties;
    let chosen_before = total_above - above_after - above + u32::min(ties_before, ties_allowed);
    let output_start = query * budget;
    let mut target = output_start + chosen_before as usize;
    for index in start..end {
        if scores[index] > threshold || (scores[index] == threshold && ties_before < ties_allowed) {
            chosen[target] = (index - row_start) as f32;
            target += 1;
        }
        ties_before += u32::cast_from(scores[index] == threshold);
    }

    // A query that drops nothing gets the first groups.
    for group in range_stepped(thread, select(groups == 0, budget, 0), WORKGROUP_SIZE) {
        chosen[output_start + group] = group as f32;
    }
}

fn ends_group(layout: &RowLayout, sparsity: Sparsity, row: usize) -> bool {
    (layout.position(row) + 1).is_multiple_of(sparsity.group)
}

/// An entry for each query, and then the lists that the entries point to.
fn query_table(
    layout: &RowLayout,
    query_rows: &[usize],
    sparsity: Sparsity,
    past: &[KvCache],
) -> Vec<usize> {
    let mut table = vec![0; query_rows.len() * QUERY_FIELDS];
    // The queries of one span share their list of rows, and those of one root their block table.
    let mut span_paths = HashMap::new();
    let mut block_tables = HashMap::new();
    for (query, &row) in query_rows.iter().enumerate() {
        let position = layout.position(row);
        if sparsity.dropped(position) == 0 {
            continue;
        }
        let span = layout.span_of(row);
        let (root, key_rows) = *span_paths.entry(span).or_insert_with(|| {
            let (root, path) = layout.path(layout.spans()[span].rows.end - 1);
            let offset = table.len();
            table.extend(
                path.into_iter()
                    .filter(|&row| ends_group(layout, sparsity, row)),
            );
            (root, offset)
        });
        let block_table = *block_tables.entry(root).or_insert_with(|| {
            let offset = table.len();
            table.extend(past[root].iter().map(|block| block.index));
            offset
        });
        let entry = &mut table[query * QUERY_FIELDS..];
        entry[GROUP_COUNT] = sparsity.whole_groups(position);
        entry[CACHED_GROUPS] = past[root].len / sparsity.group;
        entry[BLOCK_TABLE] = block_table;
        entry[KEY_ROWS] = key_rows;
    }
    table
}

impl<R: CubeRuntime> Context<R> {
    pub fn choose_groups(
        &self,
        pools: &LayerPools,
        input: &IndexInput<GpuTensor<R>>,
        layout: &RowLayout,
        past: List<KvCache>,
    ) -> (Option<GpuTensor<R>>, List<KvCache>) {
        let [_, head_size] = input.keys.dims();
        let pool = pools.of_width(slots_per_block(input.sparsity.group) * head_size);
        let chosen = input.queries.as_ref().map(|queries| {
            let table = query_table(layout, input.query_rows, input.sparsity, &past);
            self.score_and_pick(&pool, input, queries, table)
        });
        let writes = KvWrites::plan(&pool, layout, past);
        self.store_group_keys(&pool, input, layout, &writes);
        (chosen, writes.kept)
    }

    fn score_and_pick(
        &self,
        pool: &SlotPool,
        input: &IndexInput<GpuTensor<R>>,
        queries: &GpuTensor<R>,
        table: Vec<usize>,
    ) -> GpuTensor<R> {
        let total_queries = input.query_rows.len();
        let group_counts =
            (0..total_queries).map(|query| table[query * QUERY_FIELDS + GROUP_COUNT]);
        let max_groups = group_counts.fold(1, usize::max);
        let [_, head_size] = input.keys.dims();
        let [_, query_width] = queries.dims();
        let table = self.table(table);
        let pool = pool.buffer(self);
        let chosen = self.empty_tensor([total_queries, input.sparsity.budget]);
        for batch in split_range(total_queries, (MAX_SCORES / max_groups).max(1)) {
            let scores = self.scratch(batch.len() * max_groups);
            launch!(
                self,
                workgroups_for(batch.len() * max_groups * LANES),
                score_groups_kernel(
                    queries.arg(),
                    input.keys.arg(),
                    pool.arg(),
                    table.arg(),
                    scores.arg(),
                    batch.start,
                    batch.len(),
                    max_groups,
                    query_width / head_size,
                    head_size,
                    input.sparsity.group,
                    self.capabilities.subgroup_size
                )
            );
            launch!(
                self,
                batch.len(),
                pick_groups_kernel(
                    scores.arg(),
                    table.arg(),
                    chosen.arg(),
                    batch.start,
                    batch.len(),
                    max_groups,
                    input.sparsity.budget,
                    self.capabilities.subgroup_size
                )
            );
        }
        chosen
    }

    /// Of the positions that the pass writes or copies, only those that end a group hold a key.
    fn store_group_keys(
        &self,
        pool: &SlotPool,
        input: &IndexInput<GpuTensor<R>>,
        layout: &RowLayout,
        writes: &KvWrites,
    ) {
        let group_len = input.sparsity.group;
        let pool_row = |location: usize| {
            let block = (location - IN_POOL) / KV_BLOCK;
            block * slots_per_block(group_len) + slot_in_block(location, group_len)
        };
        let mut sources = BTreeMap::new();
        for (&target, &source) in writes.sources.range(IN_POOL..) {
            if source >= IN_POOL {
                sources
                    .entry(pool_row(target))
                    .or_insert(IN_POOL + pool_row(source));
            } else if ends_group(layout, input.sparsity, source) {
                sources.insert(pool_row(target), source);
            }
        }
        if sources.is_empty() {
            return;
        }

        // One launch cannot bind the pool both to read and to write, so the keys go by way of a
        // scratch buffer.
        let count = sources.len();
        let [_, head_size] = input.keys.dims();
        let pool = pool.buffer(self);
        let source_rows = Vec::from_iter(sources.values().copied());
        let keys = input.keys.handle();
        let staged = self.concat_rows([&keys, &pool], &source_rows, [count, head_size]);
        let targets = sources.keys().enumerate();
        let moves = self.table(targets.flat_map(|(staged_row, &target)| [staged_row, target]));
        self.copy_rows([&staged.handle(); 2], &pool, &moves, count, head_size);
    }
}
