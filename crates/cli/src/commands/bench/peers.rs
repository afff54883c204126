//! `furcate bench peers`: a race against other engines.

use std::path::PathBuf;

use anyhow::Result;
use clap::ArgGroup;
use furcate_bench::{PeerWorkload, PeersOptions, SpeculationRace, peers};

use super::common::{Common, DEFAULT_MODEL, set};
use crate::flags::DrafterArgs;
use crate::flags::parsers::within;

#[derive(clap::Args)]
#[command(group = ArgGroup::new("gguf_readers").args(["llama", "openvino"]).multiple(true))]
pub struct Args {
    /// The folder of llama-bench, llama-batched-bench and llama-server.
    #[arg(long, value_name = "DIR")]
    llama: Option<PathBuf>,
    /// The same weights for llama.cpp and OpenVINO. Of several, the fastest counts [default: the model].
    #[arg(long, value_name = "FILE", requires = "gguf_readers")]
    gguf: Vec<PathBuf>,
    /// A Python with torch and transformers.
    #[arg(long, value_name = "PROGRAM")]
    python: Option<PathBuf>,
    /// A Python with openvino-genai.
    #[arg(long, value_name = "PYTHON", conflicts_with_all = ["speculation", "decisions"])]
    openvino: Option<PathBuf>,
    /// The same weights, exported to OpenVINO's format. It runs these beside the GGUF files.
    #[arg(long, value_name = "PATH", requires = "openvino")]
    openvino_model: Vec<PathBuf>,
    /// Time only these: prompt, one-stream, eight-streams, eight-callers, width-4, context, questions.
    #[arg(long, value_name = "NAME,…", value_delimiter = ',', conflicts_with_all = ["speculation", "decisions"])]
    workloads: Vec<PeerWorkload>,
    /// Also time one stream after a prompt of N tokens [default: 4096 with --full].
    #[arg(long, value_name = "N", value_parser = within(1..=1 << 24))]
    context: Option<usize>,
    /// Race one stream with and without speculation instead, against llama-server.
    #[arg(long, conflicts_with_all = ["python", "context", "samples"])]
    speculation: bool,
    /// Race a decision model's answers on /v1/systemone instead, against llama-server.
    #[arg(long, conflicts_with_all = ["python", "context", "speculation"])]
    decisions: bool,
    /// The draft model for llama.cpp. Of several, the fastest counts.
    #[arg(long, value_name = "FILE", requires_all = ["llama", "speculation"])]
    draft_gguf: Vec<PathBuf>,
    /// The most tokens to generate for each prompt of that race [default: 96].
    #[arg(long, value_name = "N", requires = "speculation", value_parser = within(1..=2048))]
    max_tokens: Option<usize>,
    /// Let that race fill a JSON schema of ten short fields.
    #[arg(long, requires = "speculation", conflicts_with = "max_tokens")]
    schema: bool,
    /// The temperature of that race [default: 0].
    #[arg(long, value_name = "T", requires = "speculation")]
    temperature: Option<f32>,
    #[command(flatten)]
    common: Common,
    #[command(flatten)]
    drafter: DrafterArgs,
}

pub fn run(args: &Args) -> Result<()> {
    let common = &args.common;
    let mut grid = common.grid(PeersOptions::full);
    grid.llama = args.llama.clone();
    grid.gguf = args.gguf.clone();
    grid.python = args.python.clone();
    grid.openvino = args.openvino.clone();
    grid.openvino_models = args.openvino_model.clone();
    grid.workloads = args.workloads.clone();
    grid.context = args.context.or(grid.context);
    grid.decisions = args.decisions;
    set(&mut grid.samples, &common.samples);
    let speculation = args.speculation.then(|| args.drafter.settings());
    if let Some(speculation) = &speculation {
        let race = grid.speculation.insert(SpeculationRace::default());
        race.draft_gguf = args.draft_gguf.clone();
        race.generate.speculation = speculation.options().speculation;
        race.schema = args.schema;
        set(&mut race.max_tokens, &args.max_tokens);
        set(&mut race.temperature, &args.temperature);
    }
    let inputs = [&args.gguf[..], &args.draft_gguf, &args.openvino_model].concat();
    common.run("bench-peers.json", &inputs, |observer| {
        let engine = common.open(DEFAULT_MODEL, speculation.as_ref())?;
        Ok(peers(&engine, &grid, observer)?)
    })
}
