//! `furcate generate`: continues prompts, and answers chats.

use std::path::PathBuf;

use anyhow::Result;
use clap::ArgGroup;
use furcate_core::Image;
use furcate_core::json::Json;
use furcate_engine::Schedule;
use furcate_engine::settings::ModelSettings;
use furcate_tables::RecordRun;
use serde_json::json;

use crate::flags::parsers::{one_of, within};
use crate::flags::{
    GenerationArgs, InputArgs, ModelArgs, OutputArgs, SpeculationArgs, open_images,
};
use crate::results::Printer;

#[derive(clap::Args)]
#[command(
    group = ArgGroup::new("input").required(true),
    allow_negative_numbers = true,
    after_help = "Example:\n  furcate generate --model Qwen/Qwen3-0.6B --chat 'Name three rivers.'"
)]
pub struct Args {
    /// Lines of {"id"?, "prompt" or "messages", and any sampling setting}; - is standard input.
    #[arg(group = "input")]
    file: Option<PathBuf>,
    /// Continue this text, tokenized as written.
    #[arg(long, group = "input", value_name = "TEXT", allow_hyphen_values = true)]
    prompt: Option<String>,
    /// Answer this message, through the model's chat template.
    #[arg(long, group = "input", value_name = "TEXT", allow_hyphen_values = true)]
    chat: Option<String>,
    /// An image that goes before the message of --chat. Repeat it for several.
    #[arg(long, requires = "chat", conflicts_with_all = ["file", "prompt"], value_name = "FILE")]
    image: Vec<PathBuf>,
    /// A system message for --chat.
    #[arg(long, requires = "chat", conflicts_with_all = ["file", "prompt"], value_name = "TEXT")]
    system: Option<String>,
    /// continuous starts a request as soon as another ends. All three give the same bits.
    #[arg(long, default_value_t, value_parser = one_of::<Schedule>(Schedule::NAMES))]
    strategy: Schedule,
    /// The requests that run together.
    #[arg(long, value_name = "N", default_value_t = ModelSettings::default().batch_size, value_parser = within(ModelSettings::BATCH_SIZES))]
    batch_size: usize,
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    generation: GenerationArgs,
    #[command(flatten)]
    speculation: SpeculationArgs,
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    output: OutputArgs,
}

impl Args {
    /// The one record that --prompt or --chat stands for.
    fn inline_record(&self, images: &[Image]) -> furcate_core::Result<Json> {
        let marks = String::from_iter(images.iter().map(Image::mark));
        let content = marks + self.chat.as_deref().unwrap_or_default();
        let user = json!({"role": "user", "content": content});
        let record = match (&self.prompt, &self.system) {
            (Some(prompt), _) => json!({"prompt": prompt}),
            (None, Some(system)) => {
                json!({"messages": [{"role": "system", "content": system}, user]})
            }
            (None, None) => json!({"messages": [user]}),
        };
        Json::parse(&record.to_string())
    }
}

pub fn run(args: &Args) -> Result<()> {
    args.model.name()?;
    let settings = args.generation.settings()?;
    let speculation = args.speculation.settings();
    let output = args.output.options();
    let images = open_images(&args.image)?;
    let run = match &args.file {
        Some(file) => RecordRun::new(file, args.input.encoding.as_deref(), &output)?,
        None => RecordRun::of_one(args.inline_record(&images)?, &output)?,
    };
    let engine = args.model.open(|load| {
        speculation.load_drafters(load);
        output.restore_kv_type(load);
    })?;
    let engine = engine.with_limits(|limits| limits.batch_size = args.batch_size);
    let mut options = speculation.options();
    options.schedule = args.strategy;

    let mut printer = Printer::new(&output);
    printer.streams = args.file.is_none();
    let summary = run.generate(&engine, &settings, &options, &mut printer)?;
    printer.finish(&summary, &engine, "generated")
}
