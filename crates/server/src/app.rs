//! What the routes share, and the way from a request's body to the model that it names.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::StatusCode;
use furcate_core::json::Json;
use furcate_core::{Error, Result};

use crate::body::{self, BodyReceiver};
use crate::error::ApiError;
use crate::lanes::Lanes;
use crate::options::ServeOptions;
use crate::origin::Exposure;
use crate::outbox::Outbox;
use crate::parameters::{IgnoredLog, cache_salt};
use crate::queue::Admission;
use crate::reply_times::ReplyTimes;
use crate::served_models::Models;
use crate::service::{Purpose, Service};
use crate::store::Store;
use crate::wire::unix_seconds;

/// How a route gets the [`App`].
pub(crate) type AppState = State<Arc<App>>;

pub(crate) struct App {
    /// One for each name that requests can give. There is at least one.
    pub services: Vec<Arc<Service>>,
    pub options: Arc<ServeOptions>,
    pub exposure: Exposure,
    /// In seconds since 1970.
    pub started_at: u64,
    pub lanes: Lanes,
    pub outbox: Outbox,
    pub reply_times: ReplyTimes,
    bodies: BodyReceiver,
}

impl App {
    pub fn new(models: &Models, options: &ServeOptions, exposure: Exposure) -> Result<Self> {
        if let Some(key) = &options.api_key
            && (key.is_empty() || !key.bytes().all(|byte| byte.is_ascii_graphic()))
        {
            let message = "must be ASCII letters, digits or signs, without spaces";
            return Err(Error::input(message).within("api_key"));
        }
        let entries = models.checked_entries()?;
        let options = Arc::new(options.clone());
        let ignored = Arc::new(IgnoredLog::new(entries[0].handle.context().clone()));
        let store = Arc::new(Store::new(options.stored_bytes));
        let service_of = |entry| Service::new(entry, &options, &ignored, &store).map(Arc::new);
        Ok(Self {
            services: entries.iter().map(service_of).collect::<Result<_>>()?,
            exposure,
            started_at: unix_seconds(),
            lanes: Lanes::new(),
            outbox: Outbox::new(options.unread_bytes),
            reply_times: ReplyTimes::default(),
            bodies: BodyReceiver::new(),
            options,
        })
    }

    /// The model of this name. A server of one answers to any name. Without a name, it is the first
    /// that was made for `purpose`.
    pub fn service(&self, name: Option<&str>, purpose: Purpose) -> Result<&Arc<Service>, ApiError> {
        let services = &self.services;
        let Some(name) = name.filter(|name| !name.is_empty() && services.len() > 1) else {
            return Ok(self.default_service(purpose));
        };
        let by_name = services.iter().find(|service| service.model_name == name);
        // Clients that know vLLM send the path or the id that the server was started with.
        let by_source = || {
            services
                .iter()
                .find(|service| service.source() == Some(name))
        };
        by_name.or_else(by_source).ok_or_else(|| {
            let names = Vec::from_iter(services.iter().map(|service| &service.model_name[..]));
            ApiError::unknown_model(&names)
        })
    }

    /// The first model that was made for `purpose`, or else the first language model.
    fn default_service(&self, purpose: Purpose) -> &Arc<Service> {
        let made_for = |purpose| {
            self.services
                .iter()
                .filter(move |service| service.purpose() == purpose)
        };
        let generators = || made_for(Purpose::Generate);
        let suited = match purpose {
            Purpose::Generate => generators().find(|service| !service.is_named_reranker()),
            Purpose::Embed => made_for(purpose).next(),
            Purpose::Rerank => {
                let named_rerankers = generators().filter(|service| service.is_named_reranker());
                made_for(purpose).chain(named_rerankers).next()
            }
        };
        let fallback = generators().next().unwrap_or(&self.services[0]);
        suited.unwrap_or(fallback)
    }

    /// As [`accept_for`](Self::accept_for), for a request to a language model.
    pub async fn accept<T: Send + 'static>(
        &self,
        request: Request,
        prepare: impl FnOnce(&Arc<Service>, &Json, Admission) -> Result<T> + Send + 'static,
    ) -> Result<T, ApiError> {
        let prepare = |service: &_, json: &_, admission| Ok(prepare(service, json, admission)?);
        self.accept_for(Purpose::Generate, request, prepare).await
    }

    /// Receives a request's body, parses it, admits it to its model's queue, and runs `prepare` on a
    /// thread that may block.
    pub async fn accept_for<T: Send + 'static>(
        &self,
        purpose: Purpose,
        request: Request,
        prepare: impl FnOnce(&Arc<Service>, &Json, Admission) -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        if self.services.iter().all(|service| service.queue.is_full()) {
            body::discard(request).await;
            return Err(queue_is_full());
        }
        // The slot is taken only after the body, or one that never ends would hold it.
        let body = self.bodies.receive(request).await?;
        let body_bytes = body.max_bytes();
        let json = self.lanes.for_text(body_bytes).run(|| body.parse()).await?;

        let name = json.get("model").and_then(|name| name.as_str().ok());
        let service = self.service(name, purpose)?.clone();
        let mut admission = service.queue.admit().ok_or_else(queue_is_full)?;
        admission.cache_salt = cache_salt(&json)?.map(str::to_owned);
        let lane = self.lanes.for_request(&json, body_bytes);
        lane.run(move || prepare(&service, &json, admission)).await
    }
}

fn queue_is_full() -> ApiError {
    let message = "the queue is full; try again shortly";
    ApiError::new(StatusCode::TOO_MANY_REQUESTS, message)
}
