//! Builds the command for release, and runs one of its benchmarks.

use std::process::ExitCode;

use crate::process::{Result, cargo, repository};

const GPU_FEATURES: [&str; 3] = ["cuda", "wgpu", "metal"];

const FITTED_MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
const FITTED_HEAD: &str = "heads/smollm2-135m-instruct.safetensors";

pub fn run(name: &str, flags: &[String]) -> Result<ExitCode> {
    let mut cargo = cargo();
    cargo.args(["run", "--release", "--package", "furcate-cli"]);
    if let Some(feature) = gpu_feature(flags) {
        cargo.args(["--features", feature]);
    }
    cargo.args(["--", "bench", name]).args(flags);
    let has = |flag: &str| {
        flags
            .iter()
            .any(|given| given.split('=').next() == Some(flag))
    };
    // Only real weights give an acceptance rate, and only the repository has their head.
    if name == "mtp" && !has("--model") && std::env::var_os("FURCATE_MODEL").is_none() {
        cargo.args(["--model", FITTED_MODEL]);
        if !has("--drafter") {
            cargo.arg("--drafter").arg(repository().join(FITTED_HEAD));
        }
    }
    let status = cargo.status()?;
    Ok(ExitCode::from(status.code().map_or(1, |code| code as u8)))
}

/// The feature that the `--device` among `flags` needs.
fn gpu_feature(flags: &[String]) -> Option<&'static str> {
    let mut words = flags.iter().flat_map(|flag| flag.splitn(2, '='));
    let device = words
        .find(|&word| word == "--device")
        .and_then(|_| words.next())?;
    GPU_FEATURES
        .into_iter()
        .find(|feature| device.starts_with(feature))
}

#[test]
fn a_gpu_device_turns_its_feature_on() {
    let feature = |line: &str| gpu_feature(&line.split(' ').map(String::from).collect::<Vec<_>>());
    let lines = [
        "--full --device cuda:1",
        "--device=wgpu",
        "--device cpu --out cuda.json",
    ];
    assert_eq!(lines.map(feature), [Some("cuda"), Some("wgpu"), None]);
}
