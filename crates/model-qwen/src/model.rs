//! [`Qwen`], the loaded model. It hides which back end its decoder runs on, so that callers pick a
//! device by value and never see a Burn type.

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use furcate_checkpoint::settings::unsupported;
use furcate_core::{
    AnyState, DraftModel, Error, Forest, GpuUsage, Model, ModelInfo, Output, Read, Reading, Result,
    StateCodec, StateReader, Token, Tokenizer,
};

use crate::any_decoder::{AnyDecoder, LocalDecoder, QwenDraft};
use crate::decoder::StateSharing;
use crate::device::catch_device_failure;
use crate::pipeline::Pipeline;
use crate::sources::Sources;
use crate::state_key::{StateKey, sample_of_arithmetic};

/// A loaded model. [`Checkpoint::load`](crate::Checkpoint::load) makes one.
///
/// Its states can be cut back to a prefix, unless it has recurrent layers, an indexer or an MTP head.
pub struct Qwen {
    info: ModelInfo,
    runner: Runner,
    /// The number of the adapter that its empty state has, and so every state that follows from that.
    adapter: Option<usize>,
    /// A draft model has none, and so no codec. Nor has a model in stages.
    key: Option<Arc<StateKey>>,
    whole_key: OnceLock<Result<String>>,
}

#[derive(Clone)]
pub(crate) enum Runner {
    Whole(Arc<dyn LocalDecoder>),
    Staged(Arc<Pipeline>),
}

impl Runner {
    fn decoder(&self) -> &dyn AnyDecoder {
        match self {
            Self::Whole(decoder) => &**decoder,
            Self::Staged(pipeline) => &**pipeline,
        }
    }
}

impl Qwen {
    pub(crate) fn new(info: ModelInfo, runner: Runner, key: Option<StateKey>) -> Self {
        Self {
            info,
            adapter: runner.decoder().default_adapter(),
            runner,
            key: key.map(Arc::new),
            whole_key: OnceLock::new(),
        }
    }

    fn decoder(&self) -> &dyn AnyDecoder {
        self.runner.decoder()
    }

    /// Its decoder, unless it runs in stages, for which `purpose` is not supported.
    fn whole(&self, purpose: &str) -> Result<&dyn LocalDecoder> {
        match &self.runner {
            Runner::Whole(decoder) => Ok(&**decoder),
            Runner::Staged(_) => Err(unsupported(
                format_args!("{purpose} for a model in stages"),
                "run it on one device",
            )),
        }
    }

    fn local(&self) -> Option<&dyn LocalDecoder> {
        self.whole("this").ok()
    }

    fn stored_by(&self) -> &dyn LocalDecoder {
        self.local()
            .expect("only a model with a key is handed out as a codec")
    }

    fn pipeline(&self) -> Option<&Pipeline> {
        match &self.runner {
            Runner::Whole(_) => None,
            Runner::Staged(pipeline) => Some(pipeline),
        }
    }

    /// How many stages it runs in. As many passes can be in flight at once.
    #[doc(hidden)]
    pub fn stage_count(&self) -> usize {
        self.pipeline().map_or(1, Pipeline::stage_count)
    }

    /// If it runs in stages, how much memory they have free for states.
    #[doc(hidden)]
    pub fn free_memory_of_stages(&self) -> Option<usize> {
        self.pipeline()?.free_memory()
    }

    /// How many states and drafts each of its stages holds.
    #[doc(hidden)]
    pub fn states_on_stages(&self) -> Result<Vec<usize>> {
        let reports = self.pipeline().map(Pipeline::reports).transpose()?;
        let reports = reports.unwrap_or_default();
        Ok(reports.iter().map(|report| report.held_count).collect())
    }

    /// Loads another model onto this one's device and threads.
    pub(crate) fn load_another(
        &self,
        sources: &Sources,
        info: ModelInfo,
        tokenizer: &Tokenizer,
        key: StateKey,
    ) -> Result<Self> {
        let decoder = self
            .whole("a second model")?
            .load_another(sources, &info, tokenizer)?;
        Ok(Self::new(info, Runner::Whole(decoder), Some(key)))
    }

    /// The same for a model that drafts for this one.
    pub(crate) fn load_draft_model(
        &self,
        sources: &Sources,
        info: ModelInfo,
        states: StateSharing,
    ) -> Result<Self> {
        let decoder = self
            .whole("a quantized copy as the drafter")?
            .load_draft_model(sources, states)?;
        Ok(Self::new(info, Runner::Whole(decoder), None))
    }

    pub(crate) fn with_adapter(&self, adapter: Option<usize>) -> Self {
        Self {
            info: self.info.clone(),
            runner: self.runner.clone(),
            adapter,
            key: self.key.clone(),
            whole_key: OnceLock::new(),
        }
    }

    /// Keeps the pools in which a GPU holds states within `bytes`, as long as the states fit in that.
    #[doc(hidden)]
    pub fn limit_states(&self, bytes: usize) {
        if let Some(decoder) = self.local() {
            decoder.limit_states(bytes);
        }
    }

    /// Whether it has an LM head. A decision model, an embedder or a reranker may not.
    #[doc(hidden)]
    pub fn predicts_tokens(&self) -> bool {
        !self.decoder().config().lacks_lm_head
    }

    /// If it has an indexer, the length of a sequence from which on that drops positions.
    #[doc(hidden)]
    pub fn dense_positions(&self) -> Option<usize> {
        let sparsity = self.decoder().config().indexer?.sparsity;
        Some((sparsity.budget + 1) * sparsity.group)
    }

    /// How many tiles of images its vision tower has encoded.
    #[doc(hidden)]
    pub fn encoded_tiles(&self) -> u64 {
        self.local().map_or(0, LocalDecoder::encoded_tiles)
    }

    /// What its GPU has done for it. `None` on the CPU, and in stages.
    pub fn gpu_usage(&self) -> Option<GpuUsage> {
        self.local()?.gpu_usage()
    }
}

impl Model for Qwen {
    type State = AnyState;

    fn info(&self) -> &ModelInfo {
        &self.info
    }

    fn empty_state(&self) -> AnyState {
        self.decoder().empty_state(self.adapter)
    }

    fn forward(&self, forest: Forest<AnyState>) -> Result<Output<AnyState>> {
        self.forward_partial(forest)?.whole()
    }

    fn forward_partial(&self, forest: Forest<AnyState>) -> Result<Output<AnyState>> {
        let pass = forest.flatten(&self.info)?;
        catch_device_failure(|| self.decoder().forward(pass))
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
            let name = self.stored_by().arithmetic_name();
            Ok(format!(
                "{files}, {name}, sample {}",
                sample_of_arithmetic(self)?
            ))
        };
        self.whole_key.get_or_init(compute).clone()
    }

    fn runs_suffice(&self) -> bool {
        self.stored_by().can_cut_back()
    }

    fn write_run(&self, state: &AnyState, positions: Range<usize>) -> Result<Vec<u8>> {
        catch_device_failure(|| {
            self.stored_by()
                .write_state(state, positions.start, Some(positions.end))
        })
    }

    fn write_end(&self, state: &AnyState, from: usize) -> Result<Vec<u8>> {
        catch_device_failure(|| self.stored_by().write_state(state, from, None))
    }

    fn reader(&self) -> Box<dyn StateReader<AnyState> + '_> {
        self.stored_by().reader(self.adapter)
    }
}

impl DraftModel for Qwen {
    type Draft = QwenDraft;

    fn has_head(&self) -> bool {
        self.decoder().has_mtp_head()
    }

    fn start_draft(&self, state: &AnyState, tokens: &[Token], history: bool) -> Result<QwenDraft> {
        catch_device_failure(|| self.decoder().start_draft(state, tokens, history))
    }

    fn fork_draft(&self, draft: &QwenDraft) -> Option<QwenDraft> {
        self.decoder().fork_draft(draft)
    }

    fn draft(&self, steps: Vec<(QwenDraft, Token, Read)>) -> Result<Vec<(QwenDraft, Reading)>> {
        if steps.is_empty() {
            return Ok(Vec::new());
        }
        for (_, token, read) in &steps {
            self.info.check_tokens([*token])?;
            read.check(&self.info)?;
        }
        catch_device_failure(|| self.decoder().draft(steps))
    }
}

impl fmt::Debug for Qwen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Qwen")
            .field("info", &self.info)
            .finish_non_exhaustive()
    }
}
