//! OpenVINO GenAI, through `time_openvino.py`.

use std::path::Path;

use super::peer_run::{PeerRun, model_name};
use super::python;
use super::workload::Grid;
use super::workload::PeerWorkload::{Context, EightStreams, OneStream, Prompt};

const SCRIPT: &str = include_str!("time_openvino.py");
const ATTENTION_BACKENDS: [&str; 2] = ["SDPA", "paged attention"];

/// A run for each attention back end, with all its workloads, since each compiles the model anew.
/// `model` is a GGUF file or an exported folder.
pub(super) fn runs(python: &Path, model: &Path, grid: &Grid) -> Vec<PeerRun> {
    let workloads = grid.among(&[Prompt, OneStream, EightStreams, Context]);
    if workloads.is_empty() {
        return Vec::new();
    }
    // Unless it is told to, OpenVINO starts no more threads than there are physical cores.
    let physical_cores = sysinfo::System::physical_core_count();
    let hyper_threading = physical_cores.is_some_and(|cores| grid.threads > cores);
    let run = |attention: &str| {
        let label = format!("{}, {attention}", model_name(model));
        let mut job = python::job(grid, &workloads);
        job["attention"] = attention.into();
        job["hyper_threading"] = hyper_threading.into();
        job["settings"] = label.as_str().into();
        PeerRun {
            engine: "OpenVINO",
            label,
            workloads: workloads.clone(),
            settings_count: 1,
            command: python::command(python, SCRIPT, &job, model),
            parse: Box::new(python::parse),
        }
    };
    ATTENTION_BACKENDS.map(run).into()
}
