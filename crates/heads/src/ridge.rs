//! Ridge regression onto the right option. One eigendecomposition gives, for every penalty, each
//! example's score as if it had been left out, so cross-validation costs almost nothing.

use nalgebra::{DMatrix, DVector};

/// In units of the number of features, which are standardised.
const PENALTIES: [f64; 9] = [0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0];

pub(crate) struct Ridge {
    /// The mean negative log-probability of the left-out examples' right options.
    pub loss: f64,
    pub penalty: f64,
    pub temperature: f64,
    pub linear: Linear,
}

/// Scores from features, which it first standardises one by one, and then as a whole. Without the
/// second step, short texts have long vectors and get overconfident answers.
#[derive(Debug, PartialEq)]
pub(crate) struct Linear {
    pub means: Vec<f32>,
    pub deviations: Vec<f32>,
    /// A row for each option, with the temperature in it.
    pub weights: Vec<f32>,
    pub biases: Vec<f32>,
}

impl Linear {
    fn standardise(&self, features: &[f32]) -> Vec<f64> {
        let each = features.iter().zip(&self.means).zip(&self.deviations);
        let values = Vec::from_iter(
            each.map(|((value, mean), deviation)| f64::from((value - mean) / deviation)),
        );
        let size = (values.iter().map(|value| value * value).sum::<f64>() / values.len() as f64
            + 1e-12)
            .sqrt();
        values.into_iter().map(|value| value / size).collect()
    }

    pub fn scores(&self, features: &[f32]) -> Vec<f64> {
        let x = self.standardise(features);
        let score = |(weights, &bias): (&[f32], &f32)| {
            weights
                .iter()
                .zip(&x)
                .fold(f64::from(bias), |sum, (&weight, x)| {
                    sum + f64::from(weight) * x
                })
        };
        self.weights
            .chunks(x.len())
            .zip(&self.biases)
            .map(score)
            .collect()
    }
}

/// Fits the penalty and the temperature with the lowest loss.
pub(crate) fn fit(features: &[Vec<f32>], labels: &[usize], options: usize) -> Ridge {
    let (count, width) = (features.len(), features[0].len());
    let narrow = |values: &[f64]| Vec::from_iter(values.iter().map(|&value| value as f32));
    let raw = DMatrix::from_fn(count, width, |row, column| f64::from(features[row][column]));
    let (means, deviations) = (
        raw.row_mean(),
        raw.row_variance().map(|variance| (variance + 1e-12).sqrt()),
    );
    let mut linear = Linear {
        means: narrow(means.as_slice()),
        deviations: narrow(deviations.as_slice()),
        weights: Vec::new(),
        biases: Vec::new(),
    };
    let mut x = DMatrix::from_row_iterator(
        count,
        width,
        features.iter().flat_map(|row| linear.standardise(row)),
    );
    let centre = x.row_mean();
    x.column_iter_mut()
        .zip(&centre)
        .for_each(|(mut column, centre)| column.add_scalar_mut(-centre));
    let mut y = DMatrix::from_fn(count, options, |row, option| {
        f64::from(labels[row] == option)
    });
    let shares = y.row_mean();
    y.row_iter_mut().for_each(|mut row| row -= &shares);

    let (basis, variances) = spectrum(&x);
    let (projected, squares) = (basis.transpose() * &y, basis.map(|value| value * value));
    let scaled = |factors: &DVector<f64>| {
        &basis
            * DMatrix::from_fn(projected.nrows(), options, |row, option| {
                projected[(row, option)] * factors[row]
            })
    };
    let trials = PENALTIES.map(|penalty| {
        let kept = variances.map(|variance| variance / (variance + penalty * width as f64));
        let (fitted, leverages) = (
            scaled(&kept),
            (&squares * &kept).add_scalar(1.0 / count as f64),
        );
        let left_out = DMatrix::from_fn(options, count, |option, row| {
            shares[option] + y[(row, option)]
                - (y[(row, option)] - fitted[(row, option)]) / (1.0 - leverages[row]).max(1e-9)
        });
        (calibrate(&left_out, labels), penalty)
    });
    let ((loss, temperature), penalty) = trials
        .into_iter()
        .min_by(|a, b| a.0.0.total_cmp(&b.0.0))
        .expect("there are penalties");

    let weights = x.transpose()
        * scaled(&variances.map(|variance| 1.0 / (variance + penalty * width as f64)))
        / temperature;
    (linear.weights, linear.biases) = (
        narrow(weights.as_slice()),
        narrow((shares / temperature - centre * &weights).as_slice()),
    );
    Ridge {
        loss,
        penalty,
        temperature,
        linear,
    }
}

/// The left singular vectors of `x` and its squared singular values, from the smaller Gram matrix.
fn spectrum(x: &DMatrix<f64>) -> (DMatrix<f64>, DVector<f64>) {
    let is_wide = x.nrows() <= x.ncols();
    let eigen = if is_wide {
        x * x.transpose()
    } else {
        x.transpose() * x
    }
    .symmetric_eigen();
    let variances = eigen.eigenvalues.map(|variance| variance.max(0.0));
    if is_wide {
        return (eigen.eigenvectors, variances);
    }
    let mut basis = x * eigen.eigenvectors;
    for (mut column, &variance) in basis.column_iter_mut().zip(&variances) {
        column *= if variance > 1e-8 {
            variance.sqrt().recip()
        } else {
            0.0
        };
    }
    (basis, variances)
}

/// The lowest loss of `scores`, which have a column for each example, and its temperature.
fn calibrate(scores: &DMatrix<f64>, labels: &[usize]) -> (f64, f64) {
    // As Platt does, doubt each label a little, or a clean split would give certainty.
    let doubt = 1.0 / (labels.len() + 1) as f64;
    let loss = |log_temperature: f64| {
        let losses =
            scores
                .as_slice()
                .chunks(scores.nrows())
                .zip(labels)
                .map(|(scores, &label)| {
                    let (sharpness, top) = (
                        (-log_temperature).exp(),
                        scores.iter().copied().fold(f64::MIN, f64::max),
                    );
                    let target = (1.0 - doubt) * scores[label]
                        + doubt * scores.iter().sum::<f64>() / scores.len() as f64;
                    scores
                        .iter()
                        .map(|score| ((score - top) * sharpness).exp())
                        .sum::<f64>()
                        .ln()
                        + (top - target) * sharpness
                });
        losses.sum::<f64>() / labels.len() as f64
    };
    // The loss has one minimum, so its slope says which half holds it.
    let (mut low, mut high) = (-7.0, 5.0);
    for _ in 0..12 {
        let middle = (low + high) / 2.0;
        if loss(middle + 1e-3) < loss(middle) {
            low = middle
        } else {
            high = middle
        }
    }
    (loss(low), low.exp())
}

#[cfg(test)]
mod tests {
    use furcate_core::random::Stream;

    use super::*;

    #[test]
    fn it_finds_a_signal_and_is_unsure_of_noise_with_few_features_or_many() {
        for (width, signal) in [(5, 3.0), (70, 3.0), (5, 0.0), (70, 0.0)] {
            let mut random = Stream::new(0);
            let mut example = |label: usize| -> Vec<f32> {
                (0..width)
                    .map(|at| {
                        50.0 + random.below(100) as f32 / 50.0 + signal * f32::from(at % 3 == label)
                    })
                    .collect()
            };
            let labels: Vec<usize> = (0..45).map(|index| index % 3).collect();
            let ridge = fit(
                &labels
                    .iter()
                    .map(|&label| example(label))
                    .collect::<Vec<_>>(),
                &labels,
                3,
            );
            // Were a left-out example to leak into its own score, noise would look learnable.
            assert!(
                if signal > 0.0 {
                    ridge.loss < 0.2
                } else {
                    ridge.loss > 1.0
                },
                "{width}: {}",
                ridge.loss
            );
            for label in (0..3).filter(|_| signal > 0.0) {
                let scores = ridge.linear.scores(&example(label));
                assert!(scores[label] > scores[(label + 1) % 3] + 1.0);
            }
        }
    }
}
