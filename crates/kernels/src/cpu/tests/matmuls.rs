//! The matmuls, at every number of rows and at the limits of their integers.

use super::support::{bits, cpu, instruction_sets, noise};
use crate::check;
use crate::hadamard::rotate_back;
use crate::{Cpu, InstructionSet, Kernels, MatrixSource, Precision};
use crate::{Matrix, Quantized, ROTATED_GROUP, Scales, WeightType, quantize_row};

/// Gives a row's value at each input.
type Pattern = fn(usize) -> f32;

/// Every quantized form but the rotated ones.
fn all_forms() -> Vec<Quantized> {
    let mut forms = Vec::from(check::QUANTIZED_FORMATS.map(|(_, form)| form));
    forms.extend(check::CPU_ONLY_FORMATS);
    forms
}

/// One thread that rounds all activations to integers.
fn integer_cpu(instructions: InstructionSet) -> Cpu {
    cpu(1, instructions, Precision::Int16Int8)
}

fn matmul(cpu: &Cpu, matrix: &Matrix, x: &[f32]) -> Vec<f32> {
    let [_, inputs] = matrix.shape;
    let x = cpu.upload(x.to_vec(), [x.len() / inputs, inputs]);
    let mut outputs = cpu.enter(|| {
        let weights = cpu.pack(matrix, None).unwrap();
        cpu.linear(&[(&x, &weights)])
    });
    cpu.download(outputs.remove(0))
}

/// The portable code's result, after checking that every instruction set gives its bits.
fn matmul_in_every_instruction_set(matrix: &Matrix, x: &[f32]) -> Vec<f32> {
    let sets = instruction_sets();
    let portable = matmul(&integer_cpu(sets[0]), matrix, x);
    for &instructions in &sets[1..] {
        let found = matmul(&integer_cpu(instructions), matrix, x);
        assert!(
            bits(&found) == bits(&portable),
            "{:?}, {}",
            matrix.weight_type,
            instructions.name()
        );
    }
    portable
}

fn quantized(form: Quantized, values: &[f32], inputs: usize) -> Matrix {
    let weight_type = WeightType::Quantized(form);
    let outputs = values.len() / inputs;
    let row_bytes = weight_type.row_bytes(inputs);
    let mut bytes = vec![0; outputs * row_bytes];
    for (row, values) in bytes.chunks_mut(row_bytes).zip(values.chunks(inputs)) {
        quantize_row(form, row, values);
    }
    Matrix {
        shape: [outputs, inputs],
        weight_type,
        bytes,
    }
}

fn dequantized(matrix: &Matrix) -> Vec<f32> {
    let [outputs, _] = matrix.shape;
    matrix.read_f32(0..outputs).unwrap()
}

/// Values that are close to Gaussian: each is a sum of 12 uniform ones.
fn gaussian(seed: usize, len: usize) -> Vec<f32> {
    let uniform = |index: usize| {
        let random = furcate_forest::random::mix(seed as u64, index as u64);
        (random >> 40) as f32 / 16_777_216.0
    };
    let value = |index: usize| (12 * index..12 * index + 12).map(uniform).sum::<f32>() - 6.0;
    (0..len).map(value).collect()
}

fn exact_dot(a: &[f32], b: &[f32]) -> f64 {
    let products = a.iter().zip(b).map(|(&a, &b)| f64::from(a) * f64::from(b));
    products.sum()
}

/// Each row of `x` with each row of `weights`, in the order of a matmul's results.
fn row_pairs<'a>(x: &'a [f32], weights: &'a [f32], inputs: usize) -> Vec<(&'a [f32], &'a [f32])> {
    let mut pairs = Vec::new();
    for x_row in x.chunks(inputs) {
        for weight_row in weights.chunks(inputs) {
            pairs.push((x_row, weight_row));
        }
    }
    pairs
}

/// The root mean square of a matmul's errors, relative to that of its results.
fn relative_error(found: &[f32], x: &[f32], weights: &[f32], inputs: usize) -> f64 {
    let mut squared_errors = 0.0;
    let mut squared_results = 0.0;
    for ((x_row, weight_row), &found) in row_pairs(x, weights, inputs).into_iter().zip(found) {
        let exact = exact_dot(x_row, weight_row);
        squared_errors += (f64::from(found) - exact).powi(2);
        squared_results += exact.powi(2);
    }
    (squared_errors / squared_results).sqrt()
}

#[test]
fn a_row_has_the_same_bits_in_a_matmul_of_any_height_on_any_threads() {
    const OUTPUTS: usize = 530;
    const INPUTS: usize = 512;
    let shape = [OUTPUTS, INPUTS];
    let weights = noise(1, OUTPUTS * INPUTS);
    let matrices = [
        Matrix::new(&weights, shape, WeightType::Bf16),
        check::seeded_codes(Quantized::centred(4), shape),
        check::seeded_codes(Quantized::linear(4, Scales::Superblock), shape),
        quantized(Quantized::rotated(8), &weights, INPUTS),
    ];
    let x = noise(2, 140 * INPUTS);
    for precision in [Precision::F32, Precision::Int16Int8] {
        let cpus = [1, 2, 3, 64].map(|threads| cpu(threads, InstructionSet::fastest(), precision));
        for matrix in &matrices {
            let tallest = bits(&matmul(&cpus[0], matrix, &x));
            // The last two heights are each one more than a group of rows can have.
            let heights = (1..20).chain([65, 133]);
            for (rows, cpu) in heights.zip(cpus.iter().cycle()) {
                let found = bits(&matmul(cpu, matrix, &x[..rows * INPUTS]));
                assert!(
                    found == tallest[..rows * OUTPUTS],
                    "{rows} rows, {precision:?}"
                );
            }
        }
    }
}

/// Seven rows are tiles of four, two and one. Fewer rows take other paths on AVX2.
#[test]
fn every_form_has_the_same_bits_in_every_shape_of_tile() {
    const INPUTS: usize = 512;
    let x = gaussian(2, 7 * INPUTS);
    for form in all_forms() {
        let matrix = check::seeded_codes(form, [20, INPUTS]);
        for rows in [1, 2, 3, 7] {
            matmul_in_every_instruction_set(&matrix, &x[..rows * INPUTS]);
        }
    }
}

/// Each pattern at each size, as rows of `inputs` values.
fn pattern_rows(patterns: &[Pattern], sizes: &[f32], inputs: usize) -> Vec<f32> {
    let mut rows = Vec::new();
    for size in sizes {
        for pattern in patterns {
            rows.extend((0..inputs).map(|input| size * pattern(input)));
        }
    }
    rows
}

/// Four rows: the highest and the lowest codes, under the highest and the lowest integer scales.
fn extreme_codes(form: Quantized, inputs: usize) -> Matrix {
    /// Bytes of this make a float of a moderate size, whatever its type.
    const FLOAT_BYTE: u8 = 0x3c;
    let weight_type = WeightType::Quantized(form);
    let is_integer_scale = |byte: usize| match form.scales.superblock_words() {
        Some(words) => byte % (4 * words) >= 4,
        None => false,
    };
    let mut bytes = Vec::new();
    for (code, integer_scale) in [(0xff, 0x3f), (0, 0x3f), (0xff, 0x80), (0, 0x80)] {
        let mut scales = vec![FLOAT_BYTE; 4 * form.scale_words(inputs / 32)];
        for (byte, scale) in scales.iter_mut().enumerate() {
            if is_integer_scale(byte) {
                *scale = integer_scale;
            }
        }
        let codes = vec![code >> (8 - form.bits); inputs];
        let mut row = vec![0; weight_type.row_bytes(inputs)];
        form.write_row(&mut row, &scales, &codes);
        bytes.extend(row);
    }
    Matrix {
        shape: [4, inputs],
        weight_type,
        bytes,
    }
}

/// Rows that are aligned with the weights give the largest sums that the rounding allows.
#[test]
fn no_integer_sum_overflows_at_the_extremes() {
    const INPUTS: usize = 512;
    let patterns: [Pattern; 6] = [
        |_| 1.0,
        |_| -1.0,
        |input| if input % 2 == 0 { 1.0 } else { -1.0 },
        |input| f32::from(input % 256 == 0),
        |input| f32::from(input % 256 < 4),
        |input| if input % 256 < 2 { -1.0 } else { 1e-4 },
    ];
    // The weights' scales are powers of two, so the sizes go all through one octave.
    let numerators = (128..256).step_by(9).chain([255]);
    let octave: Vec<f32> = numerators.map(|size| size as f32 / 128.0).collect();
    let mut matrices = Vec::new();
    for (weight_type, smallest, largest) in [
        (WeightType::Bf16, 1e-15, 1e15),
        (WeightType::F16, 6e-8, 65_504.0),
    ] {
        let sizes = [&octave[..], &[smallest, largest, 0.0]].concat();
        let values = pattern_rows(&patterns, &sizes, INPUTS);
        let shape = [values.len() / INPUTS, INPUTS];
        matrices.push(Matrix::new(&values, shape, weight_type));
    }
    for form in all_forms() {
        matrices.push(extreme_codes(form, INPUTS));
    }

    let x = pattern_rows(&patterns, &[1.0, 1e-12, 1e20, 0.0], INPUTS);
    for matrix in &matrices {
        let weights = dequantized(matrix);
        let results = matmul_in_every_instruction_set(matrix, &x);
        for ((x_row, weight_row), found) in row_pairs(&x, &weights, INPUTS).into_iter().zip(results)
        {
            let error = (f64::from(found) - exact_dot(x_row, weight_row)).abs();
            let norms = (exact_dot(x_row, x_row) * exact_dot(weight_row, weight_row)).sqrt();
            assert!(error <= 2e-3 * norms, "{:?}: {found}", matrix.weight_type);
        }
    }
}

#[test]
fn rounding_does_not_hide_what_is_not_finite() {
    const INPUTS: usize = 256;
    let bf16_row = |values: &[f32]| Matrix::new(values, [1, INPUTS], WeightType::Bf16);
    let finite = noise(1, INPUTS);
    let mut finite_matrices = vec![bf16_row(&finite)];
    for form in all_forms() {
        finite_matrices.push(check::seeded_codes(form, [1, INPUTS]));
    }
    for bits in [8, 4] {
        finite_matrices.push(quantized(Quantized::rotated(bits), &finite, INPUTS));
    }
    for instructions in instruction_sets() {
        let cpu = integer_cpu(instructions);
        for bad_value in [f32::NAN, f32::INFINITY] {
            let mut broken = noise(2, INPUTS);
            broken[77] = bad_value;
            assert!(!matmul(&cpu, &bf16_row(&broken), &finite)[0].is_finite());
            for matrix in &finite_matrices {
                let result = matmul(&cpu, matrix, &broken)[0];
                assert!(!result.is_finite(), "{:?}", matrix.weight_type);
            }
        }
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn tiles_give_the_bits_of_vectors_for_every_form_height_and_width() {
    const OUTPUTS: usize = 20;
    let mut matrices = Vec::new();
    for form in all_forms() {
        matrices.push(check::seeded_codes(form, [OUTPUTS, 512]));
    }
    // These widths end within a chunk, and within a tile's step.
    for inputs in [288, 352] {
        matrices.push(check::seeded_codes(
            Quantized::centred(8),
            [OUTPUTS, inputs],
        ));
    }
    for inputs in [7, 290, 512] {
        let values = noise(1, OUTPUTS * inputs);
        matrices.push(Matrix::new(&values, [OUTPUTS, inputs], WeightType::Bf16));
    }
    for bits in [8, 4] {
        let values = gaussian(1, OUTPUTS * 512);
        matrices.push(quantized(Quantized::rotated(bits), &values, 512));
    }

    for instructions in InstructionSet::all() {
        if instructions.tiles.is_none() {
            continue;
        }
        let with_tiles = cpu(2, instructions, Precision::Int16Int8);
        let without_tiles = integer_cpu(InstructionSet {
            tiles: None,
            ..instructions
        });
        for (matrix, many_rows) in matrices.iter().zip([33, 49, 260].into_iter().cycle()) {
            let [_, inputs] = matrix.shape;
            for rows in [13, many_rows] {
                let x = noise(rows, rows * inputs);
                let found = bits(&matmul(&with_tiles, matrix, &x));
                let expected = bits(&matmul(&without_tiles, matrix, &x));
                assert!(
                    found == expected,
                    "{rows} rows, {inputs} inputs, {:?}",
                    matrix.weight_type
                );
            }
        }
    }
}

/// Winograd's sums leave room for only half of int16. Each row here has more activations past that
/// than the one before, and the second panel has such a weight.
#[test]
fn outliers_among_16_bit_numbers_give_the_same_bits_in_any_instructions() {
    const INPUTS: usize = 288;
    let mut weights = gaussian(1, 32 * INPUTS);
    weights[20 * INPUTS + 7] = -60.0;
    let matrix = Matrix::new(&weights, [32, INPUTS], WeightType::Bf16);
    let mut x = gaussian(2, 19 * INPUTS);
    for (outliers, row) in x.chunks_mut(INPUTS).enumerate() {
        for outlier in 0..outliers {
            let input = outlier * 16 % INPUTS + outlier % 3;
            row[input] = if outlier % 2 == 0 { 900.0 } else { -900.0 };
        }
    }
    matmul_in_every_instruction_set(&matrix, &x);
}

/// Activations have a few large channels, as those of real models do.
#[test]
fn the_rotated_forms_err_less_than_blocks_of_32() {
    const INPUTS: usize = 1024;
    let weights = gaussian(1, 64 * INPUTS);
    let mut x = gaussian(2, 16 * INPUTS);
    for value in x.iter_mut().step_by(128) {
        *value *= 12.0;
    }
    let cpu = Cpu::new(1).unwrap();
    let error_of = |form: Quantized| {
        let found = matmul(&cpu, &quantized(form, &weights, INPUTS), &x);
        relative_error(&found, &x, &weights, INPUTS)
    };
    for bits in [8, 4] {
        let rotated = error_of(Quantized::rotated(bits));
        let blocks = error_of(Quantized::centred(bits));
        assert!(rotated < blocks, "{bits} bits: {rotated} and {blocks}");
    }
}

/// These are the rotated values that come closest to overflowing 16 bits.
#[test]
fn no_bounded_sum_overflows_at_the_extremes() {
    let patterns: [Pattern; 6] = [
        |_| 1.0,
        |input| if input % 2 == 0 { 1.0 } else { -1.0 },
        |input| f32::from(input % 16 == 0),
        |input| f32::from(input % 16 < 2),
        |input| f32::from(input % 8 == 0),
        |input| f32::from(input % 4 == 3),
    ];
    let mut rows = pattern_rows(&patterns, &[1.0, -1.0], ROTATED_GROUP);
    for row in rows.as_chunks_mut::<ROTATED_GROUP>().0 {
        rotate_back(row);
    }
    for form in [8, 4].map(Quantized::rotated) {
        let matrix = quantized(form, &rows, ROTATED_GROUP);
        let found = matmul_in_every_instruction_set(&matrix, &rows);
        let error = relative_error(&found, &rows, &dequantized(&matrix), ROTATED_GROUP);
        assert!(error < 1e-2, "{form:?}");
    }
}
