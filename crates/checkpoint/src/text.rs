//! A checkpoint's tokenizer, chat template and end tokens.

use std::path::Path;

use furcate_core::json::Json;
use furcate_core::{ChatTemplate, Error, Result, Sampling, Token, Tokenizer};
use serde_json::{Value, json};

use crate::files::{self, damaged, in_file};
use crate::settings::{end_tokens, is_set, sampling};

const END_OF_TURN: &str = "<|im_end|>";
const CHAT_ML: &str = "{% for message in messages %}<|im_start|>{{ message.role }}\n\
                       {{ message.content }}<|im_end|>\n{% endfor %}<|im_start|>assistant\n\n";

/// How a checkpoint turns text into tokens.
pub struct Text {
    /// The tokenizer.
    pub tokenizer: Tokenizer,
    /// The chat template. A broken one does not matter if it is replaced.
    pub chat_template: Result<Option<ChatTemplate>>,
    /// The variables of templates such as `eos_token`.
    pub special_tokens: Vec<(String, String)>,
    /// The tokenizer's start token.
    pub start_token: Option<Token>,
    /// Every token that ends a text. The tokenizer's own comes first.
    pub end_tokens: Vec<Token>,
    /// The sampling settings that it comes with. Wrong ones matter only to those who ask for them.
    pub sampling: Result<Option<Sampling>>,
}

impl Text {
    /// For random weights.
    pub fn built_in() -> Result<Self> {
        let tokenizer = Tokenizer::bytes();
        let end_tokens = tokenizer.token_id(END_OF_TURN).into_iter().collect();
        let chat_template = ChatTemplate::new(CHAT_ML, &[]).map(Some);
        let (special_tokens, sampling) = (Vec::new(), Ok(None));
        Ok(Self {
            tokenizer,
            chat_template,
            special_tokens,
            start_token: None,
            end_tokens,
            sampling,
        })
    }

    /// Reads a folder's files, and checks them against the model's config.
    pub fn read(folder: &Path, vocab_size: usize, config_end_tokens: &[Token]) -> Result<Self> {
        let settings_path = folder.join(files::TOKENIZER_CONFIG);
        let settings = files::read_json(&settings_path)?.unwrap_or(Json::Object(Vec::new()));
        let path = folder.join(files::TOKENIZER);
        let json = files::read_text(&path)?.ok_or_else(|| files::missing(&path))?;
        let tokenizer = Tokenizer::from_json(&json).map_err(in_file(&path))?;
        let tokenizer =
            with_listed_tokens(tokenizer, &json, &settings).map_err(in_file(&settings_path))?;
        if tokenizer.vocab_size() > vocab_size {
            let cause = format!(
                "it has {} tokens, but the model only {}; use the model's own tokenizer",
                tokenizer.vocab_size(),
                vocab_size
            );
            return Err(damaged(&path, cause));
        }

        let special = |name: &str| {
            let token = settings.get(name)?;
            token.get("content").unwrap_or(token).as_str().ok()
        };
        let names = ["bos_token", "eos_token", "pad_token", "unk_token"];
        let variables: Vec<_> = names
            .into_iter()
            .filter_map(|name| Some((name, special(name)?)))
            .collect();
        let chat_template = read_chat_template(folder, &settings, &variables);

        let id = |name| tokenizer.token_id(special(name)?);
        let path = folder.join(files::GENERATION_CONFIG);
        let generation = files::read_json(&path)?.unwrap_or(Json::Object(Vec::new()));
        let listed = end_tokens(&generation).map_err(in_file(&path))?;
        let mut end_tokens: Vec<Token> = id("eos_token").into_iter().collect();
        for &token in config_end_tokens.iter().chain(&listed) {
            if !end_tokens.contains(&token) && (token as usize) < vocab_size {
                end_tokens.push(token);
            }
        }
        let sampling = sampling(&generation).map_err(in_file(&path));
        let special_tokens = variables
            .iter()
            .map(|&(name, own)| (name.into(), own.into()))
            .collect();
        let start_token = id("bos_token");
        let mut text = Self {
            start_token,
            special_tokens,
            tokenizer,
            chat_template,
            end_tokens,
            sampling,
        };
        text.add_end_of_turn();
        Ok(text)
    }

    /// Replaces the chat template with the Jinja in a file.
    pub fn replace_chat_template(&mut self, path: &Path) -> Result<()> {
        let source =
            files::read_text(path)?.ok_or_else(|| damaged(path, "there is no such file"))?;
        let variables = self
            .special_tokens
            .iter()
            .map(|(name, token)| (&name[..], &token[..]));
        let template = ChatTemplate::new(&source, &variables.collect::<Vec<_>>());
        let template = template.map_err(in_file(path))?;
        if !template.reads_messages() {
            return Err(damaged(
                path,
                "it does not read `messages`; name a chat template in Jinja",
            ));
        }
        self.chat_template = Ok(Some(template));
        self.add_end_of_turn();
        Ok(())
    }

    /// A base model has ChatML's template, and does not list the token that ends a turn in it.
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

fn read_chat_template(
    folder: &Path,
    tokenizer_config: &Json,
    variables: &[(&str, &str)],
) -> Result<Option<ChatTemplate>> {
    let compile = |source: &str| ChatTemplate::new(source, variables).map(Some);
    let path = folder.join(files::CHAT_TEMPLATE);
    if let Some(source) = files::read_text(&path)? {
        return compile(&source).map_err(in_file(&path));
    }
    if let Some(templates) = tokenizer_config.get("chat_template") {
        let path = folder.join(files::TOKENIZER_CONFIG);
        return default_template(templates)
            .and_then(compile)
            .map_err(in_file(&path));
    }
    // A vision model's processor may be all that has one.
    let path = folder.join(files::PROCESSOR_TEMPLATE);
    let Some(processor) = files::read_json(&path)? else {
        return Ok(None);
    };
    processor
        .required("chat_template", Json::as_str)
        .and_then(compile)
        .map_err(in_file(&path))
}

/// Adds the tokens that only the tokenizer's config lists, as transformers does.
fn with_listed_tokens(tokenizer: Tokenizer, source: &str, settings: &Json) -> Result<Tokenizer> {
    let mut missing = Vec::new();
    for (id, token) in settings
        .optional("added_tokens_decoder", Json::as_object)?
        .unwrap_or_default()
    {
        let content = token.required("content", Json::as_str)?;
        if let (Ok(id), None) = (id.parse::<Token>(), tokenizer.token_id(content)) {
            missing.push((id, content, token));
        }
    }
    if missing.is_empty() {
        return Ok(tokenizer);
    }
    missing.sort_by_key(|&(id, ..)| id);
    let mut description: Value =
        serde_json::from_str(source).map_err(|error| Error::input(error.to_string()))?;
    let mut added = description["added_tokens"]
        .as_array()
        .cloned()
        .unwrap_or_default();
    for &(id, content, token) in &missing {
        let mut entry = json!({"id": id, "content": content});
        for key in ["special", "normalized", "single_word", "lstrip", "rstrip"] {
            entry[key] = is_set(token, key)?.into();
        }
        added.push(entry);
    }
    description["added_tokens"] = added.into();
    let tokenizer = Tokenizer::from_json(&description.to_string())?;
    match missing
        .iter()
        .find(|(id, content, _)| tokenizer.token_id(content) != Some(*id))
    {
        Some((id, content, _)) => Err(Error::input(format!(
            "it gives {content:?} the id {id}, which is not the next free one; save the tokenizer again"
        ))),
        None => Ok(tokenizer),
    }
}

/// `chat_template` is one template, or a list of named ones.
fn default_template(templates: &Json) -> Result<&str> {
    let Json::Array(named) = templates else {
        return templates.as_str();
    };
    let is_default = |entry: &&Json| {
        entry
            .get("name")
            .is_some_and(|name| name.as_str() == Ok("default"))
    };
    let entry = named.iter().find(is_default);
    entry
        .ok_or_else(|| Error::input("no chat template is named \"default\""))?
        .required("template", Json::as_str)
}
