//! [`Decoder`]: a model's weights on one device. Its forward pass is in `forward`.

use std::iter::repeat_n;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use furcate_core::{Result, Token};
use furcate_kernels::{Kernels, List, Rows};

use super::adapters::RowAdapters;
use super::image_spans::ImageSpans;
use super::linear::Projector;
use super::load::Loader;
use super::state::{DecoderState, LayerState};
use super::tower::Encoder;
use super::weights::Weights;
use crate::config::Config;
use crate::device::open_cpu;
use crate::sources::Sources;

static NEXT_MODEL_ID: AtomicU64 = AtomicU64::new(0);

pub(crate) struct Decoder<K: Kernels> {
    /// Tells this model's states from another's.
    pub(super) id: u64,
    /// Models that are loaded together share them, because two thread pools that poll would fight for the cores.
    pub(super) kernels: Arc<K>,
    pub(super) config: Config,
    pub(super) weights: Weights<K>,
    pub(super) encoder: Option<Encoder<K>>,
    /// The number of the adapter that has no name, if there is one.
    pub default_adapter: Option<usize>,
    /// Holds the hidden rows of states and drafts.
    pub(super) pool: Arc<K::StatePool>,
}

/// Whether a draft model can go on from the states of the model that it drafts for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum StateSharing {
    /// It can, because it is a quantized copy of that model.
    Shared,
    Separate,
}

impl<K: Kernels> Decoder<K> {
    pub fn load(kernels: Arc<K>, sources: &Sources) -> Result<Self> {
        let mut experts_host = None;
        if let Some(host) = sources.experts_host {
            experts_host = Some(Arc::new(open_cpu(host.threads, host.options)?));
        }
        let weights = kernels.enter(|| {
            let mut loader = Loader::new(&*kernels, sources);
            loader.experts_host = experts_host;
            Weights::load(&mut loader)
        })?;
        Ok(Self {
            id: NEXT_MODEL_ID.fetch_add(1, Ordering::Relaxed),
            kernels,
            config: sources.config.clone(),
            weights,
            encoder: sources.vision.clone().map(Encoder::new),
            default_adapter: sources.default_adapter,
            pool: Arc::default(),
        })
    }

    /// Loads another model onto the same device.
    pub fn load_beside(&self, sources: &Sources, states: StateSharing) -> Result<Self> {
        let mut other = Self::load(self.kernels.clone(), sources)?;
        if states == StateSharing::Shared {
            other.id = self.id;
            other.pool = self.pool.clone();
            for (copy, original) in other.weights.layers.iter_mut().zip(&self.weights.layers) {
                copy.share_pools_of(original);
            }
        }
        Ok(other)
    }

    pub fn kernels(&self) -> &K {
        &self.kernels
    }

    pub fn shared_kernels(&self) -> Arc<K> {
        self.kernels.clone()
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    pub fn layer_count(&self) -> usize {
        self.config.layers.len()
    }

    /// How often its vision tower has run.
    pub fn encoded_tiles(&self) -> u64 {
        self.encoder.as_ref().map_or(0, Encoder::encoded_tiles)
    }

    pub fn has_mtp_head(&self) -> bool {
        self.weights.mtp_head.is_some()
    }

    pub fn empty_state(&self) -> DecoderState<K> {
        self.empty_state_with(self.default_adapter)
    }

    pub fn empty_state_with(&self, adapter: Option<usize>) -> DecoderState<K> {
        DecoderState {
            model_id: self.id,
            adapter,
            len: 0,
            images: ImageSpans::default(),
            has_only_kv_caches: self
                .config
                .layers
                .iter()
                .all(|layer| layer.mixer.has_only_kv_cache()),
            layers: self
                .weights
                .range
                .clone()
                .map(|_| LayerState::default())
                .collect(),
            mtp_layer: self.has_mtp_head().then(LayerState::default),
            last_hidden: None,
        }
    }

    /// Whether this model made the state.
    pub fn owns(&self, state: &DecoderState<K>) -> bool {
        state.model_id == self.id
    }

    /// Each token's embedding, repeated in `copies` successive rows.
    pub(super) fn embed_tokens(&self, tokens: &[Token], copies: usize) -> Rows<K> {
        let repeated: List<Token> = tokens
            .iter()
            .flat_map(|&token| repeat_n(token, copies))
            .collect();
        self.kernels.embed(self.weights.embedding(), &repeated)
    }

    /// What the LM head multiplies, from the final rows that states keep.
    pub(super) fn lm_head_input(&self, final_rows: Rows<K>, adapters: RowAdapters) -> Rows<K> {
        let projector = Projector::new(&*self.kernels, adapters);
        self.weights
            .final_norm
            .lm_head_input(&projector, final_rows, self.config.epsilon)
    }

    pub(super) fn logits(&self, hidden: &Rows<K>) -> Rows<K> {
        self.kernels
            .linear(&[(hidden, self.weights.lm_head())])
            .remove(0)
    }
}
