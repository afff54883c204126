//! The one decoder that every family is a variation of.

mod attention;
mod delta_net;
mod forward;
mod head;
mod layer;
mod linear;
mod loader;
mod mlp;
mod state;

use std::sync::atomic::{AtomicU64, Ordering};

use furcate_core::{GpuUsage, Result};
use furcate_kernels::Kernels;

pub(crate) use self::head::Draft;
use self::head::Head;
use self::layer::Layer;
pub(crate) use self::loader::Sources;
use self::loader::{Loader, Storage};
pub(crate) use self::state::DecoderState;
use crate::config::Config;

pub(crate) const EMBEDDING: &str = "embed_tokens.weight";

pub(crate) struct Decoder<K: Kernels> {
    /// Tells this model's states from another's.
    id: u64,
    kernels: K,
    config: Config,
    weights: Weights<K>,
    /// Holds the hidden rows of states and drafts.
    pool: K::Pool,
}

struct Weights<S: Storage> {
    embedding: S::Matrix,
    layers: Vec<Layer<S>>,
    norm: S::Values,
    /// `None` if the embedding serves.
    output: Option<S::Matrix>,
    draft_head: Option<Head<S>>,
}

impl<S: Storage> Weights<S> {
    fn load(loader: &mut Loader<S>) -> Result<Self> {
        let config = loader.config();
        let shape = [config.vocab_size, config.hidden];
        let layers = config.layers.iter().enumerate();
        let layers =
            layers.map(|(index, kinds)| Layer::load(loader, &format!("layers.{index}"), kinds));
        let layers = layers.collect::<Result<_>>()?;
        let embedding = loader.matrix(EMBEDDING, shape)?;
        let own = loader.has_own_output()?.then_some("lm_head.weight");
        let draft_head =
            loader.head().map(|head| Head::load(loader, own.unwrap_or(EMBEDDING), head));
        Ok(Self {
            layers,
            embedding,
            norm: loader.norm("norm", config.hidden)?,
            output: own.map(|name| loader.matrix(name, shape)).transpose()?,
            draft_head: draft_head.transpose()?,
        })
    }

    /// The projection onto the vocabulary.
    fn output(&self) -> &S::Matrix {
        self.output.as_ref().unwrap_or(&self.embedding)
    }
}

impl<K: Kernels> Decoder<K> {
    pub fn load(kernels: K, sources: &Sources) -> Result<Self> {
        static LOADED: AtomicU64 = AtomicU64::new(0);
        let weights = kernels.enter(|| Weights::load(&mut Loader::new(&kernels, sources)))?;
        let id = LOADED.fetch_add(1, Ordering::Relaxed);
        Ok(Self { id, kernels, config: sources.config.clone(), weights, pool: Default::default() })
    }

    pub fn empty_state(&self) -> DecoderState<K> {
        let layers = self.weights.layers.iter().map(|_| Default::default()).collect();
        let head = self.has_head().then(Default::default);
        DecoderState { model: self.id, len: 0, layers, head, hidden: None }
    }

    pub fn owns(&self, state: &DecoderState<K>) -> bool {
        state.model == self.id
    }

    pub fn owns_draft(&self, draft: &Draft<K>) -> bool {
        draft.model == self.id
    }

    pub fn gpu_usage(&self) -> Option<GpuUsage> {
        self.kernels.gpu_usage()
    }
}
