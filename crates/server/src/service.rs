//! What the routes share, and the way from a request's body to its tasks.

use std::path::Path;
use std::sync::Arc;
use std::time::{Instant, SystemTime, UNIX_EPOCH};

use axum::extract::{Request, State};
use axum::http::StatusCode;
use furcate_core::json::Json;
use furcate_core::{Error, Result};
use furcate_engine::{Decider, Handle, Task, TaskContext, Ticket};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::lanes::Lanes;
use crate::origin::Exposure;
use crate::outbox::Outbox;
use crate::refusal::Refusal;
use crate::replies::Replies;
use crate::{ServeOptions, body};

pub(crate) type Shared = State<Arc<Service>>;

pub(crate) struct Service {
    pub handle: Handle,
    pub decider: Arc<Decider>,
    pub options: ServeOptions,
    pub exposure: Exposure,
    /// What replies call the model.
    pub model_name: String,
    pub replies: Replies,
    pub places: Arc<Semaphore>,
    pub lanes: Lanes,
    pub outbox: Outbox,
    body_budget: Arc<Semaphore>,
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
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .map_or(0, |time| time.as_secs())
}

/// A local model goes by the last part of its path, which tells nothing about this machine.
fn without_folders(model: &str) -> String {
    let path = Path::new(model);
    let Some(path) = path
        .exists()
        .then(|| std::path::absolute(path).ok())
        .flatten()
    else {
        return model.to_owned();
    };
    path.file_name().map_or("model".to_owned(), |name| {
        name.to_string_lossy().into_owned()
    })
}

impl Service {
    pub fn new(handle: &Handle, options: &ServeOptions, exposure: Exposure) -> Result<Self> {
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
            exposure,
            model_name: without_folders(&handle.context().model().info().name),
            lanes: Lanes::new(),
            outbox: Outbox::new(options.unread_bytes),
            body_budget: Semaphore::new(body::ARRIVING_BYTES).into(),
            started: now(),
        })
    }

    pub fn context(&self) -> &TaskContext {
        self.handle.context()
    }

    /// Reads a request's body, queues it, and runs `handle` on it where blocking does no harm.
    pub async fn accept<T: Send + 'static>(
        self: &Arc<Self>,
        request: Request,
        handle: impl FnOnce(&Self, &Json, Admission) -> Result<T> + Send + 'static,
    ) -> Result<T, Refusal> {
        const FULL: &str = "the queue is full; try again shortly";
        if self.places.available_permits() == 0 {
            return Err(body::refuse(request, StatusCode::TOO_MANY_REQUESTS, FULL).await);
        }
        // The place is taken only now, or a body that never ends would hold it.
        let received = body::receive(request, &self.body_budget).await?;
        let place = self.places.clone().try_acquire_owned();
        let place = place.map_err(|_| Refusal::new(StatusCode::TOO_MANY_REQUESTS, FULL))?;
        let admission = Admission {
            place: Arc::new(place),
            received: Instant::now(),
        };

        let bytes = received.most_bytes();
        let json = self.lanes.by_size(bytes).run(|| received.parse()).await?;
        let service = self.clone();
        let lane = self.lanes.for_request(&json, bytes);
        lane.run(move || Ok(handle(&service, &json, admission)?))
            .await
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
