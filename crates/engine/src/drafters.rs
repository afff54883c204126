//! The drafters that an engine has loaded, and which of them a policy uses.

use std::sync::Arc;

use furcate_core::{AnyModel, AnyState};
use furcate_model_qwen::Qwen;
use furcate_speculative::{
    Drafter, HeadDrafter, LookupDrafter, ModelDrafter, Speculate, SpeculateOptions, Speculator,
};
use furcate_state_cache::StateCache;

type AnyDrafter = Arc<dyn Drafter<AnyState>>;

#[derive(Clone, Default)]
pub(crate) struct Drafters {
    pub head: Option<HeadDrafter<Arc<Qwen>>>,
    pub model: Option<ModelDrafter<Arc<Qwen>>>,
    /// The prefix cache for the draft model's states.
    pub cache: Option<StateCache<AnyState>>,
    /// The caller's drafters, which replace those above.
    pub replacements: Option<Vec<AnyDrafter>>,
}

impl Drafters {
    /// The adaptive policy gets all drafters, and any other only the first.
    pub fn speculator(&self, model: &AnyModel, options: &SpeculateOptions) -> Speculator<AnyState> {
        let mut drafters = self.replacements.clone().unwrap_or_else(|| self.built_in());
        if options.policy != Speculate::Adaptive {
            drafters.truncate(1);
        }
        Speculator::from_drafters(model, drafters, options)
    }

    /// The strongest comes first.
    fn built_in(&self) -> Vec<AnyDrafter> {
        let mut drafters: Vec<AnyDrafter> = Vec::new();
        if let Some(mut drafter) = self.model.clone() {
            if let Some(cache) = &self.cache {
                drafter = drafter.with_store(Arc::new(cache.clone()));
            }
            drafters.push(Arc::new(drafter));
        }
        if let Some(head) = &self.head {
            drafters.push(Arc::new(head.clone()));
        }
        drafters.push(Arc::new(LookupDrafter::default()));
        drafters
    }
}
