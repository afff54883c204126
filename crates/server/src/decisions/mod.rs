//! `/v1/decisions`: OpenAI's format for questions about one text.

mod reply;
mod request;

use axum::extract::{self, State};
use axum::response::Response;
use furcate_core::Result;
use furcate_core::json::Json;
use furcate_engine::{Decider, Reply, Request};

use self::reply::DecisionsReply;
use self::request::{DecisionsRequest, QuestionEcho};
use crate::app::AppState;
use crate::error::ApiError;
use crate::system_one::{DecisionFormat, decide};
use crate::wire::json_reply;

struct OpenAiDecisions {
    echoes: Vec<QuestionEcho>,
}

impl DecisionFormat for OpenAiDecisions {
    fn read(json: &Json) -> Result<(Request, Self)> {
        let (request, echoes) = DecisionsRequest::read(json)?.translate();
        Ok((request, Self { echoes }))
    }

    fn write(self, mut reply: Reply, decider: &Decider) -> Response {
        // The engine knew each question by its index, and a threshold of its own goes by its name.
        for (answer, echo) in reply.answers.iter_mut().zip(&self.echoes) {
            if let Some(name) = &echo.name {
                answer.question.id.clone_from(name);
            }
            // An unsure answer becomes a refusal here, which only a threshold may cause.
            answer.unsure = false;
            decider.mark_if_unsure(answer);
        }
        json_reply(&DecisionsReply::new(&reply, &self.echoes))
    }
}

pub(crate) async fn decisions(
    State(app): AppState,
    request: extract::Request,
) -> Result<Response, ApiError> {
    decide::<OpenAiDecisions>(&app, request).await
}
