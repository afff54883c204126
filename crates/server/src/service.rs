//! What the routes share, and the way from a request's body to its tasks.

use std::sync::Arc;
use std::time::{Instant, SystemTime, UNIX_EPOCH};

use axum::extract::{Request, State};
use axum::http::StatusCode;
use furcate_core::json::Json;
use furcate_core::{Error, Result};
use furcate_engine::{Decider, Handle, Task, TaskContext, Ticket};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::refusal::Refusal;
use crate::replies::Replies;
use crate::{ServeOptions, body};

pub(crate) type Shared = State<Arc<Service>>;

pub(crate) struct Service {
    pub handle: Handle,
    pub decider: Arc<Decider>,
    pub options: ServeOptions,
    pub replies: Replies,
    pub places: Arc<Semaphore>,
    /// In seconds since 1970.
    pub started: u64,
}

/// A request's place in the queue. Its tasks hold it, so a client that reads slowly holds none.
pub(crate) struct Admission {
    place: Arc<OwnedSemaphorePermit>,
    /// When the body had arrived.
    pub received: Instant,
}

pub(crate) fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |time| time.as_secs())
}

impl Service {
    pub fn new(handle: &Handle, options: &ServeOptions) -> Result<Self> {
        if let Some(key) = &options.api_key
            && (key.is_empty() || !key.bytes().all(|byte| byte.is_ascii_graphic()))
        {
            let message = "must be ASCII letters, digits or signs, without spaces";
            return Err(Error::input(message).within("api_key"));
        }
        Ok(Self {
            handle: handle.clone(),
            decider: handle.context().decider(&options.decide)?.into(),
            options: options.clone(),
            replies: Replies::default(),
            places: Semaphore::new(options.queue.min(Semaphore::MAX_PERMITS)).into(),
            started: now(),
        })
    }

    pub fn context(&self) -> &TaskContext {
        self.handle.context()
    }

    /// Queues a request, reads its body, and runs `handle` on it where blocking does no harm.
    pub async fn accept<T: Send + 'static>(
        self: &Arc<Self>,
        request: Request,
        handle: impl FnOnce(&Self, &Json, Admission) -> Result<T> + Send + 'static,
    ) -> Result<T, Refusal> {
        let Ok(place) = self.places.clone().try_acquire_owned().map(Arc::new) else {
            let message = "the queue is full; try again shortly";
            return Err(body::refuse(request, StatusCode::TOO_MANY_REQUESTS, message).await);
        };
        let (received, service) = (body::receive(request).await?, self.clone());
        let admission = Admission { place, received: Instant::now() };
        let handled = tokio::task::spawn_blocking(move || {
            Ok(handle(&service, &received.parse()?, admission)?)
        });
        handled.await.unwrap_or_else(|_| Err(Refusal::internal()))
    }

    /// Checks all of a request's tasks, and only then starts them.
    pub fn start<T: Task>(
        &self,
        admission: Admission,
        tasks: impl IntoIterator<Item = T>,
    ) -> Result<Vec<Ticket<T::Output>>> {
        let mut prepared = Vec::new();
        for task in tasks {
            prepared.push(self.handle.prepare(task)?.holding(admission.place.clone()));
        }
        drop(admission);
        Ok(self.handle.start(prepared))
    }
}
