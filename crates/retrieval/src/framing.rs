//! Puts a user's text into a model's prompt, and cuts only that text if the whole is too long.

use furcate_core::{
    Chat, ChatTemplate, Error, ErrorDetail, Message, Prompt, Result, Token, Tokenizer,
    common_length,
};

/// Stands for the text while the rest of a prompt is measured.
const HOLE: &str = "\u{fdd2}text\u{fdd2}";
/// Of a text that is to be cut, this many bytes for each token are tokenized at first.
const FIRST_BYTES_PER_TOKEN: usize = 8;
/// What follows a place in a text changes at most this many tokens before it.
const UNSETTLED_TOKENS: usize = 64;

/// A chat template through which a model reads texts.
#[derive(Clone, Debug)]
pub struct ChatFraming {
    /// The template.
    pub template: ChatTemplate,
    /// Whether the prompt ends where an assistant's reply would begin.
    pub adds_generation_prompt: bool,
}

/// The prompt around one text.
pub(crate) struct Framing<'a> {
    pub tokenizer: &'a Tokenizer,
    /// The whole prompt for a text.
    pub render: &'a dyn Fn(&str) -> Result<Prompt>,
    /// Tokens before the prompt.
    pub opening: &'a [Token],
    /// Tokens after it.
    pub closing: &'a [Token],
}

/// The tokens of a prompt that come before its text, and those that come after.
pub(crate) struct Frame {
    pub before: Vec<Token>,
    pub after: Vec<Token>,
}

impl ChatFraming {
    /// An `instruction` becomes a system message, before the others.
    pub(crate) fn render(
        &self,
        tokenizer: &Tokenizer,
        instruction: Option<&str>,
        messages: &[(&str, &str)],
    ) -> Result<Prompt> {
        let system = instruction.map(|text| ("system", text));
        let messages = system.iter().chain(messages);
        let chat = Chat::new(messages.map(|&(role, text)| Message::new(role, text)));
        self.template
            .render_as_it_is(tokenizer, &chat, self.adds_generation_prompt)
    }
}

impl Frame {
    pub fn len(&self) -> usize {
        self.before.len() + self.after.len()
    }

    /// How many of a prompt's `tokens` do not depend on its text.
    pub fn shared_len(&self, tokens: &[Token]) -> usize {
        common_length(&self.before, tokens)
    }
}

impl Framing<'_> {
    pub fn frame(&self) -> Result<Frame> {
        let prompt = (self.render)(HOLE)?;
        let Some((before, after)) = prompt.as_raw().split_once(HOLE) else {
            return Err(Error::input("the model's template leaves the text out"));
        };
        let encode = |raw: &str| self.tokenizer.encode(&Prompt::from_raw(raw.to_owned()));
        Ok(Frame {
            before: [self.opening, &encode(before)?].concat(),
            after: [&encode(after)?, self.closing].concat(),
        })
    }

    /// The prompt for `text`, which is refused if it has more than `max_tokens`.
    pub fn whole(&self, text: &str, max_tokens: usize) -> Result<Vec<Token>> {
        if self.tokenizer.is_far_longer(text, max_tokens) {
            return Err(too_long("far more", max_tokens));
        }
        let tokens = self.encode(text)?;
        if tokens.len() > max_tokens {
            return Err(too_long(tokens.len(), max_tokens));
        }
        Ok(tokens)
    }

    /// The prompt for as much of the start of `text` as fits in `max_tokens`.
    pub fn truncated(&self, frame: &Frame, text: &str, max_tokens: usize) -> Result<Vec<Token>> {
        let enough_tokens = max_tokens.saturating_add(UNSETTLED_TOKENS);
        let mut bytes = enough_tokens.saturating_mul(FIRST_BYTES_PER_TOKEN);
        let mut tokens = loop {
            let tokens = self.encode(&text[..text.floor_char_boundary(bytes)])?;
            if bytes >= text.len() || tokens.len() >= enough_tokens {
                break tokens;
            }
            bytes = bytes.saturating_mul(2);
        };
        if tokens.len() <= max_tokens {
            return Ok(tokens);
        }
        if frame.len() >= max_tokens {
            let message = format!(
                "the prompt has {} tokens without the text, and the model takes at most \
                 {max_tokens}; shorten the query or the instruction",
                frame.len()
            );
            return Err(Error::limit(message));
        }
        tokens.truncate(max_tokens - frame.after.len());
        tokens.extend(&frame.after);
        Ok(tokens)
    }

    fn encode(&self, text: &str) -> Result<Vec<Token>> {
        let tokens = self.tokenizer.encode(&(self.render)(text)?)?;
        Ok([self.opening, &tokens, self.closing].concat())
    }
}

pub(crate) fn too_long(count: impl std::fmt::Display, max_tokens: usize) -> Error {
    let message = format!(
        "the model takes at most {max_tokens} tokens, and the text with its prompt has {count}; \
         split the text, or let it be cut"
    );
    Error::limit(message).with_detail(ErrorDetail::Settings(&["truncate"]))
}
