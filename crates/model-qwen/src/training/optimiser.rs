//! Muon: each matrix moves along its momentum, with all singular values made alike. It needs fewer
//! examples than Adam, and here each example has to be generated first.

use burn_tensor::backend::Backend;

use super::block::Rows;

const MOMENTUM: f32 = 0.9;
const DECAY: f32 = 0.03;
/// The step of a norm or a bias, as a share of the rate.
const VECTOR_SHARE: f32 = 0.2;

/// The new weight and the new momentum.
pub(super) fn step<B: Backend>(
    weight: Rows<B>,
    momentum: Option<Rows<B>>,
    gradient: Rows<B>,
    rate: f32,
) -> [Rows<B>; 2] {
    let momentum = momentum
        .into_iter()
        .fold(gradient.clone(), |sum, old| sum + old * MOMENTUM);
    let (ahead, [inputs, outputs]) = (gradient + momentum.clone() * MOMENTUM, weight.dims());
    let weight = match inputs {
        1 => weight - ahead.sign() * (rate * VECTOR_SHARE),
        _ if inputs > outputs => {
            weight * (1.0 - rate * DECAY) - orthogonalise(ahead.transpose()).transpose() * rate
        }
        _ => {
            weight * (1.0 - rate * DECAY)
                - orthogonalise(ahead) * (rate * (outputs as f32 / inputs as f32).sqrt())
        }
    };
    [weight, momentum]
}

/// Five steps of Newton and Schulz's iteration on a wide matrix, with Keller Jordan's coefficients.
fn orthogonalise<B: Backend>(x: Rows<B>) -> Rows<B> {
    let length = (x.clone() * x.clone()).sum().sqrt() + 1e-12;
    (0..5).fold(x / length.unsqueeze(), |x, _| {
        let gram = x.clone().matmul(x.clone().transpose());
        let polynomial = gram.clone().matmul(gram.clone()) * 2.0315 - gram * 4.775;
        polynomial.matmul(x.clone()) + x * 3.4445
    })
}
