//! What a step of decoding allocates. It is alone in its program, because all threads are counted.

use std::alloc::System;

use furcate_core::{Forest, Model, Read, Sampling};
use furcate_model_qwen::{Checkpoint, Device, DraftHead, LoadOptions};
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

/// The fewest allocations in any of some steps. Others also start a block of the KV cache, or write
/// a checkpoint of a recurrent state.
fn allocations_per_step(fixture: &str) -> usize {
    let path = format!(
        "{}/../../tests/fixtures/{fixture}",
        env!("CARGO_MANIFEST_DIR")
    );
    let mut options = LoadOptions::default();
    options.device = Device::Cpu;
    options.threads = Some(2);
    options.draft_head = DraftHead::Off;
    let model = Checkpoint::open(&path, &options).unwrap().load().unwrap();
    let mut state = model.empty_state();
    let mut fewest = usize::MAX;
    for token in 0..24 {
        let mut forest = Forest::new();
        let root = forest.root(state);
        let end = forest.extend(root, &[token]);
        forest.read_last(end, Read::Sample(Sampling::default().draw(&[], 0)));
        let kept = forest.keep(end);
        let region = Region::new(ALLOCATOR);
        let mut output = model.forward(forest).unwrap();
        fewest = fewest.min(region.change().allocations + region.change().reallocations);
        state = output.take_state(kept);
    }
    fewest
}

#[test]
fn a_dense_layer_allocates_nothing_in_a_step() {
    let two_layers = allocations_per_step("qwen3");
    let four_layers = allocations_per_step("formats/smollm3");
    assert_eq!(two_layers, four_layers);
    // What is left lays out the pass, and holds its results and the new state.
    assert!(two_layers <= 40, "{two_layers}");
}
