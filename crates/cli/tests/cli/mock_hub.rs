//! A stand-in for Hugging Face on the loopback interface. `tiny/NAME` is the fixture `NAME`.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use serde_json::json;
use sha2::{Digest, Sha256};

use crate::{Folder, Outcome, repository};

pub const COMMIT: &str = "0123456789012345678901234567890123456789";
pub const GENERATE: &str = "generate --prompt a --max-tokens 2 --speculate forced";
/// Where transfers of weights go wrong.
pub const CUT: usize = 9000;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Behaviour {
    #[default]
    Serves,
    Refuses,
    /// Each transfer of weights breaks off after some bytes.
    Stutters,
    /// The first transfer of weights hangs after some bytes.
    Stalls,
    /// The first transfer of weights breaks off, and every later one is refused.
    Breaks,
    Corrupts,
    /// It answers 429, 503 and 502, and then serves.
    IsBusy,
    /// It sends every request to its storage, which has another port.
    Redirects,
    /// Its safetensors have a long tail, and a tensor of an unknown type.
    HasOddWeights,
    /// A proxy before it answers the first request for the chat template with a bare 404.
    LosesTemplate,
    /// As a mirror, it gives no reason for any 404.
    IsTerse,
    /// It answers 401 to any token.
    RefusesTokens,
}

pub struct Request {
    pub at: Instant,
    pub name: String,
    pub is_to_storage: bool,
    pub token: Option<String>,
    /// The bytes of the file that it got.
    pub bytes: usize,
}

#[derive(Default)]
struct State {
    behaviour: Behaviour,
    requests: Vec<Request>,
}

pub struct Hub {
    endpoint: String,
    state: Arc<Mutex<State>>,
    pub folder: Folder,
}

impl Hub {
    pub fn start() -> Self {
        let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [endpoint, storage] = listeners
            .each_ref()
            .map(|own| format!("http://{}", own.local_addr().unwrap()));
        let state = Arc::<Mutex<State>>::default();
        for (listener, storage) in listeners.into_iter().zip([Some(storage), None]) {
            let state = state.clone();
            std::thread::spawn(move || {
                for stream in listener.incoming() {
                    _ = answer(
                        stream.unwrap(),
                        storage.as_deref(),
                        &mut state.lock().unwrap(),
                    );
                }
            });
        }
        Self {
            endpoint,
            state,
            folder: Folder::new(),
        }
    }

    pub fn run(&self, behaviour: Behaviour, model: &str) -> (Outcome, Vec<Request>) {
        self.run_with(behaviour, model, |command| command)
    }

    pub fn run_with(
        &self,
        behaviour: Behaviour,
        model: &str,
        change: impl FnOnce(&mut Command) -> &mut Command,
    ) -> (Outcome, Vec<Request>) {
        self.state.lock().unwrap().behaviour = behaviour;
        let mut command = self.folder.command(&format!("{GENERATE} --model {model}"));
        command
            .env("HF_ENDPOINT", &self.endpoint)
            .env_remove("HF_HUB_OFFLINE");
        let outcome = Outcome::of(change(&mut command), "");
        (
            outcome,
            std::mem::take(&mut self.state.lock().unwrap().requests),
        )
    }
}

pub fn is_weights(name: &str) -> bool {
    name.ends_with(".safetensors") || name.ends_with(".gguf")
}

fn answer(mut stream: TcpStream, storage: Option<&str>, state: &mut State) -> io::Result<()> {
    let lines = BufReader::new(&stream).lines().map_while(Result::ok);
    let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
    let header = |name: &str| head.iter().find_map(|line| line.strip_prefix(name));
    let (is_get, url) = (
        head[0].starts_with("GET"),
        head[0].split(' ').nth(1).unwrap(),
    );
    let parts = Vec::from_iter(url.trim_start_matches("/api/models").split('/').skip(2));
    let (folder, name) = (
        repository("tests/fixtures").join(parts[0]),
        parts[3..].join("/"),
    );
    let (behaviour, count) = (state.behaviour, state.requests.len());
    let has_sent = state
        .requests
        .iter()
        .any(|own| is_weights(&own.name) && own.bytes > 0);
    let is_first_for_template =
        name == "chat_template.jinja" && state.requests.iter().all(|earlier| earlier.name != name);
    state.requests.push(Request {
        at: Instant::now(),
        name: name.clone(),
        is_to_storage: storage.is_none(),
        token: header("authorization: Bearer ").map(str::to_owned),
        bytes: 0,
    });
    let mut reply = |status: u16, fields: &str, length: usize| {
        let start = format!("HTTP/1.1 {status} OK\r\nconnection: close\r\n");
        write!(stream, "{start}{fields}content-length: {length}\r\n\r\n")
    };
    match (behaviour, storage) {
        (Behaviour::Refuses, _) => return reply(403, "", 0),
        (Behaviour::LosesTemplate, _) if is_first_for_template => return reply(404, "", 0),
        (Behaviour::RefusesTokens, _) if header("authorization").is_some() => {
            return reply(401, "", 0);
        }
        (Behaviour::Breaks, _) if has_sent => return reply(403, "", 0),
        (Behaviour::IsBusy, _) if count == 0 => return reply(429, "retry-after: 1\r\n", 0),
        (Behaviour::IsBusy, _) if count < 3 => return reply(504 - count as u16, "", 0),
        (Behaviour::Redirects, Some(storage)) => {
            return reply(302, &format!("location: {storage}{url}\r\n"), 0);
        }
        _ if !["main", COMMIT].contains(&parts[2]) => return reply(404, "", 0),
        _ => {}
    }
    if url.starts_with("/api") {
        let names = std::fs::read_dir(folder)?.map(|entry| entry.unwrap().file_name());
        let mut names = Vec::from_iter(names.map(|name| name.into_string().unwrap()));
        names.sort();
        let files = Vec::from_iter(names.iter().map(|name| json!({"rfilename": name})));
        let listing = json!({"siblings": files}).to_string();
        reply(200, "", listing.len())?;
        return stream.write_all(listing.as_bytes());
    }
    let Ok(mut bytes) = std::fs::read(folder.join(&name)) else {
        let reason = format!("x-error-code: EntryNotFound\r\nx-repo-commit: {COMMIT}\r\n");
        return reply(
            404,
            if behaviour == Behaviour::IsTerse {
                ""
            } else {
                &reason
            },
            0,
        );
    };
    if behaviour == Behaviour::HasOddWeights && is_weights(&name) {
        let at = bytes.windows(4).position(|word| word == b"BF16").unwrap();
        bytes[at..at + 4].copy_from_slice(b"BOOL");
        bytes.resize(4 << 20, 0);
    }
    let range = header("range: bytes=").and_then(|range| range.split_once('-'));
    let range =
        range.map(|(first, last)| first.parse().unwrap()..last.parse::<usize>().unwrap() + 1);
    let (status, mut range) = range.map_or((200, 0..bytes.len()), |range| (206, range));
    let fields = format!(
        "x-repo-commit: {COMMIT}\r\netag: \"{:x}\"\r\n",
        Sha256::digest(&bytes)
    );
    reply(status, &fields, range.len())?;
    let stalls = behaviour == Behaviour::Stalls && !has_sent && is_get && is_weights(&name);
    match behaviour {
        _ if !is_get => return Ok(()),
        _ if !is_weights(&name) => {}
        Behaviour::Corrupts => *bytes.last_mut().unwrap() ^= 1,
        _ if stalls || matches!(behaviour, Behaviour::Stutters | Behaviour::Breaks) => {
            range.end = range.end.min(range.start + CUT);
        }
        _ => {}
    }
    state.requests[count].bytes = range.len();
    stream.write_all(&bytes[range])?;
    if stalls {
        stream.read(&mut [0]).map(drop)
    } else {
        Ok(())
    }
}
