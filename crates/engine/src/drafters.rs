//! The drafters that an engine has at hand.

use std::sync::Arc;

use furcate_core::{AnyModel, AnyState, Model};
use furcate_model_qwen::Qwen;
use furcate_speculative::{
    HeadDrafter, LookupDrafter, ModelDrafter, Speculate, SpeculateOptions, Speculator,
};
use furcate_state_cache::StateCache;

#[derive(Clone, Default)]
pub(crate) struct Drafters {
    pub head: Option<HeadDrafter<Arc<Qwen>>>,
    pub model: Option<ModelDrafter<Arc<Qwen>>>,
    /// For the draft model's own states.
    pub cache: Option<Arc<StateCache<AnyState>>>,
}

impl Drafters {
    /// Returns what a draft model with states of its own leaves of the prefix cache's bytes.
    pub fn set_model(&mut self, own: Qwen, model: &Qwen, cache_bytes: usize) -> usize {
        const TYPICAL_TOKENS: usize = 1024;
        let [small, large] = [&own, model].map(|one| one.info().state_bytes(TYPICAL_TOKENS) as f64);
        let bytes = (cache_bytes as f64 * small / (small + large)) as usize;
        self.model = Some(ModelDrafter::new(Arc::new(own)));
        self.cache = (bytes > 0).then(|| Arc::new(StateCache::new(bytes)));
        cache_bytes - bytes
    }

    /// The adaptive policy gets them all, and any other only the first.
    pub fn speculator(&self, model: &AnyModel, options: &SpeculateOptions) -> Speculator<AnyState> {
        let with_cache = |drafter: ModelDrafter<_>| match &self.cache {
            Some(cache) => drafter.with_store(cache.clone()),
            None => drafter,
        };
        let (mut head, lookup) = (self.head.clone(), LookupDrafter::default());
        let first = if let Some(drafter) = self.model.clone().map(with_cache) {
            Speculator::new(model, drafter, options)
        } else if let Some(head) = head.take() {
            Speculator::new(model, head, options)
        } else {
            return Speculator::new(model, lookup, options);
        };
        match options.policy {
            Speculate::Adaptive => head
                .into_iter()
                .fold(first, Speculator::with_drafter)
                .with_drafter(lookup),
            _ => first,
        }
    }
}
