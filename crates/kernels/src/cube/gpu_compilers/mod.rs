//! Takes every kernel through the compilers for CUDA and Metal, without a GPU.

mod collect;
mod nvrtc;
mod recorder;

use cubecl_cpp::cuda::CudaDialect;
use cubecl_cpp::cuda::mma::CudaWmmaCompiler;
use cubecl_cpp::metal::MslDialect;
use cubecl_cpp::shared::{CompilationOptions, CppSupportedFeatures};
use rayon::prelude::*;

use self::collect::Collected;
use self::recorder::{APPLE, APPLE_SHARED_BYTES, CUDA_SHARED_BYTES, H100};
use crate::check::QUANTIZED_FORMATS;

/// The ID of a matmul kernel names its accumulator's type.
const TENSOR_CORE_MATMUL: &str = "TensorCoreAccumulator";
const TENSOR_CORE_INSTRUCTION: &str = "wmma.mma.sync.aligned.row.col.m16n16k16.f32.f32";
/// f32, f16 and bf16.
const FLOAT_FORMATS: usize = 3;
const TENSOR_CORE_TILES: usize = 4;
/// A thread that uses more memory than this does not keep its work in registers.
const MAX_LOCAL_BYTES: usize = 64;
/// Metal binds 31 buffers to a kernel, and CubeCL takes one for itself.
const MAX_METAL_BUFFERS: usize = 30;

#[test]
#[ignore = "it needs NVRTC"]
fn nvrtc_compiles_every_kernel_and_matmuls_use_tensor_cores() {
    let collected = Collected::on(H100);
    let kernels = collected.translate::<CudaDialect<CudaWmmaCompiler>>(&CompilationOptions {
        warp_size: 32,
        supports_features: CppSupportedFeatures {
            fast_math: true,
            grid_constants: true,
            ..Default::default()
        },
    });
    let sources = Vec::from_iter(kernels.iter().map(ToString::to_string));
    let compile_for = |architecture| -> Vec<nvrtc::Compiled> {
        let compile = |source: &String| nvrtc::compile(source, architecture);
        sources.par_iter().map(compile).collect()
    };
    let ampere = compile_for("sm_80");
    let ada = compile_for("sm_89");
    let hopper = compile_for("sm_90a");

    println!("| Work | Kernel | Groups | Registers | Spilled bytes | Shared bytes |");
    for benchmark in &collected.benchmarks {
        for launch in &benchmark.launches {
            let kernel = &kernels[launch.kernel];
            let compiled = &hopper[launch.kernel];
            println!(
                "| {} | {} | {} | {} | {} | {} |",
                benchmark.name,
                kernel.kernel_name,
                launch.workgroups,
                compiled.registers,
                compiled.spilled_bytes,
                kernel.shared_memory_size()
            );
        }
    }

    let mut tensor_core_matmuls = 0;
    for (index, kernel) in kernels.iter().enumerate() {
        let id = format!("{:?}", collected.kernels[index].id());
        let name = &kernel.kernel_name;
        let is_tensor_core_matmul = id.contains(TENSOR_CORE_MATMUL);
        let needs_tensor_cores = is_tensor_core_matmul || name.starts_with("tensor_core_peak");
        tensor_core_matmuls += usize::from(is_tensor_core_matmul);
        assert!(kernel.shared_memory_size() <= CUDA_SHARED_BYTES, "{id}");
        for compiled in [&ampere[index], &ada[index], &hopper[index]] {
            println!(
                "{name}: {} registers, {} bytes spilled, {} of stack",
                compiled.registers, compiled.spilled_bytes, compiled.stack_bytes
            );
            assert!(
                compiled.spilled_bytes.max(compiled.stack_bytes) <= MAX_LOCAL_BYTES,
                "{id} does not keep its work in registers"
            );
            let uses_tensor_cores = compiled.ptx.contains(TENSOR_CORE_INSTRUCTION);
            assert_eq!(uses_tensor_cores, needs_tensor_cores, "{id}");
        }
    }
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
