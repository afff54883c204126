//! llama.cpp's server, which is the one of its programs that has all its kinds of speculation.

use std::fmt::Display;
use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use furcate_core::{Error, Result, Token};
use furcate_engine::{Constraint, GenerateRequest};
use serde_json::json;

use super::peer_run::model_name;
use super::process::Process;
use crate::http::{Client, Remote};

pub(super) const PROGRAM: &str = "llama-server";
pub(super) const FLASH_ATTENTION_FLAGS: [&str; 2] = ["-fa on", "-fa off"];
const MAX_LOADING_TIME: Duration = Duration::from_secs(600);
const HEALTH_POLL_INTERVAL: Duration = Duration::from_millis(100);
const COMPLETION_ROUTE: &str = "/completion";

/// How a server is started.
#[derive(Clone)]
pub(super) struct Settings {
    pub model: PathBuf,
    pub draft_model: Option<PathBuf>,
    pub flags: String,
}

pub(super) struct LlamaServer {
    process: Process,
    pub client: Client,
    pub settings: Settings,
}

/// One output, and its times after the prompt, by the server's own clock.
pub(super) struct LlamaCompletion {
    pub text: String,
    pub tokens_per_second: f64,
    pub decode_seconds: f64,
}

impl Settings {
    pub fn new(model: &Path, flags: &str) -> Self {
        Self {
            model: model.to_owned(),
            draft_model: None,
            flags: flags.to_owned(),
        }
    }

    /// The same with further flags.
    pub fn with(&self, flags: &str) -> Self {
        Self {
            flags: format!("{} {flags}", self.flags),
            ..self.clone()
        }
    }

    pub fn describe(&self) -> String {
        let mut models = model_name(&self.model);
        if let Some(draft_model) = &self.draft_model {
            models += &format!(" -md {}", model_name(draft_model));
        }
        format!("{models} {}", self.flags)
    }

    /// Its own flags come after the defaults, and so override them.
    fn command(&self, program: &Path, address: SocketAddr, threads: usize) -> Command {
        let host = address.ip();
        let port = address.port();
        let defaults = format!("--host {host} --port {port} -t {threads} -ngl 0 -np 1 -c 4096");
        let mut command = Command::new(program);
        command.arg("-m").arg(&self.model);
        command
            .args(defaults.split(' '))
            .args(self.flags.split(' '));
        if let Some(draft_model) = &self.draft_model {
            command.args(["-ngld", "0", "-md"]).arg(draft_model);
        }
        command.stdout(Stdio::null());
        command
    }
}

impl LlamaServer {
    /// Returns once the model is loaded.
    pub fn start(folder: &Path, settings: &Settings, threads: usize) -> Result<Self> {
        let program = folder.join(PROGRAM);
        let failed = |cause: &dyn Display| {
            Error::input(format!(
                "cannot run {} with {}: {cause}; check the path and its version",
                program.display(),
                settings.describe()
            ))
        };
        let address = free_address().map_err(|error| failed(&error))?;
        let mut command = settings.command(&program, address, threads);
        let mut server = Self {
            process: Process::start(&mut command).map_err(|error| failed(&error))?,
            client: Client::new(&Remote::new(format!("http://{address}"))),
            settings: settings.clone(),
        };
        let start = Instant::now();
        while let Err(error) = server.client.get("/health") {
            if let Some(status) = server.process.exit_status() {
                return Err(failed(&server.process.describe_end(status)));
            }
            if start.elapsed() > MAX_LOADING_TIME {
                return Err(failed(&error));
            }
            std::thread::sleep(HEALTH_POLL_INTERVAL);
        }
        Ok(server)
    }

    /// Continues `prompt` with the settings of `request`.
    pub fn complete(&self, prompt: &[Token], request: &GenerateRequest) -> Result<LlamaCompletion> {
        // With one candidate it skips the softmax. Zero turns the filter off.
        let top_k = if request.sampling.temperature == 0.0 {
            1
        } else {
            0
        };
        let mut body = json!({
            "prompt": prompt,
            "n_predict": request.stop.max_tokens,
            "temperature": request.sampling.temperature,
            "seed": request.sampling.seed,
            "top_k": top_k,
            "top_p": 1,
            "min_p": 0,
            "cache_prompt": false,
        });
        if let Some(Constraint::JsonSchema(schema)) = &request.structure.constraint {
            body["json_schema"] = schema.clone();
        }
        let reply = self.client.post_for_json(COMPLETION_ROUTE, &body)?;
        let timings = &reply["timings"];
        let (Some(text), Some(tokens_per_second)) = (
            reply["content"].as_str(),
            timings["predicted_per_second"].as_f64(),
        ) else {
            return Err(self
                .client
                .error(COMPLETION_ROUTE, &"the reply has no timings"));
        };
        Ok(LlamaCompletion {
            text: text.to_owned(),
            tokens_per_second,
            decode_seconds: timings["predicted_ms"].as_f64().unwrap_or(f64::NAN) / 1e3,
        })
    }
}

fn free_address() -> io::Result<SocketAddr> {
    TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()
}
