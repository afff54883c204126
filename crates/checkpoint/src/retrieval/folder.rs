//! Reads the recipe of a folder, which sentence-transformers or transformers has saved.

use std::path::Path;

use furcate_core::json::Json;
use furcate_core::{ChatTemplate, Error, Result};
use furcate_retrieval::{ChatFraming, Layer, RerankPrompt};

use super::modules::{MODEL_SETTINGS, MODULES, TRANSFORMER_SETTINGS, class_name, read_modules};
use super::{CLASSIFIER, Recipe, ScoreHead};
use crate::files::{self, in_file};
use crate::settings::{is_set, size, unsupported};
use crate::tensors::Tensors;
use crate::text::TextConfig;

/// Reads a folder's recipe. `hidden_size` is its model's.
pub fn read_folder(
    folder: &Path,
    tensors: &Tensors,
    text: &TextConfig,
    hidden_size: usize,
) -> Result<Recipe> {
    let mut recipe = Recipe::default();
    read_file(folder, files::CONFIG, |config| {
        recipe.read_config(config, tensors)
    })?;
    recipe.read_modules(folder, hidden_size)?;
    read_file(folder, MODEL_SETTINGS, |json| recipe.read_prompts(json))?;
    if folder.join(MODULES).exists() {
        // sentence-transformers 6 keeps its limit here, and earlier versions in the next file.
        let limit = read_file(folder, files::TOKENIZER_CONFIG, |json| {
            Ok(json
                .get("model_max_length")
                .and_then(|limit| size(limit).ok()))
        });
        recipe.max_tokens = limit?;
    }
    let template = text.chat_template.as_ref().ok().and_then(Option::as_ref);
    read_file(folder, TRANSFORMER_SETTINGS, |json| {
        recipe.read_input_settings(json, template)
    })?;
    // A tokenizer adds nothing to a chat. A vision model's processor does.
    recipe.skips_special_tokens =
        recipe.chat.is_some() && !folder.join(files::IMAGE_SETTINGS).exists();
    Ok(recipe)
}

/// A file that is missing counts as empty.
fn read_file<T>(folder: &Path, name: &str, parse: impl FnOnce(&Json) -> Result<T>) -> Result<T> {
    let path = folder.join(name);
    parse(&files::read_json_or_empty(&path)?).map_err(in_file(&path))
}

impl Recipe {
    fn read_config(&mut self, config: &Json, tensors: &Tensors) -> Result<()> {
        if let Some(&[label_count, _]) = tensors.shape(CLASSIFIER) {
            let first_label = config.get("id2label").and_then(|labels| labels.get("0"));
            let first_label = first_label.and_then(|label| label.as_str().ok());
            let head = ScoreHead::of_classifier(label_count, first_label.unwrap_or_default())?;
            self.head = Some(head);
        }
        self.read_activation(config, "sbert_ce_default_activation_function")?;
        match config.get("sentence_transformers") {
            Some(settings) => self.read_activation(settings, "activation_fn"),
            None => Ok(()),
        }
    }

    fn read_activation(&mut self, json: &Json, key: &str) -> Result<()> {
        match json.optional(key, class_name)? {
            None => {}
            Some("Sigmoid") => self.gives_logits = false,
            Some("Identity") => self.gives_logits = true,
            Some(other) => {
                let what = format!("the activation {other}");
                return Err(unsupported(what, "use a model with Sigmoid or Identity"));
            }
        }
        Ok(())
    }

    fn read_modules(&mut self, folder: &Path, hidden_size: usize) -> Result<()> {
        let mut layers = Vec::new();
        let mut width = 0;
        for module in read_modules(folder)? {
            let is_pooled = !self.modes.is_empty();
            match module.class.as_str() {
                "Transformer" | "Dropout" => {}
                "LogitScore" => self.head = Some(module.logit_score()?),
                "Pooling" if !is_pooled => {
                    (self.modes, self.skips_prompt) = module.pooling()?;
                    width = self.modes.len() * hidden_size;
                }
                "Normalize" if is_pooled => layers.push(Layer::Normalize),
                "Dense" if is_pooled => {
                    let dense = module.dense(width)?;
                    width = dense.biases.len();
                    layers.push(Layer::Dense(dense));
                }
                other => {
                    let what = format!("the module {other}, in this place,");
                    let remedy = "use a model with Pooling, and then only Dense and Normalize";
                    return Err(in_file(&folder.join(MODULES))(unsupported(what, remedy)));
                }
            }
        }
        if !self.modes.is_empty() {
            self.layers = Some(layers);
        }
        Ok(())
    }

    fn read_prompts(&mut self, json: &Json) -> Result<()> {
        for (name, prompt) in json
            .optional("prompts", Json::as_object)?
            .unwrap_or_default()
        {
            let prompt = if *prompt == Json::Null {
                ""
            } else {
                prompt.as_str()?
            };
            self.prompts.insert(name.clone(), prompt.to_owned());
        }
        self.default_prompt = json.optional("default_prompt_name", |name| {
            let prompt = self.prompts.get(name.as_str()?).cloned();
            prompt.ok_or_else(|| Error::input("there is no such prompt"))
        })?;
        self.dimensions = json.optional("truncate_dim", size)?;
        self.read_activation(json, "activation_fn")
    }

    fn read_input_settings(&mut self, json: &Json, template: Option<&ChatTemplate>) -> Result<()> {
        if is_set(json, "do_lower_case")? {
            return Err(unsupported("do_lower_case", "use a model without it"));
        }
        self.max_tokens = json.optional("max_seq_length", size)?.or(self.max_tokens);

        let Some(template) = template else {
            return Ok(());
        };
        let takes_messages = json
            .get("modality_config")
            .is_some_and(|modalities| modalities.get("message").is_some());
        let template_settings = json
            .get("processing_kwargs")
            .and_then(|kwargs| kwargs.get("chat_template"));
        let chat = ChatFraming {
            template: template.clone(),
            adds_generation_prompt: match template_settings {
                Some(settings) => is_set(settings, "add_generation_prompt")?,
                None => false,
            },
        };
        if self.head.is_some() && (takes_messages || has_pair_roles(template)) {
            self.rerank_prompt = Some(RerankPrompt::Chat(Box::new(chat)));
        } else if takes_messages {
            self.chat = Some(chat);
        }
        Ok(())
    }
}

/// Whether a template looks for the roles in which sentence-transformers gives it a pair.
fn has_pair_roles(template: &ChatTemplate) -> bool {
    let source = template.source().replace('\'', "\"");
    source.contains("\"query\"") && source.contains("\"document\"")
}
