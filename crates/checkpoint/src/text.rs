//! Reads a folder's tokenizer, chat template, end tokens and sampling settings.

use std::path::Path;

use furcate_core::json::Json;
use furcate_core::{ChatTemplate, Error, Result, Sampling, Token, Tokenizer};
use serde_json::{Value, json};

use crate::files::{self, damaged, in_file};
use crate::settings::{self, is_set};

const END_OF_TURN: &str = "<|im_end|>";
const CHAT_ML: &str = "{% for message in messages %}<|im_start|>{{ message.role }}\n\
                       {{ message.content }}<|im_end|>\n{% endfor %}<|im_start|>assistant\n\n";
/// The keys of `tokenizer_config.json` that are also variables of a chat template.
const SPECIAL_TOKEN_KEYS: [&str; 4] = ["bos_token", "eos_token", "pad_token", "unk_token"];

/// How a checkpoint turns text into tokens, and how it wants text to be generated.
pub struct TextConfig {
    /// The tokenizer.
    pub tokenizer: Tokenizer,
    /// The chat template. Its error is kept for later, because the user may replace the template.
    pub chat_template: Result<Option<ChatTemplate>>,
    /// The variables of templates, such as `eos_token`, with their values.
    pub special_tokens: Vec<(String, String)>,
    /// The tokenizer's start token.
    pub start_token: Option<Token>,
    /// Every token that ends a text. The tokenizer's own comes first.
    pub end_tokens: Vec<Token>,
    /// The sampling settings that it comes with. Their error matters only to those who ask for them.
    pub sampling: Result<Option<Sampling>>,
}

impl TextConfig {
    /// A byte tokenizer and ChatML, for a model with random weights.
    pub fn built_in() -> Result<Self> {
        let tokenizer = Tokenizer::bytes();
        Ok(Self {
            end_tokens: tokenizer.token_id(END_OF_TURN).into_iter().collect(),
            tokenizer,
            chat_template: ChatTemplate::new(CHAT_ML, &[]).map(Some),
            special_tokens: Vec::new(),
            start_token: None,
            sampling: Ok(None),
        })
    }

    /// Reads a folder's files, and checks them against the model's config.
    pub fn read(folder: &Path, vocab_size: usize, config_end_tokens: &[Token]) -> Result<Self> {
        let tokenizer_config = files::read_json_or_empty(&folder.join(files::TOKENIZER_CONFIG))?;
        let tokenizer = read_tokenizer(folder, &tokenizer_config, vocab_size)?;
        let mut special_tokens = Vec::new();
        for key in SPECIAL_TOKEN_KEYS {
            if let Some(text) = special_token_text(&tokenizer_config, key) {
                special_tokens.push((key.to_owned(), text.to_owned()));
            }
        }
        let special_token = |key| tokenizer.token_id(special_token_text(&tokenizer_config, key)?);

        let generation_path = folder.join(files::GENERATION_CONFIG);
        let generation_config = files::read_json_or_empty(&generation_path)?;
        let generation_end_tokens =
            settings::end_tokens(&generation_config).map_err(in_file(&generation_path))?;
        let mut end_tokens: Vec<Token> = special_token("eos_token").into_iter().collect();
        for &token in config_end_tokens.iter().chain(&generation_end_tokens) {
            if !end_tokens.contains(&token) && (token as usize) < vocab_size {
                end_tokens.push(token);
            }
        }

        let mut config = Self {
            start_token: special_token("bos_token"),
            chat_template: read_chat_template(folder, &tokenizer_config, &special_tokens),
            sampling: settings::sampling(&generation_config).map_err(in_file(&generation_path)),
            special_tokens,
            tokenizer,
            end_tokens,
        };
        config.add_end_of_turn();
        Ok(config)
    }

    /// Replaces the chat template with the Jinja in a file.
    pub fn replace_chat_template(&mut self, path: &Path) -> Result<()> {
        let Some(source) = files::read_text(path)? else {
            return Err(damaged(path, "there is no such file"));
        };
        let template = compile_template(&source, &self.special_tokens).map_err(in_file(path))?;
        if !template.reads_messages() {
            let cause = "it does not read `messages`; name a chat template in Jinja";
            return Err(damaged(path, cause));
        }
        self.chat_template = Ok(Some(template));
        self.add_end_of_turn();
        Ok(())
    }

    /// A base model has ChatML's template, but does not list the token that ends a turn in it.
    fn add_end_of_turn(&mut self) {
        if let Ok(Some(template)) = &self.chat_template
            && template.source().contains(END_OF_TURN)
            && let Some(token) = self.tokenizer.token_id(END_OF_TURN)
            && !self.end_tokens.contains(&token)
        {
            self.end_tokens.push(token);
        }
    }
}

pub(crate) fn compile_template(
    source: &str,
    special_tokens: &[(String, String)],
) -> Result<ChatTemplate> {
    let variables: Vec<(&str, &str)> = special_tokens
        .iter()
        .map(|(name, text)| (name.as_str(), text.as_str()))
        .collect();
    ChatTemplate::new(source, &variables)
}

/// A special token is written as its text, or as an object whose `content` is that.
fn special_token_text<'a>(tokenizer_config: &'a Json, key: &str) -> Option<&'a str> {
    let token = tokenizer_config.get(key)?;
    token.get("content").unwrap_or(token).as_str().ok()
}

fn read_tokenizer(folder: &Path, tokenizer_config: &Json, vocab_size: usize) -> Result<Tokenizer> {
    let path = folder.join(files::TOKENIZER);
    let source = files::read_text(&path)?.ok_or_else(|| files::missing(&path))?;
    let tokenizer = Tokenizer::from_json(&source).map_err(in_file(&path))?;
    let tokenizer = with_tokens_from_config(tokenizer, &source, tokenizer_config)
        .map_err(in_file(&folder.join(files::TOKENIZER_CONFIG)))?;
    let token_count = tokenizer.vocab_size();
    if token_count > vocab_size {
        let cause = format!(
            "it has {token_count} tokens, but the model only {vocab_size}; \
             use the model's own tokenizer"
        );
        return Err(damaged(&path, cause));
    }
    Ok(tokenizer)
}

/// An entry of `added_tokens_decoder` in `tokenizer_config.json`.
struct AddedToken<'a> {
    id: Token,
    content: &'a str,
    flags: &'a Json,
}

/// Adds the tokens that only the tokenizer's config lists, as transformers does.
fn with_tokens_from_config(tokenizer: Tokenizer, source: &str, config: &Json) -> Result<Tokenizer> {
    let listed = config.optional("added_tokens_decoder", Json::as_object)?;
    let mut missing = Vec::new();
    for (id, flags) in listed.unwrap_or_default() {
        let content = flags.required("content", Json::as_str)?;
        if let Ok(id) = id.parse()
            && tokenizer.token_id(content).is_none()
        {
            missing.push(AddedToken { id, content, flags });
        }
    }
    if missing.is_empty() {
        return Ok(tokenizer);
    }
    missing.sort_by_key(|token| token.id);

    let mut description: Value =
        serde_json::from_str(source).map_err(|error| Error::input(error.to_string()))?;
    let added = description["added_tokens"].as_array();
    let mut added = added.cloned().unwrap_or_default();
    for token in &missing {
        let mut entry = json!({"id": token.id, "content": token.content});
        for key in ["special", "normalized", "single_word", "lstrip", "rstrip"] {
            entry[key] = is_set(token.flags, key)?.into();
        }
        added.push(entry);
    }
    description["added_tokens"] = added.into();

    let tokenizer = Tokenizer::from_json(&description.to_string())?;
    for AddedToken { id, content, .. } in missing {
        if tokenizer.token_id(content) != Some(id) {
            return Err(Error::input(format!(
                "it gives {content:?} the id {id}, which is not the next free one; \
                 save the tokenizer again"
            )));
        }
    }
    Ok(tokenizer)
}

/// Takes the template from the first of three files that has one.
fn read_chat_template(
    folder: &Path,
    tokenizer_config: &Json,
    special_tokens: &[(String, String)],
) -> Result<Option<ChatTemplate>> {
    let compile = |source: &str| compile_template(source, special_tokens).map(Some);
    let path = folder.join(files::CHAT_TEMPLATE);
    if let Some(source) = files::read_text(&path)? {
        return compile(&source).map_err(in_file(&path));
    }
    if let Some(templates) = tokenizer_config.get("chat_template") {
        let path = folder.join(files::TOKENIZER_CONFIG);
        let source = default_template(templates);
        return source.and_then(compile).map_err(in_file(&path));
    }
    // In a vision model, only the processor may have one.
    let path = folder.join(files::PROCESSOR_TEMPLATE);
    let Some(processor) = files::read_json(&path)? else {
        return Ok(None);
    };
    let source = processor.required("chat_template", Json::as_str);
    source.and_then(compile).map_err(in_file(&path))
}

/// `chat_template` is one template, or a list of named ones.
fn default_template(templates: &Json) -> Result<&str> {
    let Json::Array(entries) = templates else {
        return templates.as_str();
    };
    for entry in entries {
        let name = entry.get("name");
        if name.is_some_and(|name| name.as_str() == Ok("default")) {
            return entry.required("template", Json::as_str);
        }
    }
    Err(Error::input("no chat template is named \"default\""))
}
