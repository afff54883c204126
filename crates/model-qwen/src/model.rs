//! Hides the back end, so that callers pick a device by value and never see a Burn type.

use std::any::Any;
use std::fmt;

use furcate_checkpoint::settings::unsupported;
use furcate_core::pass::Pass;
use furcate_core::{
    AnyState, DraftModel, Error, ErrorDetail, Forest, GpuUsage, Model, ModelInfo, Output, Prompt,
    Read, Reading, Result, Token, Tokenizer,
};
use furcate_kernels::Kernels;

use crate::decoder::{Decoder, DecoderState, Draft, TRIAL_TEXT};
use crate::device::{Opened, guarded, with_kernels};
use crate::head::HeadNorms;
use crate::sources::Sources;

/// A loaded model. [`Checkpoint::load`](crate::Checkpoint::load) makes one.
pub struct Qwen {
    info: ModelInfo,
    decoder: Box<dyn AnyDecoder>,
}

/// What the MTP head of a [`Qwen`] remembers while it drafts.
#[derive(Debug)]
pub struct QwenDraft(Box<dyn Any + Send + Sync>);

trait AnyDecoder: Send + Sync {
    fn load_beside(&self, sources: &Sources, is_copy: bool) -> Result<Box<dyn AnyDecoder>>;
    fn gpu_usage(&self) -> Option<GpuUsage>;
    fn limit_states(&self, bytes: usize);
    fn empty_state(&self) -> AnyState;
    fn forward(&self, pass: Pass<AnyState>) -> Result<Output<AnyState>>;
    fn has_head(&self) -> bool;
    fn start_draft(&self, state: &AnyState, tokens: &[Token], history: bool) -> Result<QwenDraft>;
    fn fork_draft(&self, draft: &QwenDraft) -> Option<QwenDraft>;
    fn draft(&self, steps: Vec<(QwenDraft, Token, Read)>) -> Result<Vec<(QwenDraft, Reading)>>;
}

impl Qwen {
    pub(crate) fn load(
        device: Opened,
        sources: &Sources,
        info: ModelInfo,
        tokenizer: &Tokenizer,
    ) -> Result<Self> {
        fn load<K: Kernels>(
            kernels: K,
            sources: &Sources,
            info: &ModelInfo,
            tokenizer: &Tokenizer,
        ) -> Result<Box<dyn AnyDecoder>> {
            if !kernels.has_kv_format(sources.config.heads.kv) {
                let error =
                    unsupported("an f16 KV cache on this GPU", "use f32, or the device cpu");
                return Err(error.with_detail(ErrorDetail::Settings(&["key_values"])));
            }
            let mut decoder = Decoder::load(kernels.into(), sources)?;
            if sources
                .head
                .as_ref()
                .is_some_and(|head| head.norms == HeadNorms::Unknown)
            {
                decoder.try_head_norms(
                    sources,
                    info,
                    &tokenizer.encode(&Prompt::markup(TRIAL_TEXT))?,
                )?;
            }
            Ok(Box::new(decoder))
        }
        Ok(Self {
            decoder: with_kernels!(device, kernels => load(kernels, sources, &info, tokenizer))?,
            info,
        })
    }

    pub(crate) fn load_beside(
        &self,
        sources: &Sources,
        info: ModelInfo,
        is_copy: bool,
    ) -> Result<Self> {
        Ok(Self {
            info,
            decoder: self.decoder.load_beside(sources, is_copy)?,
        })
    }

    /// Keeps the pools in which a GPU holds states within `bytes`, as long as the states fit in that.
    #[doc(hidden)]
    pub fn limit_states(&self, bytes: usize) {
        self.decoder.limit_states(bytes);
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
        self.decoder.empty_state()
    }

    fn forward(&self, forest: Forest<AnyState>) -> Result<Output<AnyState>> {
        let pass = forest.flatten(&self.info)?;
        guarded(|| self.decoder.forward(pass))
    }
}

impl DraftModel for Qwen {
    type Draft = QwenDraft;

    fn has_head(&self) -> bool {
        self.decoder.has_head()
    }

    fn start_draft(&self, state: &AnyState, tokens: &[Token], history: bool) -> Result<QwenDraft> {
        guarded(|| self.decoder.start_draft(state, tokens, history))
    }

    fn fork_draft(&self, draft: &QwenDraft) -> Option<QwenDraft> {
        self.decoder.fork_draft(draft)
    }

    fn draft(&self, steps: Vec<(QwenDraft, Token, Read)>) -> Result<Vec<(QwenDraft, Reading)>> {
        for (_, token, read) in &steps {
            self.info
                .check_tokens([*token])
                .and(read.check(&self.info))?;
        }
        if steps.is_empty() {
            Ok(Vec::new())
        } else {
            guarded(|| self.decoder.draft(steps))
        }
    }
}

impl<K: Kernels> AnyDecoder for Decoder<K> {
    fn load_beside(&self, sources: &Sources, is_copy: bool) -> Result<Box<dyn AnyDecoder>> {
        Ok(Box::new(Decoder::load_beside(self, sources, is_copy)?))
    }

    fn fork_draft(&self, draft: &QwenDraft) -> Option<QwenDraft> {
        Some(QwenDraft(Box::new(
            draft.0.downcast_ref::<Draft<K>>()?.clone(),
        )))
    }

    fn gpu_usage(&self) -> Option<GpuUsage> {
        Decoder::gpu_usage(self)
    }

    fn limit_states(&self, bytes: usize) {
        Decoder::limit_states(self, bytes);
    }

    fn empty_state(&self) -> AnyState {
        AnyState::new(Decoder::empty_state(self))
    }

    fn forward(&self, pass: Pass<AnyState>) -> Result<Output<AnyState>> {
        let pass = pass.try_map_roots(|root| {
            root.downcast::<DecoderState<K>>()
                .filter(|state| self.owns(state))
                .ok_or_else(foreign)
        })?;
        Ok(Decoder::forward(self, pass)?.map_states(AnyState::new))
    }

    fn has_head(&self) -> bool {
        Decoder::has_head(self)
    }

    fn start_draft(&self, state: &AnyState, tokens: &[Token], history: bool) -> Result<QwenDraft> {
        let state = state.downcast_ref::<DecoderState<K>>();
        let state = state.filter(|state| self.owns(state)).ok_or_else(foreign)?;
        Ok(QwenDraft(Box::new(Decoder::start_draft(
            self, state, tokens, history,
        )?)))
    }

    fn draft(&self, steps: Vec<(QwenDraft, Token, Read)>) -> Result<Vec<(QwenDraft, Reading)>> {
        let steps = steps.into_iter().map(|(draft, token, read)| {
            let draft = draft
                .0
                .downcast::<Draft<K>>()
                .ok()
                .filter(|draft| self.owns_draft(draft));
            Ok((*draft.ok_or_else(foreign)?, token, read))
        });
        let results = Decoder::draft(self, steps.collect::<Result<_>>()?)?.into_iter();
        Ok(results
            .map(|(draft, reading)| (QwenDraft(Box::new(draft)), reading))
            .collect())
    }
}

fn foreign() -> Error {
    Error::input("a state was given to another model than the one that made it")
}

impl fmt::Debug for Qwen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Qwen")
            .field("info", &self.info)
            .finish_non_exhaustive()
    }
}
