//! The flags that say which models, adapters and answer heads a server has.

use std::env;
use std::path::Path;

use anyhow::Result;
use furcate_engine::{Lineup, PoolingMode};
use furcate_tables::read_heads;

use super::parsers::one_of;
use crate::failure::BadUsage;
use crate::suggestions::no_model_message;

#[derive(clap::Args)]
#[command(next_help_heading = "Model")]
pub struct LineupArgs {
    /// The models, as for --model.
    #[arg(value_name = "[NAME=]MODEL")]
    positional_models: Vec<String>,
    /// A folder, a GGUF file, a Hugging Face id[@revision][:Q4_K_M or :file.gguf], or random:SHAPE
    /// (timing only). It can be given several times, and a request's `model` then picks one
    /// [default: $FURCATE_MODEL].
    #[arg(short, long, value_name = "[NAME=]MODEL")]
    model: Vec<String>,
    /// A folder with a PEFT LoRA adapter, or its Hugging Face id. With a name it is served beside its
    /// model, and it can be given several times.
    #[arg(long, value_name = "[NAME=]DIR|ID")]
    adapter: Vec<String>,
    /// Answer with these fitted heads the questions that they were fitted on. With a name they are
    /// served beside their model, and it can be given several times.
    #[arg(long, value_name = "[NAME=]FILE")]
    heads: Vec<String>,
    /// How the model was trained to pool, for embedding [default: as its files say].
    #[arg(long, value_parser = one_of::<PoolingMode>(PoolingMode::NAMES))]
    pub pooling: Option<PoolingMode>,
}

impl LineupArgs {
    /// The environment counts only if the command line names no model. With clap's `env`, its model
    /// would be served beside the positional ones.
    fn models(&self) -> Vec<String> {
        let models = [&self.positional_models[..], &self.model].concat();
        if models.is_empty() {
            return Vec::from_iter(env::var("FURCATE_MODEL"));
        }
        models
    }

    pub fn lineup(&self) -> Result<Lineup> {
        let models = self.models();
        if models.is_empty() || models.contains(&String::new()) {
            return Err(BadUsage(no_model_message()).into());
        }
        let mut lineup = Lineup::default();
        for (name, model) in models.iter().map(|flag| split_name(flag)) {
            lineup.add_model(name, model);
        }
        for (name, adapter) in self.adapter.iter().map(|flag| split_name(flag)) {
            lineup.add_adapter(name, adapter);
        }
        for (name, file) in self.heads.iter().map(|flag| split_name(flag)) {
            lineup.add_heads(name, read_heads(file.as_ref())?);
        }
        Ok(lineup)
    }
}

/// Splits `NAME=SOURCE`. A path that exists has no name, even if it has the sign, as in `runs/lr=0.1`.
fn split_name(flag: &str) -> (Option<&str>, &str) {
    match flag.split_once('=') {
        Some((name, source)) if !name.is_empty() && !Path::new(flag).exists() => {
            (Some(name), source)
        }
        _ => (None, flag),
    }
}
