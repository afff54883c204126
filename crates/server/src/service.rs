//! What the routes share, and the way from a request's body to its tasks.

use std::path::Path;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::StatusCode;
use furcate_core::json::Json;
use furcate_core::{Error, Result};
use furcate_engine::{Decider, Handle, Task, TaskContext, Ticket};

use crate::body::{self, BodyReceiver};
use crate::error::ApiError;
use crate::lanes::Lanes;
use crate::options::ServeOptions;
use crate::origin::Exposure;
use crate::outbox::Outbox;
use crate::parameters::{IgnoredLog, cache_salt};
use crate::queue::{Admission, Queue};
use crate::reply_times::ReplyTimes;
use crate::store::Store;
use crate::wire::unix_seconds;

/// How a route gets the [`Service`].
pub(crate) type ServiceState = State<Arc<Service>>;

pub(crate) struct Service {
    pub handle: Handle,
    pub decider: Arc<Decider>,
    pub options: ServeOptions,
    pub exposure: Exposure,
    /// What replies call the model.
    pub model_name: String,
    /// In seconds since 1970.
    pub started_at: u64,
    pub queue: Queue,
    pub lanes: Lanes,
    pub outbox: Outbox,
    pub reply_times: ReplyTimes,
    pub ignored: IgnoredLog,
    pub store: Arc<Store>,
    bodies: BodyReceiver,
}

impl Service {
    pub fn new(handle: &Handle, options: &ServeOptions, exposure: Exposure) -> Result<Self> {
        if let Some(key) = &options.api_key
            && (key.is_empty() || !key.bytes().all(|byte| byte.is_ascii_graphic()))
        {
            let message = "must be ASCII letters, digits or signs, without spaces";
            return Err(Error::input(message).within("api_key"));
        }
        let context = handle.context();
        Ok(Self {
            handle: handle.clone(),
            decider: Arc::new(context.decider(&options.decide)?),
            options: options.clone(),
            exposure,
            model_name: public_name(&context.model().info().name),
            started_at: unix_seconds(),
            queue: Queue::new(options.queue),
            lanes: Lanes::new(),
            outbox: Outbox::new(options.unread_bytes),
            reply_times: ReplyTimes::default(),
            ignored: IgnoredLog::new(context.clone()),
            store: Arc::new(Store::new(options.stored_bytes)),
            bodies: BodyReceiver::new(),
        })
    }

    pub fn context(&self) -> &TaskContext {
        self.handle.context()
    }

    /// Receives a request's body, admits it to the queue, parses it, and runs `prepare` on a
    /// thread that may block.
    pub async fn accept<T: Send + 'static>(
        self: &Arc<Self>,
        request: Request,
        prepare: impl FnOnce(&Self, &Json, Admission) -> Result<T> + Send + 'static,
    ) -> Result<T, ApiError> {
        if self.queue.is_full() {
            body::discard(request).await;
            return Err(queue_is_full());
        }
        // The slot is taken only after the body, or one that never ends would hold it.
        let body = self.bodies.receive(request).await?;
        let mut admission = self.queue.admit().ok_or_else(queue_is_full)?;

        let body_bytes = body.max_bytes();
        let json = self.lanes.for_text(body_bytes).run(|| body.parse()).await?;
        admission.cache_salt = cache_salt(&json)?.map(str::to_owned);
        let service = self.clone();
        let lane = self.lanes.for_request(&json, body_bytes);
        lane.run(move || Ok(prepare(&service, &json, admission)?))
            .await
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

fn queue_is_full() -> ApiError {
    let message = "the queue is full; try again shortly";
    ApiError::new(StatusCode::TOO_MANY_REQUESTS, message)
}

/// A local model goes by the last part of its path, which tells nothing about this machine.
fn public_name(model: &str) -> String {
    if Path::new(model).exists()
        && let Ok(path) = std::path::absolute(model)
    {
        let name = path.file_name().unwrap_or("model".as_ref());
        return name.to_string_lossy().into_owned();
    }
    model.to_owned()
}
