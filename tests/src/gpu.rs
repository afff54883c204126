//! WGPU. These need an adapter with cooperative matrices, and Mesa's software Vulkan 26.2 will do.

use furcate_core::{Forest, Model, Read, conformance};
use furcate_engine::{Device, Engine, ErrorKind, GpuUsage, Precision};

use crate::reference::{all_models, all_models_at, assert_matches};
use crate::support::*;

#[test]
#[ignore = "it needs a Vulkan device"]
fn every_family_and_adapter_matches_its_reference_in_f32() {
    all_models(Device::Wgpu).for_each(|(name, engine)| assert_matches(&engine, name));
    crate::qwen4::assert_forks_match_the_reference(Device::Wgpu);
    crate::expert_adapters::assert_expert_updates_apply(Device::Wgpu);
    for name in crate::formats::PACKED
        .into_iter()
        .chain(["mlx", "formats/smollm3"])
    {
        assert_matches(
            &open_in_f32(name, |options| options.load.device = Device::Wgpu),
            name,
        );
    }
}

#[test]
#[ignore = "it needs a Vulkan device"]
fn on_tensor_cores_every_family_and_adapter_stays_near_its_reference_and_conforms_bit_for_bit() {
    for (seed, (name, engine)) in (0..).zip(all_models_at(Device::Wgpu, Precision::F16)) {
        let expected = read_json(fixture(name).join("expected.json"));
        let found = following(&engine, &list(&expected["tokens"]));
        let error = mean_gap(&found, &list(&expected["next"]));
        assert!(error > 1e-5 && error < 1e-2, "{name}: {error}");
        conformance::check(engine.model(), seed).unwrap_or_else(|error| panic!("{name}: {error}"));
    }
}

#[test]
#[ignore = "it needs a Vulkan device"]
fn on_tensor_cores_every_form_of_weights_and_of_the_cache_conforms_bit_for_bit() {
    for (seed, engine) in (0..).zip(crate::quantized::all_forms(Device::Wgpu)) {
        assert_eq!(engine.checkpoint().precision(), Precision::F16);
        conformance::check(engine.model(), seed).unwrap();
    }
}

#[test]
#[ignore = "it needs a Vulkan device"]
fn heads_match_their_references() {
    crate::speculation::assert_heads_match(|options| options.load.device = Device::Wgpu);
    crate::speculation::assert_reduced_head_matches(Device::Wgpu);
}

#[test]
#[ignore = "it needs a Vulkan device"]
fn a_copy_drafts_from_the_models_states() {
    crate::draft_models::assert_a_copy_drafts_from_the_models_states(Device::Wgpu);
}

#[test]
#[ignore = "it needs a Vulkan device"]
fn experts_on_disk_change_no_bit() {
    crate::experts_on_disk::assert_no_bit_changes("qwen3-moe", Device::Wgpu);
}

#[test]
#[ignore = "it needs a Vulkan device"]
fn constraints_hold() {
    crate::structured::assert_constraints_hold(Device::Wgpu);
}

#[test]
#[ignore = "it needs a Vulkan device"]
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
#[ignore = "it needs a Vulkan device"]
fn a_pass_waits_once_and_its_launches_do_not_grow() {
    for name in ["qwen3", "qwen3-moe", "qwen3.5", "qwen3.5-moe"] {
        let engine = open_with(name, |options| options.load.device = Device::Wgpu);
        let launches = [[1, 1, 1], [1, 1, 90], [1, 20, 2], [9, 2, 3]].map(|shape| {
            let [before, after] = pass(&engine, shape, &Read::TopK(1), true);
            assert_eq!(after.synchronisations - before.synchronisations, 1);
            // A total, a value and a token for each read, in a buffer of at least four words.
            assert_eq!(
                after.downloaded_bytes - before.downloaded_bytes,
                u64::from(12 * shape[0] * shape[1]).max(16)
            );
            after.launches - before.launches
        });
        // The last layer goes on with only the rows that are read. With a few of those, up to four
        // products make their own inputs.
        let [short, long, branched, batched] = launches;
        assert!(
            short == long && branched == batched && branched <= short + 4,
            "{name}: {launches:?}"
        );
    }
}

#[test]
#[ignore = "it needs a Vulkan device"]
fn a_dense_layer_takes_six_launches_for_a_token() {
    let options = options(|options| options.load.device = Device::Wgpu);
    let engine = Engine::open("random:tiny-qwen3", &options).unwrap();
    let model = engine.model();
    let launches = |layers| {
        let (before, mut forest) = (model.gpu_usage().unwrap().launches, Forest::new());
        let root = forest.root(model.empty_state());
        let end = forest.extend(root, &[7]);
        forest.read_last(end, Read::Hidden(layers));
        model.forward(forest).unwrap();
        model.gpu_usage().unwrap().launches - before
    };
    assert_eq!(launches(2) - launches(1), 6);
}

#[test]
#[ignore = "it needs a Vulkan device"]
fn a_pass_that_the_device_cannot_hold_is_an_error_and_the_engine_goes_on() {
    let engine = open_with("qwen3", |options| options.load.device = Device::Wgpu);
    let (model, before) = (
        engine.model(),
        following(&engine.without_cache(), &[1, 2, 3]),
    );
    let mut forest = Forest::new();
    let root = forest.root(model.empty_state());
    let end = forest.extend(root, &[7]);
    // Each of these needs room for every logit, and together they are past Mesa's largest buffer.
    for _ in 0..(128 << 20) / 8 / model.info().vocab_size + 1 {
        forest.read_last(end, Read::TopK(2));
    }
    let error = model.forward(forest).unwrap_err();
    assert!(error.kind() == ErrorKind::Device && error.to_string().contains("allows buffers of"));
    assert_eq!(following(&engine.without_cache(), &[1, 2, 3]), before);
}
