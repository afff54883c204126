//! Repository chores. `cargo xtask bench-NAME [FLAGS]` builds for release and runs a benchmark.

use std::env;
use std::process::{Command, ExitCode};

const BENCHMARKS: [&str; 4] = ["native", "batching", "decode", "mtp"];
const GPU_FEATURES: [&str; 3] = ["cuda", "wgpu", "metal"];

fn main() -> ExitCode {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let name = arguments.first().and_then(|task| task.strip_prefix("bench-"));
    let Some(name) = name.filter(|name| BENCHMARKS.contains(name)) else {
        eprintln!(
            "usage: cargo xtask bench-NAME [FLAGS], where NAME is one of {}",
            BENCHMARKS.join(", ")
        );
        eprintln!("The flags are those of `furcate bench NAME`; try --help after the name.");
        let asked =
            arguments.first().is_some_and(|task| ["--help", "-h", "help"].contains(&task.as_str()));
        return ExitCode::from(if asked { 0 } else { 2 });
    };

    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.args(["run", "--release", "--package", "furcate-cli"]);
    if let Some(feature) = gpu_feature(&arguments) {
        cargo.args(["--features", feature]);
    }
    match cargo.args(["--", "bench", name]).args(&arguments[1..]).status() {
        Ok(status) => ExitCode::from(status.code().map_or(1, |code| code as u8)),
        Err(error) => {
            eprintln!("error: cannot run cargo: {error}");
            ExitCode::FAILURE
        }
    }
}

/// The feature that the `--device` among `arguments` needs.
fn gpu_feature(arguments: &[String]) -> Option<&'static str> {
    let mut words = arguments.iter().flat_map(|argument| argument.splitn(2, '='));
    let device = words.find(|&word| word == "--device").and_then(|_| words.next())?;
    GPU_FEATURES.into_iter().find(|feature| device.starts_with(feature))
}

#[test]
fn a_gpu_device_turns_its_feature_on() {
    let feature = |line: &str| gpu_feature(&line.split(' ').map(String::from).collect::<Vec<_>>());
    let lines = ["--full --device cuda:1", "--device=wgpu", "--device cpu --out cuda.json"];
    assert_eq!(lines.map(feature), [Some("cuda"), Some("wgpu"), None]);
}
