//! Downloads, from a stand-in for Hugging Face on the loopback interface.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use sha2::{Digest, Sha256};

use crate::{Folder, Outcome, repository};

const COMMIT: &str = "0123456789012345678901234567890123456789";
const GENERATE: &str = "generate --prompt a --max-tokens 2";

#[derive(Clone, Copy, PartialEq)]
enum Behaviour {
    Serves,
    Refuses,
    /// Each transfer of weights breaks off after some bytes.
    Stutters,
    /// No transfer of weights gets past the first bytes.
    Breaks,
    Corrupts,
}

struct Hub {
    endpoint: String,
    /// What it does, and how many files it was asked for.
    state: Arc<Mutex<(Behaviour, usize)>>,
    folder: Folder,
}

impl Hub {
    fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        let state = Arc::new(Mutex::new((Behaviour::Serves, 0)));
        let shared = state.clone();
        std::thread::spawn(move || {
            listener
                .incoming()
                .for_each(|stream| answer(stream.unwrap(), &mut shared.lock().unwrap()))
        });
        Self { endpoint, state, folder: Folder::new() }
    }

    /// The outcome, and the number of transfers.
    fn run(&self, behaviour: Behaviour, model: &str) -> (Outcome, usize) {
        *self.state.lock().unwrap() = (behaviour, 0);
        let mut command = self.folder.command(&format!("{GENERATE} --model {model}"));
        let outcome = Outcome::of(
            command.env("HF_ENDPOINT", &self.endpoint).env_remove("HF_HUB_OFFLINE"),
            "",
        );
        (outcome, self.state.lock().unwrap().1)
    }

    fn cache(&self) -> PathBuf {
        self.folder.path("home/hub/models--tiny--qwen2")
    }
}

fn answer(mut stream: TcpStream, (behaviour, transfers): &mut (Behaviour, usize)) {
    let head: Vec<String> = BufReader::new(&stream)
        .lines()
        .map(Result::unwrap)
        .take_while(|line| !line.is_empty())
        .collect();
    let (is_get, url) = (head[0].starts_with("GET"), head[0].split(' ').nth(1).unwrap());
    let name = url.rsplit('/').next().unwrap();
    let known = ["main", COMMIT]
        .iter()
        .any(|revision| url.starts_with(&format!("/tiny/qwen2/resolve/{revision}/")));
    let folder =
        if name.ends_with(".gguf") { "tests/fixtures/gguf" } else { "tests/fixtures/qwen2" };
    let file = std::fs::read(repository(folder).join(name)).ok().filter(|_| known);
    let Some(mut bytes) = file.filter(|_| *behaviour != Behaviour::Refuses) else {
        let status = if *behaviour == Behaviour::Refuses { 403 } else { 404 };
        return write!(
            stream,
            "HTTP/1.1 {status} No\r\nconnection: close\r\ncontent-length: 0\r\n\r\n"
        )
        .unwrap();
    };
    let range = head
        .iter()
        .find_map(|line| line.strip_prefix("range: bytes=")?.trim_end_matches('-').parse().ok());
    let (start, status) = range.map_or((0, 200), |start| (start, 206));
    let (tag, length) = (Sha256::digest(&bytes), bytes.len() - start);
    let fields = format!(
        "connection: close\r\nx-repo-commit: {COMMIT}\r\netag: \"{tag:x}\"\r\ncontent-length: {length}"
    );
    write!(stream, "HTTP/1.1 {status} OK\r\n{fields}\r\n\r\n").unwrap();
    if is_get {
        *transfers += 1;
        match behaviour {
            _ if !name.ends_with(".safetensors") => {}
            Behaviour::Stutters => bytes.truncate(start + 9000),
            Behaviour::Breaks => bytes.truncate(9000),
            Behaviour::Corrupts => bytes[9000] ^= 1,
            _ => {}
        }
        stream.write_all(&bytes[start..]).unwrap();
    }
}

/// Each blob must be whole, which its name proves.
fn assert_only_whole_blobs(cache: &Path) {
    for blob in std::fs::read_dir(cache.join("blobs")).unwrap().map(Result::unwrap) {
        assert_eq!(
            blob.file_name().to_str().unwrap(),
            format!("{:x}", Sha256::digest(std::fs::read(blob.path()).unwrap()))
        );
    }
}

#[test]
fn a_model_is_fetched_once_into_pythons_layout_and_then_works_offline() {
    let hub = Hub::start();
    let offline = || hub.folder.run(&format!("{GENERATE} --model tiny/qwen2"));
    offline().assert_fails(1, "HF_HUB_OFFLINE forbids downloading it");
    let local = Outcome::of(
        hub.folder.command(GENERATE).env("FURCATE_MODEL", repository("tests/fixtures/qwen2")),
        "",
    )
    .lines();

    assert_eq!(hub.run(Behaviour::Stutters, "tiny/qwen2").0.lines(), local);
    assert_eq!(std::fs::read_to_string(hub.cache().join("refs/main")).unwrap(), COMMIT);
    let config = hub.cache().join("snapshots").join(COMMIT).join("config.json");
    assert!(!cfg!(unix) || config.read_link().unwrap().starts_with("../../blobs"));
    assert_only_whole_blobs(&hub.cache());

    for (behaviour, model) in [
        (Behaviour::Serves, format!("tiny/qwen2@{COMMIT}")),
        (Behaviour::Refuses, "tiny/qwen2".into()),
    ] {
        let (again, transfers) = hub.run(behaviour, &model);
        assert_eq!((again.lines(), transfers), (local.clone(), 0));
    }
    assert_eq!(offline().lines(), local);
}

#[test]
fn a_failed_download_names_its_cause_and_leaves_nothing_half_written() {
    let hub = Hub::start();
    hub.run(Behaviour::Refuses, "tiny/qwen2")
        .0
        .assert_fails(1, "refused tiny/qwen2 with status 403; check the id, set HF_TOKEN");
    hub.run(Behaviour::Serves, "tiny/qwen2@v9").0.assert_fails(1, "check the id and the revision");
    hub.run(Behaviour::Breaks, "tiny/qwen2").0.assert_fails(1, "stopped at 9000 of");
    hub.run(Behaviour::Corrupts, "tiny/qwen2").0.assert_fails(1, "arrived damaged");
    assert_only_whole_blobs(&hub.cache());
    hub.folder
        .run(&format!("{GENERATE} --model tiny/qwen2"))
        .assert_fails(1, "is not in the cache");
    let (retried, transfers) = hub.run(Behaviour::Serves, "tiny/qwen2");
    assert_eq!((retried.status, transfers), (0, 2));
}

#[test]
fn one_gguf_is_fetched_alone_and_then_works_offline() {
    let (hub, model) = (Hub::start(), "tiny/qwen2:Q4_0.gguf");
    let (fetched, transfers) = hub.run(Behaviour::Serves, model);
    assert_eq!(
        (fetched.lines(), transfers),
        (hub.folder.run(&format!("{GENERATE} --model {model}")).lines(), 1)
    );
    hub.run(Behaviour::Serves, "tiny/qwen2:Q9.gguf").0.assert_fails(1, "has no Q9.gguf");
}
