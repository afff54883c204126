//! llama.cpp's server, which is the one of its programs that has all its kinds of speculation.

use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use furcate_core::{Error, Result, Token};
use furcate_engine::{Constraint, GenerateRequest};
use serde_json::json;

use super::process::Process;
use crate::http::{Client, Remote};

pub(super) const PROGRAM: &str = "llama-server";
const LOADING_TIME: Duration = Duration::from_secs(600);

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

impl Settings {
    pub fn with(&self, flags: &str) -> Self {
        Self {
            flags: format!("{} {flags}", self.flags),
            ..self.clone()
        }
    }

    pub fn describe(&self) -> String {
        let name = |path: &Path| path.file_name().unwrap_or_default().display().to_string();
        let draft = self
            .draft_model
            .as_deref()
            .map(|path| format!(" -md {}", name(path)));
        format!(
            "{}{} {}",
            name(&self.model),
            draft.unwrap_or_default(),
            self.flags
        )
    }
}

impl LlamaServer {
    pub fn start(folder: &Path, settings: &Settings, threads: usize) -> Result<Self> {
        let program = folder.join(PROGRAM);
        let failed = |cause: &dyn std::fmt::Display| {
            let (program, settings) = (program.display(), settings.describe());
            Error::input(format!(
                "cannot run {program} with {settings}: {cause}; check the path and its version"
            ))
        };
        let free = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).and_then(|own| own.local_addr());
        let address = free.map_err(|error| failed(&error))?;
        let flags = format!(
            "--host {} --port {} -t {threads} -ngl 0 -np 1 -c 4096 {}",
            address.ip(),
            address.port(),
            settings.flags
        );
        let mut command = Command::new(&program);
        command
            .arg("-m")
            .arg(&settings.model)
            .args(flags.split(' '));
        settings
            .draft_model
            .iter()
            .for_each(|path| _ = command.args(["-ngld", "0", "-md"]).arg(path));
        let process = Process::start(command.stdout(Stdio::null()));
        let mut server = Self {
            process: process.map_err(|error| failed(&error))?,
            client: Client::new(&Remote::new(format!("http://{address}"))),
            settings: settings.clone(),
        };
        let start = Instant::now();
        while let Err(error) = server.client.call("/health", None) {
            match server.process.exit_status() {
                Some(status) => return Err(failed(&server.process.describe_end(status))),
                _ if start.elapsed() > LOADING_TIME => return Err(failed(&error)),
                _ => std::thread::sleep(Duration::from_millis(100)),
            }
        }
        Ok(server)
    }

    /// The text, and the tokens a second and the seconds after the prompt, by the server's own clock.
    pub fn complete(
        &self,
        prompt: &[Token],
        request: &GenerateRequest,
    ) -> Result<(String, f64, f64)> {
        const ROUTE: &str = "/completion";
        let mut body = json!({
            "prompt": prompt,
            "n_predict": request.stop.max_tokens,
            "temperature": request.sampling.temperature,
            "seed": request.sampling.seed,
            // With one candidate it skips the softmax.
            "top_k": i32::from(request.sampling.temperature == 0.0),
            "top_p": 1,
            "min_p": 0,
            "cache_prompt": false,
        });
        if let Some(Constraint::JsonSchema(schema)) = &request.structure.constraint {
            body["json_schema"] = schema.clone();
        }
        let reply = self
            .client
            .json(ROUTE, &mut self.client.call(ROUTE, Some(&body))?)?;
        let found = reply["content"]
            .as_str()
            .zip(reply["timings"]["predicted_per_second"].as_f64());
        let (text, rate) =
            found.ok_or_else(|| self.client.failed(ROUTE, "the reply has no timings"))?;
        Ok((
            text.to_owned(),
            rate,
            reply["timings"]["predicted_ms"]
                .as_f64()
                .unwrap_or(f64::NAN)
                / 1e3,
        ))
    }
}
