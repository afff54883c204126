//! Renders a chat with a checkpoint's own Jinja template.

use std::borrow::Cow;
use std::sync::OnceLock;

use furcate_forest::random::fresh_seed;
use furcate_forest::{Error, ErrorKind, Result};
use serde_json::{Value, json};

use super::chat::{Chat, Message};
use super::chat_variables::{Conventions, append_to_content, write_calls_in_content};
use super::content::without_placeholders;
use super::prompt::Prompt;
use super::template::TextTemplate;
use super::tokenizer::Tokenizer;
use super::{effort, later_system};
use crate::image::{has_marks, without_marks};

const REASONING_EFFORT: &str = "reasoning_effort";

/// A checkpoint's chat template. It renders what transformers renders.
#[derive(Clone, Debug)]
pub struct ChatTemplate {
    template: TextTemplate,
    source: String,
    conventions: Conventions,
    /// Found by trying it, when it is first needed.
    renders_later_system: OnceLock<bool>,
}

/// Strings that pass through a template as text, and are replaced in what it renders. They hold a
/// random number, so that no user can write them.
struct Placeholders {
    end_of_prompt: String,
    open_tool_call: String,
    close_tool_call: String,
    later_system: String,
}

impl Placeholders {
    fn new() -> Self {
        let secret = fresh_seed();
        let placeholder = |index: u8| format!("\u{fdd2}{secret}{index}\u{fdd2}");
        Self {
            end_of_prompt: placeholder(0),
            open_tool_call: placeholder(1),
            close_tool_call: placeholder(2),
            later_system: placeholder(3),
        }
    }
}

impl ChatTemplate {
    /// Compiles a template. `special_tokens` are its variables such as `eos_token`.
    pub fn new(source: &str, special_tokens: &[(&str, &str)]) -> Result<Self> {
        let source = without_generation_tags(source);
        let markup = Prompt::markup(&source);
        let name = "the chat template";
        Ok(Self {
            template: TextTemplate::with_special_tokens(name, &markup, special_tokens)?,
            conventions: Conventions::of(&source),
            renders_later_system: OnceLock::new(),
            source,
        })
    }

    /// Its Jinja source.
    pub fn source(&self) -> &str {
        &self.source
    }

    /// Whether it reads `messages`, as any chat template must.
    #[doc(hidden)]
    pub fn reads_messages(&self) -> bool {
        self.template.reads("messages")
    }

    /// The prompt, up to where the assistant's reply begins.
    ///
    /// It goes beyond the template in two ways: system messages may stand anywhere, and a
    /// `reasoning_effort` that the template refuses becomes the nearest that it takes.
    pub fn render(&self, tokenizer: &Tokenizer, chat: &Chat) -> Result<Prompt> {
        let chat = &self.with_known_effort(tokenizer, chat);
        let rendered = self.render_messages(tokenizer, chat, &chat.messages);

        let is_system = |message: &&Message| message.role == "system";
        let system_count = chat.messages.iter().take_while(is_system).count();
        let (system_messages, others) = chat.messages.split_at(system_count);
        let [_, .., last_system] = system_messages else {
            return rendered;
        };
        if let Ok(prompt) = &rendered
            && prompt
                .to_string()
                .contains(without_marks(&last_system.content).trim())
        {
            return rendered;
        }

        // The template refuses a second system message, or drops it, so they are joined into one.
        let contents = system_messages.iter().map(|message| &message.content[..]);
        let joined = contents.collect::<Vec<_>>().join("\n\n");
        let mut messages = vec![Message::new("system", joined)];
        messages.extend_from_slice(others);
        self.render_messages(tokenizer, chat, &messages)
    }

    /// What the template itself renders, whatever roles the messages have. Embedders and rerankers
    /// use a template so.
    #[doc(hidden)]
    pub fn render_as_it_is(
        &self,
        tokenizer: &Tokenizer,
        chat: &Chat,
        adds_generation_prompt: bool,
    ) -> Result<Prompt> {
        let mut variables = self.variables(chat, &chat.messages, &Placeholders::new())?;
        variables["add_generation_prompt"] = adds_generation_prompt.into();
        self.template.render(tokenizer, &variables)
    }

    fn with_known_effort<'a>(&self, tokenizer: &Tokenizer, chat: &'a Chat) -> Cow<'a, Chat> {
        let Some(Value::String(wanted)) = chat.variables.get(REASONING_EFFORT) else {
            return Cow::Borrowed(chat);
        };
        let mut probe = Chat::new([Message::new("user", "Hello")]);
        probe.thinking = chat.thinking;
        let is_known = |level: &&str| {
            probe
                .variables
                .insert(REASONING_EFFORT.into(), json!(level));
            self.render_messages(tokenizer, &probe, &probe.messages)
                .is_ok()
        };
        match effort::by_distance_from(wanted).into_iter().find(is_known) {
            Some(level) if level != wanted => {
                let mut chat = chat.clone();
                chat.variables.insert(REASONING_EFFORT.into(), level.into());
                Cow::Owned(chat)
            }
            _ => Cow::Borrowed(chat),
        }
    }

    /// Whether the template itself prints a system message in mid-conversation, and in its place.
    fn renders_later_system(&self, tokenizer: &Tokenizer) -> bool {
        *self.renders_later_system.get_or_init(|| {
            let probe = json!({"messages": [
                {"role": "user", "content": "Hello"},
                {"role": "assistant", "content": "EARLIER"},
                {"role": "system", "content": "LATER"},
                {"role": "user", "content": "Hello"},
            ]});
            let Ok(Prompt(text)) = self.template.render(tokenizer, &probe) else {
                return false;
            };
            text.split_once("EARLIER")
                .is_some_and(|(_, after)| after.contains("LATER"))
        })
    }

    /// Renders `messages` in place of the chat's own.
    fn render_messages(
        &self,
        tokenizer: &Tokenizer,
        chat: &Chat,
        messages: &[Message],
    ) -> Result<Prompt> {
        let placeholders = Placeholders::new();
        let mut variables = self.variables(chat, messages, &placeholders)?;
        if let Value::Array(messages) = &mut variables["messages"]
            && !self.renders_later_system(tokenizer)
        {
            later_system::disguise(messages, &self.source, &placeholders.later_system);
        }
        let Prompt(rendered) = self.template.render(tokenizer, &variables)?;
        let mut text = later_system::restore(&rendered, &placeholders.later_system);
        if has_marks(&text) {
            text = without_placeholders(&text, tokenizer.image_layout()?.placeholder());
        }
        if chat.continue_final_message {
            let Some(end) = text.find(&placeholders.end_of_prompt) else {
                let message = "the chat template drops the last message";
                return Err(Error::new(ErrorKind::Template, message));
            };
            text.truncate(end);
        }
        let text = text
            .replace(&placeholders.open_tool_call, "<tool_call>")
            .replace(&placeholders.close_tool_call, "</tool_call>");
        Ok(Prompt(text))
    }

    fn variables(
        &self,
        chat: &Chat,
        messages: &[Message],
        placeholders: &Placeholders,
    ) -> Result<Value> {
        let mut message_variables = Vec::with_capacity(messages.len());
        for message in messages {
            let mut variable = self.conventions.message_variable(message);
            if self.conventions.needs_calls_in_content {
                write_calls_in_content(
                    &mut variable,
                    &placeholders.open_tool_call,
                    &placeholders.close_tool_call,
                );
            }
            message_variables.push(variable);
        }
        if chat.continue_final_message {
            match message_variables.last_mut() {
                Some(last) if last["role"] == "assistant" => {
                    append_to_content(last, &placeholders.end_of_prompt);
                }
                _ => {
                    let error = Error::input("the last message must be an assistant's");
                    return Err(error.within("continue_final_message"));
                }
            }
        }

        let mut variables = Value::Object(chat.variables.clone());
        variables["messages"] = message_variables.into();
        variables["tools"] = if chat.tools.is_empty() {
            Value::Null
        } else {
            json!(chat.tools)
        };
        variables["add_generation_prompt"] = (!chat.continue_final_message).into();
        if let Some(thinking) = chat.thinking {
            variables["enable_thinking"] = thinking.into();
        }
        Ok(variables)
    }

    /// What goes before and after the content of one more user's message in `chat`.
    pub fn frame(&self, tokenizer: &Tokenizer, chat: &Chat) -> Result<(Prompt, Prompt)> {
        const HOLE: &str = "\u{fdd2}hole\u{fdd2}";
        let mut chat = chat.clone();
        chat.messages.push(Message::new("user", HOLE));
        let Prompt(text) = self.render(tokenizer, &chat)?;
        match text.split_once(HOLE) {
            Some((before, after)) if !after.contains(HOLE) => {
                Ok((Prompt(before.into()), Prompt(after.into())))
            }
            _ => Err(Error::new(
                ErrorKind::Template,
                "the chat template does not print a user's message exactly once",
            )),
        }
    }
}

/// transformers' `{% generation %}` only marks tokens for training, so it becomes a plain scope.
fn without_generation_tags(source: &str) -> String {
    let is_padding = |c: char| c.is_whitespace() || c == '-' || c == '+';
    let parts = source.split("{%").map(|part| {
        let tag = part.split("%}").next().unwrap_or_default();
        match tag.trim_matches(is_padding) {
            "generation" | "endgeneration" => part.replacen("generation", "with", 1),
            _ => part.to_owned(),
        }
    });
    parts.collect::<Vec<_>>().join("{%")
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
