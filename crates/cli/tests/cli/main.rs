//! The command, as its users run it.

mod decide;
mod devices;
mod encodings;
mod files;
mod hub;
mod mock_hub;
mod models;
#[cfg(unix)]
mod peers;
mod records;
mod released;
mod reports;
mod resuming;
mod speculation;
mod tables;
mod whole_tables;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;

fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../..")
        .join(path)
}

/// A working folder, whose default model is a tiny hybrid.
struct Folder(TempDir);

struct Outcome {
    status: i32,
    out: String,
    err: String,
}

impl Folder {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        std::fs::write(self.path(name), content).unwrap();
        self
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    /// `arguments` are split at spaces.
    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_furcate"));
        command
            .args(arguments.split(' '))
            .current_dir(self.0.path())
            .env_clear();
        command.env("FURCATE_MODEL", repository("tests/fixtures/qwen3.5"));
        command
            .env("HF_HOME", self.path("home"))
            .env("HF_HUB_OFFLINE", "1");
        // Without this, Mesa complains on standard error.
        command.env("XDG_RUNTIME_DIR", self.0.path());
        let drivers = [
            "VK_DRIVER_FILES",
            "CUDA_PATH",
            "LD_LIBRARY_PATH",
            "MESA_SHADER_CACHE_DIR",
        ];
        command.envs(std::env::vars_os().filter(|(name, _)| drivers.iter().any(|own| name == own)));
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }

    fn run(&self, arguments: &str) -> Outcome {
        Outcome::of(&mut self.command(arguments), "")
    }
}

impl Outcome {
    fn of(command: &mut Command, input: &str) -> Self {
        let mut child = command.spawn().unwrap();
        child
            .stdin
            .take()
            .unwrap()
            .write_all(input.as_bytes())
            .unwrap();
        let output = child.wait_with_output().unwrap();
        let [out, err] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self {
            status: output.status.code().unwrap(),
            out,
            err,
        }
    }

    #[track_caller]
    fn lines(&self) -> Vec<Value> {
        assert!(!self.out.is_empty(), "{}", self.err);
        self.out
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    #[track_caller]
    fn assert_fails(&self, status: i32, cause: &str) {
        assert!(
            self.status == status && self.err.contains(cause),
            "status {}: {}",
            self.status,
            self.err
        );
    }

    /// Each result's id, and its error or `ok`.
    fn errors(&self) -> String {
        let line = |line: &Value| {
            format!(
                "{}: {}\n",
                line["id"],
                line["error"]["message"].as_str().unwrap_or("ok")
            )
        };
        self.lines().iter().map(line).collect()
    }
}
