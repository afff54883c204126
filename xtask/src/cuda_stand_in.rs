//! Runs every CUDA test on the stand-in, as each card that takes other kernels or tiles.

use std::process::Command;

use crate::process::{Result, repository, succeed};

const CARDS: [&str; 3] = ["h100", "rtx4090", "t4"];

/// Without `cards`, it tests all.
pub fn test(cards: &[String]) -> Result<()> {
    let stand_in = repository().join("tests/cuda-stand-in/run");
    succeed(Command::new(&stand_in).arg("--self-test"))?;
    let all = CARDS.map(String::from);
    for card in if cards.is_empty() { &all } else { cards } {
        eprintln!("== {card}");
        succeed(
            Command::new(repository().join(".ci/gpu-tests"))
                .env("TEST_RUNNER", format!("{} {card}", stand_in.display()))
                .args(["--lib", "--test", "integration", "--test", "cli"])
                .args(["--", "--ignored", "on_cuda", "gpu_cuda::on_hardware"])
                // Training runs Burn's own kernels, whose TF32 and atomic sums the stand-in refuses.
                .args(["--skip", "a_head_trains_as_it_drafts"]),
        )?;
    }
    Ok(())
}
