//! Takes every kernel through the compilers for CUDA and Metal, without a GPU.

mod collect;
mod counts;
mod nvrtc;
mod recorder;

use std::sync::Mutex;

use cubecl_cpp::ComputeKernel;
use cubecl_cpp::cuda::CudaDialect;
use cubecl_cpp::cuda::mma::CudaWmmaCompiler;
use cubecl_cpp::metal::MslDialect;
use cubecl_cpp::shared::{CompilationOptions, CppSupportedFeatures};
use rayon::prelude::*;

use self::collect::Collected;
use self::recorder::{APPLE, APPLE_SHARED_BYTES, CUDA_SHARED_BYTES, H100};
use crate::check::QUANTIZED_FORMATS;
use crate::cube::util::lock;
use crate::cube::{Arithmetic, Gpu};

/// The ID of a matmul kernel names its accumulator's type.
const TENSOR_CORE_MATMUL: &str = "TensorCoreAccumulator";
const WMMA_INSTRUCTION: &str = "wmma.mma.sync.aligned.row.col.m16n16k16.f32.f32";
const MMA_INSTRUCTION: &str = "mma.sync.aligned.m16n8k16.row.col.f32";
const MMA_KERNELS: [&str; 3] = ["few_rows", "many_rows", "mma_attention"];
/// f32, f16 and bf16.
const FLOAT_FORMATS: usize = 3;
const TENSOR_CORE_TILES: usize = 4;
/// A thread that uses more memory than this does not keep its work in registers.
const MAX_LOCAL_BYTES: usize = 64;
/// Metal binds 31 buffers to a kernel, and CubeCL takes one for itself.
const MAX_METAL_BUFFERS: usize = 30;

/// A device has one log of launches, so the tests that record on the H100 take turns.
static H100_IN_USE: Mutex<()> = Mutex::new(());

fn translate_for_cuda(collected: &Collected) -> Vec<ComputeKernel<CudaDialect<CudaWmmaCompiler>>> {
    collected.translate(&CompilationOptions {
        warp_size: 32,
        supports_features: CppSupportedFeatures {
            fast_math: true,
            grid_constants: true,
            ..Default::default()
        },
    })
}

/// Compiles a kernel for the H100 and for the oldest card that runs it, and lists what is wrong.
fn faults_of(name: &str, id: &str, source: &str) -> Vec<String> {
    let needs_mma = MMA_KERNELS.iter().any(|prefix| name.starts_with(prefix));
    let needs_wmma = id.contains(TENSOR_CORE_MATMUL) || name.starts_with("tensor_core_peak");
    let oldest = if source.contains("bfloat16") || needs_mma {
        "sm_80"
    } else {
        "sm_75"
    };
    let mut faults = Vec::new();
    for architecture in [oldest, "sm_90a"] {
        let compiled = nvrtc::compile(source, architecture);
        let local_bytes = compiled.spilled_bytes.max(compiled.stack_bytes);
        if local_bytes > MAX_LOCAL_BYTES {
            faults.push(format!(
                "on {architecture}, {local_bytes} bytes leave the registers: {id}"
            ));
        }
        assert_eq!(compiled.ptx.contains(WMMA_INSTRUCTION), needs_wmma, "{id}");
        assert_eq!(compiled.ptx.contains(MMA_INSTRUCTION), needs_mma, "{id}");
    }
    faults
}

fn assert_all_compile(collected: &Collected) {
    let mut sources = Vec::new();
    for (kernel, task) in translate_for_cuda(collected).iter().zip(&collected.kernels) {
        let id = format!("{:?}", task.id());
        assert!(kernel.shared_memory_size() <= CUDA_SHARED_BYTES, "{id}");
        sources.push((kernel.kernel_name.clone(), id, kernel.to_string()));
    }
    let faults: Vec<String> = sources
        .par_iter()
        .flat_map(|(name, id, source)| faults_of(name, id, source))
        .collect();
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
#[ignore = "it needs NVRTC"]
fn nvrtc_compiles_every_format_in_bf16_slowly() {
    let _turn = lock(&H100_IN_USE);
    let gpu = Gpu::new(H100, "", Box::new(|_| true)).with_arithmetic(Arithmetic::Bf16);
    let mut collected = Collected::default();
    collected.run_every_tile(gpu, usize::MAX);
    assert!(collected.kernels.len() > 4 * QUANTIZED_FORMATS.len());
    assert_all_compile(&collected);
}

#[test]
#[ignore = "it needs NVRTC"]
fn nvrtc_compiles_the_kernels_and_matmuls_use_tensor_cores() {
    let _turn = lock(&H100_IN_USE);
    let collected = Collected::on(H100);
    assert_all_compile(&collected);
    let ids = collected
        .kernels
        .iter()
        .map(|task| format!("{:?}", task.id()));
    let tensor_core_matmuls = ids.filter(|id| id.contains(TENSOR_CORE_MATMUL)).count();
    let formats = FLOAT_FORMATS + QUANTIZED_FORMATS.len();
    assert_eq!(tensor_core_matmuls, formats * TENSOR_CORE_TILES);
}

#[test]
fn every_kernel_has_a_metal_source_that_fits_an_apple_gpu() {
    let collected = Collected::on(APPLE);
    let kernels = collected.translate::<MslDialect>(&Default::default());
    for (kernel, task) in kernels.iter().zip(&collected.kernels) {
        let source = kernel.to_string();
        let id = format!("{:?}", task.id());
        assert!(source.contains("[[kernel]]"), "{id}");
        assert!(!source.contains("#error"), "{id}");
        assert!(kernel.shared_memory_size() <= APPLE_SHARED_BYTES, "{id}");
        assert!(kernel.buffers.len() <= MAX_METAL_BUFFERS, "{id}");
        if id.contains(TENSOR_CORE_MATMUL) {
            assert!(source.contains("simdgroup_multiply_accumulate"), "{id}");
        }
    }
    assert!(kernels.len() > QUANTIZED_FORMATS.len() * 5);
}
