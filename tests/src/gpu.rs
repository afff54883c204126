//! Each test runs on Vulkan and on CUDA, and needs tensor cores. Mesa's software Vulkan 26.2 will
//! do, and so will the stand-in for CUDA.

use furcate_core::{Forest, Model, Read, conformance};
use furcate_engine::{Device, Engine, EngineOptions, Precision, Speculate};

use crate::reference::all_models;
use crate::support::*;

/// Makes two tests of each function that takes a device.
macro_rules! on_each_gpu {
    ($($test:ident,)+) => {
        #[cfg(feature = "wgpu")]
        mod on_vulkan {
            $(
                #[test]
                #[ignore = "it needs a Vulkan device"]
                fn $test() {
                    super::$test(super::Device::Wgpu);
                }
            )+
        }

        #[cfg(feature = "cuda")]
        mod on_cuda {
            $(
                #[test]
                #[ignore = "it needs CUDA"]
                fn $test() {
                    super::$test(super::Device::Cuda(0));
                }
            )+
        }
    };
}

on_each_gpu! {
    every_kernel_is_right_and_exact_in_f32,
    every_family_and_adapter_matches_its_reference_in_f32,
    on_tensor_cores_every_family_and_adapter_stays_near_its_reference_and_conforms_bit_for_bit,
    on_tensor_cores_every_form_of_weights_and_of_the_cache_conforms_bit_for_bit,
    a_hybrid_conforms_bit_for_bit_by_default,
    large_activations_change_nothing,
    a_stored_state_gives_the_bits_of_a_cold_run_and_reveals_no_later_token,
    heads_match_their_references,
    a_copy_drafts_from_the_models_states,
    experts_on_disk_change_no_bit,
    constraints_hold,
    stages_give_the_bits_of_one_gpu_and_a_mix_with_the_cpu_is_exact_in_itself,
    adapters_share_passes,
    images_match_their_references_and_are_exact,
    a_head_trains_as_it_drafts,
    a_pass_waits_once_and_its_launches_do_not_grow,
    a_dense_layer_takes_six_launches_for_a_token,
}

fn on(device: Device) -> impl Fn(&mut EngineOptions) + Copy {
    move |options| options.load.device = device
}

/// How far log-probabilities on tensor cores may be from the reference. bf16 has three bits fewer.
fn max_mean_error(device: Device) -> f32 {
    match device.fastest_precision() {
        Precision::F16 => 1e-2,
        _ => 8e-2,
    }
}

fn stages_give_the_bits_of_one_gpu_and_a_mix_with_the_cpu_is_exact_in_itself(device: Device) {
    use crate::stages::placed;

    let model = "qwen3.5-moe";
    let requests = &random_requests()[..3];
    let staged = open_with(model, placed(&format!("{device},{device}")));
    let expected = generate_plainly(&open_with(model, on(device)), requests);
    assert_eq!(generate_plainly(&staged, requests), expected);

    let experts_on_cpu = |options: &mut EngineOptions| {
        on(device)(options);
        options.load.experts_device = Some(Device::Cpu);
    };
    let with_cpu = format!("{device},cpu");
    let mixes: [&dyn Fn(&mut EngineOptions); 2] = [&placed(&with_cpu), &experts_on_cpu];
    for mix in mixes {
        assert_matches(&open_in_f32(model, mix), model);
        let engine = open_with(model, mix);
        let in_chunks = generate(
            &with_pass_tokens(&engine, 7),
            requests,
            &speculating(Speculate::Forced, 2),
        );
        assert_eq!(in_chunks, generate_plainly(&engine, requests));
        assert_ne!(in_chunks, expected);
    }
}

fn adapters_share_passes(device: Device) {
    crate::several_models::assert_adapters_share_passes("qwen3", device);
}

fn images_match_their_references_and_are_exact(device: Device) {
    for model in ["qwen3-vl", "smolvlm"] {
        let engine = open_in_f32(format!("vision/{model}"), on(device));
        crate::images::assert_matches_transformers(&engine, model);
    }
    let engine = open_with("vision/qwen3-vl", on(device));
    crate::images::assert_matches_when_batched(&engine);
}

/// It is short enough to run for each size of subgroups.
fn every_kernel_is_right_and_exact_in_f32(device: Device) {
    let verdicts = device.check_kernels(Precision::F32, None).unwrap();
    assert!(!verdicts.is_empty());
    for verdict in verdicts {
        let is_exact =
            verdict.exact_in_batch && verdict.exact_from_cache && verdict.exact_in_speculation;
        assert!(is_exact && verdict.difference < 1e-3, "{verdict:?}");
    }
}

fn every_family_and_adapter_matches_its_reference_in_f32(device: Device) {
    for (name, engine) in all_models(device, Precision::F32) {
        assert_matches(&engine, name);
    }
    crate::qwen4::assert_forks_match_the_reference(device);
    crate::expert_adapters::assert_expert_updates_apply(device);
    for name in PACKED.into_iter().chain(["mlx", "formats/smollm3"]) {
        assert_matches(&open_in_f32(name, on(device)), name);
    }
}

fn on_tensor_cores_every_family_and_adapter_stays_near_its_reference_and_conforms_bit_for_bit(
    device: Device,
) {
    let precision = device.fastest_precision();
    let max_error = max_mean_error(device);
    for (seed, (name, engine)) in (0..).zip(all_models(device, precision)) {
        let error = Expected::of(name).mean_error(&engine);
        // A smaller error would mean that tensor cores were not used.
        assert!(error > 1e-5 && error < max_error, "{name}: {error}");
        conformance::check(engine.model(), seed).unwrap_or_else(|error| panic!("{name}: {error}"));
    }
}

fn on_tensor_cores_every_form_of_weights_and_of_the_cache_conforms_bit_for_bit(device: Device) {
    for (seed, engine) in (0..).zip(crate::quantized::all_formats(device)) {
        assert_ne!(engine.checkpoint().precision(), Precision::F32);
        conformance::check(engine.model(), seed).unwrap();
    }
}

/// It is short enough for every change: one model has both kinds of layer, and experts.
fn a_hybrid_conforms_bit_for_bit_by_default(device: Device) {
    let engine = open_with("qwen3.5-moe", on(device));
    assert_ne!(engine.checkpoint().precision(), Precision::F32);
    let error = Expected::of("qwen3.5-moe").mean_error(&engine);
    assert!(error < max_mean_error(device), "{error}");
    conformance::check(engine.model(), 0).unwrap();
}

fn large_activations_change_nothing(device: Device) {
    crate::large_activations::assert_large_activations_change_nothing(device);
}

fn a_stored_state_gives_the_bits_of_a_cold_run_and_reveals_no_later_token(device: Device) {
    for name in ["qwen4", TRAINED] {
        crate::disk_cache::assert_a_stored_state_gives_the_bits_of_a_cold_run(name, on(device));
        crate::disk_cache::assert_a_state_reveals_no_later_token(&open_with(name, on(device)));
    }
}

fn heads_match_their_references(device: Device) {
    crate::speculation::assert_heads_match(on(device));
    crate::speculation::assert_reduced_head_matches(device);
}

fn a_copy_drafts_from_the_models_states(device: Device) {
    crate::draft_models::assert_a_copy_drafts_from_the_models_states(device);
}

fn experts_on_disk_change_no_bit(device: Device) {
    crate::experts_on_disk::assert_no_bit_changes("qwen3-moe", device);
}

fn constraints_hold(device: Device) {
    crate::structured::assert_constraints_hold(device);
}

fn a_head_trains_as_it_drafts(device: Device) {
    crate::fit_mtp::assert_training_matches_inference("qwen3.5", device);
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

fn a_pass_waits_once_and_its_launches_do_not_grow(device: Device) {
    for name in ["qwen3", "qwen3-moe", "qwen3.5", "qwen3.5-moe"] {
        let engine = open_with(name, on(device));
        // The smallest tile rounds its own inputs, which saves launches. These passes are all too
        // large for it.
        let short = count_launches(&engine, 1, 1, 70);
        let long = count_launches(&engine, 1, 1, 200);
        let branched = count_launches(&engine, 1, 40, 2);
        let batched = count_launches(&engine, 9, 5, 3);
        assert_eq!(short, long, "{name}");
        assert_eq!(branched, batched, "{name}");
        // The last layer goes on with only the rows that are read. When those are few, each of its
        // matmuls and the vocabulary's saves a launch, and there are at most ten.
        assert!(branched <= short + 10, "{name}: {branched} and {short}");
    }
}

fn a_dense_layer_takes_six_launches_for_a_token(device: Device) {
    let engine = Engine::open("random:tiny-qwen3", &options(on(device))).unwrap();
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

#[cfg(feature = "wgpu")]
#[test]
#[ignore = "it needs a Vulkan device"]
fn a_pass_that_the_device_cannot_hold_is_an_error_and_the_engine_goes_on() {
    const MESA_MAX_BUFFER_BYTES: usize = 128 << 20;
    let engine = open_with("qwen3", on(Device::Wgpu)).without_cache();
    let model = engine.model();
    let before = token_log_probs(&engine, &[1, 2, 3]);

    // Each of these reads needs room for every logit, with its token.
    let bytes_per_read = 8 * model.info().vocab_size;
    let (mut forest, node) = sequence(&engine, &[7]);
    for _ in 0..MESA_MAX_BUFFER_BYTES / bytes_per_read + 1 {
        forest.read_last(node, Read::TopK(2));
    }
    let error = model.forward(forest).unwrap_err();
    assert_eq!(error.kind(), furcate_engine::ErrorKind::Device);
    assert!(error.to_string().contains("allows buffers of"), "{error}");
    assert_eq!(token_log_probs(&engine, &[1, 2, 3]), before);
}
