use furcate_core::Result;
use furcate_kernels::Kernels;

use super::attention::Attention;
use super::context::{Context, Residual};
use super::delta_net::DeltaNet;
use super::loader::Loader;
use super::mlp::FeedForward;
use super::state::Memory;
use super::storage::Storage;
use crate::config::{MixerConfig, MlpConfig};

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
                MixerConfig::Attention { has_rope } => Mixer::Attention(Attention::load(
                    loader,
                    &format!("{name}.self_attn"),
                    *has_rope,
                )?),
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
    /// Keeps its memory where the same layer of another copy of the model does.
    pub fn share_pool(&mut self, other: &Self) {
        match (&mut self.mixer, &other.mixer) {
            (Mixer::Attention(own), Mixer::Attention(other)) => own.pool = other.pool.clone(),
            (Mixer::DeltaNet(own), Mixer::DeltaNet(other)) => own.pool = other.pool.clone(),
            _ => unreachable!("both come from one config"),
        }
    }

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
