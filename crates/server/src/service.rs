//! One model, adapter or set of heads, as requests reach it.

use std::sync::Arc;

use furcate_core::Result;
use furcate_engine::{Decider, Handle, Task, TaskContext, Ticket};

use crate::options::ServeOptions;
use crate::parameters::IgnoredLog;
use crate::queue::{Admission, Queue};
use crate::served_models::Entry;
use crate::store::Store;

pub(crate) struct Service {
    pub handle: Handle,
    /// What requests and replies call it.
    pub model_name: String,
    pub parent: Option<String>,
    /// An embedder or a reranker need not be able to answer questions.
    pub decider: Result<Arc<Decider>>,
    /// Each has its own, so that a flood of requests for one turns away none for another.
    pub queue: Queue,
    // All services of a server share these three.
    pub options: Arc<ServeOptions>,
    pub ignored: Arc<IgnoredLog>,
    pub store: Arc<Store>,
}

/// What a route asks of a model.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Generate,
    Embed,
    Rerank,
}

impl Service {
    pub fn new(
        entry: &Entry,
        options: &Arc<ServeOptions>,
        ignored: &Arc<IgnoredLog>,
        store: &Arc<Store>,
    ) -> Result<Self> {
        let service = Self {
            handle: entry.handle.clone(),
            model_name: entry.name.clone(),
            parent: entry.parent.clone(),
            decider: entry
                .handle
                .context()
                .decider(&options.decide)
                .map(Arc::new),
            queue: Queue::new(options.queue),
            options: options.clone(),
            ignored: ignored.clone(),
            store: store.clone(),
        };
        if service.purpose() == Purpose::Generate {
            service.decider.clone()?;
        }
        Ok(service)
    }

    pub fn context(&self) -> &TaskContext {
        self.handle.context()
    }

    /// What its checkpoint says that it was made for.
    pub fn purpose(&self) -> Purpose {
        if self.context().is_reranker() {
            Purpose::Rerank
        } else if self.context().is_embedder() {
            Purpose::Embed
        } else {
            Purpose::Generate
        }
    }

    /// The files of Qwen3-Reranker are those of a chat model, so only its name can tell.
    pub fn is_named_reranker(&self) -> bool {
        let names = [&self.model_name, self.source().unwrap_or_default()];
        names
            .iter()
            .any(|name| name.to_lowercase().contains("rerank"))
    }

    /// The path or the id that a model was opened by. An adapter has none.
    pub fn source(&self) -> Option<&str> {
        let name = &self.context().model().info().name;
        self.parent.is_none().then_some(name)
    }

    /// Starts all of a request's tasks, or none if the engine refuses one.
    pub fn submit<T: Task>(
        &self,
        tasks: impl IntoIterator<Item = T>,
        admission: Admission,
    ) -> Result<Vec<Ticket<T::Output>>> {
        match &admission.cache_salt {
            Some(salt) => self
                .handle
                .with_cache_salt(salt)
                .submit_together(tasks, admission),
            None => self.handle.submit_together(tasks, admission),
        }
    }
}
