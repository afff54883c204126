//! What `furcate devices --check` does not reach. Software Vulkan will do.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use burn_wgpu::graphics::Vulkan;
use burn_wgpu::{WgpuDevice, WgpuSetup, init_device, init_setup};

use super::context::{WORD, lock};
use super::pool::Pool;
use super::team::UNITS;
use crate::check::{FLOAT_KV, Sizes, difference, evaluate, multiplies, pass};
use crate::gpu::{OutOfMemory, Wgpu, wgpu_devices};
use crate::{Flex, Kernels, Parent, Plain};

fn open() -> Wgpu {
    wgpu_devices().unwrap().remove(0).open()
}

#[test]
#[ignore = "it needs a Vulkan device"]
fn wgsl_matches_plain_burn_with_subgroups_and_without() {
    // CubeCL writes WGSL for any back end that it has nothing better for.
    let setup = init_setup::<Vulkan>(&WgpuDevice::DefaultDevice, Default::default());
    let device = init_device(
        WgpuSetup {
            backend: wgpu::Backend::Noop,
            ..setup
        },
        Default::default(),
    );
    let sizes = Sizes {
        inputs: 40,
        outputs: 20,
        head: 12,
        forms: usize::MAX,
        only_attention: false,
        kv_formats: FLOAT_KV,
    };
    let passes = [pass(&[(Parent::Root(0), 0..1)], 0, 0)];
    let plain = evaluate(&Plain::<Flex>::default(), sizes, &passes, |_| true);
    let mut gpu = Wgpu::new(device, "", Box::new(|_| true)).with_tensor_cores(true);
    assert!(!gpu.has_tensor_cores());
    let found = evaluate(&gpu, sizes, &passes, |_| true);
    for ((name, found), (_, plain)) in found.iter().zip(&plain) {
        assert!(difference(found, plain) < 2e-5, "{name}");
    }
    let sizes = Sizes {
        only_attention: true,
        ..sizes
    };
    let [alone, together] = [1, 4].map(|plane| {
        gpu.context.abilities.plane = plane;
        assert!(multiplies(&gpu));
        evaluate(
            &gpu,
            sizes,
            &[pass(&[(Parent::Root(0), 0..2)], 0, 0)],
            |_| true,
        )
    });
    assert_eq!(alone, together);
}

#[test]
#[ignore = "it needs a Vulkan device"]
fn a_grid_of_more_than_65535_cubes_reaches_every_value() {
    let (gpu, shape @ [rows, width]) = (open(), [66_000, UNITS]);
    let sum = gpu.enter(|| {
        let x = gpu.upload(
            Vec::from_iter((0..rows * width).map(|at| (at / width) as f32)),
            shape,
        );
        gpu.download(gpu.add(x.clone(), x))
    });
    assert!(
        sum.chunks(width)
            .zip(0..)
            .all(|(row, at)| row == [2.0 * at as f32; UNITS])
    );
}

#[test]
#[ignore = "it needs a Vulkan device"]
fn pools_stay_within_their_budget_and_give_back_what_they_took_past_it() {
    const WIDTH: usize = 1000;
    let (gpu, pools) = (open(), [(); 3].map(|()| Pool::default()));
    gpu.limit_states(3 * 20 * WIDTH * WORD);
    let slots = || lock(&gpu.context.memory).pooled / WIDTH;
    let save = |row: usize| {
        let x = gpu.upload(vec![row as f32; WIDTH], [1, WIDTH]);
        pools
            .each_ref()
            .map(|pool| gpu.save(pool, &x, &[0]).remove(0))
    };
    gpu.enter(|| {
        let mut saved = Vec::new();
        for row in 0..30 {
            saved.push(save(row));
            assert!(
                slots() <= 3 * saved.len().max(20),
                "{} slots after row {row}",
                slots()
            );
        }
        saved.truncate(5);
        saved.push(save(5));
        assert!(slots() <= 3 * 20);
        let picks = Vec::from_iter(saved.iter().map(|own| crate::Pick::Saved(&own[2])));
        let firsts = gpu
            .download(gpu.gather(None, &picks))
            .into_iter()
            .step_by(WIDTH);
        assert_eq!(Vec::from_iter(firsts), [0.0, 1.0, 2.0, 3.0, 4.0, 5.0]);
    });
}

#[test]
#[ignore = "it needs a Vulkan device"]
fn a_full_device_ends_the_pass_and_keeps_the_states() {
    const WIDTH: usize = 1 << 20;
    let (found, has_room) = (
        wgpu_devices().unwrap().remove(0),
        Arc::new(AtomicBool::new(true)),
    );
    let (id, room) = (found.id.clone(), has_room.clone());
    drop(found.open());
    let gpu = Wgpu::new(id, "", Box::new(move |_| room.load(Ordering::Relaxed)));
    let pool = Pool::default();
    let save = |count: usize| {
        gpu.enter(|| {
            gpu.save(
                &pool,
                &gpu.upload(vec![7.0; WIDTH], [1, WIDTH]),
                &vec![0; count],
            )
        })
    };
    let kept = save(1);
    has_room.store(false, Ordering::Relaxed);
    let failure = catch_unwind(AssertUnwindSafe(|| save(31))).err().unwrap();
    let &OutOfMemory {
        needed,
        largest_buffer: None,
    } = failure.downcast_ref().unwrap()
    else {
        panic!("the device's limit is not the cause")
    };
    assert_eq!(needed, 32 * WIDTH * WORD);
    has_room.store(true, Ordering::Relaxed);
    let later = save(1);
    let picks = [&kept[0], &later[0]].map(crate::Pick::Saved);
    assert_eq!(
        gpu.enter(|| gpu.download(gpu.gather(None, &picks))),
        vec![7.0; 2 * WIDTH]
    );
    assert_eq!(lock(&gpu.context.memory).pooled, 3 * WIDTH);
}
