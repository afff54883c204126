//! Tests of what only long sequences and large passes reach. Software Vulkan is enough for them.

use std::sync::Arc;

use super::experts::Routes;
use super::gpu_tests::open_gpu;
use super::matmul::operands::{
    ROW_TILE_EXPERT, ROW_TILE_FIELDS, ROW_TILE_FIRST_ROW, ROW_TILE_ROWS,
};
use super::memory::WORD_BYTES;
use super::pool::{LayerPools, Slot};
use super::util::lock;
use super::workgroup::WORKGROUP_SIZE;
use crate::gpu::Wgpu;
use crate::{Kernels, RowSource};

const SLOT_WORDS: usize = 8;

fn cache_value(gpu: &Wgpu, pools: &LayerPools, value: usize, copies: usize) -> Vec<Arc<Slot>> {
    let x = gpu.upload(vec![value as f32; SLOT_WORDS], [1, SLOT_WORDS]);
    gpu.cache_rows(pools, &x, &vec![0; copies]).into_vec()
}

fn copied_bytes(gpu: &Wgpu) -> usize {
    lock(&gpu.context.memory).pools.copied_words * WORD_BYTES
}

#[test]
#[ignore = "it needs a Vulkan device"]
fn past_its_budget_a_pool_copies_a_constant_amount_for_each_slot() {
    const BUDGET_SLOTS: usize = 500;
    const SLOTS: usize = 2000;
    const MAX_COPIES_PER_SLOT: usize = 33;
    let slot_bytes = SLOT_WORDS * WORD_BYTES;
    let gpu = open_gpu();
    let pools = LayerPools::default();
    gpu.limit_states(BUDGET_SLOTS * slot_bytes);
    gpu.enter(|| {
        let mut slots = Vec::new();
        for value in 0..SLOTS {
            slots.extend(cache_value(&gpu, &pools, value, 1));
            let capacity = lock(&gpu.context.memory).pools.words / SLOT_WORDS;
            let allowed = slots.len().max(BUDGET_SLOTS);
            assert!(capacity <= allowed + allowed / 16, "{capacity} slots");
        }
        let copied = copied_bytes(&gpu);
        assert!(
            copied <= MAX_COPIES_PER_SLOT * SLOTS * slot_bytes,
            "{copied} bytes"
        );

        let sources = Vec::from_iter(slots.iter().map(RowSource::Cached));
        let values = gpu.download(gpu.gather(None, &sources));
        let first_column = values.into_iter().step_by(SLOT_WORDS);
        assert!(first_column.eq((0..SLOTS).map(|value| value as f32)));
    });
}

#[test]
#[ignore = "it needs a Vulkan device"]
fn slots_that_come_and_go_past_the_budget_copy_nothing() {
    let gpu = open_gpu();
    let pools = LayerPools::default();
    gpu.limit_states(0);
    gpu.enter(|| {
        let _kept = cache_value(&gpu, &pools, 0, 20);
        let take_and_drop = |count| drop(cache_value(&gpu, &pools, 1, count));
        take_and_drop(20);
        let copied_at_first = copied_bytes(&gpu);
        assert_eq!(copied_at_first, 20 * SLOT_WORDS * WORD_BYTES);
        for _ in 0..30 {
            for count in [1, 1, 5, 20] {
                take_and_drop(count);
            }
        }
        assert_eq!(copied_bytes(&gpu), copied_at_first);
    });
}

/// The expert of each dispatched row, as the row tiles give it.
fn experts_of_tiles(gpu: &Wgpu, routes: &Routes, assignments: usize) -> Vec<usize> {
    let tiles = &routes.row_tiles;
    let table = gpu.context.download(vec![tiles.table.clone()]).concat();
    let mut experts = vec![None; assignments];
    for entry in table.chunks(ROW_TILE_FIELDS).take(tiles.count) {
        let rows = entry[ROW_TILE_ROWS] as usize;
        assert!(rows <= tiles.tile.rows());
        for expert in &mut experts[entry[ROW_TILE_FIRST_ROW] as usize..][..rows] {
            let earlier = expert.replace(entry[ROW_TILE_EXPERT] as usize);
            assert_eq!(earlier, None, "two tiles have one row");
        }
    }
    experts.into_iter().map(Option::unwrap).collect()
}

#[test]
#[ignore = "it needs a Vulkan device"]
fn each_row_of_a_large_pass_reaches_its_experts_beside_a_row_of_nan() {
    const EXPERTS: usize = 24;
    const TOP_K: usize = 10;
    const NAN_ROW: usize = 1;
    // There are ties, both signs, and a last expert that no row chooses.
    let logit = |row: usize, expert: usize| match (row, expert + 1) {
        (NAN_ROW, _) => f32::NAN,
        (_, EXPERTS) => -99.0,
        _ => ((row * 7 + expert * expert * (row % 5)) % 13) as f32 - 9.0,
    };
    let gpu = open_gpu();
    for rows in [2, 8192] {
        let mut expected = Vec::new();
        for row in 0..rows {
            let mut experts = Vec::from_iter(0..EXPERTS);
            experts.sort_by(|&a, &b| logit(row, b).total_cmp(&logit(row, a)));
            expected.extend(experts[..TOP_K].iter().map(|&expert| (row, expert)));
        }
        expected.sort();

        let mut found = gpu.enter(|| {
            let logits = (0..rows * EXPERTS).map(|index| logit(index / EXPERTS, index % EXPERTS));
            let routes = gpu.route(gpu.upload(logits.collect(), [rows, EXPERTS]), TOP_K, true);
            let row_numbers = gpu.upload((0..rows).map(|row| row as f32).collect(), [rows, 1]);
            let dispatched = gpu.download(gpu.dispatch(&routes, &row_numbers));
            let experts = experts_of_tiles(&gpu, &routes, rows * TOP_K);
            Vec::from_iter(dispatched.into_iter().map(|row| row as usize).zip(experts))
        });
        found.sort();
        assert!(found == expected, "{rows} rows");
    }
}

#[test]
#[ignore = "it needs a Vulkan device"]
fn large_launches_are_submitted_apart_and_small_ones_together() {
    const LAUNCHES: usize = 8;
    let gpu = open_gpu().with_multiprocessors(4);
    assert_eq!(gpu.context.capabilities.workgroups_to_fill, 3);
    let early_submissions = |workgroups: usize| {
        let before = lock(&gpu.context.submissions).count;
        let ones = vec![1.0; workgroups * WORKGROUP_SIZE];
        let sums = gpu.enter(|| {
            let mut x = gpu.upload(ones, [workgroups, WORKGROUP_SIZE]);
            for _ in 0..LAUNCHES {
                x = gpu.add(x.clone(), x);
            }
            gpu.download(x)
        });
        assert!(sums.iter().all(|&sum| sum == (1 << LAUNCHES) as f32));
        lock(&gpu.context.submissions).count - before
    };
    assert_eq!(early_submissions(100), 0);
    assert_eq!(early_submissions(500), LAUNCHES / 2 - 1);
    assert_eq!(early_submissions(2000), LAUNCHES - 1);
}
