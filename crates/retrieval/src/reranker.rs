//! A checkpoint's recipe for reranking: its prompt, and the linear head that scores the last token.

use furcate_core::{Error, ErrorKind, ModelInfo, Prompt, Result, Tokenizer, check_request_tokens};

use crate::framing::{ChatFraming, Framing};
use crate::job::{Pooled, Sequence};
use crate::pooling::{Pooler, PoolingMode, dot};
use crate::records::{RerankRequest, Reranking};

/// The task that Qwen3's embedders and rerankers take by default.
pub const DEFAULT_INSTRUCTION: &str =
    "Given a web search query, retrieve relevant passages that answer the query";

/// Qwen3-Reranker's prompt, with the places for its three texts.
const QWEN_PROMPT: &str = "<|im_start|>system\nJudge whether the Document meets the requirements \
    based on the Query and the Instruct provided. Note that the answer can only be \"yes\" or \
    \"no\".<|im_end|>\n<|im_start|>user\n<Instruct>: {instruction}\n<Query>: {query}\n\
    <Document>: {document}<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n";
const INSTRUCTION_PLACE: &str = "{instruction}";

/// How a query and a document are put to a model.
#[derive(Clone, Debug)]
pub enum RerankPrompt {
    /// Markup with `{query}`, `{document}` and perhaps `{instruction}` in it.
    Literal(String),
    /// A chat template that has the roles `query` and `document`.
    Chat(Box<ChatFraming>),
}

/// Turns a query and its documents into sequences, and their last hidden states into scores.
#[derive(Clone, Debug)]
pub struct Reranker {
    tokenizer: Tokenizer,
    /// A hidden state times these is a document's logit.
    weights: Vec<f32>,
    #[doc(hidden)]
    pub bias: f32,
    #[doc(hidden)]
    pub pooler: Pooler,
    #[doc(hidden)]
    pub prompt: RerankPrompt,
    #[doc(hidden)]
    pub default_instruction: Option<String>,
    /// Without it, scores are logits.
    #[doc(hidden)]
    pub has_sigmoid: bool,
    #[doc(hidden)]
    pub max_tokens: usize,
}

impl RerankPrompt {
    /// A GGUF's prompt, in which the default instruction is fixed. It becomes a place again.
    pub fn of_gguf(markup: &str) -> Self {
        Self::Literal(markup.replacen(DEFAULT_INSTRUCTION, INSTRUCTION_PLACE, 1))
    }
}

impl Reranker {
    /// Asks with Qwen3-Reranker's prompt. A document's score is the sigmoid of `weights` times the
    /// last hidden state.
    pub fn new(tokenizer: Tokenizer, model: &ModelInfo, weights: Vec<f32>) -> Self {
        Self {
            tokenizer,
            weights,
            bias: 0.0,
            pooler: Pooler::new(PoolingMode::Last),
            prompt: RerankPrompt::Literal(QWEN_PROMPT.to_owned()),
            default_instruction: None,
            has_sigmoid: true,
            max_tokens: model.context_length,
        }
    }

    /// How its sequences are pooled.
    pub fn pooler(&self) -> &Pooler {
        &self.pooler
    }

    /// Checks a request, and tokenizes the prompt of each document. It is refused as soon as they
    /// have more than `max_request_tokens` together. Each has its own copy of the query.
    pub fn sequences(
        &self,
        request: &RerankRequest,
        max_request_tokens: usize,
    ) -> Result<Vec<Sequence>> {
        self.check(request)?;
        let render = |document: &str| self.render(request, document);
        let framing = Framing {
            tokenizer: &self.tokenizer,
            render: &render,
            opening: &[],
            closing: &[],
        };
        let frame = framing.frame()?;
        let mut sequences = Vec::with_capacity(request.documents.len());
        let mut total_tokens = 0;
        for (index, document) in request.documents.iter().enumerate() {
            let tokens = match request.max_tokens_per_doc {
                Some(count) => {
                    let max_tokens = frame.len().saturating_add(count).min(self.max_tokens);
                    framing.truncated(&frame, document, max_tokens)
                }
                None if request.truncate => framing.truncated(&frame, document, self.max_tokens),
                None => framing.whole(document, self.max_tokens),
            };
            let tokens = tokens.map_err(|error| error.within(index).within("documents"))?;
            total_tokens += tokens.len();
            check_request_tokens(total_tokens, max_request_tokens)?;
            sequences.push(Sequence {
                shared_len: frame.shared_len(&tokens),
                first_pooled: 0,
                tokens,
            });
        }
        Ok(sequences)
    }

    /// The result of a request, from what a job gave for its sequences.
    pub fn reranking(&self, request: &RerankRequest, pooled: &[Pooled]) -> Result<Reranking> {
        let mut reranking = Reranking {
            id: request.id.clone(),
            scores: Vec::new(),
            logits: Vec::new(),
            prompt_tokens: 0,
        };
        for document in pooled {
            let logit = dot(&self.weights, &document.vector) + f64::from(self.bias);
            if !logit.is_finite() {
                let message = "a score is not finite; the model's weights are probably damaged";
                return Err(Error::new(ErrorKind::Model, message));
            }
            let score = if self.has_sigmoid {
                sigmoid(logit)
            } else {
                logit
            };
            reranking.scores.push(score as f32);
            reranking.logits.push(logit as f32);
            reranking.prompt_tokens += document.token_count;
        }
        Ok(reranking)
    }

    fn check(&self, request: &RerankRequest) -> Result<()> {
        if request.query.trim().is_empty() {
            return Err(Error::input("it is empty").within("query"));
        }
        if request.max_tokens_per_doc == Some(0) {
            return Err(Error::input("must be at least 1").within("max_tokens_per_doc"));
        }
        let instruction = request.instruction.as_deref().unwrap_or_default();
        for (field, text) in [("query", &request.query[..]), ("instruction", instruction)] {
            if self.tokenizer.is_far_longer(text, self.max_tokens) {
                let message = format!(
                    "it has far more than the model's {} tokens",
                    self.max_tokens
                );
                return Err(Error::limit(message).within(field));
            }
        }
        if let RerankPrompt::Literal(markup) = &self.prompt
            && request.instruction.is_some()
            && !markup.contains(INSTRUCTION_PLACE)
        {
            return Err(Error::input("this model's prompt takes none").within("instruction"));
        }
        Ok(())
    }

    fn render(&self, request: &RerankRequest, document: &str) -> Result<Prompt> {
        let instruction = request.instruction.as_ref();
        let instruction = instruction
            .or(self.default_instruction.as_ref())
            .map(String::as_str);
        let markup = match &self.prompt {
            RerankPrompt::Literal(markup) => markup,
            RerankPrompt::Chat(chat) => {
                let messages = [("query", &request.query[..]), ("document", document)];
                return chat.render(&self.tokenizer, instruction, &messages);
            }
        };
        let places = [
            (
                INSTRUCTION_PLACE,
                instruction.unwrap_or(DEFAULT_INSTRUCTION),
            ),
            ("{query}", &request.query),
            ("{document}", document),
        ];
        // The markup is walked once, so that a place's name in a user's text stays text.
        let mut prompt = Prompt::default();
        let mut rest = &markup[..];
        loop {
            let found = places
                .iter()
                .filter_map(|&(name, text)| Some((rest.find(name)?, name, text)));
            let Some((start, name, text)) = found.min() else {
                return Ok(prompt.join(&Prompt::markup(rest)));
            };
            prompt = prompt.join(&Prompt::markup(&rest[..start]));
            prompt = prompt.join(&self.tokenizer.text(text));
            rest = &rest[start + name.len()..];
        }
    }
}

fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + libm::exp(-x))
}
