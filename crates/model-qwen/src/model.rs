//! [`Qwen`], the loaded model. It hides which back end its decoder runs on, so that callers pick a
//! device by value and never see a Burn type.

use std::any::Any;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use furcate_checkpoint::settings::unsupported;
use furcate_core::pass::Pass;
use furcate_core::{
    AnyState, DraftModel, Error, ErrorDetail, ErrorKind, Forest, GpuUsage, Model, ModelInfo,
    Output, Read, Reading, Result, StateCodec, StateReader, Token, Tokenizer,
};
use furcate_kernels::StoreStates;

use crate::config::Config;
use crate::decoder::{Decoder, DecoderState, DraftState, DraftStep, StateSharing};
use crate::device::{Backend, catch_device_failure, with_kernels};
use crate::mtp::MtpNorms;
use crate::sources::Sources;
use crate::state_key::{StateKey, sample_of_arithmetic};

/// A loaded model. [`Checkpoint::load`](crate::Checkpoint::load) makes one.
///
/// Its states can be cut back to a prefix, unless it has recurrent layers, an indexer or an MTP head.
pub struct Qwen {
    info: ModelInfo,
    decoder: Box<dyn AnyDecoder>,
    /// A draft model has none, and so no codec.
    key: Option<StateKey>,
}

/// What the MTP head of a [`Qwen`] remembers while it drafts.
#[derive(Debug)]
pub struct QwenDraft(Box<dyn Any + Send + Sync>);

impl Qwen {
    pub(crate) fn load(
        backend: Backend,
        sources: &Sources,
        info: ModelInfo,
        tokenizer: &Tokenizer,
        key: StateKey,
    ) -> Result<Self> {
        let decoder =
            with_kernels!(backend, kernels => load_decoder(kernels, sources, &info, tokenizer))?;
        Ok(Self {
            info,
            decoder,
            key: Some(key),
        })
    }

    /// Loads another model onto this one's device and threads.
    pub(crate) fn load_beside(
        &self,
        sources: &Sources,
        info: ModelInfo,
        states: StateSharing,
    ) -> Result<Self> {
        let decoder = self.decoder.load_beside(sources, states)?;
        Ok(Self {
            info,
            decoder,
            key: None,
        })
    }

    /// Keeps the pools in which a GPU holds states within `bytes`, as long as the states fit in that.
    #[doc(hidden)]
    pub fn limit_states(&self, bytes: usize) {
        self.decoder.limit_states(bytes);
    }

    /// Whether it has an LM head. A decision model may not.
    #[doc(hidden)]
    pub fn predicts_tokens(&self) -> bool {
        !self.decoder.config().only_decides
    }

    /// If it has an indexer, the length of a sequence from which on that drops positions.
    #[doc(hidden)]
    pub fn dense_positions(&self) -> Option<usize> {
        let sparsity = self.decoder.config().indexer?.sparsity;
        Some((sparsity.budget + 1) * sparsity.group)
    }

    /// What its GPU has done for it. `None` on the CPU.
    pub fn gpu_usage(&self) -> Option<GpuUsage> {
        self.decoder.gpu_usage()
    }
}

fn load_decoder<K: StoreStates>(
    kernels: K,
    sources: &Sources,
    info: &ModelInfo,
    tokenizer: &Tokenizer,
) -> Result<Box<dyn AnyDecoder>> {
    if !kernels.has_kv_format(sources.config.heads.kv_format) {
        let error = unsupported("an f16 KV cache on this GPU", "use f32, or the device cpu");
        return Err(error.with_detail(ErrorDetail::Settings(&["key_values"])));
    }
    let mut decoder = Decoder::load(Arc::new(kernels), sources)?;
    if let Some(mtp) = &sources.mtp
        && mtp.norms == MtpNorms::Unknown
    {
        decoder.choose_mtp_norms(sources, info, tokenizer)?;
    }
    Ok(Box::new(decoder))
}

impl Model for Qwen {
    type State = AnyState;

    fn info(&self) -> &ModelInfo {
        &self.info
    }

    fn empty_state(&self) -> AnyState {
        self.decoder.empty_state()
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
        self.key.as_ref().ok_or_else(no_key)?.get(|| {
            let name = self.decoder.arithmetic_name();
            Ok(format!("{name}, sample {}", sample_of_arithmetic(self)?))
        })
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
        self.decoder.reader()
    }
}

struct DecoderReader<'a, K: StoreStates> {
    decoder: &'a Decoder<K>,
    state: DecoderState<K>,
}

impl<K: StoreStates> DecoderReader<'_, K> {
    fn read(&mut self, bytes: &[u8], is_end: bool) -> Result<()> {
        catch_device_failure(|| {
            let read = || self.decoder.read_state(&mut self.state, bytes, is_end);
            let outcome = self.decoder.kernels().transfer(read);
            outcome.map_err(|error| Error::new(ErrorKind::Io, error.to_string()))
        })
    }
}

impl<K: StoreStates> StateReader<AnyState> for DecoderReader<'_, K> {
    fn read_run(&mut self, bytes: &[u8]) -> Result<()> {
        self.read(bytes, false)
    }

    fn finish(mut self: Box<Self>, end: Option<&[u8]>) -> Result<AnyState> {
        match end {
            Some(bytes) => self.read(bytes, true)?,
            None if self.decoder.can_cut_back() => {}
            None => return Err(Error::input("this model's states need their end")),
        }
        Ok(AnyState::new(self.state))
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

/// A [`Decoder`] on any back end. It checks that each state and draft is one of its own.
trait AnyDecoder: Send + Sync {
    fn load_beside(&self, sources: &Sources, states: StateSharing) -> Result<Box<dyn AnyDecoder>>;
    fn config(&self) -> &Config;
    fn gpu_usage(&self) -> Option<GpuUsage>;
    fn limit_states(&self, bytes: usize);
    fn empty_state(&self) -> AnyState;
    fn forward(&self, pass: Pass<AnyState>) -> Result<Output<AnyState>>;
    fn arithmetic_name(&self) -> String;
    fn can_cut_back(&self) -> bool;
    fn write_state(&self, state: &AnyState, start: usize, end: Option<usize>) -> Result<Vec<u8>>;
    fn reader(&self) -> Box<dyn StateReader<AnyState> + '_>;
    fn has_mtp_head(&self) -> bool;
    fn start_draft(&self, state: &AnyState, tokens: &[Token], history: bool) -> Result<QwenDraft>;
    fn fork_draft(&self, draft: &QwenDraft) -> Option<QwenDraft>;
    fn draft(&self, steps: Vec<(QwenDraft, Token, Read)>) -> Result<Vec<(QwenDraft, Reading)>>;
}

impl<K: StoreStates> AnyDecoder for Decoder<K> {
    fn load_beside(&self, sources: &Sources, states: StateSharing) -> Result<Box<dyn AnyDecoder>> {
        Ok(Box::new(Decoder::load_beside(self, sources, states)?))
    }

    fn config(&self) -> &Config {
        Decoder::config(self)
    }

    fn gpu_usage(&self) -> Option<GpuUsage> {
        self.kernels().gpu_usage()
    }

    fn limit_states(&self, bytes: usize) {
        self.kernels().limit_states(bytes);
    }

    fn empty_state(&self) -> AnyState {
        AnyState::new(Decoder::empty_state(self))
    }

    fn forward(&self, pass: Pass<AnyState>) -> Result<Output<AnyState>> {
        let pass = pass.try_map_roots(|root| match root.downcast::<DecoderState<K>>() {
            Some(state) if self.owns(&state) => Ok(state),
            _ => Err(foreign_state()),
        })?;
        Ok(Decoder::forward(self, pass)?.map_states(AnyState::new))
    }

    fn arithmetic_name(&self) -> String {
        self.kernels().arithmetic_name()
    }

    fn can_cut_back(&self) -> bool {
        Decoder::can_cut_back(self)
    }

    fn write_state(&self, state: &AnyState, start: usize, end: Option<usize>) -> Result<Vec<u8>> {
        match state.downcast_ref::<DecoderState<K>>() {
            Some(state) if self.owns(state) => {
                let write = || Decoder::write_state(self, state, start, end);
                Ok(self.kernels().transfer(write))
            }
            _ => Err(foreign_state()),
        }
    }

    fn reader(&self) -> Box<dyn StateReader<AnyState> + '_> {
        Box::new(DecoderReader {
            decoder: self,
            state: Decoder::empty_state(self),
        })
    }

    fn has_mtp_head(&self) -> bool {
        Decoder::has_mtp_head(self)
    }

    fn start_draft(&self, state: &AnyState, tokens: &[Token], history: bool) -> Result<QwenDraft> {
        let state = match state.downcast_ref::<DecoderState<K>>() {
            Some(state) if self.owns(state) => state,
            _ => return Err(foreign_state()),
        };
        let draft = Decoder::start_draft(self, state, tokens, history)?;
        Ok(QwenDraft(Box::new(draft)))
    }

    fn fork_draft(&self, draft: &QwenDraft) -> Option<QwenDraft> {
        let draft = draft.0.downcast_ref::<DraftState<K>>()?;
        Some(QwenDraft(Box::new(draft.clone())))
    }

    fn draft(&self, steps: Vec<(QwenDraft, Token, Read)>) -> Result<Vec<(QwenDraft, Reading)>> {
        let mut typed_steps = Vec::with_capacity(steps.len());
        for (draft, token, read) in steps {
            let state = match draft.0.downcast::<DraftState<K>>() {
                Ok(state) if self.owns_draft(&state) => *state,
                _ => return Err(foreign_state()),
            };
            typed_steps.push(DraftStep { state, token, read });
        }
        let results = Decoder::draft(self, typed_steps)?.into_iter();
        Ok(results
            .map(|(state, reading)| (QwenDraft(Box::new(state)), reading))
            .collect())
    }
}

fn foreign_state() -> Error {
    Error::input("a state was given to another model than the one that made it")
}
