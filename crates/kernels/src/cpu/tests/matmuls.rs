//! The matmuls, at every height and at the limits of their integers.

use super::*;
use crate::hadamard::rotate_back;
use crate::{Matrix, Quantized, ROTATED_GROUP, Scales, WeightType, quantize_row};

fn all_forms() -> impl Iterator<Item = Quantized> {
    check::FORMS
        .map(|(_, form)| form)
        .into_iter()
        .chain(check::OTHER_FORMS)
}

fn product(cpu: &Cpu, matrix: &Matrix, x: &[f32]) -> Vec<f32> {
    let x = cpu.upload(x.to_vec(), [x.len() / matrix.shape[1], matrix.shape[1]]);
    cpu.download(
        cpu.enter(|| cpu.linear(&[(&x, &cpu.pack(matrix, None).unwrap())]))
            .remove(0),
    )
}

fn quantized(form: Quantized, values: &[f32], inputs: usize) -> Matrix {
    let weight_type = WeightType::Quantized(form);
    let shape = [values.len() / inputs, inputs];
    let mut bytes = vec![0; shape[0] * weight_type.row_bytes(inputs)];
    for (row, values) in bytes
        .chunks_mut(weight_type.row_bytes(inputs))
        .zip(values.chunks(inputs))
    {
        quantize_row(form, row, values);
    }
    Matrix {
        shape,
        weight_type,
        bytes,
    }
}

/// Close to Gaussian.
fn bell(seed: usize, len: usize) -> Vec<f32> {
    let uniform =
        |at| (furcate_core::random::mix(seed as u64, at as u64) >> 40) as f32 / 16_777_216.0;
    Vec::from_iter((0..len).map(|at| (12 * at..12 * at + 12).map(uniform).sum::<f32>() - 6.0))
}

/// The root mean square of a matmul's errors, relative to that of its results.
fn relative_error(found: &[f32], x: &[f32], weights: &[f32], inputs: usize) -> f64 {
    let dot = |a: &[f32], b: &[f32]| {
        a.iter()
            .zip(b)
            .map(|(&a, &b)| f64::from(a) * f64::from(b))
            .sum::<f64>()
    };
    let exact = x
        .chunks(inputs)
        .flat_map(|x| weights.chunks(inputs).map(move |row| dot(x, row)));
    let mut errors = 0.0;
    let mut results = 0.0;
    for (exact, &found) in exact.zip(found) {
        errors += (f64::from(found) - exact).powi(2);
        results += exact.powi(2);
    }
    (errors / results).sqrt()
}

#[test]
fn a_row_has_the_same_bits_in_a_product_of_any_height_on_any_threads() {
    let shape = [530, 512];
    let nested = Quantized::linear(4, Scales::Superblock);
    let matrices = [
        Matrix::new(&noise(1, 530 * 512), shape, WeightType::Bf16),
        check::seeded_codes(Quantized::centred(4), shape),
        check::seeded_codes(nested, shape),
        quantized(Quantized::rotated(8), &noise(1, 530 * 512), 512),
    ];
    let x = noise(2, 140 * 512);
    for precision in [Precision::F32, Precision::Int16Int8] {
        let cpus = [1, 2, 3, 64].map(|threads| cpu(threads, InstructionSet::fastest(), precision));
        for matrix in &matrices {
            let tallest = bits(&product(&cpus[0], matrix, &x));
            for (count, cpu) in (1..20).chain([65, 133]).zip(cpus.iter().cycle()) {
                let found = bits(&product(cpu, matrix, &x[..count * 512]));
                assert!(
                    found == tallest[..count * 530],
                    "{count} rows, {precision:?}"
                );
            }
        }
    }
}

/// Rows that are aligned with the weights give the largest sums that the rounding allows.
#[test]
fn no_integer_sum_overflows_at_the_extremes() {
    const INPUTS: usize = 512;
    let patterns: [&dyn Fn(usize) -> f32; 6] = [
        &|_| 1.0,
        &|_| -1.0,
        &|at| if at % 2 == 0 { 1.0 } else { -1.0 },
        &|at| f32::from(at % 256 == 0),
        &|at| f32::from(at % 256 < 4),
        &|at| if at % 256 < 2 { -1.0 } else { 1e-4 },
    ];
    let rows = |sizes: &[f32]| {
        let rows = sizes
            .iter()
            .flat_map(|size| patterns.map(|pattern| (size, pattern)));
        Vec::from_iter(
            rows.flat_map(|(size, pattern)| (0..INPUTS).map(move |at| size * pattern(at))),
        )
    };
    // Sizes all through one octave, as the weights' scales are powers of two.
    let sizes = Vec::from_iter(
        (128..256)
            .step_by(9)
            .chain([255])
            .map(|size| size as f32 / 128.0),
    );
    let floats = [
        (WeightType::Bf16, [1e-15, 1e15]),
        (WeightType::F16, [6e-8, 65_504.0]),
    ];
    let mut matrices = Vec::from(floats.map(|(weight_type, ends)| {
        let values = rows(&[&sizes[..], &ends, &[0.0]].concat());
        Matrix::new(&values, [values.len() / INPUTS, INPUTS], weight_type)
    }));
    for form in all_forms() {
        // The highest and the lowest codes, under the highest and the lowest integer scales.
        let (bits, mut bytes) = (form.bits, Vec::new());
        for (code, scale) in [(0xff, 0x3f), (0, 0x3f), (0xff, 0x80), (0, 0x80)] {
            let mut row = vec![0; WeightType::Quantized(form).row_bytes(INPUTS)];
            let is_integer = |at| {
                form.scales
                    .superblock_words()
                    .is_some_and(|words| at % (4 * words) >= 4)
            };
            let len = 4 * form.scale_words(INPUTS / 32);
            let scales =
                Vec::from_iter((0..len).map(|at| if is_integer(at) { scale } else { 0x3c }));
            form.write_row(&mut row, &scales, &[code >> (8 - bits); INPUTS]);
            bytes.extend(row);
        }
        matrices.push(Matrix {
            shape: [4, INPUTS],
            weight_type: WeightType::Quantized(form),
            bytes,
        });
    }

    let x = rows(&[1.0, 1e-12, 1e20, 0.0]);
    for matrix in &matrices {
        let weights = matrix.read_f32(0..matrix.shape[0]).unwrap();
        let all = instruction_sets()
            .into_iter()
            .map(|isa| product(&cpu(1, isa, Precision::Int16Int8), matrix, &x));
        let all = Vec::from_iter(all);
        let pairs = x
            .chunks(INPUTS)
            .flat_map(|x| weights.chunks(INPUTS).map(move |weights| (x, weights)));
        for ((x, weights), &found) in pairs.zip(&all[0]) {
            let dot = |a: &[f32], b: &[f32]| {
                a.iter()
                    .zip(b)
                    .map(|(&a, &b)| f64::from(a) * f64::from(b))
                    .sum::<f64>()
            };
            let most_error = 2e-3 * (dot(x, x) * dot(weights, weights)).sqrt();
            assert!(
                (f64::from(found) - dot(x, weights)).abs() <= most_error,
                "{:?}: {found}",
                matrix.weight_type
            );
        }
        assert!(
            all.iter().all(|found| bits(found) == bits(&all[0])),
            "{:?}",
            matrix.weight_type
        );
    }
}

#[test]
fn rounding_does_not_hide_what_is_not_finite() {
    let floats = |values: &[f32]| Matrix::new(values, [1, 256], WeightType::Bf16);
    let mut codes = Vec::from_iter(all_forms().map(|form| check::seeded_codes(form, [1, 256])));
    codes.extend([8, 4].map(|bits| quantized(Quantized::rotated(bits), &noise(1, 256), 256)));
    for (isa, bad) in instruction_sets()
        .into_iter()
        .flat_map(|isa| [(isa, f32::NAN), (isa, f32::INFINITY)])
    {
        let (cpu, sound, mut broken) = (
            cpu(1, isa, Precision::Int16Int8),
            noise(1, 256),
            noise(2, 256),
        );
        broken[77] = bad;
        assert!(!product(&cpu, &floats(&broken), &sound)[0].is_finite());
        for matrix in codes.iter().chain([&floats(&sound)]) {
            assert!(
                !product(&cpu, matrix, &broken)[0].is_finite(),
                "{:?}",
                matrix.weight_type
            );
        }
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn tiles_give_the_bits_of_vectors_for_every_form_height_and_width() {
    let with_tiles = InstructionSet::all()
        .into_iter()
        .filter(|set| set.tiles.is_some());
    let mut matrices = Vec::from_iter(all_forms().map(|form| check::seeded_codes(form, [20, 512])));
    // Widths that end within a chunk, and within a tile's step.
    matrices
        .extend([288, 352].map(|inputs| check::seeded_codes(Quantized::centred(8), [20, inputs])));
    matrices.extend(
        [7, 290, 512]
            .map(|inputs| Matrix::new(&noise(1, 20 * inputs), [20, inputs], WeightType::Bf16)),
    );
    matrices
        .extend([8, 4].map(|bits| quantized(Quantized::rotated(bits), &bell(1, 20 * 512), 512)));
    for tiles in with_tiles {
        let vectors = cpu(
            1,
            InstructionSet {
                tiles: None,
                ..tiles
            },
            Precision::Int16Int8,
        );
        let tiles = cpu(2, tiles, Precision::Int16Int8);
        for (matrix, tall) in matrices.iter().zip([33, 49, 260].into_iter().cycle()) {
            for rows in [13, tall] {
                let x = noise(rows, rows * matrix.shape[1]);
                let same =
                    bits(&product(&tiles, matrix, &x)) == bits(&product(&vectors, matrix, &x));
                assert!(
                    same,
                    "{rows} rows, {:?}, {:?}",
                    matrix.shape, matrix.weight_type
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
    let mut weights = bell(1, 32 * INPUTS);
    weights[20 * INPUTS + 7] = -60.0;
    let matrix = Matrix::new(&weights, [32, INPUTS], WeightType::Bf16);
    let mut x = bell(2, 19 * INPUTS);
    for (count, row) in x.chunks_mut(INPUTS).enumerate() {
        for outlier in 0..count {
            row[outlier * 16 % INPUTS + outlier % 3] =
                if outlier % 2 == 0 { 900.0 } else { -900.0 };
        }
    }
    let run = |instructions| {
        bits(&product(
            &cpu(1, instructions, Precision::Int16Int8),
            &matrix,
            &x,
        ))
    };
    let portable = run(instruction_sets()[0]);
    for instructions in instruction_sets() {
        assert!(run(instructions) == portable, "{}", instructions.name());
    }
}

/// Activations have a few large channels, as those of real models do.
#[test]
fn the_rotated_forms_err_less_than_blocks_of_32() {
    const INPUTS: usize = 1024;
    let weights = bell(1, 64 * INPUTS);
    let mut x = bell(2, 16 * INPUTS);
    x.iter_mut().step_by(128).for_each(|value| *value *= 12.0);
    let cpu = Cpu::new(1).unwrap();
    for bits in [8, 4] {
        let [rotated, blocks] = [Quantized::rotated(bits), Quantized::centred(bits)].map(|form| {
            let matrix = quantized(form, &weights, INPUTS);
            relative_error(&product(&cpu, &matrix, &x), &x, &weights, INPUTS)
        });
        assert!(rotated < blocks, "{bits} bits: {rotated} and {blocks}");
    }
}

/// These are the rotated values that come closest to overflowing 16 bits.
#[test]
fn no_bounded_sum_overflows_at_the_extremes() {
    let patterns: [&dyn Fn(usize) -> f32; 6] = [
        &|_| 1.0,
        &|at| if at % 2 == 0 { 1.0 } else { -1.0 },
        &|at| f32::from(at % 16 == 0),
        &|at| f32::from(at % 16 < 2),
        &|at| f32::from(at % 8 == 0),
        &|at| f32::from(at % 4 == 3),
    ];
    let mut rows = Vec::new();
    for (pattern, size) in patterns
        .iter()
        .flat_map(|pattern| [(pattern, 1.0), (pattern, -1.0)])
    {
        let mut row: [f32; ROTATED_GROUP] = std::array::from_fn(|at| size * pattern(at));
        rotate_back(&mut row);
        rows.extend(row);
    }
    for form in [8, 4].map(Quantized::rotated) {
        let matrix = quantized(form, &rows, ROTATED_GROUP);
        let weights = matrix.read_f32(0..matrix.shape[0]).unwrap();
        let portable = product(
            &cpu(1, instruction_sets()[0], Precision::Int16Int8),
            &matrix,
            &rows,
        );
        assert!(
            relative_error(&portable, &rows, &weights, ROTATED_GROUP) < 1e-2,
            "{form:?}"
        );
        for instructions in instruction_sets() {
            let found = product(&cpu(1, instructions, Precision::Int16Int8), &matrix, &rows);
            assert!(
                bits(&found) == bits(&portable),
                "{form:?}, {}",
                instructions.name()
            );
        }
    }
}
