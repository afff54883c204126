//! `/v1/systemone`: questions about one text.
//!
//! Its wire format is the engine's own [`Request`] and [`Reply`], which the CLI reads and writes too.

use axum::extract::{self, State};
use axum::response::{IntoResponse, Response};
use furcate_core::Result;
use furcate_core::json::Json;
use furcate_engine::{Decider, Decision, Reply, Request};

use crate::app::{App, AppState};
use crate::error::ApiError;
use crate::wire::json_reply;

/// A wire format for questions about one text. A value holds what the reply repeats of the request.
pub(crate) trait DecisionFormat: Sized + Send + 'static {
    fn read(json: &Json) -> Result<(Request, Self)>;

    fn write(self, reply: Reply, decider: &Decider) -> Response;
}

struct SystemOne;

impl DecisionFormat for SystemOne {
    fn read(json: &Json) -> Result<(Request, Self)> {
        Ok((Request::from_json(json)?, Self))
    }

    fn write(self, reply: Reply, _decider: &Decider) -> Response {
        json_reply(&reply)
    }
}

pub(crate) async fn system_one(
    State(app): AppState,
    request: extract::Request,
) -> Result<Response, ApiError> {
    decide::<SystemOne>(&app, request).await
}

/// Answers a request in the format `F`. `Server-Timing` has the time since its body arrived.
pub(crate) async fn decide<F: DecisionFormat>(
    app: &App,
    request: extract::Request,
) -> Result<Response, ApiError> {
    let submitted = app.accept(request, |service, json, admission| {
        let admitted_at = admission.admitted_at;
        let (request, format) = F::read(json)?;
        let decider = service.decider.clone()?;
        let decision = Decision::new(decider.clone(), request);
        let mut tickets = service.submit([decision], admission)?;
        Ok((
            tickets.remove(0),
            format,
            decider,
            service.clone(),
            admitted_at,
        ))
    });
    let (ticket, format, decider, service, admitted_at) = submitted.await?;
    let mut reply = ticket.await?;
    reply.model.clone_from(&service.model_name);
    let milliseconds = 1e3 * admitted_at.elapsed().as_secs_f64();
    let timing = [("server-timing", format!("engine;dur={milliseconds:.3}"))];
    Ok((timing, format.write(reply, &decider)).into_response())
}
