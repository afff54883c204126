//! Muon: each matrix moves along its momentum, with all singular values made alike. It needs fewer
//! examples than Adam, and here each example has to be generated first.

use burn_tensor::backend::Backend;

use super::head::Rows;

const MOMENTUM: f32 = 0.9;
const WEIGHT_DECAY: f32 = 0.03;
/// The step of a norm or a bias, as a share of the learning rate.
const VECTOR_RATE_SHARE: f32 = 0.2;
const NEWTON_SCHULZ_STEPS: usize = 5;

/// One weight tensor after a step.
pub(super) struct Update<B: Backend> {
    pub weight: Rows<B>,
    pub momentum: Rows<B>,
}

/// `momentum` is `None` in the first step.
pub(super) fn step<B: Backend>(
    weight: Rows<B>,
    momentum: Option<Rows<B>>,
    gradient: Rows<B>,
    learning_rate: f32,
) -> Update<B> {
    let momentum = match momentum {
        Some(previous) => gradient.clone() + previous * MOMENTUM,
        None => gradient.clone(),
    };
    // This is Nesterov's momentum.
    let direction = gradient + momentum.clone() * MOMENTUM;
    let [inputs, outputs] = weight.dims();
    if inputs == 1 {
        let weight = weight - direction.sign() * (learning_rate * VECTOR_RATE_SHARE);
        return Update { weight, momentum };
    }
    let change = if inputs > outputs {
        orthogonalise(direction.transpose()).transpose() * learning_rate
    } else {
        orthogonalise(direction) * (learning_rate * (outputs as f32 / inputs as f32).sqrt())
    };
    let weight = weight * (1.0 - learning_rate * WEIGHT_DECAY) - change;
    Update { weight, momentum }
}

/// The Newton-Schulz iteration on a wide matrix, with Keller Jordan's coefficients.
fn orthogonalise<B: Backend>(matrix: Rows<B>) -> Rows<B> {
    // The small term keeps a matrix of zeros from dividing by zero.
    let norm = (matrix.clone() * matrix.clone()).sum().sqrt() + 1e-12;
    let mut x = matrix / norm.unsqueeze();
    for _ in 0..NEWTON_SCHULZ_STEPS {
        let gram = x.clone().matmul(x.clone().transpose());
        let polynomial = gram.clone().matmul(gram.clone()) * 2.0315 - gram * 4.775;
        x = polynomial.matmul(x.clone()) + x * 3.4445;
    }
    x
}
