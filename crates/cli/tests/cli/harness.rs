//! Runs the command in a temporary folder, and looks at what it printed.

use std::ffi::OsStr;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;

/// The only variables that the command inherits. A GPU's driver needs them.
const DRIVER_VARIABLES: [&str; 4] = [
    "VK_DRIVER_FILES",
    "CUDA_PATH",
    "LD_LIBRARY_PATH",
    "MESA_SHADER_CACHE_DIR",
];

/// It also inherits the settings of the stand-in for CUDA.
fn is_for_the_stand_in(variable: &OsStr) -> bool {
    variable.to_string_lossy().starts_with("CUDA_STAND_IN_")
}

pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../..")
        .join(path)
}

pub fn repository_bytes(path: &str) -> Vec<u8> {
    fs::read(repository(path)).unwrap()
}

pub fn repository_text(path: &str) -> String {
    fs::read_to_string(repository(path)).unwrap()
}

/// Copies the files of one of the repository's folders into `destination`.
pub fn copy_files(folder: &str, destination: &Path) {
    fs::create_dir_all(destination).unwrap();
    for file in fs::read_dir(repository(folder)).unwrap() {
        let file = file.unwrap();
        fs::copy(file.path(), destination.join(file.file_name())).unwrap();
    }
}

#[track_caller]
pub fn assert_contains(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}

/// A working folder, whose default model is a tiny hybrid.
pub struct Folder(TempDir);

/// How a command ended, and what it printed.
pub struct Outcome {
    pub status: i32,
    pub out: String,
    pub err: String,
}

impl Folder {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        fs::write(self.path(name), content).unwrap();
        self
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn read_bytes(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    /// The files in which commands have kept compiled kernels, sorted.
    #[cfg(all(any(feature = "cuda", feature = "wgpu"), target_os = "linux"))]
    pub fn kernel_files(&self) -> Vec<PathBuf> {
        let children = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten();
        let files = children(self.path("kernels")).flat_map(|folder| children(folder.path()));
        let chunks = files.filter(|file| file.file_name().to_string_lossy().starts_with("chunk-"));
        let mut paths: Vec<PathBuf> = chunks.map(|file| file.path()).collect();
        paths.sort();
        paths
    }

    /// `arguments` are split at spaces.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_furcate"));
        command.args(arguments.split(' '));
        command.current_dir(self.0.path());
        command.env_clear();
        command.env("FURCATE_MODEL", repository("tests/fixtures/qwen3.5"));
        command.env("HF_HOME", self.path("home"));
        command.env("FURCATE_KERNEL_CACHE", self.path("kernels"));
        command.env("HF_HUB_OFFLINE", "1");
        // Without this, Mesa complains on standard error.
        command.env("XDG_RUNTIME_DIR", self.0.path());
        for name in DRIVER_VARIABLES {
            if let Some(value) = std::env::var_os(name) {
                command.env(name, value);
            }
        }
        command.envs(std::env::vars_os().filter(|(name, _)| is_for_the_stand_in(name)));
        command.stdin(Stdio::piped());
        command.stdout(Stdio::piped());
        command.stderr(Stdio::piped());
        command
    }

    pub fn run(&self, arguments: &str) -> Outcome {
        Outcome::of(&mut self.command(arguments), "")
    }

    pub fn run_with_variable(&self, arguments: &str, name: &str, value: &str) -> Outcome {
        Outcome::of(self.command(arguments).env(name, value), "")
    }
}

impl Outcome {
    /// Runs `command` with `input` on its standard input.
    pub fn of(command: &mut Command, input: &str) -> Self {
        let mut child = command.spawn().unwrap();
        let stdin = child.stdin.as_mut().unwrap();
        stdin.write_all(input.as_bytes()).unwrap();
        let output = child.wait_with_output().unwrap();
        Self {
            status: output.status.code().unwrap(),
            out: String::from_utf8(output.stdout).unwrap(),
            err: String::from_utf8(output.stderr).unwrap(),
        }
    }

    /// The JSON lines on standard output. There must be one.
    #[track_caller]
    pub fn lines(&self) -> Vec<Value> {
        assert!(!self.out.is_empty(), "{}", self.err);
        let parse = |line| serde_json::from_str(line).unwrap();
        self.out.lines().map(parse).collect()
    }

    #[track_caller]
    pub fn first_line(&self) -> Value {
        self.lines().remove(0)
    }

    #[track_caller]
    pub fn assert_succeeds(&self) {
        assert_eq!(self.status, 0, "{}{}", self.out, self.err);
    }

    #[track_caller]
    pub fn assert_fails(&self, status: i32, cause: &str) {
        assert_eq!(self.status, status, "{}", self.err);
        assert_contains(&self.err, &[cause]);
    }

    /// Each result's id, and its error or `ok`.
    pub fn errors(&self) -> String {
        let mut text = String::new();
        for result in self.lines() {
            let error = result["error"]["message"].as_str().unwrap_or("ok");
            text += &format!("{}: {error}\n", result["id"]);
        }
        text
    }
}
