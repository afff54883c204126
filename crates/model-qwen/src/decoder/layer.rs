use furcate_core::Result;
use furcate_kernels::{Kernels, List};

use super::attention::Attention;
use super::context::Context;
use super::delta_net::DeltaNet;
use super::loader::Loader;
use super::mlp::FeedForward;
use super::ngrams::NGrams;
use super::residual::{Inlet, Residual};
use super::state::Memory;
use super::storage::Storage;
use crate::config::{LayerConfig, MixerConfig};

pub(super) struct Layer<S: Storage> {
    ngrams: Option<NGrams<S>>,
    mixer_inlet: Inlet<S>,
    mixer: Mixer<S>,
    mlp_inlet: Inlet<S>,
    mlp: FeedForward<S>,
}

enum Mixer<S: Storage> {
    Attention(Attention<S>),
    DeltaNet(DeltaNet<S>),
}

/// The residual of the rows that were asked for, if any were, and the memory of each kept span.
type Passed<K> = (Option<Residual<K>>, List<Memory<K>>);

impl<S: Storage> Layer<S> {
    pub fn load(loader: &mut Loader<S>, name: &str, config: &LayerConfig) -> Result<Self> {
        let prefix = &format!("{name}.");
        let ngrams = config.ngrams.as_ref().map(|ngrams| {
            NGrams::load(
                loader,
                &format!("{name}.ple"),
                ngrams,
                config.stream_count(),
            )
        });
        Ok(Self {
            ngrams: ngrams.transpose()?,
            mixer_inlet: Inlet::load(
                loader,
                prefix,
                ["input_layernorm", "attn_hyper_connection"],
                config.streams,
            )?,
            mixer: match config.mixer {
                MixerConfig::Attention { has_rope, indexer } => Mixer::Attention(Attention::load(
                    loader,
                    &format!("{name}.self_attn"),
                    has_rope,
                    indexer,
                )?),
                MixerConfig::DeltaNet(net) => Mixer::DeltaNet(DeltaNet::load(
                    loader,
                    &format!("{name}.linear_attn"),
                    &net,
                )?),
            },
            mlp_inlet: Inlet::load(
                loader,
                prefix,
                ["post_attention_layernorm", "mlp_hyper_connection"],
                config.streams,
            )?,
            mlp: FeedForward::load(loader, &format!("{name}.mlp"), &config.mlp)?,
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
        if let Some((own, other)) = self.ngrams.as_mut().zip(other.ngrams.as_ref()) {
            own.pool = other.pool.clone();
        }
    }

    pub fn forward(
        &self,
        context: &Context<K>,
        mut residual: Residual<K>,
        rows: &[usize],
        mut past: List<Memory<K>>,
    ) -> Result<Passed<K>> {
        let (kernels, mut recent) = (context.kernels, Vec::new());
        if let Some(ngrams) = &self.ngrams {
            let streams;
            (streams, recent) = ngrams.add_to(context, residual.into_rows(kernels), &mut past)?;
            residual = Residual::new(streams);
        }
        let (residual, input) = self.mixer_inlet.read(context, residual);
        let (mixed, mut kept) = match &self.mixer {
            Mixer::Attention(attention) => attention.forward(context, &input, rows, past),
            Mixer::DeltaNet(net) => net.forward(context, &input, rows, past),
        };
        kept.iter_mut()
            .zip(recent)
            .for_each(|(memory, own)| memory.ngrams = own);
        let Some(mixed) = mixed else {
            return Ok((None, kept));
        };
        let (residual, input) = self
            .mlp_inlet
            .read(context, residual.only(context, rows).plus(kernels, mixed));
        Ok((
            Some(residual.plus(kernels, self.mlp.forward(kernels, &input)?)),
            kept,
        ))
    }
}
