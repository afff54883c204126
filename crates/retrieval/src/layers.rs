//! What an embedder does to a vector after pooling.

use crate::pooling::dot;

/// A vector that is shorter than this is not scaled up to unit length.
const MIN_NORM: f64 = 1e-12;

/// One step after pooling.
#[derive(Clone, Debug)]
pub enum Layer {
    /// A linear layer.
    Dense(Dense),
    /// Scales to unit length.
    Normalize,
}

/// The weights of a linear layer.
#[derive(Clone, Debug)]
pub struct Dense {
    /// A row for each output.
    pub weights: Vec<f32>,
    /// One for each output.
    pub biases: Vec<f32>,
    /// Whether `tanh` follows.
    pub has_tanh: bool,
}

impl Layer {
    pub(crate) fn apply(&self, vector: Vec<f32>) -> Vec<f32> {
        match self {
            Self::Dense(dense) => dense.apply(&vector),
            Self::Normalize => normalized(vector),
        }
    }

    pub(crate) fn output_width(&self, input_width: usize) -> usize {
        match self {
            Self::Dense(dense) => dense.biases.len(),
            Self::Normalize => input_width,
        }
    }
}

impl Dense {
    fn apply(&self, vector: &[f32]) -> Vec<f32> {
        let mut outputs = Vec::with_capacity(self.biases.len());
        for (row, &bias) in self.weights.chunks(vector.len()).zip(&self.biases) {
            let sum = dot(row, vector) + f64::from(bias);
            outputs.push(if self.has_tanh { libm::tanh(sum) } else { sum } as f32);
        }
        outputs
    }
}

pub(crate) fn normalized(mut vector: Vec<f32>) -> Vec<f32> {
    let norm = dot(&vector, &vector).sqrt().max(MIN_NORM);
    for value in &mut vector {
        *value = (f64::from(*value) / norm) as f32;
    }
    vector
}
