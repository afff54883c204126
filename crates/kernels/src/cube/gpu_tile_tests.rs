//! Runs every tile at the widths of real models, which `furcate devices --check` is too quick for.

use burn_cubecl::CubeRuntime;
use half::bf16;

use super::matmul::{MatmulSize, MatmulTile};
use super::{Arithmetic, Gpu};
use crate::check::{difference, noise, seeded_codes};
use crate::{Kernels, Matrix, Quantized, Scales, WeightType};

/// These are more than one of the widest tiles, and than one of the usual height.
const OUTPUTS: usize = 270;
const ROWS: usize = 70;
/// Numbers of rows that between them choose every tile.
const ROWS_FOR_EVERY_TILE: [usize; 5] = [1, 9, 33, 65, 129];

/// In each of them the segments have several stages, and the last segment has fewer.
fn matrices() -> [Matrix; 4] {
    let floats = |inputs, weight_type| {
        let values = Vec::from_iter(noise(1, OUTPUTS * inputs).map(|value| value / 8.0));
        Matrix::new(&values, [OUTPUTS, inputs], weight_type)
    };
    let quantized = |bits, scales| seeded_codes(Quantized::linear(bits, scales), [OUTPUTS, 2816]);
    [
        floats(2701, WeightType::Bf16),
        floats(1100, WeightType::F32),
        quantized(4, Scales::Superblock),
        quantized(6, Scales::SuperblockHalves),
    ]
}

/// The exact products of operands that are rounded as `arithmetic` does, and how far a result may
/// be from them.
fn expected(x: &[f32], matrix: &Matrix, arithmetic: Arithmetic) -> (Vec<f32>, f32) {
    let [_, inputs] = matrix.shape;
    let round = |values: &[f32]| -> Vec<f64> {
        let round_one = |&value: &f32| match arithmetic {
            Arithmetic::Bf16 => bf16::from_f32(value).to_f64(),
            Arithmetic::F16 | Arithmetic::F32 => f64::from(value),
        };
        values.iter().map(round_one).collect()
    };
    let weights = round(&matrix.weight_type.widen(&matrix.bytes, inputs));
    let mut products = Vec::new();
    for row in round(x).chunks(inputs) {
        for column in weights.chunks(inputs) {
            let terms = row.iter().zip(column).map(|(a, b)| a * b);
            products.push(terms.sum::<f64>() as f32);
        }
    }
    let tolerance = match arithmetic {
        Arithmetic::F16 => 1e-2,
        Arithmetic::Bf16 | Arithmetic::F32 => 2e-4,
    };
    (products, tolerance)
}

/// Returns how many tiles there are for weights in bf16.
fn assert_every_tile_gives_the_same_right_bits<R: CubeRuntime>(gpu: &Gpu<R>) -> usize {
    let context = &gpu.context;
    let mut capabilities = context.capabilities;
    capabilities.workgroups_to_fill = 1;
    let mut tile_counts = Vec::new();
    for matrix in matrices() {
        let [_, inputs] = matrix.shape;
        let mut tiles = Vec::from(ROWS_FOR_EVERY_TILE.map(|rows| {
            let size = MatmulSize {
                rows,
                outputs: OUTPUTS,
                weight_type: Some(matrix.weight_type),
            };
            MatmulTile::choose(&capabilities, context.arithmetic, size)
        }));
        tiles.dedup();
        tile_counts.push(tiles.len());

        let x = Vec::from_iter(noise(2, ROWS * inputs));
        let (expected, tolerance) = expected(&x, &matrix, context.arithmetic);
        gpu.enter(|| {
            let weights = gpu.pack(&matrix, None).unwrap();
            let x = gpu.upload(x, [ROWS, inputs]);
            let multiply = |tile| {
                let row_tiles = context.dense_row_tiles(ROWS, tile);
                gpu.download(context.matmul(&x, &row_tiles, &[&weights]).remove(0))
            };
            let first = multiply(tiles[0]);
            let error = difference(&first, &expected);
            assert!(error < tolerance, "{:?}: {error}", matrix.weight_type);
            for &tile in &tiles[1..] {
                assert!(
                    multiply(tile) == first,
                    "{:?}: {tile:?}",
                    matrix.weight_type
                );
            }
        });
    }
    tile_counts[0]
}

#[cfg(feature = "wgpu")]
mod on_vulkan {
    use super::*;
    use crate::Activation;
    use crate::gpu::{Wgpu, wgpu_devices};

    fn open() -> Wgpu {
        let gpu = wgpu_devices().unwrap().remove(0).open();
        gpu.with_arithmetic(Arithmetic::F16)
    }

    #[test]
    #[ignore = "it needs a Vulkan device"]
    fn every_matmul_tile_gives_the_same_right_bits() {
        assert!(assert_every_tile_gives_the_same_right_bits(&open()) >= 3);
    }

    #[test]
    #[ignore = "it needs a Vulkan device"]
    fn under_fast_math_a_gate_always_has_its_own_launch() {
        const WIDTH: usize = 64;
        let launches_of_gate_and_matmul = |gpu: &Wgpu, rows: usize| {
            let values = Vec::from_iter(noise(1, WIDTH * WIDTH));
            let matrix = Matrix::new(&values, [WIDTH, WIDTH], WeightType::Bf16);
            gpu.enter(|| {
                let weights = gpu.pack(&matrix, None).unwrap();
                let x = gpu.upload(values[..rows * WIDTH].to_vec(), [rows, WIDTH]);
                let before = gpu.context.usage().launches;
                let gated = gpu.gate(Activation::Silu, x.clone(), x);
                gpu.linear(&[(&gated, &weights)]);
                gpu.context.usage().launches - before
            })
        };
        let mut gpu = open().stressed();
        assert_eq!(
            [1, 40].map(|rows| launches_of_gate_and_matmul(&gpu, rows)),
            [1, 2]
        );
        gpu.context.capabilities.reorders_arithmetic = true;
        assert_eq!(
            [1, 40].map(|rows| launches_of_gate_and_matmul(&gpu, rows)),
            [2, 3]
        );
    }
}

#[cfg(feature = "cuda")]
mod on_cuda {
    use super::*;
    use crate::check::attention_with_heads_of;
    use crate::gpu::{Cuda, cuda_devices};

    /// The card, once for each arithmetic that it has, slowest first.
    fn open_each() -> Vec<Cuda> {
        let open = |arithmetic| {
            let gpu = cuda_devices().unwrap().remove(0).open();
            gpu.has_arithmetic(arithmetic)
                .then(|| gpu.with_arithmetic(arithmetic))
        };
        let all = [Arithmetic::F32, Arithmetic::F16, Arithmetic::Bf16];
        all.into_iter().filter_map(open).collect()
    }

    #[test]
    #[ignore = "it needs CUDA"]
    fn every_matmul_tile_gives_the_same_right_bits() {
        for gpu in open_each() {
            assert!(assert_every_tile_gives_the_same_right_bits(&gpu) >= 2);
        }
    }

    #[test]
    #[ignore = "it needs CUDA"]
    fn attention_is_right_and_exact_at_the_published_sizes_of_heads() {
        let gpu = open_each().pop().unwrap();
        for head_size in [64, 128, 256] {
            for verdict in attention_with_heads_of(&gpu, head_size) {
                let is_exact = verdict.exact_in_batch
                    && verdict.exact_from_cache
                    && verdict.exact_in_speculation;
                assert!(
                    is_exact && verdict.difference < 3e-3,
                    "{head_size}: {verdict:?}"
                );
            }
        }
    }
}
