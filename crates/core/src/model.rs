use std::sync::Arc;

use crate::decision::Format;
use crate::{Error, ErrorDetail, Forest, Output, Result};

/// A token id.
pub type Token = u32;

/// A language model that evaluates forests of token spans.
///
/// Every reading must depend on the tokens of its own path alone, to the last bit.
/// [`conformance::check`](crate::conformance::check) tests that.
pub trait Model: Send + Sync {
    /// What the model remembers of a sequence.
    type State: State;

    /// The model's limits and sizes.
    fn info(&self) -> &ModelInfo;

    /// The state before any token.
    fn empty_state(&self) -> Self::State;

    /// Runs one forward pass. Implementations start with [`Forest::flatten`].
    fn forward(&self, forest: Forest<Self::State>) -> Result<Output<Self::State>>;
}

/// What a model remembers of a sequence: its KV cache, and any recurrent state. A state is a
/// value: `clone` forks it cheaply.
pub trait State: Clone + Send + Sync + 'static {
    /// How many tokens it has read.
    fn len(&self) -> usize;

    /// Whether it has read nothing.
    fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The state after the first `len` tokens, if the model can go back. Recurrent ones cannot.
    ///
    /// A state that was cut back can be extended, but need not be readable as a root.
    fn prefix(&self, len: usize) -> Option<Self> {
        (len == self.len()).then(|| self.clone())
    }

    /// Visits the memory that the state holds, so that what states share can be counted once.
    fn allocations(&self, visit: &mut dyn FnMut(Allocation));
}

/// A piece of memory that states may share.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Allocation {
    /// Unique among live allocations. An address serves.
    pub id: usize,
    /// Its size.
    pub bytes: usize,
}

impl Allocation {
    /// Describes an allocation.
    pub fn new(id: usize, bytes: usize) -> Self {
        Self { id, bytes }
    }

    /// Describes what `shared` points to.
    pub fn of<T: ?Sized>(shared: &Arc<T>) -> Self {
        Self::new(Arc::as_ptr(shared).addr(), size_of_val(&**shared))
    }
}

/// What a GPU has done for one model, its loading included.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct GpuUsage {
    /// The GPU's name.
    pub name: String,
    /// The kernels that were launched.
    pub launches: u64,
    /// How often the host waited for it.
    pub synchronisations: u64,
    /// What was sent to it.
    pub uploaded_bytes: u64,
    /// What was read back.
    pub downloaded_bytes: u64,
    /// The most of its memory that the process had reserved at the end of a pass.
    pub peak_bytes: u64,
}

/// A model's limits and sizes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ModelInfo {
    /// The name that replies and reports give.
    pub name: String,
    /// The number of logits. Token ids are below it.
    pub vocab_size: usize,
    /// The most tokens on one path.
    pub context_length: usize,
    /// The part of a state's size that does not depend on its length.
    pub state_fixed_bytes: usize,
    /// How much a state grows with each token.
    pub state_token_bytes: usize,
    /// The layers whose hidden state can be read. Zero if the model gives none.
    pub layers: usize,
    /// The width of a hidden state.
    pub hidden_size: usize,
    /// About how many weights it has. Zero if that is not known.
    pub weight_count: usize,
    /// How it was trained to answer questions, if it is a decision model.
    #[doc(hidden)]
    pub decision: Option<Arc<Format>>,
}

impl ModelInfo {
    /// A model whose states are taken to cost nothing, until the sizes are set.
    pub fn new(name: impl Into<String>, vocab_size: usize, context_length: usize) -> Self {
        let name = name.into();
        Self {
            name,
            vocab_size,
            context_length,
            state_fixed_bytes: 0,
            state_token_bytes: 0,
            layers: 0,
            hidden_size: 0,
            weight_count: 0,
            decision: None,
        }
    }

    /// The size of a state of `len` tokens that shares nothing.
    pub fn state_bytes(&self, len: usize) -> usize {
        self.state_token_bytes
            .saturating_mul(len)
            .saturating_add(self.state_fixed_bytes)
    }

    /// Refuses ids that are outside the vocabulary.
    pub fn check_tokens(&self, tokens: impl IntoIterator<Item = Token>) -> Result<()> {
        match tokens
            .into_iter()
            .find(|&token| token as usize >= self.vocab_size)
        {
            Some(token) => Err(Error::input(format!(
                "token id {token} is out of range: the model's ids are below {}",
                self.vocab_size
            ))),
            None => Ok(()),
        }
    }

    /// Refuses a path of `len` tokens that is past the context.
    pub fn check_length(&self, len: usize) -> Result<()> {
        if len <= self.context_length {
            return Ok(());
        }
        let most = self.context_length;
        let message = format!(
            "the prompt needs {len} tokens, but the model's context length is {most}; \
             shorten the text, or use a model with a longer context"
        );
        Err(Error::limit(message).with_detail(ErrorDetail::ContextLength { most }))
    }
}

impl<M: Model + ?Sized> Model for Arc<M> {
    type State = M::State;

    fn info(&self) -> &ModelInfo {
        (**self).info()
    }

    fn empty_state(&self) -> Self::State {
        (**self).empty_state()
    }

    fn forward(&self, forest: Forest<Self::State>) -> Result<Output<Self::State>> {
        (**self).forward(forest)
    }
}
