//! `furcate pull`: downloads a model.

use std::io::{self, Write};

use anyhow::Result;
use furcate_engine::{Checkpoint, Device, LoadOptions};

use crate::terminal::{download_observer, note, spinner};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  furcate pull Qwen/Qwen3-0.6B")]
pub struct Args {
    /// A Hugging Face id[@revision][:Q4_K_M or :file.gguf].
    model: String,
}

pub fn run(args: &Args) -> Result<()> {
    let mut options = LoadOptions::default();
    options.device = Device::Cpu;
    // It may be for another machine, or be quantized when it is loaded.
    options.ignore_free_memory = true;
    options.on_download(download_observer());
    let waiting = spinner(format!("looking up {}", args.model));
    let checkpoint = Checkpoint::open(&args.model, &options)?;
    drop(waiting);
    if let Some(path) = checkpoint.path() {
        writeln!(io::stdout(), "{}", path.display())?;
    }
    let name = shlex::try_quote(checkpoint.name())?;
    let command = if checkpoint.is_embedder() {
        "embed FILE -m"
    } else if checkpoint.is_reranker() {
        "rerank FILE -m"
    } else {
        "chat"
    };
    note(format_args!("It is ready. Try: furcate {command} {name}"));
    Ok(())
}
