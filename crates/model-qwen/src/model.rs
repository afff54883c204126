//! [`Qwen`], the loaded model. It hides which back end its decoder runs on, so that callers pick a
//! device by value and never see a Burn type.

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use furcate_core::{
    AnyState, DraftModel, Error, Forest, GpuUsage, Model, ModelInfo, Output, Read, Reading, Result,
    StateCodec, StateReader, Token, Tokenizer,
};

use crate::any_decoder::{AnyDecoder, QwenDraft, load_decoder};
use crate::decoder::StateSharing;
use crate::device::{Backend, catch_device_failure, with_kernels};
use crate::sources::Sources;
use crate::state_key::{StateKey, sample_of_arithmetic};

/// A loaded model. [`Checkpoint::load`](crate::Checkpoint::load) makes one.
///
/// Its states can be cut back to a prefix, unless it has recurrent layers, an indexer or an MTP head.
pub struct Qwen {
    info: ModelInfo,
    decoder: Arc<dyn AnyDecoder>,
    /// The number of the adapter that its empty state has, and so every state that follows from that.
    adapter: Option<usize>,
    /// A draft model has none, and so no codec.
    key: Option<Arc<StateKey>>,
    whole_key: OnceLock<Result<String>>,
}

impl Qwen {
    pub(crate) fn load(
        backend: Backend,
        sources: &Sources,
        info: ModelInfo,
        tokenizer: &Tokenizer,
        key: StateKey,
    ) -> Result<Self> {
        let decoder = with_kernels!(backend, kernels => {
            load_decoder(Arc::new(kernels), sources, &info, tokenizer)
        })?;
        Ok(Self::new(info, decoder, Some(key)))
    }

    fn new(info: ModelInfo, decoder: Arc<dyn AnyDecoder>, key: Option<StateKey>) -> Self {
        Self {
            info,
            adapter: decoder.default_adapter(),
            decoder,
            key: key.map(Arc::new),
            whole_key: OnceLock::new(),
        }
    }

    /// Loads another model onto this one's device and threads.
    pub(crate) fn load_another(
        &self,
        sources: &Sources,
        info: ModelInfo,
        tokenizer: &Tokenizer,
        key: StateKey,
    ) -> Result<Self> {
        let decoder = self.decoder.load_another(sources, &info, tokenizer)?;
        Ok(Self::new(info, decoder, Some(key)))
    }

    /// The same for a model that drafts for this one.
    pub(crate) fn load_draft_model(
        &self,
        sources: &Sources,
        info: ModelInfo,
        states: StateSharing,
    ) -> Result<Self> {
        let decoder = self.decoder.load_draft_model(sources, states)?;
        Ok(Self::new(info, decoder, None))
    }

    pub(crate) fn with_adapter(&self, adapter: Option<usize>) -> Self {
        Self {
            info: self.info.clone(),
            decoder: self.decoder.clone(),
            adapter,
            key: self.key.clone(),
            whole_key: OnceLock::new(),
        }
    }

    /// Keeps the pools in which a GPU holds states within `bytes`, as long as the states fit in that.
    #[doc(hidden)]
    pub fn limit_states(&self, bytes: usize) {
        self.decoder.limit_states(bytes);
    }

    /// Whether it has an LM head. A decision model, an embedder or a reranker may not.
    #[doc(hidden)]
    pub fn predicts_tokens(&self) -> bool {
        !self.decoder.config().lacks_lm_head
    }

    /// If it has an indexer, the length of a sequence from which on that drops positions.
    #[doc(hidden)]
    pub fn dense_positions(&self) -> Option<usize> {
        let sparsity = self.decoder.config().indexer?.sparsity;
        Some((sparsity.budget + 1) * sparsity.group)
    }

    /// How many tiles of images its vision tower has encoded.
    #[doc(hidden)]
    pub fn encoded_tiles(&self) -> u64 {
        self.decoder.encoded_tiles()
    }

    /// What its GPU has done for it. `None` on the CPU.
    pub fn gpu_usage(&self) -> Option<GpuUsage> {
        self.decoder.gpu_usage()
    }
}

impl Model for Qwen {
    type State = AnyState;

    fn info(&self) -> &ModelInfo {
        &self.info
    }

    fn empty_state(&self) -> AnyState {
        self.decoder.empty_state(self.adapter)
    }

    fn forward(&self, forest: Forest<AnyState>) -> Result<Output<AnyState>> {
        self.forward_partial(forest)?.whole()
    }

    fn forward_partial(&self, forest: Forest<AnyState>) -> Result<Output<AnyState>> {
        let pass = forest.flatten(&self.info)?;
        catch_device_failure(|| self.decoder.forward(pass))
    }

    fn codec(&self) -> Option<&dyn StateCodec<AnyState>> {
        self.key.as_ref().map(|_| self as &dyn StateCodec<AnyState>)
    }
}

impl StateCodec<AnyState> for Qwen {
    fn key(&self) -> Result<String> {
        let no_key = || Error::input("a draft model's states cannot be stored");
        let compute = || {
            let files = self
                .key
                .as_ref()
                .ok_or_else(no_key)?
                .describe(self.adapter)?;
            let name = self.decoder.arithmetic_name();
            Ok(format!(
                "{files}, {name}, sample {}",
                sample_of_arithmetic(self)?
            ))
        };
        self.whole_key.get_or_init(compute).clone()
    }

    fn runs_suffice(&self) -> bool {
        self.decoder.can_cut_back()
    }

    fn write_run(&self, state: &AnyState, positions: Range<usize>) -> Result<Vec<u8>> {
        catch_device_failure(|| {
            self.decoder
                .write_state(state, positions.start, Some(positions.end))
        })
    }

    fn write_end(&self, state: &AnyState, from: usize) -> Result<Vec<u8>> {
        catch_device_failure(|| self.decoder.write_state(state, from, None))
    }

    fn reader(&self) -> Box<dyn StateReader<AnyState> + '_> {
        self.decoder.reader(self.adapter)
    }
}

impl DraftModel for Qwen {
    type Draft = QwenDraft;

    fn has_head(&self) -> bool {
        self.decoder.has_mtp_head()
    }

    fn start_draft(&self, state: &AnyState, tokens: &[Token], history: bool) -> Result<QwenDraft> {
        catch_device_failure(|| self.decoder.start_draft(state, tokens, history))
    }

    fn fork_draft(&self, draft: &QwenDraft) -> Option<QwenDraft> {
        self.decoder.fork_draft(draft)
    }

    fn draft(&self, steps: Vec<(QwenDraft, Token, Read)>) -> Result<Vec<(QwenDraft, Reading)>> {
        if steps.is_empty() {
            return Ok(Vec::new());
        }
        for (_, token, read) in &steps {
            self.info.check_tokens([*token])?;
            read.check(&self.info)?;
        }
        catch_device_failure(|| self.decoder.draft(steps))
    }
}

impl fmt::Debug for Qwen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Qwen")
            .field("info", &self.info)
            .finish_non_exhaustive()
    }
}
