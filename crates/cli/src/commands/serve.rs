//! `furcate serve`: models over HTTP.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result};
use furcate_engine::settings::{ModelSettings, SamplingSource};
use furcate_engine::{Device, Engine, Lineup, NamedEngine, Readout};
use furcate_server::{Models, ServeOptions, Server};
use furcate_tables::Prompts;

use crate::flags::parsers::{count, one_of, within};
use crate::flags::{
    LineupArgs, LoadArgs, SamplingFlag, SpeculationArgs, WordingArgs, warn_if_random,
};
use crate::terminal::{note, spinner};

/// While any request is decoding, a CPU pass takes at most this many prompt tokens, so that a long
/// prompt does not stall the streams. Prefill still runs near its full speed.
const CPU_MIXED_PASS_TOKENS: usize = 64;
const BYTES_PER_MB: usize = 1_000_000;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  furcate serve Qwen/Qwen3-4B --port 8080\n  \
    furcate serve --model chat=Qwen/Qwen3-4B --model embed=Qwen/Qwen3-Embedding-0.6B --adapter legal=my-lora"
)]
pub struct Args {
    /// The port; 0 takes any free one.
    #[arg(long, value_name = "N", default_value_t = 8080)]
    port: u16,
    /// The address to listen on.
    #[arg(long, default_value = "127.0.0.1")]
    host: String,
    /// Ask every client for this key, as `Authorization: Bearer KEY` or `x-api-key: KEY`.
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
    /// A further name that a server on loopback answers to, or that the page is opened by. It can be given several times.
    #[arg(long, value_name = "NAME")]
    allow_host: Vec<String>,
    /// The most requests that wait or run, for each model. Further ones get 429.
    #[arg(long, value_name = "N", default_value_t = ServeOptions::default().queue, value_parser = within(1..=1 << 20))]
    queue: usize,
    /// The requests that run together.
    #[arg(long, value_name = "N", default_value_t = 32, value_parser = within(ModelSettings::BATCH_SIZES))]
    batch_size: usize,
    /// The most tokens of a chat's reply, where the request names no limit [default: no limit].
    #[arg(long, value_name = "N", value_parser = count())]
    max_tokens: Option<usize>,
    /// Where the sampling settings that a request lacks come from [default: model for chats].
    #[arg(long, value_enum)]
    sampling: Option<SamplingFlag>,
    /// The memory for responses that later requests refer to by id; 0 stores none.
    #[arg(long, value_name = "MB", default_value_t = ServeOptions::default().stored_bytes / BYTES_PER_MB)]
    store_mb: usize,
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
    prompts: WordingArgs,
    #[command(flatten)]
    speculation: SpeculationArgs,
    #[command(flatten)]
    models: LineupArgs,
    #[command(flatten)]
    load: LoadArgs,
}

impl Args {
    /// Loads the models, and gets each ready for its first request.
    fn open(&self, lineup: &Lineup, prompts: &Prompts) -> Result<Vec<NamedEngine>> {
        self.load.note_unused_gpus()?;
        let mut options = self.load.options();
        options.load.pooling = self.models.pooling;
        options.limits.batch_size = self.batch_size;
        self.speculation.settings().load_drafters(&mut options.load);
        let _waiting = spinner("loading".to_owned());
        let mut served = lineup.open(&options)?;
        for NamedEngine { engine, parent, .. } in &mut served {
            if engine.checkpoint().device() == Device::Cpu {
                *engine =
                    engine.with_limits(|limits| limits.mixed_pass_tokens = CPU_MIXED_PASS_TOKENS);
            }
            if is_language_model(engine) {
                // A template that does not suit the model is refused now, and not in each request.
                prompts.decider(engine)?;
            }
            if parent.is_none() {
                warn_if_random(engine);
                warm_up(engine);
            }
        }
        Ok(served)
    }

    fn bind(&self) -> Result<TcpListener> {
        let Self { host, port, .. } = self;
        TcpListener::bind((host.trim_matches(['[', ']']), *port)).with_context(|| {
            format!("cannot listen on {host}, port {port}; try another --host or --port")
        })
    }

    fn serve_options(&self, served: &[NamedEngine], prompts: &Prompts) -> Result<ServeOptions> {
        let mut options = ServeOptions::default();
        options.api_key = self.api_key.clone();
        options.cors_origins = self.cors_origin.clone();
        options.allowed_hosts = self.allow_host.clone();
        options.allowed_hosts.push(self.host.clone());
        options.queue = self.queue;
        options.chat_max_tokens = self.max_tokens.unwrap_or(usize::MAX);
        options.stored_bytes = self.store_mb.saturating_mul(BYTES_PER_MB);
        options.inline_reasoning = self.inline_reasoning;
        options.grace = Duration::from_secs(self.grace_seconds);
        options.decide = prompts.options().clone();
        options.generate = self.speculation.settings().options();
        options.checkpoint_sampling = self.sampling.is_none();
        if self.sampling.map(SamplingFlag::source) == Some(SamplingSource::Model) {
            let mut engines = served.iter().map(|named| &named.engine);
            let first = engines.find(|engine| is_language_model(engine));
            options.sampling = first.unwrap_or(&served[0].engine).checkpoint().sampling()?;
        }
        if !self.quiet {
            options.on_request(|served| {
                let milliseconds = 1e3 * served.elapsed.as_secs_f64();
                if served.route != "/health" {
                    note(format!(
                        "{} {} {milliseconds:.1} ms",
                        served.status, served.route
                    ));
                }
            });
        }
        Ok(options)
    }
}

fn is_language_model(engine: &Engine) -> bool {
    !engine.checkpoint().is_embedder() && !engine.checkpoint().is_reranker()
}

fn warm_up(engine: &Engine) {
    if engine.checkpoint().device() != Device::Cpu {
        note("warming up the GPU");
    }
    // The server may still be of use for smaller requests than the largest.
    if let Err(error) = engine.warm_up() {
        note(format_args!("warning: warming up failed: {error}"));
    }
}

fn note_names(served: &[NamedEngine]) {
    for NamedEngine { name, parent, .. } in served {
        match parent {
            Some(parent) => note(format_args!("serving {name}, on {parent}")),
            None => note(format_args!("serving {name}")),
        }
    }
}

/// The address, and a request to try on the first model.
fn greeting(mut address: SocketAddr, first: &NamedEngine, needs_key: bool) -> String {
    let listening = format!("listening on http://{address}");
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    let checkpoint = first.engine.checkpoint();
    let (route, body) = if checkpoint.is_embedder() {
        ("embeddings", r#"{"input": "A river"}"#)
    } else if checkpoint.is_reranker() {
        (
            "rerank",
            r#"{"query": "A river", "documents": ["The Nile", "The Alps"]}"#,
        )
    } else if checkpoint.chat_template().is_some() && first.engine.model().predicts_tokens() {
        (
            "chat/completions",
            r#"{"messages": [{"role": "user", "content": "Name a river."}], "max_tokens": 64}"#,
        )
    } else {
        (
            "systemone",
            r#"{"state": "It came broken.", "questions": {"q": {"type": "noul", "instructions": "Is it whole?"}}}"#,
        )
    };
    // The key itself stays out of logs.
    let key = match (needs_key, std::env::var_os("FURCATE_API_KEY")) {
        (false, _) => "",
        (true, Some(_)) => r#" -H "Authorization: Bearer $FURCATE_API_KEY""#,
        (true, None) => " -H 'Authorization: Bearer YOUR_KEY'",
    };
    format!(
        "{listening}\nOpen http://{address}/ in a browser, or try:\n  curl http://{address}/v1/{route}{key} -d '{body}'"
    )
}

pub fn run(args: &Args) -> Result<()> {
    let lineup = args.models.lineup()?;
    let prompts = args.prompts.settings(Some(args.readout)).read()?;
    // A taken port is found before the model loads, and is left closed until that is done.
    args.bind()?;
    let served = args.open(&lineup, &prompts)?;
    let options = args.serve_options(&served, &prompts)?;
    let models = Models::spawn(&served, &options.generate)?;
    note_names(&served);

    let (signal_sender, signals) = mpsc::channel();
    ctrlc::set_handler(move || {
        // Once the receiver is gone, the server is stopping already, and a second signal ends it.
        if signal_sender.send(()).is_err() {
            std::process::exit(1);
        }
    })?;
    let server = Server::start_models(&models, args.bind()?, &options)?;
    if !server.address().ip().is_loopback() && args.api_key.is_none() {
        note("warning: anyone who can reach this address can use the server; set --api-key");
    }
    note(greeting(
        server.address(),
        &served[0],
        args.api_key.is_some(),
    ));
    signals.recv().ok();
    drop(signals);
    note("stopping once the requests under way have ended");
    server.stop();
    Ok(())
}
