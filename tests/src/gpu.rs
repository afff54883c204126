//! WGPU. These need an adapter with cooperative matrices, and Mesa's software Vulkan 26.2 will do.

use furcate_core::{Forest, Model, Read, conformance};
use furcate_engine::{Device, Engine, EngineOptions, ErrorKind, Precision};

use crate::reference::all_models;
use crate::support::*;

fn on_gpu(options: &mut EngineOptions) {
    options.load.device = Device::Wgpu;
}

#[test]
#[ignore = "it needs a Vulkan device"]
fn every_family_and_adapter_matches_its_reference_in_f32() {
    for (name, engine) in all_models(Device::Wgpu, Precision::F32) {
        assert_matches(&engine, name);
    }
    crate::qwen4::assert_forks_match_the_reference(Device::Wgpu);
    crate::expert_adapters::assert_expert_updates_apply(Device::Wgpu);
    for name in PACKED.into_iter().chain(["mlx", "formats/smollm3"]) {
        assert_matches(&open_in_f32(name, on_gpu), name);
    }
}

#[test]
#[ignore = "it needs a Vulkan device"]
fn on_tensor_cores_every_family_and_adapter_stays_near_its_reference_and_conforms_bit_for_bit() {
    for (seed, (name, engine)) in (0..).zip(all_models(Device::Wgpu, Precision::F16)) {
        let error = Expected::of(name).mean_error(&engine);
        // A smaller error would mean that f16 was not used.
        assert!(error > 1e-5 && error < 1e-2, "{name}: {error}");
        conformance::check(engine.model(), seed).unwrap_or_else(|error| panic!("{name}: {error}"));
    }
}

#[test]
#[ignore = "it needs a Vulkan device"]
fn on_tensor_cores_every_form_of_weights_and_of_the_cache_conforms_bit_for_bit() {
    for (seed, engine) in (0..).zip(crate::quantized::all_formats(Device::Wgpu)) {
        assert_eq!(engine.checkpoint().precision(), Precision::F16);
        conformance::check(engine.model(), seed).unwrap();
    }
}

#[test]
#[ignore = "it needs a Vulkan device"]
fn heads_match_their_references() {
    crate::speculation::assert_heads_match(on_gpu);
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

/// Counts the launches of a pass over `requests` texts with `branches` branches each. It also checks
/// that the pass waits for the device once, and downloads only what is read.
fn count_launches(engine: &Engine, requests: u32, branches: u32, branch_tokens: usize) -> u64 {
    // A read is a total, a value and a token, and a buffer has at least four words.
    const BYTES_PER_READ: u32 = 12;
    const MIN_BUFFER_BYTES: u32 = 16;
    let model = engine.model();
    let run_pass = || {
        let mut forest = Forest::new();
        for _ in 0..requests {
            let root = forest.root(model.empty_state());
            let text = forest.extend(root, &[7; 9]);
            for branch in 0..branches {
                let end = forest.extend(text, &vec![branch; branch_tokens]);
                forest.read_last(end, Read::TopK(1));
                forest.keep(end);
            }
        }
        model.forward(forest).unwrap();
        model.gpu_usage().unwrap()
    };
    // The first pass grows the pools, so only the second is counted.
    let before = run_pass();
    let after = run_pass();
    assert_eq!(after.synchronisations - before.synchronisations, 1);
    let read_bytes = (BYTES_PER_READ * requests * branches).max(MIN_BUFFER_BYTES);
    assert_eq!(
        after.downloaded_bytes - before.downloaded_bytes,
        u64::from(read_bytes)
    );
    after.launches - before.launches
}

#[test]
#[ignore = "it needs a Vulkan device"]
fn a_pass_waits_once_and_its_launches_do_not_grow() {
    for name in ["qwen3", "qwen3-moe", "qwen3.5", "qwen3.5-moe"] {
        let engine = open_with(name, on_gpu);
        let short = count_launches(&engine, 1, 1, 1);
        let long = count_launches(&engine, 1, 1, 90);
        let branched = count_launches(&engine, 1, 20, 2);
        let batched = count_launches(&engine, 9, 2, 3);
        assert_eq!(short, long, "{name}");
        assert_eq!(branched, batched, "{name}");
        // The last layer goes on with only the rows that are read. When those are few, up to four
        // matmuls fuse the operation before them.
        assert!(branched <= short + 4, "{name}: {branched} and {short}");
    }
}

#[test]
#[ignore = "it needs a Vulkan device"]
fn a_dense_layer_takes_six_launches_for_a_token() {
    let engine = Engine::open("random:tiny-qwen3", &options(on_gpu)).unwrap();
    let model = engine.model();
    let launches_through = |layers| {
        let before = model.gpu_usage().unwrap().launches;
        let (mut forest, node) = sequence(&engine, &[7]);
        forest.read_last(node, Read::Hidden(layers));
        model.forward(forest).unwrap();
        model.gpu_usage().unwrap().launches - before
    };
    assert_eq!(launches_through(2) - launches_through(1), 6);
}

#[test]
#[ignore = "it needs a Vulkan device"]
fn a_pass_that_the_device_cannot_hold_is_an_error_and_the_engine_goes_on() {
    const MESA_MAX_BUFFER_BYTES: usize = 128 << 20;
    let engine = open_with("qwen3", on_gpu).without_cache();
    let model = engine.model();
    let before = token_log_probs(&engine, &[1, 2, 3]);

    // Each of these reads needs room for every logit, with its token.
    let bytes_per_read = 8 * model.info().vocab_size;
    let (mut forest, node) = sequence(&engine, &[7]);
    for _ in 0..MESA_MAX_BUFFER_BYTES / bytes_per_read + 1 {
        forest.read_last(node, Read::TopK(2));
    }
    let error = model.forward(forest).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Device);
    assert!(error.to_string().contains("allows buffers of"), "{error}");
    assert_eq!(token_log_probs(&engine, &[1, 2, 3]), before);
}
