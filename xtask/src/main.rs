//! Repository chores.

mod agents;
mod bench;
mod clients;
mod cuda_stand_in;
mod dist;
mod gpu_kit;
mod outside;
mod process;
mod python;
mod release;
mod released_examples;
mod venv;

use std::env;
use std::process::ExitCode;

use crate::process::Result;

const BAD_USAGE: u8 = 2;
const USAGE: &str = "\
usage: cargo xtask TASK

  bench-NAME [FLAGS]  Builds for release and runs `furcate bench NAME`; try --help after the name
  clients [FLAGS]     Tests the server with real clients from PyPI, and HAProxy; FLAGS go to pytest
  sdks [FLAGS]        Tests the three chat formats with anthropic, openai and LiteLLM; FLAGS go to pytest
  agents [FLAGS]      Tests them with coding agents and the Vercel AI SDK, from npm; FLAGS go to pytest
  python [FLAGS]      Installs the wheel outside the repository and tests it, also on Ray; FLAGS go to pytest
  cuda [CARDS]        Runs all CUDA tests without a GPU, on a stand-in for h100, rtx4090 and t4
  dist [FLAGS]        Builds an archive of the command, and a wheel, in target/dist; FLAGS such as --features go to both
  gpu-kit             Packs the command and a script that checks and times it, for a machine with a GPU
  released-examples   Runs the examples in the last release's READMEs against this tree
  release-check [PARTS]
                      The slow checks before a release: released-examples, agents, docs, outside, other-targets, cuda-wheels, vulkan and cuda";

fn main() -> ExitCode {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let task = arguments.first().map_or("", String::as_str);
    let flags = arguments.get(1..).unwrap_or_default();
    run(task, flags).unwrap_or_else(|error| {
        eprintln!("error: {error}");
        ExitCode::FAILURE
    })
}

fn run(task: &str, flags: &[String]) -> Result<ExitCode> {
    if let Some(name) = task.strip_prefix("bench-") {
        return bench::run(name, flags);
    }
    match task {
        "clients" => clients::test(flags)?,
        "sdks" => agents::test_sdks(flags)?,
        "agents" => agents::test_agents(flags)?,
        "python" => python::test(flags)?,
        "cuda" => cuda_stand_in::test(flags)?,
        "dist" => dist::build(flags)?,
        "gpu-kit" => gpu_kit::build()?,
        "released-examples" => released_examples::check()?,
        "release-check" => release::check(flags)?,
        "--help" | "-h" | "help" => eprintln!("{USAGE}"),
        _ => {
            eprintln!("{USAGE}");
            return Ok(ExitCode::from(BAD_USAGE));
        }
    }
    Ok(ExitCode::SUCCESS)
}
