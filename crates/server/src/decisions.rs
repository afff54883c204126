//! OpenAI's format for questions about one text.

use axum::response::Response;
use furcate_core::json::Json;
use furcate_core::{Error, ErrorKind, Result};
use furcate_engine::{Answer, Candidate, Question, QuestionKind, Reply, Request};
use serde_json::{Value, json};

use crate::refusal::Refusal;
use crate::service::Shared;
use crate::system_one::decide;

/// What a question's answer repeats of it.
struct Echo {
    name: Option<String>,
    /// Those of a choice, which are strings or booleans.
    values: Vec<Value>,
}

pub(crate) async fn answer(
    service: Shared,
    request: axum::extract::Request,
) -> Result<Response, Refusal> {
    decide(service, request, read, |reply, echoes| {
        Some(write(&reply, echoes).to_string())
    })
    .await
}

fn read(json: &Json) -> Result<(Request, Vec<Echo>)> {
    let (state, all) = (
        json.required("input", input)?,
        json.required("questions", |all| all.each(question))?,
    );
    let (mut questions, echoes): (Vec<_>, _) = all.into_iter().unzip();
    // Names may be missing or equal, and errors give a question's place.
    questions
        .iter_mut()
        .enumerate()
        .for_each(|(index, own)| own.id = index.to_string());
    Ok((Request::new(state, questions), echoes))
}

/// The users' words alone or, with other items, a transcript.
fn input(json: &Json) -> Result<String> {
    if let Json::String(text) = json {
        return Ok(text.clone());
    }
    let items = json.each(|item| {
        let field = |key| item.required(key, content);
        match item.optional("type", Json::as_str)?.unwrap_or("message") {
            "message" => Ok((field("role")?, field("content")?)),
            kind @ ("function_call" | "custom_tool_call") => {
                let given = field(if kind == "function_call" {
                    "arguments"
                } else {
                    "input"
                })?;
                Ok((
                    format!("call {} of {}", field("call_id")?, field("name")?),
                    given,
                ))
            }
            "function_call_output" | "custom_tool_call_output" => Ok((
                format!("result of call {}", field("call_id")?),
                field("output")?,
            )),
            other => Err(unsupported(other)),
        }
    })?;
    let is_transcript = items.iter().any(|(source, _)| source != "user");
    let items = items.into_iter().map(|(source, text)| match is_transcript {
        true => format!("{source}: {text}"),
        false => text,
    });
    Ok(Vec::from_iter(items).join("\n\n"))
}

/// A string, or parts with a line each.
fn content(json: &Json) -> Result<String> {
    if let Json::String(text) = json {
        return Ok(text.clone());
    }
    let parts = json.each(|part| match part.required("type", Json::as_str)? {
        "input_text" | "output_text" => Ok(part.required("text", Json::as_str)?.to_owned()),
        "refusal" => Ok(part.required("refusal", Json::as_str)?.to_owned()),
        "input_json" => part.required("data", |data| Ok(data.to_string())),
        other => Err(unsupported(other)),
    })?;
    Ok(parts.join("\n"))
}

fn unsupported(kind: &str) -> Error {
    let message = format!("{kind:?} is not implemented; send text only");
    Error::new(ErrorKind::Unsupported, message).within("type")
}

fn question(json: &Json) -> Result<(Question, Echo)> {
    let name = json.optional("name", Json::as_str)?.map(str::to_owned);
    let (instructions, mut values) = (json.required("instructions", content)?, Vec::new());
    let described = |json: &Json, name: String| {
        let mut option = Candidate::from(name);
        option.description = json.optional("description", content)?;
        Ok(option)
    };
    let question = match json.required("type", Json::as_str)? {
        "predicate" => Question::noul("", &instructions),
        "choice" => {
            let mut options = json.required("choices", |all| {
                all.each(|choice| {
                    let (name, value) = choice.required("value", |value| match value {
                        Json::String(text) => Ok((text.clone(), json!(text))),
                        Json::Bool(truth) => Ok((truth.to_string(), json!(truth))),
                        _ => Err(value.expected("a string or a boolean")),
                    })?;
                    values.push(value);
                    described(choice, name)
                })
            })?;
            // A string and a boolean with the same text are two choices.
            for truth in [true, false]
                .into_iter()
                .filter(|&truth| values.contains(&json!(truth)))
            {
                let twin = values
                    .iter()
                    .position(|own| own == if truth { "true" } else { "false" });
                twin.into_iter()
                    .for_each(|at| options[at].name = values[at].to_string());
            }
            Question::choice("", &instructions, options)
        }
        "score" => {
            let level = |level: &Json| described(level, level.required("label", content)?);
            Question::score(
                "",
                &instructions,
                json.required("levels", |all| all.each(level))?,
            )
        }
        other => {
            let message = format!("{other:?} is not a type; use predicate, choice or score");
            return Err(Error::input(message).within("type"));
        }
    };
    Ok((question, Echo { name, values }))
}

fn write(reply: &Reply, echoes: Vec<Echo>) -> Value {
    let answers = reply
        .answers
        .iter()
        .zip(echoes)
        .map(|(answer, echo)| written(answer, echo));
    let cached = reply.input_tokens.saturating_sub(reply.computed_tokens);
    json!({
        "model": reply.model,
        "answers": Vec::from_iter(answers),
        "usage": {
            "input_tokens": reply.input_tokens,
            "input_tokens_details": {"cached_tokens": cached, "cache_write_tokens": 0},
            "output_tokens": 0,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": reply.input_tokens,
        },
    })
}

fn written(answer: &Answer, Echo { name, values }: Echo) -> Value {
    let options = answer
        .question
        .options
        .iter()
        .zip(&answer.probabilities)
        .enumerate();
    let mut written = match answer.question.kind {
        _ if answer.unsure => json!({"type": "refusal"}),
        QuestionKind::Noul => json!({"type": "predicate", "probability": answer.probabilities[0]}),
        QuestionKind::Score => json!({
            "type": "score",
            "score": answer.score(),
            "confidence": answer.confidence(),
            "probabilities": Vec::from_iter(options.map(|(index, (level, probability))| {
                json!({"value": index, "label": level.name, "probability": probability})
            })),
        }),
        _ => json!({
            "type": "choice",
            "choice": values[answer.best_index()],
            "confidence": answer.confidence(),
            "probabilities": Vec::from_iter(options.map(|(index, (_, probability))| {
                json!({"value": values[index], "probability": probability})
            })),
        }),
    };
    written["name"] = name.into();
    written
}
