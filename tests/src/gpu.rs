//! WGPU. A missing adapter fails these tests, and Mesa's software Vulkan will do.

use furcate_core::{Forest, Model, Read, conformance};
use furcate_engine::{Device, Engine, GpuUsage};

use crate::reference::{all_models, assert_matches};
use crate::support::*;

#[test]
fn every_family_and_adapter_matches_its_reference_and_conforms_bit_for_bit() {
    for (seed, (name, engine)) in (0..).zip(all_models(Device::Wgpu)) {
        assert_matches(&engine, name);
        conformance::check(engine.model(), seed).unwrap_or_else(|error| panic!("{name}: {error}"));
    }
    crate::expert_adapters::assert_expert_updates_apply(Device::Wgpu);
}

#[test]
fn heads_match_their_references() {
    crate::speculation::assert_heads_match(|options| options.load.device = Device::Wgpu);
    crate::speculation::assert_reduced_head_matches(Device::Wgpu);
}

#[test]
fn a_head_trains_as_it_drafts() {
    crate::fit_mtp::assert_training_matches_inference("qwen3.5", Device::Wgpu);
}

/// The usage before and after a pass over trees that all read the state after `layers`.
fn pass(
    engine: &Engine,
    [requests, branches, len]: [u32; 3],
    read: &Read,
    keep: bool,
) -> [GpuUsage; 2] {
    let model = engine.model();
    // The first pass grows the pools.
    [(); 2].map(|()| {
        let mut forest = Forest::new();
        for _ in 0..requests {
            let root = forest.root(model.empty_state());
            let text = forest.extend(root, &[7; 9]);
            for branch in 0..branches {
                let end = forest.extend(text, &vec![branch; len as usize]);
                forest.read_last(end, read.clone());
                keep.then(|| forest.keep(end));
            }
        }
        model.forward(forest).unwrap();
        model.gpu_usage().unwrap()
    })
}

#[test]
fn a_pass_waits_once_and_its_launches_do_not_grow() {
    for name in ["qwen3", "qwen3-moe", "qwen3.5", "qwen3.5-moe"] {
        let engine = open_with(name, |options| options.load.device = Device::Wgpu);
        let launches = [[1, 1, 1], [1, 1, 90], [1, 20, 2], [9, 2, 3]].map(|shape| {
            let [before, after] = pass(&engine, shape, &Read::TopK(1), true);
            assert_eq!(after.synchronisations - before.synchronisations, 1);
            // A total, a value and a token for each read.
            assert_eq!(
                after.downloaded_bytes - before.downloaded_bytes,
                u64::from(12 * shape[0] * shape[1])
            );
            after.launches - before.launches
        });
        assert_eq!(launches, [launches[0]; 4], "{name}");
    }
}

#[test]
fn a_dense_layer_takes_at_most_twelve_launches() {
    for name in ["tiny-qwen3", "tiny-qwen3.5"] {
        let engine = Engine::open(
            &format!("random:{name}"),
            &options(|options| options.load.device = Device::Wgpu),
        );
        let [one, two] = [1, 2].map(|layers| {
            let [before, after] =
                pass(engine.as_ref().unwrap(), [2, 3, 4], &Read::Hidden(layers), false);
            after.launches - before.launches
        });
        // The last layer also selects the rows that are read, in both cases. A kept state costs one more.
        let selections = if name == "tiny-qwen3" { 0 } else { 3 };
        assert!((9..12).contains(&(two - one - selections)), "{name}: {one} and {two}");
    }
}

#[test]
fn quantized_weights_match_mlx_and_conform() {
    let engines = crate::quantized::all_forms(Device::Wgpu);
    assert_matches(&engines[4], "mlx");
    for engine in [&engines[2], &engines[4]] {
        conformance::check(engine.model(), 0).unwrap();
    }
}
