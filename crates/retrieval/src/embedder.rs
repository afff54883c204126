//! A checkpoint's recipe for embedding: its prompts, its pooling and the layers after that.

use std::collections::BTreeMap;

use furcate_core::{Error, ErrorKind, Input, ModelInfo, Prompt, Result, Token, Tokenizer};

use crate::framing::{ChatFraming, Framing, too_long};
use crate::job::{Pooled, Sequence};
use crate::layers::{Layer, normalized};
use crate::pooling::{Pooler, PoolingMode};
use crate::records::{EmbedRequest, Embedding};

/// Turns texts into sequences, and their pooled hidden states into vectors.
#[derive(Clone, Debug)]
pub struct Embedder {
    tokenizer: Tokenizer,
    model: ModelInfo,
    #[doc(hidden)]
    pub pooler: Pooler,
    /// Whether a prompt's tokens are pooled with the text's.
    #[doc(hidden)]
    pub pools_prompt: bool,
    #[doc(hidden)]
    pub layers: Vec<Layer>,
    /// By their names.
    #[doc(hidden)]
    pub prompts: BTreeMap<String, String>,
    #[doc(hidden)]
    pub default_prompt: Option<String>,
    /// With it, a text is a user's message, and its prompt a system message.
    #[doc(hidden)]
    pub chat: Option<ChatFraming>,
    /// The tokens before each text and its prompt.
    #[doc(hidden)]
    pub opening: Vec<Token>,
    /// The tokens after each text. Qwen3-Embedding pools the one that it has here.
    #[doc(hidden)]
    pub closing: Vec<Token>,
    #[doc(hidden)]
    pub max_tokens: usize,
    /// The size that the checkpoint cuts its vectors to.
    #[doc(hidden)]
    pub default_dimensions: Option<usize>,
}

impl Embedder {
    /// Pools a text with the tokens that `tokenizer` adds to it, and scales the result to unit length.
    pub fn new(tokenizer: Tokenizer, model: &ModelInfo, mode: PoolingMode) -> Self {
        Self {
            opening: tokenizer.opening().to_vec(),
            closing: tokenizer.closing().to_vec(),
            tokenizer,
            model: model.clone(),
            pooler: Pooler::new(mode),
            pools_prompt: true,
            layers: vec![Layer::Normalize],
            prompts: BTreeMap::new(),
            default_prompt: None,
            chat: None,
            max_tokens: model.context_length,
            default_dimensions: None,
        }
    }

    /// How its sequences are pooled.
    pub fn pooler(&self) -> &Pooler {
        &self.pooler
    }

    /// The size of a vector, unless a request asks for another.
    pub fn dimensions(&self) -> usize {
        let width = self.full_width();
        self.default_dimensions.unwrap_or(width).min(width)
    }

    /// Refuses the settings of a request, whatever its text is.
    pub fn check(&self, request: &EmbedRequest) -> Result<()> {
        let width = self.full_width();
        if let Some(count) = request.dimensions
            && !(1..=width).contains(&count)
        {
            let message = format!("must be from 1 to the model's {width}, not {count}");
            return Err(Error::input(message).within("dimensions"));
        }
        self.prompt(request).map(drop)
    }

    /// Checks a request, and tokenizes it.
    pub fn sequence(&self, request: &EmbedRequest) -> Result<Sequence> {
        self.check(request)?;
        match &request.input {
            Input::Text(text) => self.sequence_of_text(text, request),
            input => self.sequence_of_tokens(input.encode(&self.tokenizer)?, request),
        }
    }

    /// The result of a request, from what a job gave for its sequence.
    pub fn embedding(&self, request: &EmbedRequest, pooled: Pooled) -> Result<Embedding> {
        let (layers, ends_normalized) = match &self.layers[..] {
            [layers @ .., Layer::Normalize] => (layers, true),
            layers => (layers, false),
        };
        let mut vector = pooled.vector;
        for layer in layers {
            vector = layer.apply(vector);
        }
        // Cutting comes first, so that a shorter vector has unit length too.
        vector.truncate(request.dimensions.unwrap_or(self.dimensions()));
        if request.normalize.unwrap_or(ends_normalized) {
            vector = normalized(vector);
        }
        if !vector.iter().all(|value| value.is_finite()) {
            let message = "the embedding is not finite; the model's weights are probably damaged";
            return Err(Error::new(ErrorKind::Model, message));
        }
        Ok(Embedding {
            id: request.id.clone(),
            vector,
            prompt_tokens: pooled.token_count,
        })
    }

    fn full_width(&self) -> usize {
        let pooled_width = self.pooler.modes.len() * self.model.hidden_size;
        let layers = self.layers.iter();
        layers.fold(pooled_width, |width, layer| layer.output_width(width))
    }

    /// What goes before the text.
    fn prompt(&self, request: &EmbedRequest) -> Result<Option<Prompt>> {
        let name = match (&request.prompt_name, &request.instruction) {
            (Some(_), Some(_)) => {
                return Err(Error::input("give only one of prompt_name and instruction"));
            }
            (None, Some(instruction)) if self.chat.is_some() => {
                return Ok(Some(self.tokenizer.text(instruction)));
            }
            (None, Some(instruction)) => {
                let text = format!("Instruct: {instruction}\nQuery:");
                return Ok(Some(self.tokenizer.text(&text)));
            }
            (Some(name), None) => name,
            (None, None) => return Ok(self.default_prompt.as_deref().map(Prompt::markup)),
        };
        let Some(prompt) = self.prompts.get(name) else {
            let names = Vec::from_iter(self.prompts.keys().map(String::as_str));
            let remedy = match &names[..] {
                [] => "it has none, so give an instruction".to_owned(),
                names => format!("it has {}", names.join(", ")),
            };
            let message = format!("the model has no prompt {name:?}; {remedy}");
            return Err(Error::input(message).within("prompt_name"));
        };
        Ok(Some(Prompt::markup(prompt)))
    }

    fn sequence_of_text(&self, text: &str, request: &EmbedRequest) -> Result<Sequence> {
        if text.is_empty() {
            return Err(Error::input("the text is empty"));
        }
        let prompt = self.prompt(request)?.unwrap_or_default();
        let instruction = Some(prompt.to_string()).filter(|text| !text.is_empty());
        let render = |text: &str| match &self.chat {
            Some(chat) => chat.render(&self.tokenizer, instruction.as_deref(), &[("user", text)]),
            None => Ok(prompt.join(&self.tokenizer.text(text))),
        };
        let framing = Framing {
            tokenizer: &self.tokenizer,
            render: &render,
            opening: &self.opening,
            closing: &self.closing,
        };
        let frame = framing.frame()?;
        let tokens = if request.truncate {
            framing.truncated(&frame, text, self.max_tokens)?
        } else {
            framing.whole(text, self.max_tokens)?
        };
        if tokens.is_empty() {
            return Err(Error::input("the text has no tokens"));
        }
        let skips_prompt = !self.pools_prompt && instruction.is_some() && self.chat.is_none();
        let skipped = if skips_prompt { frame.before.len() } else { 0 };
        Ok(Sequence {
            shared_len: frame.shared_len(&tokens),
            // A short text can join its prompt's last token, which is then all that there is.
            first_pooled: skipped.min(tokens.len() - 1),
            tokens,
        })
    }

    /// Ids get only the closing tokens, without which a vector is plausible but poor.
    fn sequence_of_tokens(
        &self,
        mut tokens: Vec<Token>,
        request: &EmbedRequest,
    ) -> Result<Sequence> {
        if request.prompt_name.is_some() || request.instruction.is_some() {
            return Err(Error::input("token ids take no prompt; send the text"));
        }
        if tokens.ends_with(&self.closing) {
            tokens.truncate(tokens.len() - self.closing.len());
        }
        if tokens.is_empty() {
            return Err(Error::input("there are no tokens"));
        }
        self.model.check_tokens(tokens.iter().copied())?;
        if request.truncate {
            tokens.truncate(self.max_tokens.saturating_sub(self.closing.len()));
        }
        tokens.extend(&self.closing);
        if tokens.len() > self.max_tokens {
            return Err(too_long(tokens.len(), self.max_tokens));
        }
        Ok(Sequence {
            tokens,
            shared_len: 0,
            first_pooled: 0,
        })
    }
}
