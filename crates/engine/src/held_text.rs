//! A text whose state stays in the prefix cache, and can be saved to a file.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use furcate_core::{
    AnyModel, AnyState, Error, Result, State, StateStore, Token, check_request_tokens,
};
use furcate_decide::{Decider, Layout, Question, Request};
use furcate_state_cache::{Hold, SavedText, StateCache};

use crate::context::TaskContext;
use crate::handle::Handle;
use crate::tasks::ReadText;

/// A text that the model has read. Until this is dropped, questions about the text compute only
/// their own tokens.
///
/// ```
/// use furcate_engine::{DecideOptions, Engine, Question, Request};
///
/// # let folder = tempfile::tempdir().unwrap();
/// # let path = folder.path().join("contract.state");
/// let engine = Engine::load("random:tiny-qwen3")?;
/// let decider = engine.decider(&DecideOptions::default())?;
/// engine.hold_text(&decider, "The tenant pays on the first of each month.")?.save(&path)?;
///
/// // Later, in any process:
/// let engine = Engine::load("random:tiny-qwen3")?;
/// let contract = engine.load_text(&decider, &path)?;
/// assert_eq!(contract.computed_tokens(), 0);
/// let questions = vec![Question::noul("monthly", "Is the rent monthly?")];
/// let reply = engine.submit(Request::new(contract.text(), questions))?.wait()?;
/// # Ok::<(), furcate_engine::Error>(())
/// ```
#[must_use = "dropping it lets the text be evicted"]
pub struct HeldText {
    text: String,
    hold: Hold<AnyState>,
    model: Arc<AnyModel>,
    computed_tokens: usize,
}

impl HeldText {
    /// The text, to ask about.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The tokens of its state, with those of the prompt before the text.
    pub fn tokens(&self) -> &[Token] {
        self.hold.tokens()
    }

    /// How many of those had to be computed, because no cache or file had them.
    pub fn computed_tokens(&self) -> usize {
        self.computed_tokens
    }

    /// Writes the text, its tokens and its state to a file that only its owner can read. It replaces
    /// an earlier saved text, but no other file.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        SavedText::write(path.as_ref(), &*self.model, &self.text, &self.hold)
    }
}

impl Handle {
    /// Reads a text as the prompts of `decider` have it, and waits for that.
    ///
    /// Held texts take memory beside the cache's budget, and at most as much as the work in flight.
    pub fn hold_text(&self, decider: &Decider, text: &str) -> Result<HeldText> {
        let tokens = tokens_to_hold(self.context(), decider, text)?;
        self.hold_from(text.to_owned(), &tokens, None)
    }

    /// Holds a text that [`HeldText::save`] wrote. If the model, its settings, the prompts or the
    /// release would give the text another state, that is computed.
    pub fn load_text(&self, decider: &Decider, path: impl AsRef<Path>) -> Result<HeldText> {
        let context = self.context();
        let saved = SavedText::open(path.as_ref())?;
        let text = saved.text().to_owned();
        let tokens = tokens_to_hold(context, decider, &text)?;
        let mut state = None;
        if saved.tokens() == tokens {
            state = saved.into_state(context.model()).unwrap_or_else(|error| {
                context.warn(&format!("{error}, so its state is computed again"));
                None
            });
        }
        self.hold_from(text, &tokens, state)
    }

    fn hold_from(
        &self,
        text: String,
        tokens: &[Token],
        saved: Option<AnyState>,
    ) -> Result<HeldText> {
        let context = self.context();
        let cache = cache_of(context)?;
        let cached = || {
            let _loaded = cache.load(tokens);
            cache.lookup(tokens).state
        };
        let mut state = saved
            .or_else(cached)
            .unwrap_or_else(|| context.model.empty_state());
        let computed_tokens = tokens.len() - state.len();
        if computed_tokens > 0 {
            let task = ReadText {
                tokens: tokens.into(),
                start: state,
            };
            state = self.submit(task)?.wait()?;
        }
        Ok(HeldText {
            text,
            hold: cache.hold(tokens, &state),
            model: context.model.clone(),
            computed_tokens,
        })
    }
}

fn cache_of(context: &TaskContext) -> Result<&StateCache<AnyState>> {
    let message = "a text cannot be held while the prefix cache is turned off";
    context.cache.as_ref().ok_or_else(|| Error::input(message))
}

/// The tokens that all questions about `text` start with, if there is room for their state.
fn tokens_to_hold(context: &TaskContext, decider: &Decider, text: &str) -> Result<Vec<Token>> {
    let no_shared_start = || {
        Error::input(
            "these prompts have the question before the text, so no state serves every question; take another layout",
        )
    };
    if decider.layout() == Layout::TextLast {
        return Err(no_shared_start());
    }
    context.check_text(text)?;
    let info = context.model.info();
    let any_question = Question::choice("any", "Which?", ["one", "two"]);
    let (tries, _) = decider.prepare_tries(info, &Request::new(text, vec![any_question]))?;
    let tokens = tries[0]
        .longest_marked()
        .filter(|tokens| !tokens.is_empty());
    let tokens = tokens.ok_or_else(no_shared_start)?;
    check_request_tokens(tokens.len(), context.limits.max_request_tokens)?;

    let cache = cache_of(context)?;
    let held_bytes = cache.stats().held_bytes + info.state_bytes(tokens.len());
    let is_in_memory = cache.reusable(&tokens) == tokens.len();
    if held_bytes > context.limits.memory_bytes && !is_in_memory {
        return Err(Error::limit(format!(
            "with this text, held texts would take {} MB, and there is memory for {}; let go of others",
            held_bytes.div_ceil(1_000_000),
            context.limits.memory_bytes / 1_000_000,
        )));
    }
    Ok(tokens)
}

impl fmt::Debug for HeldText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HeldText")
            .field("tokens", &self.tokens().len())
            .field("computed_tokens", &self.computed_tokens)
            .finish_non_exhaustive()
    }
}
