use furcate_core::Result;
use furcate_kernels::{Kernels, Layout, Rows};

use super::attention::Attention;
use super::delta_net::DeltaNet;
use super::loader::{Loader, Storage};
use super::mlp::FeedForward;
use super::state::Memory;
use crate::config::{Config, MixerConfig, MlpConfig};

/// The output for the rows that were asked for, if any were, and the memory of each kept span.
pub(super) type Forwarded<K> = (Option<Rows<K>>, Vec<Memory<K>>);

/// The residual stream. Its last term waits, to be added in the same operation as the next norm.
pub(super) struct Residual<K: Kernels> {
    pub x: Rows<K>,
    pub term: Option<Rows<K>>,
}

/// What all layers of one pass share.
pub(super) struct Context<'a, K: Kernels> {
    pub kernels: &'a K,
    pub config: &'a Config,
    pub layout: &'a Layout,
    /// RoPE's cosines and sines, for each row.
    pub angles: [Rows<K>; 2],
}

impl<'a, K: Kernels> Context<'a, K> {
    pub fn new(kernels: &'a K, config: &'a Config, layout: &'a Layout) -> Self {
        let angles = config.rope.angles((0..layout.rows()).map(|row| layout.position(row)));
        let angles =
            angles.map(|values| kernels.upload(values, [layout.rows(), config.rope.pairs()]));
        Self { kernels, config, layout, angles }
    }

    pub fn norm(&self, x: Rows<K>, weight: &Rows<K>) -> Rows<K> {
        self.kernels.rms_norm(x, weight, self.config.epsilon)
    }

    /// The whole stream, and its norm.
    pub fn settle(
        &self,
        Residual { x, term }: Residual<K>,
        weight: &Rows<K>,
    ) -> (Rows<K>, Rows<K>) {
        match term {
            Some(term) => self.kernels.add_norm([term, x], weight, self.config.epsilon),
            None => (x.clone(), self.norm(x, weight)),
        }
    }

    /// The given rows of `x`, which has all of them.
    pub fn only(&self, x: Rows<K>, rows: &[usize]) -> Rows<K> {
        if rows.len() == self.layout.rows() { x } else { self.kernels.select(&x, rows) }
    }
}

pub(super) struct Layer<S: Storage> {
    mixer_norm: S::Values,
    mixer: Mixer<S>,
    mlp_norm: S::Values,
    mlp: FeedForward<S>,
}

enum Mixer<S: Storage> {
    Attention(Attention<S>),
    DeltaNet(DeltaNet<S>),
}

impl<S: Storage> Layer<S> {
    pub fn load(
        loader: &mut Loader<S>,
        name: &str,
        (mixer, mlp): &(MixerConfig, MlpConfig),
    ) -> Result<Self> {
        let hidden = loader.config().hidden;
        Ok(Self {
            mixer_norm: loader.norm(&format!("{name}.input_layernorm"), hidden)?,
            mixer: match mixer {
                MixerConfig::Attention => {
                    Mixer::Attention(Attention::load(loader, &format!("{name}.self_attn"))?)
                }
                MixerConfig::DeltaNet(net) => {
                    Mixer::DeltaNet(DeltaNet::load(loader, &format!("{name}.linear_attn"), net)?)
                }
            },
            mlp_norm: loader.norm(&format!("{name}.post_attention_layernorm"), hidden)?,
            mlp: FeedForward::load(loader, &format!("{name}.mlp"), mlp)?,
        })
    }
}

impl<K: Kernels> Layer<K> {
    pub fn forward(
        &self,
        context: &Context<K>,
        stream: Residual<K>,
        rows: &[usize],
        past: Vec<Memory<K>>,
    ) -> (Option<Residual<K>>, Vec<Memory<K>>) {
        let (x, normed) = context.settle(stream, &self.mixer_norm);
        let (mixed, kept) = match &self.mixer {
            Mixer::Attention(attention) => attention.forward(context, &normed, rows, past),
            Mixer::DeltaNet(net) => net.forward(context, &normed, rows, past),
        };
        let output = mixed.map(|mixed| {
            let stream = Residual { x: context.only(x, rows), term: Some(mixed) };
            let (x, normed) = context.settle(stream, &self.mlp_norm);
            Residual { x, term: Some(self.mlp.forward(context.kernels, &normed)) }
        });
        (output, kept)
    }
}
