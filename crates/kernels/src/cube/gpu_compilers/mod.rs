//! Takes every kernel through the compilers for CUDA and Metal, without a GPU.

mod nvrtc;
mod recorder;

use std::collections::HashMap;

use burn_cuda::CudaDevice;
use cubecl::prelude::*;
use cubecl::{Compiler, CubeTask, ExecutionMode};
use cubecl_cpp::shared::{CompilationOptions, CppCompiler, CppSupportedFeatures};
use cubecl_cpp::{ComputeKernel, Dialect};
use rayon::prelude::*;

use self::recorder::{APPLE, H100, Recorder, Unchanged};
use super::Gpu;
use super::context::lock;
use crate::check::{FLOAT_KV, FORMS, Sizes, evaluate, pass};
use crate::timing::{Job, Shape, Workload};
use crate::{DeltaRule, HeadShape, Kernels, KvFormat, Parent};

/// The query heads, the key heads and their size, in each published Qwen that `random:` has.
const HEADS: [[usize; 3]; 9] = [
    [32, 8, 128],
    [16, 4, 256],
    [14, 2, 64],
    [12, 2, 128],
    [16, 8, 128],
    [32, 4, 128],
    [8, 2, 256],
    [16, 2, 256],
    [24, 4, 256],
];

#[derive(Default)]
struct Collected {
    kernels: Vec<Box<dyn CubeTask<Unchanged>>>,
    indices: HashMap<KernelId, usize>,
    /// Each job at the 4B shapes: its name, and the kernel and the cubes of each launch.
    jobs: Vec<(String, Vec<(usize, u32)>)>,
}

impl Collected {
    fn take(&mut self, gpu: &Gpu<Recorder>) -> Vec<(usize, u32)> {
        gpu.context.download(Vec::new());
        let launches = std::mem::take(&mut *lock(&gpu.context.client.info().0));
        let launches = launches.into_iter().map(|(kernel, cubes)| {
            let index = self.indices.entry(kernel.id()).or_insert_with(|| {
                self.kernels.push(kernel);
                self.kernels.len() - 1
            });
            (*index, cubes)
        });
        launches.collect()
    }

    /// Only a head's size and its group reach a kernel's source, so the products need one model.
    fn published(&mut self, gpu: &Gpu<Recorder>) {
        let (key_size, value_size, tiled) = (128, 128, false);
        let rule = DeltaRule {
            key_heads: 16,
            key_size,
            value_heads: 32,
            value_size,
            tiled,
            decay: (),
        };
        let formats = |index| FLOAT_KV.iter().map(move |&kv| (index, kv));
        for (index, kv) in (0..HEADS.len()).flat_map(formats) {
            let ([query, key_value, size], delta_rule) = (HEADS[index], Some(rule.clone()));
            let heads = HeadShape {
                query,
                key_value,
                size,
                kv,
            };
            let shape = Shape {
                hidden: 2560,
                width: 9728,
                vocabulary: 151_936,
                heads,
                delta_rule,
            };
            let workload = Workload {
                kernels: gpu,
                shape: &shape,
                cache_bytes: 0,
            };
            let visit = &mut |job: Job| {
                // The first run grows the pools.
                let [_, launches] = [(); 2].map(|()| {
                    (job.run)();
                    self.take(gpu)
                });
                if index < 2 && kv == KvFormat::F32 {
                    let own = job
                        .name
                        .starts_with("attention,")
                        .then(|| format!(", heads of {size}"));
                    self.jobs
                        .push((job.name + &own.unwrap_or_default(), launches));
                }
            };
            match (index, kv) {
                (0, KvFormat::F32) => workload.all(visit).unwrap(),
                _ => workload.attention(visit),
            }
        }
    }

    fn all(device: CudaDevice) -> Self {
        let open = || Gpu::<Recorder>::new(device.clone(), "", Box::new(|_| true));
        let mut collected = Self::default();
        collected.published(&open().with_tensor_cores(true));
        for uses_tensor_cores in [true, false] {
            // Every form of weights in every tile, and the small kernels.
            let gpu = open().with_tensor_cores(uses_tensor_cores).stressed();
            for rows in [1, 9, 33, 77] {
                let sizes = Sizes {
                    inputs: 256,
                    outputs: 16,
                    head: 128,
                    forms: usize::MAX,
                    only_attention: false,
                    kv_formats: FLOAT_KV,
                };
                evaluate(
                    &gpu,
                    sizes,
                    &[pass(&[(Parent::Root(0), 0..rows)], 0, 0)],
                    |_| false,
                );
            }
            gpu.probe(&mut |job| (job.run)());
            collected.take(&gpu);
        }
        collected
    }

    fn sources<D: Dialect>(&self, options: &CompilationOptions) -> Vec<ComputeKernel<D>> {
        let sources = self.kernels.iter().enumerate().map(|(index, kernel)| {
            let (mode, address) = (ExecutionMode::Checked, kernel.address_type());
            let definition = kernel
                .compile(&mut Unchanged, &(), mode, address)
                .unwrap()
                .repr;
            let mut definition = definition.unwrap().0;
            definition.options.kernel_name += &format!("_{index}");
            CppCompiler::<D>::default()
                .compile(definition, options, mode, address)
                .unwrap()
        });
        sources.collect()
    }
}

#[test]
#[ignore = "it needs NVRTC"]
fn nvrtc_compiles_every_kernel_and_products_use_tensor_cores() {
    type Cuda = cubecl_cpp::cuda::CudaDialect<cubecl_cpp::cuda::mma::CudaWmmaCompiler>;
    let collected = Collected::all(H100);
    let supports_features = CppSupportedFeatures {
        fast_math: true,
        grid_constants: true,
        ..Default::default()
    };
    let kernels = collected.sources::<Cuda>(&CompilationOptions {
        warp_size: 32,
        supports_features,
    });
    let sources = Vec::from_iter(kernels.iter().map(ToString::to_string));
    let compiled = ["sm_80", "sm_89", "sm_90a"].map(|architecture| {
        sources
            .par_iter()
            .map(|source| nvrtc::compile(source, architecture))
            .collect::<Vec<_>>()
    });

    println!("| Work | Kernel | Groups | Registers | Spilled bytes | Shared bytes |");
    for (job, launches) in &collected.jobs {
        for &(index, cubes) in launches {
            let (kernel, own) = (&kernels[index], &compiled[2][index]);
            let (name, shared) = (&kernel.kernel_name, kernel.shared_memory_size());
            println!(
                "| {job} | {name} | {cubes} | {} | {} | {shared} |",
                own.registers, own.spilled
            );
        }
    }
    let mut on_tensor_cores = 0;
    for (index, kernel) in collected.kernels.iter().enumerate() {
        let (id, name) = (format!("{:?}", kernel.id()), &kernels[index].kernel_name);
        let is_matrix_product = id.contains("MatrixSums");
        on_tensor_cores += usize::from(is_matrix_product);
        assert!(kernels[index].shared_memory_size() <= 99 << 10, "{id}");
        for own in compiled.iter().map(|all| &all[index]) {
            let (registers, spilled, stack) = (own.registers, own.spilled, own.stack);
            println!("{name}: {registers} registers, {spilled} bytes spilled, {stack} of stack");
            assert!(
                spilled.max(stack) <= 64,
                "{id} does not keep its work in registers"
            );
            let multiplies = own
                .ptx
                .contains("wmma.mma.sync.aligned.row.col.m16n16k16.f32.f32");
            assert_eq!(
                multiplies,
                is_matrix_product || name.starts_with("matrix_peak"),
                "{id}"
            );
        }
    }
    // Each type of floats and each quantized form, in four tiles.
    assert_eq!(on_tensor_cores, (3 + FORMS.len()) * 4);
}

#[test]
fn every_kernel_has_a_metal_source_that_fits_an_apple_gpu() {
    let collected = Collected::all(APPLE);
    let kernels = collected.sources::<cubecl_cpp::metal::MslDialect>(&Default::default());
    for (kernel, task) in kernels.iter().zip(&collected.kernels) {
        let (source, id) = (kernel.to_string(), format!("{:?}", task.id()));
        assert!(
            source.contains("[[kernel]]") && !source.contains("#error"),
            "{id}"
        );
        assert!(
            kernel.shared_memory_size() <= 32 << 10 && kernel.buffers.len() < 31,
            "{id}"
        );
        assert!(
            source.contains("simdgroup_multiply_accumulate") || !id.contains("MatrixSums"),
            "{id}"
        );
    }
    assert!(kernels.len() > FORMS.len() * 5);
}
