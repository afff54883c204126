use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use furcate_core::{GpuUsage, Result};
use furcate_kernels::Kernels;

use super::loader::Loader;
use super::state::DecoderState;
use super::weights::Weights;
use crate::config::{Config, LayerConfig, MixerConfig};
use crate::sources::Sources;

pub(crate) struct Decoder<K: Kernels> {
    /// Tells this model's states from another's.
    pub(super) id: u64,
    /// A draft model shares them, because two teams of polling threads would fight for the cores.
    pub(super) kernels: Arc<K>,
    pub(super) config: Config,
    pub(super) weights: Weights<K>,
    /// Holds the hidden rows of states and drafts.
    pub(super) pool: Arc<K::Pool>,
}

impl<K: Kernels> Decoder<K> {
    pub fn load(kernels: Arc<K>, sources: &Sources) -> Result<Self> {
        static LOADED: AtomicU64 = AtomicU64::new(0);
        let weights = kernels.enter(|| Weights::load(&mut Loader::new(&*kernels, sources)))?;
        let id = LOADED.fetch_add(1, Ordering::Relaxed);
        Ok(Self {
            id,
            kernels,
            config: sources.config.clone(),
            weights,
            pool: Default::default(),
        })
    }

    /// Another model on the same device. A copy of this one goes on from this one's states.
    pub fn load_beside(&self, sources: &Sources, is_copy: bool) -> Result<Self> {
        let mut other = Self::load(self.kernels.clone(), sources)?;
        if is_copy {
            (other.id, other.pool) = (self.id, self.pool.clone());
            let layers = other.weights.layers.iter_mut().zip(&self.weights.layers);
            layers.for_each(|(layer, own)| layer.share_pool(own));
        }
        Ok(other)
    }

    pub fn empty_state(&self) -> DecoderState<K> {
        let layers = self
            .weights
            .layers
            .iter()
            .map(|_| Default::default())
            .collect();
        let head = self.has_head().then(Default::default);
        let is_plain = |layer: &LayerConfig| {
            matches!(layer.mixer, MixerConfig::Attention { indexer: None, .. })
        };
        let can_be_cut = self.config.layers.iter().all(is_plain);
        DecoderState {
            model: self.id,
            len: 0,
            can_be_cut,
            layers,
            head,
            hidden: None,
        }
    }

    pub fn has_head(&self) -> bool {
        self.weights.mtp_head.is_some()
    }

    pub fn owns(&self, state: &DecoderState<K>) -> bool {
        state.model == self.id
    }

    pub fn limit_states(&self, bytes: usize) {
        self.kernels.limit_states(bytes);
    }

    pub fn gpu_usage(&self) -> Option<GpuUsage> {
        self.kernels.gpu_usage()
    }
}
