//! One layer: a token mixer and then an MLP, each with a norm before it and a residual around it.

use furcate_core::Result;
use furcate_kernels::{Kernels, List};

use super::attention::Attention;
use super::context::Context;
use super::delta_net::DeltaNet;
use super::load::{Loader, Storage};
use super::mlp::Mlp;
use super::moe::MixtureOfExperts;
use super::ngrams::NGrams;
use super::residual::{NormSite, PreNorm, Residual};
use super::state::LayerState;
use crate::config::{LayerConfig, MixerConfig, MlpConfig};

pub(super) struct Layer<S: Storage> {
    ngrams: Option<NGrams<S>>,
    mixer_norm: PreNorm<S>,
    mixer: Mixer<S>,
    mlp_norm: PreNorm<S>,
    mlp: FeedForward<S>,
}

enum Mixer<S: Storage> {
    Attention(Attention<S>),
    DeltaNet(DeltaNet<S>),
}

enum FeedForward<S: Storage> {
    Dense(Mlp<S::Matrix>),
    Experts(Box<MixtureOfExperts<S>>),
}

pub(super) struct LayerOutput<K: Kernels> {
    /// The residual of the rows that were asked for, if any were.
    pub residual: Option<Residual<K>>,
    /// The layer's state at the end of each kept span.
    pub kept: List<LayerState<K>>,
}

impl<K: Kernels> Layer<K> {
    /// `residual` has all rows of the pass, and the result only `output_rows`. `past` is the layer's
    /// state at each root.
    pub fn forward(
        &self,
        context: &Context<K>,
        mut residual: Residual<K>,
        output_rows: &[usize],
        mut past: List<LayerState<K>>,
    ) -> Result<LayerOutput<K>> {
        let kernels = context.kernels;
        let epsilon = context.config.epsilon;

        let mut kept_ngrams = Vec::new();
        if let Some(ngrams) = &self.ngrams {
            let output = ngrams.forward(context, residual.into_rows(kernels), &mut past)?;
            residual = Residual::new(output.streams);
            kept_ngrams = output.kept;
        }

        // x += mixer(norm(x))
        let (residual, normed) = self
            .mixer_norm
            .forward(&context.projector, residual, epsilon);
        let mixer_output = match &self.mixer {
            Mixer::Attention(attention) => attention.forward(context, &normed, output_rows, past),
            Mixer::DeltaNet(delta_net) => delta_net.forward(context, &normed, output_rows, past),
        };
        let mut kept = mixer_output.kept;
        for (state, ngrams) in kept.iter_mut().zip(kept_ngrams) {
            state.ngrams = ngrams;
        }
        let Some(mixed) = mixer_output.rows else {
            return Ok(LayerOutput {
                residual: None,
                kept,
            });
        };
        let residual = residual.select(context, output_rows).plus(kernels, mixed);

        // x += mlp(norm(x))
        let projector = context.projector_of(output_rows);
        let (residual, normed) = self.mlp_norm.forward(&projector, residual, epsilon);
        let mlp_output = match &self.mlp {
            FeedForward::Dense(mlp) => mlp.forward(&projector, &normed),
            FeedForward::Experts(experts) => experts.forward(&projector, &normed)?,
        };
        let residual = residual.plus(kernels, mlp_output);
        Ok(LayerOutput {
            residual: Some(residual),
            kept,
        })
    }

    pub fn mixer_pool(&self) -> &K::StatePool {
        match &self.mixer {
            Mixer::Attention(attention) => &attention.pool,
            Mixer::DeltaNet(delta_net) => &delta_net.pool,
        }
    }

    pub fn ngram_pool(&self) -> Option<&K::StatePool> {
        Some(&self.ngrams.as_ref()?.pool)
    }

    /// The positions in a group of its indexer, if it has one.
    pub fn indexer_group(&self) -> Option<usize> {
        match &self.mixer {
            Mixer::Attention(attention) => Some(attention.indexer.as_ref()?.sparsity.group),
            Mixer::DeltaNet(_) => None,
        }
    }

    /// Keeps its states in the pools of the same layer of another copy of the model.
    pub fn share_pools_of(&mut self, original: &Self) {
        match (&mut self.mixer, &original.mixer) {
            (Mixer::Attention(copy), Mixer::Attention(original)) => {
                copy.pool = original.pool.clone()
            }
            (Mixer::DeltaNet(copy), Mixer::DeltaNet(original)) => copy.pool = original.pool.clone(),
            _ => unreachable!("both come from one config"),
        }
        if let (Some(copy), Some(original)) = (&mut self.ngrams, &original.ngrams) {
            copy.pool = original.pool.clone();
        }
    }
}

impl<S: Storage> Layer<S> {
    /// `prefix` is the start of its tensors' names, such as `layers.3.`.
    pub fn load(loader: &mut Loader<S>, prefix: &str, config: &LayerConfig) -> Result<Self> {
        let ngrams = match &config.ngrams {
            Some(ngrams) => Some(NGrams::load(
                loader,
                &format!("{prefix}ple"),
                ngrams,
                config.stream_count(),
            )?),
            None => None,
        };
        let mixer_norm = PreNorm::load(loader, prefix, NormSite::Mixer, config.streams)?;
        let mixer = match &config.mixer {
            MixerConfig::Attention(attention) => Mixer::Attention(Attention::load(
                loader,
                &format!("{prefix}self_attn"),
                attention,
            )?),
            MixerConfig::DeltaNet(delta_net) => Mixer::DeltaNet(DeltaNet::load(
                loader,
                &format!("{prefix}linear_attn"),
                delta_net,
            )?),
        };
        let mlp_norm = PreNorm::load(loader, prefix, NormSite::Mlp, config.streams)?;
        let mlp_name = format!("{prefix}mlp");
        let mlp = match config.mlp {
            MlpConfig::Dense { width } => FeedForward::Dense(Mlp::load(loader, &mlp_name, width)?),
            MlpConfig::Experts(experts) => FeedForward::Experts(Box::new(MixtureOfExperts::load(
                loader, &mlp_name, experts,
            )?)),
        };
        Ok(Self {
            ngrams,
            mixer_norm,
            mixer,
            mlp_norm,
            mlp,
        })
    }
}
