use furcate_core::json::Json;
use furcate_core::{Chat, Detail, Error, Input, Message, Result, Sampling, StopRules};

/// What generation continues.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Start {
    /// A raw prompt.
    Prompt(Input),
    /// A chat, through the checkpoint's template.
    Chat(Chat),
}

/// One prompt, and how to continue it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct GenerateRequest {
    /// What is continued.
    pub start: Start,
    /// How tokens are picked.
    pub sampling: Sampling,
    /// When it ends. The checkpoint's end tokens are added to those here.
    pub stop: StopRules,
    /// Which further log-probabilities are reported.
    pub detail: Detail,
}

impl GenerateRequest {
    /// Continues a raw prompt, greedily.
    pub fn prompt(prompt: impl Into<Input>) -> Self {
        Self::new(Start::Prompt(prompt.into()))
    }

    /// Answers a chat, greedily.
    pub fn chat(chat: Chat) -> Self {
        Self::new(Start::Chat(chat))
    }

    fn new(start: Start) -> Self {
        Self {
            start,
            sampling: Sampling::default(),
            stop: StopRules::default(),
            detail: Detail::default(),
        }
    }

    /// Reads a record with a `prompt` or `messages`. Settings that it lacks are taken from
    /// `defaults`, and fields that are not settings are ignored.
    pub fn from_json(json: &Json, defaults: &Self) -> Result<Self> {
        let messages = json.optional("messages", |messages| messages.each(Message::from_json))?;
        let start = match (json.optional("prompt", Input::from_json)?, messages) {
            (Some(prompt), None) => Start::Prompt(prompt),
            (None, Some(messages)) => {
                let mut chat = if let Start::Chat(chat) = &defaults.start {
                    chat.clone()
                } else {
                    Chat::default()
                };
                chat.messages = messages;
                chat.thinking =
                    json.optional("thinking", |on| on.to("true or false"))?.or(chat.thinking);
                chat.tools =
                    json.optional("tools", |tools| tools.to("an array"))?.unwrap_or(chat.tools);
                Start::Chat(chat)
            }
            _ => return Err(Error::input("give either \"prompt\" or \"messages\"")),
        };

        Self { start, ..defaults.clone() }.with_settings(json)
    }

    /// Takes the settings of sampling and stopping that a record has, and ignores its other fields.
    pub fn with_settings(mut self, json: &Json) -> Result<Self> {
        let Self { sampling, stop, .. } = &mut self;
        let numbers = [
            ("temperature", &mut sampling.temperature),
            ("top_p", &mut sampling.top_p),
            ("min_p", &mut sampling.min_p),
            ("repetition_penalty", &mut sampling.repetition_penalty),
            ("presence_penalty", &mut sampling.presence_penalty),
            ("frequency_penalty", &mut sampling.frequency_penalty),
        ];
        for (key, setting) in numbers {
            *setting = json.optional(key, |value| value.to("a number"))?.unwrap_or(*setting);
        }
        for (key, setting) in [("top_k", &mut sampling.top_k), ("max_tokens", &mut stop.max_tokens)]
        {
            *setting = json.optional(key, |value| value.to(WHOLE_NUMBER))?.unwrap_or(*setting);
        }
        sampling.seed =
            json.optional("seed", |seed| seed.to(WHOLE_NUMBER))?.unwrap_or(sampling.seed);
        let strings = json.optional("stop", |stop| match stop {
            Json::String(one) => Ok(vec![one.clone()]),
            _ => stop.to("a string, or an array of strings"),
        })?;
        stop.strings = strings.unwrap_or_else(|| stop.strings.clone());
        stop.ignore_end_tokens = json
            .optional("ignore_eos", |on| on.to("true or false"))?
            .unwrap_or(stop.ignore_end_tokens);
        Ok(self)
    }
}

const WHOLE_NUMBER: &str = "a whole number, 0 or more";
