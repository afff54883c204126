//! Ridge regression onto the right option. One eigendecomposition gives, for every penalty, each
//! example's score as if it had been left out, so cross-validation costs almost nothing.

use nalgebra::{DMatrix, DVector, RowDVector};

/// The penalties that are tried, in units of the number of features, which are standardised.
const PENALTIES: [f64; 9] = [0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0];
/// Added to a variance, so that a constant feature is not divided by zero.
const VARIANCE_EPSILON: f64 = 1e-12;
/// An eigenvalue below this is rounding noise, and its direction is dropped.
const MIN_EIGENVALUE: f64 = 1e-8;
/// Keeps the left-out score finite for an example that the fit follows exactly.
const MIN_RESIDUAL_SHARE: f64 = 1e-9;

/// The logarithm of the temperature is searched for in this range, which is halved at each step.
const MIN_LOG_TEMPERATURE: f64 = -7.0;
const MAX_LOG_TEMPERATURE: f64 = 5.0;
const BISECTION_STEPS: usize = 12;
/// The step over which the search takes the slope of the loss.
const SLOPE_STEP: f64 = 1e-3;

pub(crate) struct RidgeFit {
    /// The mean negative log-probability of the left-out examples' right options.
    pub loss: f64,
    pub penalty: f64,
    pub temperature: f64,
    pub linear: Linear,
}

/// Makes scores of features, which it first standardises one by one, and then as a whole. Without
/// the second step, short texts have long vectors and get overconfident answers.
#[derive(Debug, PartialEq)]
pub(crate) struct Linear {
    pub means: Vec<f32>,
    pub deviations: Vec<f32>,
    /// A row for each option, already divided by the temperature.
    pub weights: Vec<f32>,
    pub biases: Vec<f32>,
}

impl Linear {
    pub fn scores(&self, features: &[f32]) -> Vec<f64> {
        let inputs = standardise(features, &self.means, &self.deviations);
        let mut scores = Vec::with_capacity(self.biases.len());
        for (row, &bias) in self.weights.chunks(inputs.len()).zip(&self.biases) {
            let mut score = f64::from(bias);
            for (&weight, input) in row.iter().zip(&inputs) {
                score += f64::from(weight) * input;
            }
            scores.push(score);
        }
        scores
    }
}

fn standardise(features: &[f32], means: &[f32], deviations: &[f32]) -> Vec<f64> {
    let with_statistics = features.iter().zip(means).zip(deviations);
    let mut values: Vec<f64> = with_statistics
        .map(|((feature, mean), deviation)| f64::from((feature - mean) / deviation))
        .collect();
    let sum_of_squares: f64 = values.iter().map(|value| value * value).sum();
    let rms = (sum_of_squares / values.len() as f64 + VARIANCE_EPSILON).sqrt();
    for value in &mut values {
        *value /= rms;
    }
    values
}

/// Fits a linear layer, with the penalty and the temperature that have the lowest loss.
pub(crate) fn fit(features: &[Vec<f32>], labels: &[usize], option_count: usize) -> RidgeFit {
    let example_count = features.len();
    let feature_count = features[0].len();
    let raw = DMatrix::from_fn(example_count, feature_count, |example, feature| {
        f64::from(features[example][feature])
    });
    let means = to_f32(raw.row_mean().as_slice());
    let variances = raw.row_variance();
    let deviations = variances.map(|variance| (variance + VARIANCE_EPSILON).sqrt());
    let deviations = to_f32(deviations.as_slice());

    // Both the inputs and the targets are centred, so that the biases are not penalised.
    let standardised = features
        .iter()
        .flat_map(|row| standardise(row, &means, &deviations));
    let mut inputs = DMatrix::from_row_iterator(example_count, feature_count, standardised);
    let input_means = inputs.row_mean();
    for (mut column, mean) in inputs.column_iter_mut().zip(&input_means) {
        column.add_scalar_mut(-mean);
    }
    let problem = Problem::new(&inputs, labels, option_count);

    let trials = PENALTIES.map(|penalty| {
        let scores = problem.leave_one_out_scores(penalty * feature_count as f64);
        (penalty, best_temperature(&scores, labels))
    });
    let (penalty, calibrated) = trials
        .into_iter()
        .min_by(|(_, left), (_, right)| left.loss.total_cmp(&right.loss))
        .expect("there are penalties");
    let temperature = calibrated.temperature;

    let coefficients = problem.dual_coefficients(penalty * feature_count as f64);
    let weights = inputs.transpose() * coefficients / temperature;
    let biases = problem.option_shares / temperature - input_means * &weights;
    let linear = Linear {
        means,
        deviations,
        // nalgebra stores column after column, and a column of `weights` is one option's.
        weights: to_f32(weights.as_slice()),
        biases: to_f32(biases.as_slice()),
    };
    RidgeFit {
        loss: calibrated.loss,
        penalty,
        temperature,
        linear,
    }
}

fn to_f32(values: &[f64]) -> Vec<f32> {
    values.iter().map(|&value| value as f32).collect()
}

/// A regression in the basis of the inputs' left singular vectors, where a penalty only rescales each
/// direction.
struct Problem {
    /// A row for each example: its one-hot label, less `option_shares`.
    targets: DMatrix<f64>,
    /// The share of the examples that each option has.
    option_shares: RowDVector<f64>,
    spectrum: Spectrum,
    /// The targets in the spectrum's basis.
    projected_targets: DMatrix<f64>,
    /// The square of each element of that basis.
    squared_basis: DMatrix<f64>,
}

impl Problem {
    fn new(inputs: &DMatrix<f64>, labels: &[usize], option_count: usize) -> Self {
        let mut targets = DMatrix::from_fn(labels.len(), option_count, |example, option| {
            f64::from(labels[example] == option)
        });
        let option_shares = targets.row_mean();
        for mut row in targets.row_iter_mut() {
            row -= &option_shares;
        }
        let spectrum = Spectrum::new(inputs);
        Self {
            projected_targets: spectrum.basis.transpose() * &targets,
            squared_basis: spectrum.basis.map(|value| value * value),
            targets,
            option_shares,
            spectrum,
        }
    }

    /// The targets, with each direction of the basis multiplied by its factor.
    fn rescaled_targets(&self, factors: &DVector<f64>) -> DMatrix<f64> {
        let projected = &self.projected_targets;
        let rescaled =
            DMatrix::from_fn(projected.nrows(), projected.ncols(), |direction, option| {
                projected[(direction, option)] * factors[direction]
            });
        &self.spectrum.basis * rescaled
    }

    /// A column for each example: its scores from a fit without it. Such a fit's residual is that of
    /// the full fit, divided by one less the example's leverage.
    fn leave_one_out_scores(&self, penalty: f64) -> DMatrix<f64> {
        let (example_count, option_count) = self.targets.shape();
        let eigenvalues = &self.spectrum.eigenvalues;
        let shrinkage = eigenvalues.map(|eigenvalue| eigenvalue / (eigenvalue + penalty));
        let fitted = self.rescaled_targets(&shrinkage);
        let bias_leverage = 1.0 / example_count as f64;
        let leverages = (&self.squared_basis * &shrinkage).add_scalar(bias_leverage);
        DMatrix::from_fn(option_count, example_count, |option, example| {
            let target = self.targets[(example, option)];
            let residual = target - fitted[(example, option)];
            let residual_share = (1.0 - leverages[example]).max(MIN_RESIDUAL_SHARE);
            self.option_shares[option] + target - residual / residual_share
        })
    }

    /// How much of each example's input goes into each option's weights.
    fn dual_coefficients(&self, penalty: f64) -> DMatrix<f64> {
        let eigenvalues = &self.spectrum.eigenvalues;
        self.rescaled_targets(&eigenvalues.map(|eigenvalue| 1.0 / (eigenvalue + penalty)))
    }
}

/// A matrix's left singular vectors, and the squares of its singular values.
struct Spectrum {
    basis: DMatrix<f64>,
    eigenvalues: DVector<f64>,
}

impl Spectrum {
    /// Decomposes the smaller of the two Gram matrices.
    fn new(matrix: &DMatrix<f64>) -> Self {
        let is_wide = matrix.nrows() <= matrix.ncols();
        let gram = if is_wide {
            matrix * matrix.transpose()
        } else {
            matrix.transpose() * matrix
        };
        let eigen = gram.symmetric_eigen();
        let eigenvalues = eigen.eigenvalues.map(|eigenvalue| eigenvalue.max(0.0));
        if is_wide {
            let basis = eigen.eigenvectors;
            return Self { basis, eigenvalues };
        }
        // These eigenvectors are the right singular vectors, which the matrix maps to the left ones.
        let mut basis = matrix * eigen.eigenvectors;
        for (mut column, &eigenvalue) in basis.column_iter_mut().zip(&eigenvalues) {
            column *= if eigenvalue > MIN_EIGENVALUE {
                eigenvalue.sqrt().recip()
            } else {
                0.0
            };
        }
        Self { basis, eigenvalues }
    }
}

struct Calibrated {
    temperature: f64,
    loss: f64,
}

/// The temperature that gives `scores`, which have a column for each example, the lowest loss.
fn best_temperature(scores: &DMatrix<f64>, labels: &[usize]) -> Calibrated {
    let loss = |log_temperature| cross_entropy(scores, labels, log_temperature);
    let mut low = MIN_LOG_TEMPERATURE;
    let mut high = MAX_LOG_TEMPERATURE;
    // The loss has one minimum, so its slope says which half holds that.
    for _ in 0..BISECTION_STEPS {
        let middle = (low + high) / 2.0;
        if loss(middle + SLOPE_STEP) < loss(middle) {
            low = middle;
        } else {
            high = middle;
        }
    }
    Calibrated {
        temperature: low.exp(),
        loss: loss(low),
    }
}

fn cross_entropy(scores: &DMatrix<f64>, labels: &[usize], log_temperature: f64) -> f64 {
    // As in Platt scaling, the labels are smoothed a little, or a clean split would give certainty.
    let smoothing = 1.0 / (labels.len() + 1) as f64;
    let inverse_temperature = (-log_temperature).exp();
    let mut total = 0.0;
    for (scores, &label) in scores.as_slice().chunks(scores.nrows()).zip(labels) {
        let max = scores.iter().copied().fold(f64::MIN, f64::max);
        let sum: f64 = scores.iter().sum();
        let target = (1.0 - smoothing) * scores[label] + smoothing * sum / scores.len() as f64;
        let weight = |score: &f64| ((score - max) * inverse_temperature).exp();
        let sum_of_weights: f64 = scores.iter().map(weight).sum();
        total += sum_of_weights.ln() + (max - target) * inverse_temperature;
    }
    total / labels.len() as f64
}

#[cfg(test)]
mod tests {
    use furcate_core::random::Stream;

    use super::*;

    const OPTIONS: usize = 3;
    /// There are more examples than the first count of features, and fewer than the second.
    const EXAMPLES: usize = 45;
    const FEATURE_COUNTS: [usize; 2] = [5, 70];

    /// Noisy features, of which every third is raised by `signal`. The label says which third.
    struct Source {
        random: Stream,
        feature_count: usize,
        signal: f32,
    }

    impl Source {
        fn new(feature_count: usize, signal: f32) -> Self {
            Self {
                random: Stream::new(0),
                feature_count,
                signal,
            }
        }

        fn example(&mut self, label: usize) -> Vec<f32> {
            let mut features = Vec::new();
            for index in 0..self.feature_count {
                let noise = self.random.below(100) as f32 / 50.0;
                features.push(50.0 + noise + self.signal * f32::from(index % OPTIONS == label));
            }
            features
        }

        fn fit(&mut self) -> RidgeFit {
            let labels: Vec<usize> = (0..EXAMPLES).map(|index| index % OPTIONS).collect();
            let features: Vec<_> = labels.iter().map(|&label| self.example(label)).collect();
            fit(&features, &labels, OPTIONS)
        }
    }

    #[test]
    fn it_finds_a_signal_with_few_features_or_many() {
        for feature_count in FEATURE_COUNTS {
            let mut source = Source::new(feature_count, 3.0);
            let fit = source.fit();
            assert!(fit.loss < 0.2, "{feature_count}: {}", fit.loss);
            for label in 0..OPTIONS {
                let scores = fit.linear.scores(&source.example(label));
                assert!(scores[label] > scores[(label + 1) % OPTIONS] + 1.0);
            }
        }
    }

    /// If a left-out example leaked into its own score, noise would look learnable.
    #[test]
    fn it_is_unsure_of_noise_with_few_features_or_many() {
        for feature_count in FEATURE_COUNTS {
            let loss = Source::new(feature_count, 0.0).fit().loss;
            assert!(loss > 1.0, "{feature_count}: {loss}");
        }
    }
}
