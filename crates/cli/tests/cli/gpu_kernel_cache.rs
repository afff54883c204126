//! Compiled kernels on disk, and the server's warm-up. Software Vulkan is enough for these.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Child;

use serde_json::json;

use crate::harness::{Folder, assert_contains, repository};

const GENERATE: &str =
    "generate --model random:tiny-qwen3 --device wgpu --prompt a --max-tokens 2 --temperature 0";

#[test]
#[ignore = "it needs a Vulkan device"]
fn kernels_are_compiled_once_and_a_broken_cache_costs_only_time() {
    let folder = Folder::new();
    let first = folder.run(GENERATE);
    first.assert_succeeds();
    let files = folder.kernel_files();
    assert!(!files.is_empty());
    let stamps = || {
        let files = folder.kernel_files().into_iter();
        Vec::from_iter(files.map(|file| file.metadata().unwrap().modified().unwrap()))
    };
    let stamps_at_first = stamps();
    assert_eq!(folder.run(GENERATE).out, first.out);
    assert_eq!(stamps(), stamps_at_first, "a kernel was compiled again");

    let mut damaged = fs::read(&files[0]).unwrap();
    let middle = damaged.len() / 2;
    damaged[middle] ^= 1;
    fs::write(&files[0], &damaged).unwrap();
    assert_eq!(folder.run(GENERATE).out, first.out);
    let mended = folder.kernel_files();
    assert_eq!(mended.len(), files.len());
    assert!(mended.iter().all(|file| fs::read(file).unwrap() != damaged));

    // Not even root can make a folder below a file.
    folder.write("file", "");
    for (name, value) in [
        ("FURCATE_KERNEL_CACHE", "file/kernels"),
        ("FURCATE_KERNEL_CACHE", "off"),
        ("TMPDIR", "file/temporary"),
    ] {
        let outcome = folder.run_with_variable(GENERATE, name, value);
        outcome.assert_succeeds();
        assert_eq!(outcome.out, first.out);
    }
    assert!(!folder.path("off").exists());
}

struct Server {
    process: Child,
    address: String,
}

impl Server {
    fn start(folder: &Folder, flags: &str) -> Self {
        let mut command = folder.command(&format!("serve --port 0 --quiet --device wgpu {flags}"));
        command.env("FURCATE_MODEL", repository("tests/fixtures/qwen3.5-mtp"));
        let mut server = Self {
            process: command.spawn().unwrap(),
            address: String::new(),
        };
        let log = BufReader::new(server.process.stderr.as_mut().unwrap());
        for line in log.lines().map(Result::unwrap) {
            assert!(!line.contains("warning"), "{line}");
            if let Some((_, address)) = line.split_once("listening on http://") {
                address.clone_into(&mut server.address);
                break;
            }
        }
        server
    }

    fn call(&self, route: &str, body: &str) -> String {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        let head = format!(
            "{route} HTTP/1.1\r\nHost: {}\r\nConnection: close\r\n\
             Content-Type: application/json\r\nContent-Length: {}\r\n\r\n",
            self.address,
            body.len()
        );
        stream.write_all((head + body).as_bytes()).unwrap();
        let mut reply = String::new();
        stream.read_to_string(&mut reply).unwrap();
        assert_contains(&reply, &["HTTP/1.1 200"]);
        reply
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

#[test]
#[ignore = "it needs a Vulkan device"]
fn a_server_that_listens_has_compiled_its_kernels_and_counted_nothing() {
    let folder = Folder::new();
    let server = Server::start(&folder, "--speculate forced --batch-size 4");
    let compiled = folder.kernel_files();
    assert!(!compiled.is_empty());
    let metrics = server.call("GET /metrics", "");
    for name in ["passes_total", "computed_tokens_total", "cache_bytes"] {
        assert_contains(&metrics, &[&format!("{name} 0\n")]);
    }

    for length in [1, 13, 70, 600] {
        let request = json!({
            "prompt": vec![5; length], "max_tokens": 5, "n": 3, "top_p": 0.9, "logprobs": 2,
            "echo": true,
        });
        server.call("POST /v1/completions", &request.to_string());
    }
    assert_eq!(folder.kernel_files(), compiled);
}
