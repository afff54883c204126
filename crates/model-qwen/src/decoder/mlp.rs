//! The SwiGLU MLP: `down(silu(gate(x)) * up(x))`.

use furcate_core::Result;
use furcate_kernels::{Activation, Kernels, Rows};

use super::linear::{LinearSpec, Matmuls, Projection, Projector, into_array};
use super::load::{Loader, Storage};

/// `M` is one matrix, or one for each expert.
pub(super) struct Mlp<M> {
    pub gate: Projection<M>,
    pub up: Projection<M>,
    pub down: Projection<M>,
}

impl<M> Mlp<M> {
    pub fn forward<K: Kernels<Weights = M>>(
        &self,
        projector: &Projector<K>,
        x: &Rows<K>,
    ) -> Rows<K> {
        self.forward_with(projector, &|matmuls| projector.kernels.linear(matmuls), x)
    }

    /// As [`forward`](Self::forward), for any type of matrix.
    pub fn forward_with<K: Kernels>(
        &self,
        projector: &Projector<K>,
        matmuls: Matmuls<K, M>,
        x: &Rows<K>,
    ) -> Rows<K> {
        let [gate, up] = into_array(projector.project_with(matmuls, x, &[&self.gate, &self.up]));
        let gated = projector.kernels.gate(Activation::Silu, gate, up);
        projector
            .project_with(matmuls, &gated, &[&self.down])
            .remove(0)
    }

    pub fn load<S: Storage<Matrix = M>>(
        loader: &mut Loader<S>,
        name: &str,
        width: usize,
    ) -> Result<Self> {
        let config = loader.config();
        let mut linear = |part, outputs, inputs| {
            loader.linear(&LinearSpec::new(name, part, outputs, inputs).with_bias(config.mlp_bias))
        };
        Ok(Self {
            gate: linear("gate_proj", width, config.hidden_size)?,
            up: linear("up_proj", width, config.hidden_size)?,
            down: linear("down_proj", config.hidden_size, width)?,
        })
    }
}
