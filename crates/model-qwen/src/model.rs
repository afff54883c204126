//! Hides the back end, so that callers pick a device by value and never see a Burn type.

use std::any::Any;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

use furcate_core::pass::Pass;
use furcate_core::{
    Allocation, DraftModel, Error, ErrorKind, Forest, GpuUsage, Model, ModelInfo, Output, Read,
    Reading, Result, State, Token,
};
use furcate_kernels::Kernels;

use crate::decoder::{Decoder, DecoderState, Draft, Sources};
use crate::device::{Opened, with_kernels};

/// A loaded model. [`Checkpoint::load`](crate::Checkpoint::load) makes one.
pub struct Qwen {
    info: ModelInfo,
    decoder: Box<dyn AnyDecoder>,
}

/// The state of a [`Qwen`]. It can be cut back unless the model has recurrent layers or a head.
pub struct QwenState(Box<dyn AnyState>);

/// What the MTP head of a [`Qwen`] remembers while it drafts.
#[derive(Debug)]
pub struct QwenDraft(Box<dyn Any + Send + Sync>);

trait AnyDecoder: Send + Sync {
    fn gpu_usage(&self) -> Option<GpuUsage>;
    fn empty_state(&self) -> QwenState;
    fn forward(&self, pass: Pass<QwenState>) -> Result<Output<QwenState>>;
    fn has_head(&self) -> bool;
    fn start_draft(&self, state: &QwenState, tokens: &[Token], history: bool) -> Result<QwenDraft>;
    fn draft(&self, steps: Vec<(QwenDraft, Token, Read)>) -> Result<Vec<(QwenDraft, Reading)>>;
}

trait AnyState: Any + Send + Sync {
    fn len(&self) -> usize;
    fn prefix(&self, len: usize) -> Option<QwenState>;
    fn fork(&self) -> QwenState;
    fn allocations(&self, visit: &mut dyn FnMut(Allocation));
}

impl Qwen {
    pub(crate) fn load(device: Opened, sources: &Sources, info: ModelInfo) -> Result<Self> {
        fn load<K: Kernels>(kernels: K, sources: &Sources) -> Result<Box<dyn AnyDecoder>> {
            Ok(Box::new(Decoder::load(kernels, sources)?))
        }
        Ok(Self { info, decoder: with_kernels!(device, kernels => load(kernels, sources))? })
    }

    /// What its GPU has done for it. `None` on the CPU.
    pub fn gpu_usage(&self) -> Option<GpuUsage> {
        self.decoder.gpu_usage()
    }
}

/// Burn reports a device's failure, such as running out of memory, by panicking.
pub(crate) fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let cause = panic.downcast_ref::<String>().map(String::as_str);
        let cause = cause.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no cause was given");
        let message = format!("the device failed ({cause}); try a smaller model or another device");
        Err(Error::new(ErrorKind::Device, message))
    })
}

impl Model for Qwen {
    type State = QwenState;

    fn info(&self) -> &ModelInfo {
        &self.info
    }

    fn empty_state(&self) -> QwenState {
        self.decoder.empty_state()
    }

    fn forward(&self, forest: Forest<QwenState>) -> Result<Output<QwenState>> {
        let pass = forest.flatten(&self.info)?;
        guarded(|| self.decoder.forward(pass))
    }
}

impl DraftModel for Qwen {
    type Draft = QwenDraft;

    fn has_head(&self) -> bool {
        self.decoder.has_head()
    }

    fn start_draft(&self, state: &QwenState, tokens: &[Token], history: bool) -> Result<QwenDraft> {
        guarded(|| self.decoder.start_draft(state, tokens, history))
    }

    fn draft(&self, steps: Vec<(QwenDraft, Token, Read)>) -> Result<Vec<(QwenDraft, Reading)>> {
        for (_, token, read) in &steps {
            self.info.check_tokens([*token]).and(read.check(&self.info))?;
        }
        if steps.is_empty() { Ok(Vec::new()) } else { guarded(|| self.decoder.draft(steps)) }
    }
}

impl<K: Kernels> AnyDecoder for Decoder<K> {
    fn gpu_usage(&self) -> Option<GpuUsage> {
        Decoder::gpu_usage(self)
    }

    fn empty_state(&self) -> QwenState {
        erase(Decoder::empty_state(self))
    }

    fn forward(&self, pass: Pass<QwenState>) -> Result<Output<QwenState>> {
        let pass = pass.try_map_roots(|root| {
            let state = (root.0 as Box<dyn Any>).downcast::<DecoderState<K>>().ok();
            state.map(|state| *state).filter(|state| self.owns(state)).ok_or_else(foreign)
        })?;
        Ok(Decoder::forward(self, pass)?.map_states(erase))
    }

    fn has_head(&self) -> bool {
        Decoder::has_head(self)
    }

    fn start_draft(&self, state: &QwenState, tokens: &[Token], history: bool) -> Result<QwenDraft> {
        let state = (&*state.0 as &dyn Any).downcast_ref::<DecoderState<K>>();
        let state = state.filter(|state| self.owns(state)).ok_or_else(foreign)?;
        Ok(QwenDraft(Box::new(Decoder::start_draft(self, state, tokens, history)?)))
    }

    fn draft(&self, steps: Vec<(QwenDraft, Token, Read)>) -> Result<Vec<(QwenDraft, Reading)>> {
        let steps = steps.into_iter().map(|(draft, token, read)| {
            let draft = draft.0.downcast::<Draft<K>>().ok().filter(|draft| self.owns_draft(draft));
            Ok((*draft.ok_or_else(foreign)?, token, read))
        });
        let results = Decoder::draft(self, steps.collect::<Result<_>>()?)?.into_iter();
        Ok(results.map(|(draft, reading)| (QwenDraft(Box::new(draft)), reading)).collect())
    }
}

fn foreign() -> Error {
    Error::input("a state was given to another model than the one that made it")
}

fn erase<K: Kernels>(state: DecoderState<K>) -> QwenState {
    QwenState(Box::new(state))
}

impl<K: Kernels> AnyState for DecoderState<K> {
    fn len(&self) -> usize {
        State::len(self)
    }

    fn prefix(&self, len: usize) -> Option<QwenState> {
        State::prefix(self, len).map(erase)
    }

    fn fork(&self) -> QwenState {
        erase(self.clone())
    }

    fn allocations(&self, visit: &mut dyn FnMut(Allocation)) {
        State::allocations(self, visit);
    }
}

impl Clone for QwenState {
    fn clone(&self) -> Self {
        self.0.fork()
    }
}

impl State for QwenState {
    fn len(&self) -> usize {
        self.0.len()
    }

    fn prefix(&self, len: usize) -> Option<Self> {
        self.0.prefix(len)
    }

    fn allocations(&self, visit: &mut dyn FnMut(Allocation)) {
        self.0.allocations(visit);
    }
}

impl fmt::Debug for Qwen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Qwen").field("info", &self.info).finish_non_exhaustive()
    }
}

impl fmt::Debug for QwenState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("QwenState").field("len", &self.0.len()).finish_non_exhaustive()
    }
}
