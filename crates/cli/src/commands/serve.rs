use std::net::TcpListener;
use std::time::Duration;

use anyhow::{Context, Result};
use furcate_engine::{Device, Readout};
use furcate_server::{ServeOptions, Server};

use crate::model::{ModelArgs, SamplingSource, count, count_up_to, one_of};
use crate::questions::PromptArgs;
use crate::speculation::SpeculationArgs;
use crate::terminal::note;

/// What prompts get of a CPU's pass while others stream. It still runs near full speed.
const MIXED_PASS_TOKENS: usize = 64;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  furcate serve --model Qwen/Qwen3-4B --port 8080")]
pub struct Args {
    /// The port; 0 takes any free one.
    #[arg(long, value_name = "N", default_value_t = 8080)]
    port: u16,
    /// The address to listen on.
    #[arg(long, default_value = "127.0.0.1")]
    host: String,
    /// Ask every client for this key, as `Authorization: Bearer KEY`.
    #[arg(
        long,
        value_name = "KEY",
        env = "FURCATE_API_KEY",
        hide_env_values = true
    )]
    api_key: Option<String>,
    /// Let pages from this origin call the server; * is any. It can be given several times.
    #[arg(long, value_name = "ORIGIN")]
    cors_origin: Vec<String>,
    /// A further name that a server on loopback answers to. It can be given several times.
    #[arg(long, value_name = "NAME")]
    allow_host: Vec<String>,
    /// The most requests that wait or run. Further ones get 429.
    #[arg(long, value_name = "N", default_value_t = ServeOptions::default().queue, value_parser = count_up_to(1 << 20))]
    queue: usize,
    /// The requests that run together.
    #[arg(long, value_name = "N", default_value_t = 32, value_parser = count_up_to(4096))]
    batch_size: usize,
    /// The most tokens of a chat's reply, where the request names no limit.
    #[arg(long, value_name = "N", default_value_t = ServeOptions::default().chat_max_tokens, value_parser = count())]
    max_tokens: usize,
    /// Where the sampling settings that a request lacks come from.
    #[arg(long, value_enum, default_value_t)]
    sampling: SamplingSource,
    /// Leave a chat's reasoning in `content`, with its tags, instead of in `reasoning_content`.
    #[arg(long)]
    inline_reasoning: bool,
    /// How long stopping waits for the requests under way.
    #[arg(long, value_name = "N", default_value_t = ServeOptions::default().grace.as_secs())]
    grace_seconds: u64,
    /// Print no line for each request.
    #[arg(long)]
    quiet: bool,
    /// How an answer is read. auto takes what measures best for the model and the question.
    #[arg(long, default_value_t, value_parser = one_of::<Readout>(Readout::NAMES), help_heading = "Prompts")]
    readout: Readout,
    #[command(flatten)]
    prompts: PromptArgs,
    #[command(flatten)]
    speculation: SpeculationArgs,
    #[command(flatten)]
    model: ModelArgs,
}

pub fn run(args: &Args) -> Result<()> {
    args.model.name()?;
    let prompts = args.prompts.read(args.readout)?;
    // A taken port is found before the model loads, and is left closed until that is done.
    let bind = || {
        TcpListener::bind((args.host.trim_matches(['[', ']']), args.port)).with_context(|| {
            format!(
                "cannot listen on {}, port {}; try another --host or --port",
                args.host, args.port
            )
        })
    };
    bind()?;
    let engine = prompts.equip(
        &args
            .model
            .open_with(|load| args.speculation.load_drafters(load))?,
    )?;
    prompts.decider(&engine)?;
    let is_cpu = engine.checkpoint().device() == Device::Cpu;
    let engine = engine.with_limits(|limits| {
        (limits.batch_size, limits.mixed_pass_tokens) = (
            args.batch_size,
            if is_cpu {
                MIXED_PASS_TOKENS
            } else {
                usize::MAX
            },
        );
    });

    let mut options = ServeOptions::default();
    (options.api_key, options.cors_origins) = (args.api_key.clone(), args.cors_origin.clone());
    (options.queue, options.chat_max_tokens, options.grace) = (
        args.queue,
        args.max_tokens,
        Duration::from_secs(args.grace_seconds),
    );
    (options.decide, options.generate.speculation) = (prompts.options, args.speculation.options());
    options.allowed_hosts = args
        .allow_host
        .iter()
        .chain([&args.host])
        .cloned()
        .collect();
    options.inline_reasoning = args.inline_reasoning;
    if args.sampling == SamplingSource::Model {
        options.sampling = engine.checkpoint().sampling()?;
    }
    if !args.quiet {
        options.on_request(|served| {
            if served.route != "/health" {
                note(format_args!(
                    "{} {} {:.1} ms",
                    served.status,
                    served.route,
                    1e3 * served.elapsed.as_secs_f64()
                ));
            }
        });
    }
    let (signal, signals) = std::sync::mpsc::channel();
    // Once the receiver is gone, the server is stopping already, and a second signal ends it.
    ctrlc::set_handler(move || signal.send(()).unwrap_or_else(|_| std::process::exit(1)))?;
    let server = Server::start(&engine, bind()?, &options)?;
    if !server.address().ip().is_loopback() && args.api_key.is_none() {
        note("warning: anyone who can reach this address can use the server; set --api-key");
    }
    note(format_args!("listening on http://{}", server.address()));
    signals.into_iter().next();
    note("stopping once the requests under way have ended");
    server.stop();
    Ok(())
}
