//! The markup that stands around the text and the question in a prompt.

use furcate_core::{Chat, ChatTemplate, Message, Prompt, Result, TextTemplate, Token, Tokenizer};
use serde_json::json;

use crate::template::{Layout, PromptTemplate};

/// The parts of a plain prompt that no question changes.
#[derive(Clone, Debug)]
pub(crate) struct Frame {
    /// The tokenizer's start tokens, where no chat template writes them.
    pub opening_tokens: Vec<Token>,
    /// The system prompt, and the start of the user's message.
    before_text: Prompt,
    text_template: TextTemplate,
    /// The markup from the end of the user's message to the start of the reply.
    pub turn_change: Prompt,
}

impl Frame {
    /// Without a chat template, prompts are plain text.
    pub fn new(
        tokenizer: &Tokenizer,
        chat_template: Option<&ChatTemplate>,
        template: &PromptTemplate,
        layout: Layout,
    ) -> Result<Self> {
        let file = template.file();
        // In this layout the question's template writes the text.
        let text_source = if layout == Layout::TextLast {
            ""
        } else {
            &file.text
        };
        let text_template = TextTemplate::new("text", text_source)?;
        if let Some(chat_template) = chat_template
            && file.chat.unwrap_or(true)
        {
            let markup = MessageMarkup::new(tokenizer, chat_template, file.system.as_deref())?;
            return Ok(Self {
                opening_tokens: Vec::new(),
                before_text: markup.before,
                text_template,
                turn_change: with_thought_closed(markup.after),
            });
        }
        let before_text = match &file.system {
            Some(system) => tokenizer.text(&format!("{system}\n\n")),
            None => Prompt::default(),
        };
        Ok(Self {
            opening_tokens: tokenizer.opening().to_vec(),
            before_text,
            text_template,
            turn_change: Prompt::markup(&file.plain_turn),
        })
    }

    /// The prompt up to the end of the text.
    pub fn through_text(&self, tokenizer: &Tokenizer, text: &str) -> Result<Prompt> {
        let message = self
            .text_template
            .render(tokenizer, &json!({"state": text}))?;
        // A message's start is trimmed here, since some chat templates trim it and others do not.
        Ok(self.before_text.join(&message.trim_start()))
    }
}

/// What a chat template writes around a user's message, with thinking turned off.
#[derive(Debug, Default)]
pub(crate) struct MessageMarkup {
    pub before: Prompt,
    pub after: Prompt,
}

impl MessageMarkup {
    pub fn new(
        tokenizer: &Tokenizer,
        template: &ChatTemplate,
        system: Option<&str>,
    ) -> Result<Self> {
        let mut chat = Chat::new(system.map(|text| Message::new("system", text)));
        chat.thinking = Some(false);
        let (before, after) = template.frame(tokenizer, &chat)?;
        Ok(Self { before, after })
    }
}

/// The template of a model that always thinks opens a thought, even when it is told not to.
fn with_thought_closed(markup: Prompt) -> Prompt {
    let trimmed = markup.trim_end();
    if trimmed.to_string().ends_with("<think>") {
        trimmed.join(&Prompt::markup("\n\n</think>\n\n"))
    } else {
        markup
    }
}
