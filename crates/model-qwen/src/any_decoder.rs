//! A decoder and its states with their back end's type erased.

use std::any::Any;
use std::sync::Arc;

use furcate_checkpoint::settings::unsupported;
use furcate_core::pass::Pass;
use furcate_core::{
    AnyState, Error, ErrorDetail, ErrorKind, GpuUsage, ModelInfo, Output, Read, Reading, Result,
    StateReader, Token, Tokenizer,
};
use furcate_kernels::StoreStates;

use crate::config::Config;
use crate::decoder::{Decoder, DecoderState, DraftState, DraftStep, StageOutput, StateSharing};
use crate::device::catch_device_failure;
use crate::mtp::MtpNorms;
use crate::sources::Sources;

/// What the MTP head of a [`Qwen`](crate::Qwen) remembers while it drafts.
#[derive(Debug)]
pub struct QwenDraft(Box<dyn Any + Send + Sync>);

impl QwenDraft {
    pub(crate) fn new(draft: impl Any + Send + Sync) -> Self {
        Self(Box::new(draft))
    }

    pub(crate) fn downcast_ref<T: Any>(&self) -> Option<&T> {
        self.0.downcast_ref()
    }
}

pub(crate) fn load_decoder<K: StoreStates>(
    kernels: Arc<K>,
    sources: &Sources,
    info: &ModelInfo,
    tokenizer: &Tokenizer,
) -> Result<Arc<dyn LocalDecoder>> {
    if !kernels.has_kv_format(sources.config.heads.kv_format) {
        let error = unsupported("an f16 KV cache on this GPU", "use f32, or the device cpu");
        return Err(error.with_detail(ErrorDetail::Settings(&["key_values"])));
    }
    let mut decoder = Decoder::load(kernels, sources)?;
    // Telling takes the whole model. On a stage they are read as bare, which can only cost drafts.
    if let Some(mtp) = &sources.mtp
        && sources.layers.start == 0
        && mtp.norms == MtpNorms::Unknown
    {
        decoder.choose_mtp_norms(sources, info, tokenizer)?;
    }
    Ok(Arc::new(decoder))
}

/// What runs a model: a [`Decoder`] on any back end, or a pipeline of stages. It checks that each
/// state and draft is one of its own.
pub(crate) trait AnyDecoder: Send + Sync {
    fn default_adapter(&self) -> Option<usize>;
    fn config(&self) -> &Config;
    fn empty_state(&self, adapter: Option<usize>) -> AnyState;
    fn forward(&self, pass: Pass<AnyState>) -> Result<Output<AnyState>>;
    fn has_mtp_head(&self) -> bool;
    fn start_draft(&self, state: &AnyState, tokens: &[Token], history: bool) -> Result<QwenDraft>;
    fn fork_draft(&self, draft: &QwenDraft) -> Option<QwenDraft>;
    fn draft(&self, steps: Vec<(QwenDraft, Token, Read)>) -> Result<Vec<(QwenDraft, Reading)>>;
}

/// What only a [`Decoder`] can do, which has its weights and states on one device.
pub(crate) trait LocalDecoder: AnyDecoder {
    fn load_another(
        &self,
        sources: &Sources,
        info: &ModelInfo,
        tokenizer: &Tokenizer,
    ) -> Result<Arc<dyn LocalDecoder>>;
    fn load_draft_model(
        &self,
        sources: &Sources,
        states: StateSharing,
    ) -> Result<Arc<dyn LocalDecoder>>;
    fn forward_stage(
        &self,
        pass: Pass<AnyState>,
        rows: Option<Vec<f32>>,
    ) -> Result<StageOutput<AnyState>>;
    fn gpu_usage(&self) -> Option<GpuUsage>;
    fn encoded_tiles(&self) -> u64;
    fn limit_states(&self, bytes: usize);
    fn arithmetic_name(&self) -> String;
    fn can_cut_back(&self) -> bool;
    fn write_state(&self, state: &AnyState, start: usize, end: Option<usize>) -> Result<Vec<u8>>;
    fn reader(&self, adapter: Option<usize>) -> Box<dyn StateReader<AnyState> + '_>;
}

impl<K: StoreStates> LocalDecoder for Decoder<K> {
    fn load_another(
        &self,
        sources: &Sources,
        info: &ModelInfo,
        tokenizer: &Tokenizer,
    ) -> Result<Arc<dyn LocalDecoder>> {
        load_decoder(self.shared_kernels(), sources, info, tokenizer)
    }

    fn load_draft_model(
        &self,
        sources: &Sources,
        states: StateSharing,
    ) -> Result<Arc<dyn LocalDecoder>> {
        Ok(Arc::new(Decoder::load_beside(self, sources, states)?))
    }

    fn gpu_usage(&self) -> Option<GpuUsage> {
        self.kernels().gpu_usage()
    }

    fn encoded_tiles(&self) -> u64 {
        Decoder::encoded_tiles(self)
    }

    fn limit_states(&self, bytes: usize) {
        self.kernels().limit_states(bytes);
    }

    fn forward_stage(
        &self,
        pass: Pass<AnyState>,
        rows: Option<Vec<f32>>,
    ) -> Result<StageOutput<AnyState>> {
        let pass = pass.try_map_roots(|root| match root.downcast::<DecoderState<K>>() {
            Some(state) if self.owns(&state) => Ok(state),
            _ => Err(foreign_state()),
        })?;
        let output = Decoder::forward_stage(self, pass, rows)?;
        Ok(StageOutput {
            rows: output.rows,
            readings: output.readings,
            kept: output.kept.into_iter().map(AnyState::new).collect(),
        })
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

    fn reader(&self, adapter: Option<usize>) -> Box<dyn StateReader<AnyState> + '_> {
        Box::new(DecoderReader {
            decoder: self,
            state: self.empty_state_with(adapter),
        })
    }
}

impl<K: StoreStates> AnyDecoder for Decoder<K> {
    fn default_adapter(&self) -> Option<usize> {
        self.default_adapter
    }

    fn config(&self) -> &Config {
        Decoder::config(self)
    }

    fn empty_state(&self, adapter: Option<usize>) -> AnyState {
        AnyState::new(self.empty_state_with(adapter))
    }

    fn forward(&self, pass: Pass<AnyState>) -> Result<Output<AnyState>> {
        Ok(LocalDecoder::forward_stage(self, pass, None)?.into_output())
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

pub(crate) fn foreign_state() -> Error {
    Error::input("a state was given to another model than the one that made it")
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
