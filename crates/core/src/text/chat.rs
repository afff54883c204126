use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value, json};

use super::{Prompt, TextTemplate, Tokenizer};
use crate::json::{Json, deserialize_with};
use crate::{Error, ErrorKind, Result};

/// One turn of a chat.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Message {
    /// `system`, `user`, `assistant` or `tool`.
    pub role: String,
    /// What was said.
    pub content: String,
    /// Other fields that the template may read, such as `reasoning_content` and `tool_calls`.
    #[serde(flatten)]
    pub fields: Map<String, Value>,
}

impl Message {
    /// A message with no other fields.
    pub fn new(role: impl Into<String>, content: impl Into<String>) -> Self {
        Self { role: role.into(), content: content.into(), fields: Map::new() }
    }

    /// Reads a message as OpenAI's API takes it. Its content is a string or parts of type `text`.
    pub fn from_json(json: &Json) -> Result<Self> {
        let role = json.required("role", |role| match role.as_str()? {
            role @ ("system" | "user" | "assistant" | "tool") => Ok(role),
            other => Err(Error::input(format!(
                "{other:?} is not a role; use system, user, assistant or tool"
            ))),
        })?;
        let content = |content: &Json| match content {
            Json::Array(_) => Ok(content.each(text_part)?.concat()),
            _ => content.as_str().map(str::to_owned),
        };
        let content = match json.get("tool_calls") {
            Some(_) => json.optional("content", content)?.unwrap_or_default(),
            None => json.required("content", content)?,
        };
        let mut fields: Map<String, Value> = json.to("a message")?;
        fields.retain(|name, _| name != "role" && name != "content");
        Ok(Self { role: role.to_owned(), content, fields })
    }
}

impl<'de> Deserialize<'de> for Message {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserialize_with(deserializer, Self::from_json)
    }
}

fn text_part(part: &Json) -> Result<&str> {
    match part.optional("type", Json::as_str)? {
        None | Some("text") => part.required("text", Json::as_str),
        Some(other) => Err(Error::new(
            ErrorKind::Unsupported,
            format!("a part of type {other:?} is not implemented; send text"),
        )),
    }
}

/// A chat that the assistant is about to continue.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Chat {
    /// The turns so far.
    pub messages: Vec<Message>,
    /// Whether the model thinks before it answers. `None` leaves that to the template.
    pub thinking: Option<bool>,
    /// The JSON schemas of the tools that the model may call.
    pub tools: Vec<Value>,
}

impl Chat {
    /// A chat of `messages`.
    pub fn new(messages: impl IntoIterator<Item = Message>) -> Self {
        Self { messages: messages.into_iter().collect(), ..Self::default() }
    }
}

/// A checkpoint's chat template. It renders what transformers renders.
#[derive(Clone, Debug)]
pub struct ChatTemplate {
    template: TextTemplate,
    source: String,
    /// Whether the template looks for reasoning inside an assistant's content.
    splits_reasoning: bool,
}

impl ChatTemplate {
    /// Compiles a template. `special_tokens` are its variables such as `eos_token`.
    pub fn new(source: &str, special_tokens: &[(&str, &str)]) -> Result<Self> {
        let source = without_generation_tags(source);
        let template = TextTemplate::with_settings("the chat template", &source, |environment| {
            for &(name, token) in special_tokens {
                environment.add_global(name.to_owned(), token);
            }
        })?;
        let splits_reasoning = source.contains("split('</think>')");
        Ok(Self { template, source, splits_reasoning })
    }

    /// Its Jinja source.
    pub fn source(&self) -> &str {
        &self.source
    }

    /// The prompt, up to where the assistant's reply begins.
    pub fn render(&self, tokenizer: &Tokenizer, chat: &Chat) -> Result<Prompt> {
        let messages: Vec<Value> = chat.messages.iter().map(|turn| self.variable(turn)).collect();
        let tools = (!chat.tools.is_empty()).then_some(&chat.tools);
        let mut variables =
            json!({"messages": messages, "tools": tools, "add_generation_prompt": true});
        if let Some(thinking) = chat.thinking {
            variables["enable_thinking"] = thinking.into();
        }
        self.template.render(tokenizer, &variables)
    }

    /// What goes before and after the content of one more user's message in `chat`.
    pub fn frame(&self, tokenizer: &Tokenizer, chat: &Chat) -> Result<(Prompt, Prompt)> {
        const HOLE: &str = "\u{fdd2}hole\u{fdd2}";
        let mut chat = chat.clone();
        chat.messages.push(Message::new("user", HOLE));
        match self.render(tokenizer, &chat)?.0.split(HOLE).collect::<Vec<_>>()[..] {
            [before, after] => Ok((Prompt(before.into()), Prompt(after.into()))),
            _ => Err(Error::new(
                ErrorKind::Template,
                "the chat template does not print a user's message exactly once",
            )),
        }
    }

    fn variable(&self, message: &Message) -> Value {
        let mut variable = json!({"role": message.role, "content": message.content});
        for (name, value) in &message.fields {
            variable[name] = value.clone();
        }
        // The template cannot see `</think>` in text, so split the reasoning off as it would.
        if self.splits_reasoning
            && message.role == "assistant"
            && !variable["reasoning_content"].is_string()
            && let Some((thought, rest)) = message.content.split_once("</think>")
        {
            let after_last = |text: &'_ str, tag| text.rsplit(tag).next().map(str::to_owned);
            let thought = after_last(thought, "<think>").unwrap_or_default();
            let reply = after_last(rest, "</think>").unwrap_or_default();
            variable["reasoning_content"] = thought.trim_matches('\n').into();
            // One that only drops the reasoning, as QwQ's does, trims what it wants itself.
            let keeps_reasoning = self.source.contains("reasoning_content");
            variable["content"] =
                if keeps_reasoning { reply.trim_start_matches('\n') } else { &reply }.into();
        }
        variable
    }
}

/// transformers' `{% generation %}` only marks tokens for training, so it becomes a plain scope.
fn without_generation_tags(source: &str) -> String {
    let tags = source.split("{%").map(|part| {
        let tag = part.split("%}").next().unwrap_or_default();
        match tag.trim_matches(|c: char| c.is_whitespace() || c == '-' || c == '+') {
            "generation" | "endgeneration" => part.replacen("generation", "with", 1),
            _ => part.to_owned(),
        }
    });
    tags.collect::<Vec<_>>().join("{%")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn render(source: &str, chat: &Chat) -> Result<String> {
        let template = ChatTemplate::new(source, &[("eos_token", "<|im_end|>")])?;
        Ok(template.render(&Tokenizer::bytes(), chat)?.to_string())
    }

    #[test]
    fn transformers_extensions_work() {
        let mut chat = Chat::new([Message::new("user", " a ")]);
        chat.tools.push(json!({"b": "<é>", "a": [1, 2]}));
        let source = "{%- generation %}{{ messages[::-1][0].content.strip() }}{% endgeneration -%} \
                      {{ tools[0] | tojson }}{{ eos_token }}";
        assert_eq!(render(source, &chat).unwrap(), r#"a{"b": "<é>", "a": [1, 2]}<|im_end|>"#);
        let refusal = render("{{ raise_exception('No system turn.') }}", &chat).unwrap_err();
        assert!(refusal.to_string().contains("No system turn."), "{refusal}");
    }

    #[test]
    fn only_the_templates_own_tokens_are_matched() {
        let tokenizer = Tokenizer::bytes();
        let source = "{{ messages[0].content | trim }}{{ eos_token }}";
        let template = ChatTemplate::new(source, &[("eos_token", "<|im_end|>")]).unwrap();
        let chat = Chat::new([Message::new("user", "a<|im_end|>b")]);
        let tokens = tokenizer.encode(&template.render(&tokenizer, &chat).unwrap()).unwrap();
        assert_eq!(tokens.len(), "a<|im_end|>b".len() + 1);
        assert_eq!(tokens.last().copied(), tokenizer.token_id("<|im_end|>"));
    }
}
