//! What the routes share, and the way from a request's body to its events.

use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::time::{Instant, SystemTime, UNIX_EPOCH};

use axum::extract::Request;
use axum::http::StatusCode;
use furcate_core::json::Json;
use furcate_core::{Error, Result};
use furcate_engine::{Decider, Engine, Event, Work};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::metrics::Metrics;
use crate::refusal::Refusal;
use crate::worker::{Order, Recipe};
use crate::{ServeOptions, body};

pub(crate) struct Service {
    pub engine: Engine,
    pub decider: Arc<Decider>,
    pub options: ServeOptions,
    pub metrics: Arc<Metrics>,
    pub places: Arc<Semaphore>,
    /// In seconds since 1970.
    pub started: u64,
    orders: Sender<Order>,
}

/// A request's place in the queue. Its work holds it, so a client that reads slowly holds none.
pub(crate) struct Ticket {
    place: Arc<OwnedSemaphorePermit>,
    /// When the body had arrived.
    pub received: Instant,
}

/// The events of a request's jobs, each with the job's index. Dropping it cancels them.
pub(crate) struct Events(UnboundedReceiver<(usize, Result<Event>)>);

pub(crate) fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |time| time.as_secs())
}

impl Service {
    pub fn new(engine: &Engine, options: &ServeOptions, orders: Sender<Order>) -> Result<Self> {
        if options
            .api_key
            .as_ref()
            .is_some_and(|key| key.is_empty() || !key.bytes().all(|byte| byte.is_ascii_graphic()))
        {
            return Err(Error::input("must be ASCII letters, digits or signs, without spaces")
                .within("api_key"));
        }
        Ok(Self {
            engine: engine.clone(),
            decider: engine.decider(&options.decide)?.into(),
            options: options.clone(),
            metrics: Arc::default(),
            places: Semaphore::new(options.queue.min(Semaphore::MAX_PERMITS)).into(),
            started: now(),
            orders,
        })
    }

    /// Queues a request, reads its body, and runs `handle` on it where blocking does no harm.
    pub async fn accept<T: Send + 'static>(
        self: &Arc<Self>,
        request: Request,
        handle: impl FnOnce(&Self, &Json, Ticket) -> Result<T> + Send + 'static,
    ) -> Result<T, Refusal> {
        let Ok(place) = self.places.clone().try_acquire_owned().map(Arc::new) else {
            return Err(body::refuse(
                request,
                StatusCode::TOO_MANY_REQUESTS,
                "the queue is full; try again shortly",
            )
            .await);
        };
        let (received, service) = (body::receive(request).await?, self.clone());
        let ticket = Ticket { place, received: Instant::now() };
        let handled =
            tokio::task::spawn_blocking(move || Ok(handle(&service, &received.parse()?, ticket)?));
        handled.await.unwrap_or_else(|_| Err(Refusal::internal()))
    }

    /// Checks all of a request's jobs, and only then starts them.
    pub fn start(&self, ticket: &Ticket, recipes: Vec<Recipe>) -> Result<Events> {
        let works =
            recipes.iter().map(|recipe| recipe(&self.engine)).collect::<Result<Vec<Work>>>()?;
        let (events, receiver) = unbounded_channel();
        for (index, (work, recipe)) in works.into_iter().zip(recipes).enumerate() {
            // If the worker is gone, the events end early, and that is reported.
            self.orders
                .send(Order::new(work, recipe, index, events.clone(), ticket.place.clone()))
                .ok();
        }
        Ok(Events(receiver))
    }
}

impl Events {
    /// Call it only while a job has not ended.
    pub async fn next(&mut self) -> Result<(usize, Event), Refusal> {
        let (index, event) = self.0.recv().await.ok_or_else(Refusal::internal)?;
        Ok((index, event?))
    }
}
