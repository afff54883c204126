use serde_json::{Value, json};

use super::{Chat, Message, Prompt, TextTemplate, Tokenizer};
use crate::json::Json;
use crate::random::fresh_seed;
use crate::{Error, ErrorKind, Result};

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
        let markup = Prompt::markup(&source);
        let template = TextTemplate::with_tokens("the chat template", markup, special_tokens)?;
        let splits_reasoning = source.contains("split('</think>')");
        Ok(Self {
            template,
            source,
            splits_reasoning,
        })
    }

    /// Its Jinja source.
    pub fn source(&self) -> &str {
        &self.source
    }

    /// Whether it reads `messages`, as any chat template must.
    pub fn reads_messages(&self) -> bool {
        self.template.reads("messages")
    }

    /// The prompt, up to where the assistant's reply begins.
    pub fn render(&self, tokenizer: &Tokenizer, chat: &Chat) -> Result<Prompt> {
        let systems = chat
            .messages
            .iter()
            .take_while(|turn| turn.role == "system")
            .count();
        let prompt = self.render_messages(tokenizer, chat, &chat.messages);
        let has_last = |prompt: &Prompt| {
            prompt
                .to_string()
                .contains(chat.messages[systems - 1].content.trim())
        };
        if systems < 2 || prompt.as_ref().is_ok_and(has_last) {
            return prompt;
        }
        // The template refuses a second system message, or drops it.
        let (leading, rest) = chat.messages.split_at(systems);
        let joined = Vec::from_iter(leading.iter().map(|turn| &turn.content[..])).join("\n\n");
        self.render_messages(
            tokenizer,
            chat,
            &[&[Message::new("system", joined)], rest].concat(),
        )
    }

    fn render_messages(
        &self,
        tokenizer: &Tokenizer,
        chat: &Chat,
        messages: &[Message],
    ) -> Result<Prompt> {
        // Our own marks pass through the template as text. No user can guess them.
        let secret = fresh_seed();
        let [end, open, close] = [0, 1, 2].map(|nth| format!("\u{fdd2}{secret}{nth}\u{fdd2}"));
        let mut messages = Vec::from_iter(messages.iter().map(|turn| self.variable(turn)));
        if self.source.contains("<tool_call>") && !self.source.contains("tool_calls") {
            messages
                .iter_mut()
                .for_each(|message| write_calls(message, [&open, &close]));
        }
        if chat.continue_final_message {
            let last = messages
                .last_mut()
                .filter(|last| last["role"] == "assistant");
            let wrong = || {
                Error::input("the last message must be an assistant's")
                    .within("continue_final_message")
            };
            append(last.ok_or_else(wrong)?, &end);
        }
        let mut variables = Value::Object(chat.variables.clone());
        variables["messages"] = messages.into();
        variables["tools"] = json!((!chat.tools.is_empty()).then_some(&chat.tools));
        variables["add_generation_prompt"] = (!chat.continue_final_message).into();
        if let Some(thinking) = chat.thinking {
            variables["enable_thinking"] = thinking.into();
        }
        let Prompt(mut text) = self.template.render(tokenizer, &variables)?;
        if chat.continue_final_message {
            let dropped = || {
                Error::new(
                    ErrorKind::Template,
                    "the chat template drops the last message",
                )
            };
            text.truncate(text.find(&end).ok_or_else(dropped)?);
        }
        Ok(Prompt(
            text.replace(&open, "<tool_call>")
                .replace(&close, "</tool_call>"),
        ))
    }

    /// What goes before and after the content of one more user's message in `chat`.
    pub fn frame(&self, tokenizer: &Tokenizer, chat: &Chat) -> Result<(Prompt, Prompt)> {
        const HOLE: &str = "\u{fdd2}hole\u{fdd2}";
        let mut chat = chat.clone();
        chat.messages.push(Message::new("user", HOLE));
        match self
            .render(tokenizer, &chat)?
            .0
            .split(HOLE)
            .collect::<Vec<_>>()[..]
        {
            [before, after] => Ok((Prompt(before.into()), Prompt(after.into()))),
            _ => Err(Error::new(
                ErrorKind::Template,
                "the chat template does not print a user's message exactly once",
            )),
        }
    }

    fn variable(&self, message: &Message) -> Value {
        let mut variable = json!({"role": message.role, "content": message.content});
        for (name, value) in message.fields.iter().filter(|(_, value)| !value.is_null()) {
            variable[name] = value.clone();
        }
        if let Some(reasoning @ Value::String(_)) = message.fields.get("reasoning")
            && variable.get("reasoning_content").is_none()
        {
            variable["reasoning_content"] = reasoning.clone();
        }
        // Clients send a call's arguments as text, and templates want an object.
        let calls = variable.get_mut("tool_calls").and_then(Value::as_array_mut);
        for arguments in calls
            .into_iter()
            .flatten()
            .filter_map(|call| call.pointer_mut("/function/arguments"))
        {
            let text = arguments
                .as_str()
                .map(|text| if text.trim().is_empty() { "{}" } else { text });
            if let Some(Ok(object @ Value::Object(_))) = text.map(serde_json::from_str) {
                *arguments = object;
            }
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
            variable["content"] = if keeps_reasoning {
                reply.trim_start_matches('\n')
            } else {
                &reply
            }
            .into();
        }
        variable
    }
}

fn append(message: &mut Value, more: &str) {
    message["content"] = [message["content"].as_str().unwrap_or_default(), more]
        .concat()
        .into();
}

/// SmolLM3's template asks for calls, and prints only a message's content.
fn write_calls(message: &mut Value, [open, close]: [&str; 2]) {
    for call in message
        .get("tool_calls")
        .and_then(Value::as_array)
        .cloned()
        .unwrap_or_default()
    {
        let function = call.get("function").unwrap_or(&call);
        let call =
            json!({"name": function["name"], "arguments": function["arguments"]}).to_string();
        // This puts spaces where the model does.
        let call = Json::parse(&call).map_or(call, |call| call.to_string());
        let gap = if message["content"] == "" { "" } else { "\n" };
        append(message, &format!("{gap}{open}\n{call}\n{close}"));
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
        assert_eq!(
            render(source, &chat).unwrap(),
            r#"a{"b": "<é>", "a": [1, 2]}<|im_end|>"#
        );
        let refusal = render("{{ raise_exception('No system turn.') }}", &chat).unwrap_err();
        assert!(refusal.to_string().contains("No system turn."), "{refusal}");
    }

    #[test]
    fn only_the_templates_own_tokens_are_matched() {
        let tokenizer = Tokenizer::bytes();
        let source = "{{ messages[0].content | trim }}{{ eos_token }}";
        let template = ChatTemplate::new(source, &[("eos_token", "<|im_end|>")]).unwrap();
        let chat = Chat::new([Message::new("user", "a<|im_end|>b")]);
        let tokens = tokenizer
            .encode(&template.render(&tokenizer, &chat).unwrap())
            .unwrap();
        assert_eq!(tokens.len(), "a<|im_end|>b".len() + 1);
        assert_eq!(tokens.last().copied(), tokenizer.token_id("<|im_end|>"));
    }
}
