//! What a model's files say before any weight is read, whichever format they have.

use std::path::Path;

use furcate_checkpoint::decision::{self, Decision};
use furcate_checkpoint::retrieval::{self, Recipe};
use furcate_checkpoint::settings::unsupported;
use furcate_checkpoint::{Tensors, TextConfig, files};
use furcate_core::Result;

use crate::config::Config;
use crate::shapes;

pub(crate) struct ModelFiles {
    pub config: Config,
    pub tensors: Tensors,
    /// The tokenizer, the chat template and the sampling settings.
    pub text: TextConfig,
    /// How it answers questions, if it is a decision model.
    pub decision: Option<Decision>,
    /// How it embeds or reranks. Its error matters only to those who ask for that.
    pub recipe: Result<Recipe>,
}

impl ModelFiles {
    /// Opens a folder with `config.json` and safetensors files.
    pub fn open_folder(folder: &Path) -> Result<Self> {
        let config = Config::read(folder)?;
        let has = |file: &str| folder.join(file).exists();
        if !has(files::INDEX) && !has(files::WEIGHTS) && has("pytorch_model.bin") {
            return Err(unsupported(
                "pytorch_model.bin",
                "save the model as safetensors",
            ));
        }
        let mut tensors = Tensors::open(folder, files::weight_files(folder)?)?;
        tensors.packing = config.packing;
        let text = TextConfig::read(folder, config.vocab_size, &config.end_tokens)?;
        let decision = decision::read_folder(folder, &text.special_tokens)?;
        if decision.is_some() {
            // transformers saves a decision head's matrix under the bare name `weight`.
            tensors.rename("weight", format!("{}weight", decision::HEAD_PREFIX));
        }
        Ok(Self {
            recipe: retrieval::read_folder(folder, &tensors, &text, config.hidden_size),
            config,
            tensors,
            text,
            decision,
        })
    }

    /// Stands in for the files of `random:SHAPE`.
    pub fn random(shape: &str) -> Result<Self> {
        Ok(Self {
            config: shapes::config(shape)?,
            tensors: Tensors::random(),
            text: TextConfig::built_in()?,
            decision: None,
            recipe: Ok(Recipe::default()),
        })
    }
}
