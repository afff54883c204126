//! Collects every kernel, by running all operations on a runtime that only records its launches.

use std::collections::HashMap;

use burn_cuda::CudaDevice;
use cubecl::prelude::*;
use cubecl::{Compiler, CubeTask, ExecutionMode};
use cubecl_cpp::shared::{CompilationOptions, CppCompiler};
use cubecl_cpp::{ComputeKernel, Dialect};

use super::recorder::{PassThrough, Recorder};
use crate::check::{FLOAT_KV_FORMATS, Pass, Sizes, evaluate};
use crate::cube::kernels::Gpu;
use crate::timing::{Benchmark, ModelShape, Workload};
use crate::{Arithmetic, DeltaRule, HeadShape, Kernels, KvFormat, Parent};

const fn heads(query_heads: usize, kv_heads: usize, head_size: usize) -> HeadShape {
    HeadShape {
        query_heads,
        kv_heads,
        head_size,
        kv_format: KvFormat::F32,
    }
}

/// The heads of each published Qwen that `random:` has.
const PUBLISHED_HEADS: [HeadShape; 9] = [
    heads(32, 8, 128),
    heads(16, 4, 256),
    heads(14, 2, 64),
    heads(12, 2, 128),
    heads(16, 8, 128),
    heads(32, 4, 128),
    heads(8, 2, 256),
    heads(16, 2, 256),
    heads(24, 4, 256),
];

/// Row counts that between them choose every matmul tile.
const ROWS_FOR_EVERY_TILE: [usize; 4] = [1, 9, 33, 77];

pub struct Launch {
    /// An index into [`Collected::kernels`].
    pub kernel: usize,
    pub workgroups: u32,
}

#[derive(Default)]
pub struct Collected {
    /// Each distinct kernel.
    pub kernels: Vec<Box<dyn CubeTask<PassThrough>>>,
    indices: HashMap<KernelId, usize>,
}

fn model_of_4b(heads: HeadShape) -> ModelShape {
    ModelShape {
        hidden: 2560,
        mlp_width: 9728,
        vocabulary: 151_936,
        heads,
        delta_rule: Some(DeltaRule {
            key_heads: 16,
            key_size: 128,
            value_heads: 32,
            value_size: 128,
            tiled: false,
            decay: (),
        }),
    }
}

impl Collected {
    /// The kernels of published models at the device's fastest arithmetic, and every tile at each
    /// arithmetic. Those on `mma.sync` take long to compile, and get only the commonest formats.
    pub fn on(device: CudaDevice) -> Self {
        let open = || Gpu::<Recorder>::new(device.clone(), "", Box::new(|_| true));
        let mut collected = Self::default();
        let mut arithmetics = vec![Arithmetic::Bf16, Arithmetic::F16, Arithmetic::F32];
        arithmetics.retain(|&arithmetic| open().has_arithmetic(arithmetic));
        collected.run_published_models(&open().with_arithmetic(arithmetics[0]));
        for arithmetic in arithmetics {
            let quantized_formats = match arithmetic {
                Arithmetic::Bf16 => 1,
                Arithmetic::F16 | Arithmetic::F32 => usize::MAX,
            };
            collected.run_every_tile(open().with_arithmetic(arithmetic), quantized_formats);
        }
        collected
    }

    /// Takes the launches since the last call, and keeps the kernels that are new.
    pub fn take_launches(&mut self, gpu: &Gpu<Recorder>) -> Vec<Launch> {
        gpu.context.synchronise();
        let mut launches = Vec::new();
        for recorded in gpu.context.client.info().take() {
            let kernel = *self.indices.entry(recorded.kernel.id()).or_insert_with(|| {
                self.kernels.push(recorded.kernel);
                self.kernels.len() - 1
            });
            let workgroups = recorded.workgroups;
            launches.push(Launch { kernel, workgroups });
        }
        launches
    }

    /// Of a model's sizes, only those of its heads reach a kernel's source. So attention runs for
    /// every model, and the other operations for just one.
    fn run_published_models(&mut self, gpu: &Gpu<Recorder>) {
        for (model, heads) in PUBLISHED_HEADS.into_iter().enumerate() {
            for &kv_format in FLOAT_KV_FORMATS {
                let workload = Workload {
                    kernels: gpu,
                    shape: &model_of_4b(HeadShape { kv_format, ..heads }),
                    cache_bytes: 0,
                };
                let visit = &mut |benchmark: Benchmark| {
                    (benchmark.run)();
                    self.take_launches(gpu);
                };
                if model == 0 && kv_format == KvFormat::F16 {
                    workload.visit_all(visit).unwrap();
                } else {
                    workload.attention(visit);
                }
            }
        }
    }

    /// Runs the floats and that many other formats of weights in every tile, and the small kernels.
    pub fn run_every_tile(&mut self, gpu: Gpu<Recorder>, quantized_formats: usize) {
        let gpu = &gpu.stressed();
        let sizes = Sizes {
            inputs: 256,
            outputs: 16,
            head_size: 128,
            quantized_formats,
            only_attention: false,
            kv_formats: FLOAT_KV_FORMATS,
        };
        for rows in ROWS_FOR_EVERY_TILE {
            let prefill = Pass::new(&[(Parent::Root(0), 0..rows)], 0, 0);
            evaluate(gpu, sizes, &[prefill], |_| false);
        }
        gpu.probe(&mut |benchmark| (benchmark.run)());
        self.take_launches(gpu);
    }

    /// Translates each kernel into a dialect of C++.
    pub fn translate<D: Dialect>(&self, options: &CompilationOptions) -> Vec<ComputeKernel<D>> {
        let mode = ExecutionMode::Checked;
        let mut translated = Vec::new();
        for (index, kernel) in self.kernels.iter().enumerate() {
            let address_type = kernel.address_type();
            let passed = kernel
                .compile(&mut PassThrough, &(), mode, address_type)
                .unwrap();
            let mut definition = passed.repr.unwrap().0;
            definition.options.kernel_name += &format!("_{index}");
            let mut compiler = CppCompiler::<D>::default();
            translated.push(
                compiler
                    .compile(definition, options, mode, address_type)
                    .unwrap(),
            );
        }
        translated
    }
}
