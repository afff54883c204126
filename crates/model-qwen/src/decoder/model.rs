use std::sync::atomic::{AtomicU64, Ordering};

use furcate_core::{GpuUsage, Result};
use furcate_kernels::Kernels;

use super::loader::Loader;
use super::state::DecoderState;
use super::weights::Weights;
use crate::config::Config;
use crate::sources::Sources;

pub(crate) struct Decoder<K: Kernels> {
    /// Tells this model's states from another's.
    pub(super) id: u64,
    pub(super) kernels: K,
    pub(super) config: Config,
    pub(super) weights: Weights<K>,
    /// Holds the hidden rows of states and drafts.
    pub(super) pool: K::Pool,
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
