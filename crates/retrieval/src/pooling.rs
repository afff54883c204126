//! Makes one vector of a sequence's hidden states, as sentence-transformers does.

use furcate_core::named_enum;

named_enum! {
    /// How the hidden states of a text's tokens become one vector.
    pub enum PoolingMode {
        /// The last token's.
        #[default]
        Last = "last",
        /// Their mean.
        Mean = "mean",
        /// The first token's.
        Cls = "cls",
        /// The largest value in each dimension.
        Max = "max",
        /// Their mean, weighted by position.
        WeightedMean = "weighted-mean",
        /// Their sum, divided by the square root of their number.
        MeanSqrtLen = "mean-sqrt-len",
    }
}

/// The RMSNorm after a model's last layer. Hidden states are read before it.
#[derive(Clone, Debug)]
pub struct FinalNorm {
    /// One for each dimension.
    pub weight: Vec<f32>,
    /// What is added to the mean square.
    pub epsilon: f32,
}

/// How a [`PoolingJob`](crate::PoolingJob) pools.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Pooler {
    /// The results of several are joined, in this order.
    pub modes: Vec<PoolingMode>,
    #[doc(hidden)]
    pub final_norm: Option<FinalNorm>,
}

/// The pooling of one sequence, which takes its rows in order.
pub(crate) struct Pool {
    /// One for each mode. They are f64, so that a long text loses nothing to rounding.
    totals: Vec<Vec<f64>>,
    row_count: usize,
    position_sum: f64,
}

impl Pooler {
    pub(crate) fn new(mode: PoolingMode) -> Self {
        Self {
            modes: vec![mode],
            final_norm: None,
        }
    }

    pub(crate) fn reads_only_last_row(&self) -> bool {
        self.modes == [PoolingMode::Last]
    }

    /// A hidden state as the model gives it after its final norm.
    pub(crate) fn normed(&self, row: &[f32]) -> Vec<f32> {
        let Some(norm) = &self.final_norm else {
            return row.to_vec();
        };
        let mean_square = dot(row, row) / row.len() as f64;
        let scale = (mean_square + f64::from(norm.epsilon)).sqrt().recip() as f32;
        let factors = row.iter().zip(&norm.weight);
        factors
            .map(|(value, weight)| value * scale * weight)
            .collect()
    }
}

impl Pool {
    pub fn new(pooler: &Pooler, width: usize) -> Self {
        Self {
            totals: vec![vec![0.0; width]; pooler.modes.len()],
            row_count: 0,
            position_sum: 0.0,
        }
    }

    /// Takes the hidden state of the token at `position`, which counts from 0.
    pub fn add(&mut self, pooler: &Pooler, position: usize, row: &[f32]) {
        let row = pooler.normed(row);
        let is_first = self.row_count == 0;
        let weight = (position + 1) as f64;
        for (mode, totals) in pooler.modes.iter().zip(&mut self.totals) {
            for (total, &value) in totals.iter_mut().zip(&row) {
                let value = f64::from(value);
                *total = match mode {
                    PoolingMode::Mean | PoolingMode::MeanSqrtLen => *total + value,
                    PoolingMode::WeightedMean => *total + weight * value,
                    PoolingMode::Last => value,
                    PoolingMode::Cls | PoolingMode::Max if is_first => value,
                    PoolingMode::Cls => *total,
                    PoolingMode::Max => total.max(value),
                };
            }
        }
        self.row_count += 1;
        self.position_sum += weight;
    }

    pub fn finish(self, pooler: &Pooler) -> Vec<f32> {
        let mut vector = Vec::new();
        for (mode, totals) in pooler.modes.iter().zip(self.totals) {
            let divisor = match mode {
                PoolingMode::Mean => self.row_count as f64,
                PoolingMode::MeanSqrtLen => (self.row_count as f64).sqrt(),
                PoolingMode::WeightedMean => self.position_sum,
                PoolingMode::Last | PoolingMode::Cls | PoolingMode::Max => 1.0,
            };
            vector.extend(totals.into_iter().map(|total| (total / divisor) as f32));
        }
        vector
    }
}

/// The products are added in order, so the result is the same on every machine.
pub(crate) fn dot(a: &[f32], b: &[f32]) -> f64 {
    let products = a.iter().zip(b).map(|(&a, &b)| f64::from(a) * f64::from(b));
    products.sum()
}
