//! A stand-in for Hugging Face on the loopback interface. `tiny/NAME` is the fixture `NAME`,
//! and `tiny/vision-NAME` is `vision/NAME`.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use serde_json::json;
use sha2::{Digest, Sha256};

use crate::harness::{Folder, Outcome, repository};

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
    pub received: Instant,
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
            .map(|listener| format!("http://{}", listener.local_addr().unwrap()));
        let state = Arc::<Mutex<State>>::default();
        for (listener, storage) in listeners.into_iter().zip([Some(storage), None]) {
            let state = state.clone();
            std::thread::spawn(move || {
                for stream in listener.incoming() {
                    let mut state = state.lock().unwrap();
                    // A client may hang up in the middle of a reply.
                    answer(stream.unwrap(), storage.as_deref(), &mut state).ok();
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

    /// Runs any command, with this as its hub.
    pub fn run_online(&self, arguments: &str) -> Outcome {
        Outcome::of(&mut self.online_command(arguments), "")
    }

    fn online_command(&self, arguments: &str) -> Command {
        let mut command = self.folder.command(arguments);
        command.env("HF_ENDPOINT", &self.endpoint);
        command.env_remove("HF_HUB_OFFLINE");
        command
    }

    pub fn outcome(&self, behaviour: Behaviour, model: &str) -> Outcome {
        let (outcome, _requests) = self.run(behaviour, model);
        outcome
    }

    pub fn run_with(
        &self,
        behaviour: Behaviour,
        model: &str,
        change: impl FnOnce(&mut Command) -> &mut Command,
    ) -> (Outcome, Vec<Request>) {
        self.state.lock().unwrap().behaviour = behaviour;
        let mut command = self.online_command(&format!("{GENERATE} --model {model}"));
        let outcome = Outcome::of(change(&mut command), "");
        let requests = std::mem::take(&mut self.state.lock().unwrap().requests);
        (outcome, requests)
    }
}

pub fn is_weights(name: &str) -> bool {
    name.ends_with(".safetensors") || name.ends_with(".gguf")
}

/// What a client asks for: `/tiny/FIXTURE/resolve/REVISION/NAME`, or a listing under `/api/models`.
struct HttpRequest {
    is_get: bool,
    url: String,
    fixture: PathBuf,
    revision: String,
    name: String,
    token: Option<String>,
    range: Option<Range<usize>>,
}

impl HttpRequest {
    fn read(stream: &TcpStream) -> Self {
        let lines = BufReader::new(stream).lines().map_while(Result::ok);
        let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
        let header = |start: &str| head.iter().find_map(|line| line.strip_prefix(start));
        let url = head[0].split(' ').nth(1).unwrap();
        let segments = Vec::from_iter(url.trim_start_matches("/api/models").split('/'));
        let [_, _owner, fixture, _route, revision, name @ ..] = &segments[..] else {
            panic!("unexpected URL {url}");
        };
        let range = header("range: bytes=").map(|range| {
            let (first, last) = range.split_once('-').unwrap();
            first.parse().unwrap()..last.parse::<usize>().unwrap() + 1
        });
        Self {
            is_get: head[0].starts_with("GET"),
            url: url.to_owned(),
            fixture: repository("tests/fixtures").join(fixture.replace("vision-", "vision/")),
            revision: revision.to_string(),
            name: name.join("/"),
            token: header("authorization: Bearer ").map(str::to_owned),
            range,
        }
    }
}

fn write_head(stream: &mut TcpStream, status: u16, fields: &str, length: usize) -> io::Result<()> {
    let start = format!("HTTP/1.1 {status} OK\r\nconnection: close\r\n");
    write!(stream, "{start}{fields}content-length: {length}\r\n\r\n")
}

/// `storage` is where the endpoint may redirect to. The storage itself has none.
fn answer(mut stream: TcpStream, storage: Option<&str>, state: &mut State) -> io::Result<()> {
    let request = HttpRequest::read(&stream);
    let refusal = state.refusal(&request, storage);
    state.requests.push(Request {
        received: Instant::now(),
        name: request.name.clone(),
        is_to_storage: storage.is_none(),
        token: request.token.clone(),
        bytes: 0,
    });
    if let Some((status, fields)) = refusal {
        write_head(&mut stream, status, &fields, 0)
    } else if request.url.starts_with("/api") {
        send_listing(&mut stream, &request.fixture)
    } else {
        state.send_file(&mut stream, &request)
    }
}

fn send_listing(stream: &mut TcpStream, fixture: &Path) -> io::Result<()> {
    let names = std::fs::read_dir(fixture)?.map(|entry| entry.unwrap().file_name());
    let mut names = Vec::from_iter(names.map(|name| name.into_string().unwrap()));
    names.sort();
    let files = Vec::from_iter(names.iter().map(|name| json!({"rfilename": name})));
    let listing = json!({"siblings": files}).to_string();
    write_head(stream, 200, "", listing.len())?;
    stream.write_all(listing.as_bytes())
}

impl State {
    fn has_sent_weights(&self) -> bool {
        let sent_weights = |request: &Request| is_weights(&request.name) && request.bytes > 0;
        self.requests.iter().any(sent_weights)
    }

    /// The status and the header fields of a reply without a body, if the request gets one.
    fn refusal(&self, request: &HttpRequest, storage: Option<&str>) -> Option<(u16, String)> {
        let is_new_name = self
            .requests
            .iter()
            .all(|earlier| earlier.name != request.name);
        let status = match self.behaviour {
            Behaviour::Refuses => 403,
            Behaviour::LosesTemplate if request.name == "chat_template.jinja" && is_new_name => 404,
            Behaviour::RefusesTokens if request.token.is_some() => 401,
            Behaviour::Breaks if self.has_sent_weights() => 403,
            Behaviour::IsBusy if self.requests.is_empty() => {
                return Some((429, "retry-after: 1\r\n".to_owned()));
            }
            Behaviour::IsBusy if self.requests.len() == 1 => 503,
            Behaviour::IsBusy if self.requests.len() == 2 => 502,
            Behaviour::Redirects if storage.is_some() => {
                return Some((302, format!("location: {}{}\r\n", storage?, request.url)));
            }
            _ if request.revision != "main" && request.revision != COMMIT => 404,
            _ => return None,
        };
        Some((status, String::new()))
    }

    fn send_file(&mut self, stream: &mut TcpStream, request: &HttpRequest) -> io::Result<()> {
        let Ok(mut bytes) = std::fs::read(request.fixture.join(&request.name)) else {
            let reason = match self.behaviour {
                Behaviour::IsTerse => String::new(),
                _ => format!("x-error-code: EntryNotFound\r\nx-repo-commit: {COMMIT}\r\n"),
            };
            return write_head(stream, 404, &reason, 0);
        };
        // Only transfers of weights go wrong.
        let behaviour = if is_weights(&request.name) {
            self.behaviour
        } else {
            Behaviour::Serves
        };
        if behaviour == Behaviour::HasOddWeights {
            let offset = bytes.windows(4).position(|word| word == b"BF16").unwrap();
            bytes[offset..offset + 4].copy_from_slice(b"BOOL");
            bytes.resize(4 << 20, 0);
        }
        let status = if request.range.is_some() { 206 } else { 200 };
        let mut range = request.range.clone().unwrap_or(0..bytes.len());
        let etag = Sha256::digest(&bytes);
        let fields = format!("x-repo-commit: {COMMIT}\r\netag: \"{etag:x}\"\r\n");
        write_head(stream, status, &fields, range.len())?;
        if !request.is_get {
            return Ok(());
        }

        let stalls = behaviour == Behaviour::Stalls && !self.has_sent_weights();
        if stalls || matches!(behaviour, Behaviour::Stutters | Behaviour::Breaks) {
            range.end = range.end.min(range.start + CUT);
        }
        if behaviour == Behaviour::Corrupts {
            *bytes.last_mut().unwrap() ^= 1;
        }
        self.requests.last_mut().unwrap().bytes = range.len();
        stream.write_all(&bytes[range])?;
        if stalls {
            // This waits until the client gives up, and hangs up.
            let _byte_count = stream.read(&mut [0])?;
        }
        Ok(())
    }
}
