//! A checkpoint's tokenizer, chat template and end tokens.

use std::path::Path;

use furcate_core::json::Json;
use furcate_core::{ChatTemplate, Error, Result, Token, Tokenizer};

use crate::files::{self, damaged, in_file};
use crate::settings::end_tokens;

const CHAT_ML: &str = "{% for message in messages %}<|im_start|>{{ message.role }}\n\
                       {{ message.content }}<|im_end|>\n{% endfor %}<|im_start|>assistant\n\n";

/// How a checkpoint turns text into tokens.
pub struct Text {
    /// The tokenizer.
    pub tokenizer: Tokenizer,
    /// The chat template.
    pub chat_template: Option<ChatTemplate>,
    /// The tokenizer's start token.
    pub start_token: Option<Token>,
    /// Every token that ends a text. The tokenizer's own comes first.
    pub end_tokens: Vec<Token>,
}

impl Text {
    /// For random weights.
    pub fn built_in() -> Result<Self> {
        let tokenizer = Tokenizer::bytes();
        let end_tokens = tokenizer.token_id("<|im_end|>").into_iter().collect();
        let chat_template = Some(ChatTemplate::new(CHAT_ML, &[])?);
        Ok(Self { tokenizer, chat_template, start_token: None, end_tokens })
    }

    /// Reads a folder's files, and checks them against the model's config.
    pub fn read(folder: &Path, vocab_size: usize, config_end_tokens: &[Token]) -> Result<Self> {
        let path = folder.join(files::TOKENIZER);
        let json = files::read_text(&path)?.ok_or_else(|| files::missing(&path))?;
        let tokenizer = Tokenizer::from_json(&json).map_err(in_file(&path))?;
        if tokenizer.vocab_size() > vocab_size {
            let cause = format!(
                "it has {} tokens, but the model only {}; use the model's own tokenizer",
                tokenizer.vocab_size(),
                vocab_size
            );
            return Err(damaged(&path, cause));
        }

        let settings_path = folder.join(files::TOKENIZER_CONFIG);
        let settings = files::read_json(&settings_path)?.unwrap_or(Json::Null);
        let special = |name: &str| {
            let token = settings.get(name)?;
            token.get("content").unwrap_or(token).as_str().ok()
        };
        let names = ["bos_token", "eos_token", "pad_token", "unk_token"];
        let variables: Vec<_> =
            names.into_iter().filter_map(|name| Some((name, special(name)?))).collect();
        let path = folder.join(files::CHAT_TEMPLATE);
        let chat_template = match (files::read_text(&path)?, settings.get("chat_template")) {
            (Some(source), _) => {
                Some(ChatTemplate::new(&source, &variables).map_err(in_file(&path))?)
            }
            (None, Some(templates)) => {
                let template = default_template(templates)
                    .and_then(|source| ChatTemplate::new(source, &variables));
                Some(template.map_err(in_file(&settings_path))?)
            }
            (None, None) => None,
        };

        let id = |name| tokenizer.token_id(special(name)?);
        let path = folder.join(files::GENERATION_CONFIG);
        let generation =
            files::read_json(&path)?.map(|json| end_tokens(&json).map_err(in_file(&path)));
        let mut end_tokens: Vec<Token> = id("eos_token").into_iter().collect();
        for &token in config_end_tokens.iter().chain(generation.transpose()?.iter().flatten()) {
            if !end_tokens.contains(&token) && (token as usize) < vocab_size {
                end_tokens.push(token);
            }
        }
        Ok(Self { start_token: id("bos_token"), tokenizer, chat_template, end_tokens })
    }
}

/// `chat_template` is one template, or a list of named ones.
fn default_template(templates: &Json) -> Result<&str> {
    let Json::Array(named) = templates else { return templates.as_str() };
    let is_default =
        |entry: &&Json| entry.get("name").is_some_and(|name| name.as_str() == Ok("default"));
    let entry = named.iter().find(is_default);
    entry
        .ok_or_else(|| Error::input("no chat template is named \"default\""))?
        .required("template", Json::as_str)
}
