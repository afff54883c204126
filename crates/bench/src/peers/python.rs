//! What the peers that are Python scripts have in common.
//!
//! A script gets its job as JSON in its first argument. It prints a line of JSON for each
//! measurement, with `workload`, `settings`, `rate` and `version`.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use super::peer_run::Measurement;
use super::workload::{
    DECODE_STEPS, Grid, PROMPT_TOKENS, PeerWorkload, QUESTION_TOKENS, QUESTIONS,
    STREAM_PROMPT_TOKENS, STREAMS, VERIFY_WIDTH,
};

/// The part of the job that every script gets.
pub(super) fn job(grid: &Grid, workloads: &[PeerWorkload]) -> Value {
    json!({
        "workloads": Vec::from_iter(workloads.iter().map(|workload| workload.row())),
        "threads": grid.threads,
        "prompt": PROMPT_TOKENS,
        "steps": DECODE_STEPS,
        "streams": STREAMS,
        "stream_prompt": STREAM_PROMPT_TOKENS,
        "width": VERIFY_WIDTH,
        "long_prompt": grid.context,
        "question_count": QUESTIONS,
        "question_tokens": QUESTION_TOKENS,
    })
}

/// The model's path is an argument of its own, since JSON cannot hold every path.
pub(super) fn command(python: &Path, script: &str, job: &Value, model: &Path) -> Command {
    let mut command = Command::new(python);
    command.args(["-c", script]).arg(job.to_string()).arg(model);
    // Python buffers a pipe, and would take finished results with it in a crash.
    command.env("PYTHONUNBUFFERED", "1");
    command
}

pub(super) fn parse(line: &Value) -> Option<Vec<Measurement>> {
    Some(vec![Measurement {
        row: line["workload"].as_str()?.to_owned(),
        settings: line["settings"].as_str()?.to_owned(),
        tokens_per_second: line["rate"].as_f64()?,
        version: line["version"].as_str().map(str::to_owned),
    }])
}
