//! The residual stream, or Qwen4's several side by side, and how blocks read from it and add to it.

use furcate_core::Result;
use furcate_kernels::{Activation, Kernels, Rows};

use super::context::Context;
use super::linear::{LinearSpec, Projector};
use super::load::{Linear, Loader, Storage};
use crate::config::StreamsConfig;

pub(super) struct Residual<K: Kernels> {
    x: Rows<K>,
    /// With one stream, a block's output waits here, to be added in the same operation as the next norm.
    pending: Option<Rows<K>>,
    /// With several streams, how much of the current block's output each stream takes.
    write_gates: Option<Rows<K>>,
}

impl<K: Kernels> Residual<K> {
    pub fn new(x: Rows<K>) -> Self {
        Self {
            x,
            pending: None,
            write_gates: None,
        }
    }

    /// Adds a block's output.
    pub fn plus(self, kernels: &K, block_output: Rows<K>) -> Self {
        match &self.write_gates {
            Some(gates) => Self::new(kernels.add_to_streams(self.x, &block_output, gates)),
            None => Self {
                x: self.into_rows(kernels),
                pending: Some(block_output),
                write_gates: None,
            },
        }
    }

    /// Its values. Between two layers, they are all that the next layer needs.
    pub fn into_rows(self, kernels: &K) -> Rows<K> {
        match self.pending {
            Some(block_output) => kernels.add(block_output, self.x),
            None => self.x,
        }
    }

    /// Its values, and their RMSNorm.
    fn normed(self, kernels: &K, weight: &Rows<K>, epsilon: f32) -> (Rows<K>, Rows<K>) {
        match self.pending {
            Some(block_output) => kernels.add_norm(block_output, self.x, weight, epsilon),
            None => (self.x.clone(), kernels.rms_norm(self.x, weight, epsilon)),
        }
    }

    pub fn select(self, context: &Context<K>, rows: &[usize]) -> Self {
        let select = |x| context.select(x, rows);
        Self {
            x: select(self.x),
            pending: self.pending.map(select),
            write_gates: self.write_gates.map(select),
        }
    }
}

/// Makes the input of a block, or of the LM head, from the residual.
pub(super) enum PreNorm<S: Storage> {
    RmsNorm(S::Values),
    HyperConnection(HyperConnection<S>),
}

/// A gated mean of several normed streams.
pub(super) struct HyperConnection<S: Storage> {
    stream_count: usize,
    /// A row for each stream. The division by their count, which all that follows needs, is folded in.
    norm: S::Values,
    /// With `up`, a low-rank projection that gives the gates of the mean.
    down: Linear<S>,
    up: Linear<S>,
    /// Gives the gates on the block's output. The final one has none, because no block follows it.
    inject: Option<Linear<S>>,
}

/// What comes after a [`PreNorm`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum NormSite {
    Mixer,
    Mlp,
    LmHead,
}

impl NormSite {
    fn norm_module(self) -> &'static str {
        match self {
            Self::Mixer => "input_layernorm",
            Self::Mlp => "post_attention_layernorm",
            Self::LmHead => "norm",
        }
    }

    fn hyper_connection_module(self) -> &'static str {
        match self {
            Self::Mixer => "attn_hyper_connection",
            Self::Mlp => "mlp_hyper_connection",
            Self::LmHead => "hyper_connection_mixer",
        }
    }
}

impl<K: Kernels> PreNorm<K> {
    /// Returns the residual, ready to take the block's output, and the block's input.
    pub fn forward(
        &self,
        projector: &Projector<K>,
        residual: Residual<K>,
        epsilon: f32,
    ) -> (Residual<K>, Rows<K>) {
        let kernels = projector.kernels;
        match self {
            Self::RmsNorm(weight) => {
                let (x, normed) = residual.normed(kernels, weight, epsilon);
                (Residual::new(x), normed)
            }
            Self::HyperConnection(connection) => {
                let x = residual.into_rows(kernels);
                let (mixed, write_gates) = connection.forward(projector, x.clone(), epsilon);
                (
                    Residual {
                        x,
                        pending: None,
                        write_gates,
                    },
                    mixed,
                )
            }
        }
    }

    /// The form of the last layer's output that a state keeps and an MTP head reads: one stream after
    /// the final norm, or several streams as they are.
    pub fn final_rows(&self, kernels: &K, residual: Residual<K>, epsilon: f32) -> Rows<K> {
        match self {
            Self::RmsNorm(weight) => {
                let (_, normed) = residual.normed(kernels, weight, epsilon);
                normed
            }
            Self::HyperConnection(_) => residual.into_rows(kernels),
        }
    }

    /// What the LM head multiplies, from the [`final_rows`](Self::final_rows).
    pub fn lm_head_input(
        &self,
        projector: &Projector<K>,
        final_rows: Rows<K>,
        epsilon: f32,
    ) -> Rows<K> {
        match self {
            Self::RmsNorm(_) => final_rows,
            Self::HyperConnection(connection) => {
                let (mixed, _) = connection.forward(projector, final_rows, epsilon);
                mixed
            }
        }
    }
}

impl<K: Kernels> HyperConnection<K> {
    /// Returns the block's input, and the gates on its output.
    fn forward(
        &self,
        projector: &Projector<K>,
        streams: Rows<K>,
        epsilon: f32,
    ) -> (Rows<K>, Option<Rows<K>>) {
        let kernels = projector.kernels;
        let normed = kernels.rms_norm(streams, &self.norm, epsilon);
        let linears = [&self.down].into_iter().chain(&self.inject);
        let mut outputs = projector.project(&normed, linears).into_iter();
        let low_rank = outputs.next().expect("`down` has an output");
        let write_gates = outputs.next();
        // `sigmoid(x) * x` is SiLU.
        let activated = kernels.gate(Activation::Sigmoid, low_rank.clone(), low_rank);
        let read_gates = self.up.forward(projector, &activated);
        (
            kernels.sum_streams(&normed, &read_gates, self.stream_count),
            write_gates,
        )
    }
}

impl<S: Storage> PreNorm<S> {
    pub fn load(
        loader: &mut Loader<S>,
        prefix: &str,
        site: NormSite,
        streams: Option<StreamsConfig>,
    ) -> Result<Self> {
        let hidden_size = loader.config().hidden_size;
        let Some(StreamsConfig { count, rank }) = streams else {
            let module = format!("{prefix}{}", site.norm_module());
            return Ok(Self::RmsNorm(loader.norm(&module, hidden_size)?));
        };
        let name = format!("{prefix}{}", site.hyper_connection_module());
        let width = count * hidden_size;
        let mut norm = loader
            .reader
            .norm_weight(&format!("{name}.hc_norm"), width)?;
        for weight in &mut norm {
            *weight /= count as f32;
        }
        let norm = loader.store_values(norm, count);
        let mut linear =
            |part, outputs, inputs| loader.linear(&LinearSpec::new(&name, part, outputs, inputs));
        Ok(Self::HyperConnection(HyperConnection {
            stream_count: count,
            norm,
            down: linear("input_mix_weight_down", rank, width)?,
            up: linear("input_mix_weight_up", width, rank)?,
            inject: match site {
                NormSite::LmHead => None,
                _ => Some(linear("block_inject_weight", count, width)?),
            },
        }))
    }
}
