//! Tests of what `furcate devices --check` does not reach. Software Vulkan is enough for them.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use burn_wgpu::graphics::Vulkan;
use burn_wgpu::{WgpuDevice, WgpuSetup, init_device, init_setup};

use super::memory::WORD_BYTES;
use super::pool::LayerPools;
use super::pool_size::{USES_BEFORE_SHRINKING, with_spare};
use super::util::lock;
use super::workgroup::WORKGROUP_SIZE;
use crate::check::{FLOAT_KV_FORMATS, Pass, Sizes, can_multiply, difference, evaluate};
use crate::gpu::{OutOfMemory, Wgpu, wgpu_devices};
use crate::{Arithmetic, Flex, Kernels, Parent, Plain, RowSource};

pub(super) fn open_gpu() -> Wgpu {
    wgpu_devices().unwrap().remove(0).open()
}

/// CubeCL writes WGSL for any back end that it has nothing better for, so this names a false one.
fn open_wgsl_gpu() -> Wgpu {
    let vulkan = init_setup::<Vulkan>(&WgpuDevice::DefaultDevice, Default::default());
    let setup = WgpuSetup {
        backend: wgpu::Backend::Noop,
        ..vulkan
    };
    let device = init_device(setup, Default::default());
    Wgpu::new(device, "", Box::new(|_| true))
}

fn one_prefill(rows: usize) -> [Pass; 1] {
    [Pass::new(&[(Parent::Root(0), 0..rows)], 0, 0)]
}

fn pooled_words(gpu: &Wgpu) -> usize {
    lock(&gpu.context.memory).pools.words
}

#[test]
#[ignore = "it needs a Vulkan device"]
fn wgsl_matches_plain_burn_with_subgroups_and_without() {
    let mut gpu = open_wgsl_gpu();
    assert!(!gpu.has_arithmetic(Arithmetic::F16));

    let sizes = Sizes {
        inputs: 40,
        outputs: 20,
        head_size: 12,
        quantized_formats: usize::MAX,
        only_attention: false,
        kv_formats: FLOAT_KV_FORMATS,
    };
    let expected = evaluate(&Plain::<Flex>::default(), sizes, &one_prefill(1), |_| true);
    let actual = evaluate(&gpu, sizes, &one_prefill(1), |_| true);
    for (actual, expected) in actual.iter().zip(&expected) {
        let error = difference(&actual.values, &expected.values);
        assert!(error < 2e-5, "{}", actual.name);
    }

    let sizes = Sizes {
        only_attention: true,
        ..sizes
    };
    let mut attention_with_subgroups_of = |subgroup_size| {
        gpu.context.capabilities.subgroup_size = subgroup_size;
        assert!(can_multiply(&gpu));
        let outputs = evaluate(&gpu, sizes, &one_prefill(2), |_| true);
        Vec::from_iter(
            outputs
                .into_iter()
                .map(|output| (output.name, output.values)),
        )
    };
    let without_subgroups = attention_with_subgroups_of(1);
    let with_subgroups = attention_with_subgroups_of(4);
    assert_eq!(without_subgroups, with_subgroups);
}

#[test]
#[ignore = "it needs a Vulkan device"]
fn a_grid_of_more_than_65535_workgroups_reaches_every_value() {
    const ROWS: usize = 66_000;
    let gpu = open_gpu();
    let row_numbers = (0..ROWS * WORKGROUP_SIZE).map(|index| (index / WORKGROUP_SIZE) as f32);
    let doubled = gpu.enter(|| {
        let x = gpu.upload(row_numbers.collect(), [ROWS, WORKGROUP_SIZE]);
        gpu.download(gpu.add(x.clone(), x))
    });
    for (row, values) in doubled.chunks(WORKGROUP_SIZE).enumerate() {
        assert_eq!(values, [2.0 * row as f32; WORKGROUP_SIZE]);
    }
}

#[test]
#[ignore = "it needs a Vulkan device"]
fn pools_stay_within_their_budget_and_give_back_what_they_took_past_it() {
    const WIDTH: usize = 1000;
    const LAYERS: usize = 3;
    const BUDGET_ROWS: usize = 20;
    let gpu = open_gpu();
    let layers: [LayerPools; LAYERS] = Default::default();
    gpu.limit_states(LAYERS * BUDGET_ROWS * WIDTH * WORD_BYTES);
    let cache_in_every_layer = |row: usize| {
        let x = gpu.upload(vec![row as f32; WIDTH], [1, WIDTH]);
        layers
            .each_ref()
            .map(|pools| gpu.cache_rows(pools, &x, &[0]).remove(0))
    };
    gpu.enter(|| {
        let mut cached = Vec::new();
        for row in 0..30 {
            cached.push(cache_in_every_layer(row));
            let slots = pooled_words(&gpu) / WIDTH;
            let max_slots = LAYERS * with_spare(cached.len().max(BUDGET_ROWS));
            assert!(slots <= max_slots, "{slots} slots after row {row}");
        }

        cached.truncate(5);
        for _ in 0..USES_BEFORE_SHRINKING {
            cache_in_every_layer(5);
        }
        cached.push(cache_in_every_layer(5));
        assert!(pooled_words(&gpu) / WIDTH <= LAYERS * BUDGET_ROWS);

        let last_layer = cached
            .iter()
            .map(|slots| RowSource::Cached(&slots[LAYERS - 1]));
        let values = gpu.download(gpu.gather(None, &Vec::from_iter(last_layer)));
        let first_column = Vec::from_iter(values.into_iter().step_by(WIDTH));
        assert_eq!(first_column, [0.0, 1.0, 2.0, 3.0, 4.0, 5.0]);
    });
}

#[test]
#[ignore = "it needs a Vulkan device"]
fn a_full_device_ends_the_pass_and_keeps_the_states() {
    const WIDTH: usize = 1 << 20;
    let found = wgpu_devices().unwrap().remove(0);
    let device = found.id.clone();
    // Opening sets the device up. The test then uses it with a driver's answers of its own.
    found.open();
    let has_room = Arc::new(AtomicBool::new(true));
    let answer = has_room.clone();
    let gpu = Wgpu::new(
        device,
        "",
        Box::new(move |_| answer.load(Ordering::Relaxed)),
    );
    let pools = LayerPools::default();
    let cache_rows = |count: usize| {
        gpu.enter(|| {
            let x = gpu.upload(vec![7.0; WIDTH], [1, WIDTH]);
            gpu.cache_rows(&pools, &x, &vec![0; count])
        })
    };
    let earlier = cache_rows(1);

    has_room.store(false, Ordering::Relaxed);
    let payload = catch_unwind(AssertUnwindSafe(|| cache_rows(31)))
        .err()
        .unwrap();
    let failure: &OutOfMemory = payload.downcast_ref().unwrap();
    assert_eq!(
        failure.largest_buffer, None,
        "the limit on one buffer is not the cause"
    );
    assert_eq!(failure.needed, 32 * WIDTH * WORD_BYTES);

    has_room.store(true, Ordering::Relaxed);
    let later = cache_rows(1);
    let sources = [&earlier[0], &later[0]].map(RowSource::Cached);
    let values = gpu.enter(|| gpu.download(gpu.gather(None, &sources)));
    assert_eq!(values, vec![7.0; 2 * WIDTH]);
    assert_eq!(pooled_words(&gpu), 3 * WIDTH);
}
