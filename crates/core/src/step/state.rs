//! An ordinary model's cache, as a [`State`].

use std::sync::Arc;

use furcate_forest::{Allocation, ModelInfo, State};

use super::model::StepModel;

/// The state of a [`StepAdapter`](super::StepAdapter).
pub struct StepState<M: StepModel>(Arc<Contents<M>>);

struct Contents<M: StepModel> {
    cache: M::Cache,
    len: usize,
    /// What follows the last token. An empty state has none, nor has one that was cut back.
    logits: Option<Vec<f32>>,
    info: Arc<ModelInfo>,
}

impl<M: StepModel> StepState<M> {
    pub(super) fn new(
        cache: M::Cache,
        len: usize,
        logits: Option<Vec<f32>>,
        info: Arc<ModelInfo>,
    ) -> Self {
        Self(Arc::new(Contents {
            cache,
            len,
            logits,
            info,
        }))
    }

    /// The model's own cache.
    pub fn cache(&self) -> &M::Cache {
        &self.0.cache
    }

    pub(super) fn logits(&self) -> Option<&[f32]> {
        self.0.logits.as_deref()
    }
}

impl<M: StepModel> Clone for StepState<M> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<M: StepModel> State for StepState<M> {
    fn len(&self) -> usize {
        self.0.len
    }

    fn prefix(&self, len: usize) -> Option<Self> {
        if len >= self.len() {
            return (len == self.len()).then(|| self.clone());
        }
        let cache = M::truncate(self.cache(), len)?;
        Some(Self::new(cache, len, None, self.0.info.clone()))
    }

    /// What two caches share is not known, so each counts in full.
    fn allocations(&self, visit: &mut dyn FnMut(Allocation)) {
        let id = Arc::as_ptr(&self.0).addr();
        visit(Allocation::new(id, self.0.info.state_bytes(self.len())));
    }
}
