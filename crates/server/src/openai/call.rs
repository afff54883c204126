//! A request in OpenAI's format, with OpenAI's defaults.

use furcate_core::json::Json;
use furcate_core::{Chat, Error, ErrorKind, Input, Message, Result, Token, check_request_tokens};
use furcate_engine::{GenerateRequest, Start, TaskContext};

use crate::service::Service;

const MOST_CHOICES: usize = 1024;
const MOST_TOP: usize = 20;

/// Those that both routes read, and those that change no result.
const COMMON: [&str; 30] = [
    "logit_bias",
    "response_format",
    "regex",
    "choices",
    "verbosity",
    "prompt_cache_options",
    "max_tokens",
    "temperature",
    "top_p",
    "top_k",
    "min_p",
    "presence_penalty",
    "frequency_penalty",
    "repetition_penalty",
    "seed",
    "stop",
    "ignore_eos",
    "n",
    "logprobs",
    "stream",
    "stream_options",
    "model",
    "user",
    "metadata",
    "store",
    "service_tier",
    "safety_identifier",
    "prompt_cache_key",
    "prompt_cache_retention",
    "prediction",
];
const COMPLETIONS: [&str; 2] = ["prompt", "echo"];
const CHAT: [&str; 11] = [
    "messages",
    "max_completion_tokens",
    "top_logprobs",
    "chat_template_kwargs",
    "tools",
    "tool_choice",
    "parallel_tool_calls",
    "reasoning_effort",
    "reasoning_budget",
    "continue_final_message",
    "add_generation_prompt",
];
/// Values that ask for nothing, of parameters that a route does not have.
const IDLE: [(&str, &str); 8] = [
    ("best_of", "1"),
    ("suffix", r#""""#),
    ("tools", "[]"),
    ("functions", "[]"),
    ("tool_choice", r#""none""#),
    ("tool_choice", r#""auto""#),
    ("function_call", r#""none""#),
    ("modalities", r#"["text"]"#),
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Route {
    Completions,
    Chat,
}

pub(super) struct Call {
    pub route: Route,
    pub prompts: Vec<Vec<Token>>,
    /// The choices for each prompt.
    pub each: usize,
    pub echo: bool,
    pub log_probs: bool,
    /// Whether only the prompt is wanted. One token is generated all the same, and dropped.
    pub prompt_only: bool,
    pub stream: bool,
    pub stream_usage: bool,
    pub settings: GenerateRequest,
}

impl Call {
    pub fn parse(service: &Service, json: &Json, route: Route) -> Result<Self> {
        refuse_unimplemented(json, route)?;
        let (context, starts) = (service.context(), starts(json, route)?);
        let each = json
            .optional("n", |n| count(n, 1, MOST_CHOICES / starts.len()))?
            .unwrap_or(1);
        let (mut prompts, mut total) = (Vec::new(), 0);
        for start in &starts {
            let place = |error: Error| match route {
                Route::Completions if starts.len() > 1 => {
                    error.within(prompts.len()).within("prompt")
                }
                Route::Completions => error.within("prompt"),
                Route::Chat if error.field().is_empty() => error.within("messages"),
                Route::Chat => error,
            };
            let (tokens, info) = (
                context.prompt_tokens(start).map_err(place)?,
                context.model().info(),
            );
            info.check_length(tokens.len())
                .and(info.check_tokens(tokens.iter().copied()))
                .map_err(place)?;
            total += each * tokens.len();
            check_request_tokens(total, context.limits().max_request_tokens)?;
            prompts.push(tokens);
        }

        let mut settings = GenerateRequest::prompt("").with_temperature(1.0);
        if let Start::Chat(chat) = &starts[0] {
            check_tools(context, chat)?;
            settings.start = starts[0].clone();
        }
        settings.structure.inline_reasoning = service.options.inline_reasoning;
        let seed = settings.sampling.seed;
        settings.sampling.clone_from(&service.options.sampling);
        settings.sampling.seed = seed;
        settings.stop.max_tokens = match route {
            // A default must not make a request too large for the memory.
            Route::Chat => service
                .options
                .chat_max_tokens
                .min(context.room_after(prompts[0].len())),
            Route::Completions => 16,
        };
        // OpenAI's seeds are signed.
        let negative_seed = json
            .get("seed")
            .and_then(|seed| seed.to::<i64>("").ok())
            .filter(|seed| *seed < 0);
        let members = json
            .as_object()?
            .iter()
            .filter(|(key, _)| key != "seed" || negative_seed.is_none());
        let mut settings = settings.with_settings(&Json::Object(members.cloned().collect()))?;
        settings.sampling.seed = negative_seed.map_or(settings.sampling.seed, i64::cast_unsigned);
        let most = json.optional("max_completion_tokens", |most| count(most, 1, usize::MAX))?;
        let (most, echo) = (
            most.unwrap_or(settings.stop.max_tokens),
            is_set(json, "echo")?,
        );
        settings.stop.max_tokens = most.max(echo.into());

        let key = if route == Route::Chat {
            "top_logprobs"
        } else {
            "logprobs"
        };
        let top = json.optional(key, |top| count(top, 0, MOST_TOP))?;
        let log_probs = if route == Route::Chat {
            is_set(json, "logprobs")?
        } else {
            top.is_some()
        };
        if !log_probs && top.unwrap_or(0) > 0 {
            return Err(Error::input("this needs \"logprobs\": true").within(key));
        }
        (settings.detail.top, settings.detail.prompt) = (top.unwrap_or(0), echo && log_probs);
        let stream_usage = json
            .optional("stream_options", |options| is_set(options, "include_usage"))?
            .unwrap_or(false);
        Ok(Self {
            route,
            prompts,
            each,
            echo,
            log_probs,
            prompt_only: most == 0,
            stream: is_set(json, "stream")?,
            stream_usage,
            settings,
        })
    }

    /// One for each choice. A prompt's choices have successive seeds.
    pub fn requests(&self) -> impl Iterator<Item = GenerateRequest> {
        let choices = self
            .prompts
            .iter()
            .flat_map(|prompt| (0..self.each as u64).map(move |nth| (prompt, nth)));
        choices.map(|(prompt, nth)| {
            let mut request = self.settings.clone();
            if self.route == Route::Completions {
                request.start = Start::Prompt(prompt.clone().into());
            }
            request.sampling.seed = request.sampling.seed.wrapping_add(nth);
            request
        })
    }
}

fn refuse_unimplemented(json: &Json, route: Route) -> Result<()> {
    let own = if route == Route::Chat {
        &CHAT[..]
    } else {
        &COMPLETIONS
    };
    let is_taken = |key: &str, value: &Json| {
        COMMON.contains(&key)
            || own.contains(&key)
            || *value == Json::Null
            || key.starts_with("x_")
            || IDLE.contains(&(key, &value.to_string()))
    };
    match json
        .as_object()?
        .iter()
        .find(|(key, value)| !is_taken(key, value))
    {
        Some((key, _)) => Err(Error::new(
            ErrorKind::Unsupported,
            "this parameter is not implemented; leave it out",
        )
        .within(key)),
        None => Ok(()),
    }
}

fn starts(json: &Json, route: Route) -> Result<Vec<Start>> {
    if route == Route::Chat {
        let chat =
            Chat::new(json.required("messages", |messages| messages.each(Message::from_json))?);
        return Ok(vec![Start::Chat(chat.with_settings(json)?)]);
    }
    let inputs = json.required("prompt", |prompt| match prompt {
        Json::Array(items) if !matches!(items.first(), None | Some(Json::Number(_))) => {
            match items.len() {
                ..=MOST_CHOICES => prompt.each(Input::from_json),
                count => Err(Error::limit(format!(
                    "there are {count} prompts, and the limit is {MOST_CHOICES}"
                ))),
            }
        }
        _ => Ok(vec![Input::from_json(prompt)?]),
    })?;
    Ok(inputs.into_iter().map(Start::Prompt).collect())
}

/// A client that offers tools must not get a model that never hears of them.
fn check_tools(context: &TaskContext, chat: &Chat) -> Result<()> {
    let tag = "<tool_call>";
    let is_asked_for = context
        .chat_template()
        .is_some_and(|own| own.source().contains(tag));
    if chat.tools.is_empty() || (is_asked_for && context.tokenizer().token_id(tag).is_some()) {
        return Ok(());
    }
    let message = "this model's template asks for no <tool_call>; use a Qwen or SmolLM3, or leave the tools out";
    Err(Error::new(ErrorKind::Unsupported, message).within("tools"))
}

fn is_set(json: &Json, key: &str) -> Result<bool> {
    Ok(json
        .optional(key, |on| on.to("true or false"))?
        .unwrap_or(false))
}

fn count(json: &Json, least: usize, most: usize) -> Result<usize> {
    let expected = if most == usize::MAX {
        format!("a whole number, {least} or more")
    } else {
        format!("a whole number from {least} to {most}")
    };
    json.to(&expected)
        .ok()
        .filter(|count| (least..=most).contains(count))
        .ok_or_else(|| json.expected(&expected))
}
