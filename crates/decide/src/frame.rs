//! What stands around the text and the question of a plain model's prompt.

use furcate_core::{Chat, ChatTemplate, Message, Prompt, Result, TextTemplate, Token, Tokenizer};
use serde_json::json;

use crate::{Layout, PromptTemplate};

#[derive(Clone, Debug)]
pub(crate) struct Frame {
    /// The tokens and the markup before the text.
    pub opening: Vec<Token>,
    before: Prompt,
    text: TextTemplate,
    /// From the end of the user's turn to the start of the reply.
    pub turn: Prompt,
}

impl Frame {
    /// Without a chat template, prompts are plain text.
    pub fn new(
        tokenizer: &Tokenizer,
        chat_template: Option<&ChatTemplate>,
        PromptTemplate(file): &PromptTemplate,
        layout: Layout,
    ) -> Result<Self> {
        let text = TextTemplate::new(
            "text",
            if layout == Layout::TextLast {
                ""
            } else {
                &file.text
            },
        )?;
        let Some(template) = chat_template.filter(|_| file.chat.unwrap_or(true)) else {
            let system = file
                .system
                .as_ref()
                .map(|text| tokenizer.text(&format!("{text}\n\n")));
            let (opening, turn) = (
                tokenizer.opening().to_vec(),
                Prompt::markup(&file.plain_turn),
            );
            return Ok(Self {
                opening,
                before: system.unwrap_or_default(),
                text,
                turn,
            });
        };
        let (before, turn) = around_message(tokenizer, template, file.system.as_deref())?;
        Ok(Self {
            opening: Vec::new(),
            before,
            text,
            turn: with_thought_closed(turn),
        })
    }

    /// A message's start is trimmed here, since some chat templates trim it and others do not.
    pub fn text(&self, tokenizer: &Tokenizer, state: &str) -> Result<Prompt> {
        let text = self.text.render(tokenizer, &json!({"state": state}))?;
        Ok(self.before.join(&text.trim_start()))
    }
}

pub(crate) fn around_message(
    tokenizer: &Tokenizer,
    template: &ChatTemplate,
    system: Option<&str>,
) -> Result<(Prompt, Prompt)> {
    let mut chat = Chat::new(system.map(|text| Message::new("system", text)));
    chat.thinking = Some(false);
    template.frame(tokenizer, &chat)
}

/// The template of a model that always thinks opens a thought, even when told not to.
fn with_thought_closed(turn: Prompt) -> Prompt {
    match turn.trim_end().to_string().ends_with("<think>") {
        true => turn.trim_end().join(&Prompt::markup("\n\n</think>\n\n")),
        false => turn,
    }
}
