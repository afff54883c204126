//! transformers, through `time_transformers.py`.

use std::path::Path;

use super::peer_run::{PeerRun, model_name};
use super::python;
use super::workload::Grid;
use super::workload::PeerWorkload::{EightStreams, OneStream, Prompt, Questions, Width4};

const SCRIPT: &str = include_str!("time_transformers.py");
/// bf16 and f32.
const DTYPES: usize = 2;

/// One run for all its workloads. `None` if none of them is asked for.
pub(super) fn run(python: &Path, checkpoint: &Path, grid: &Grid) -> Option<PeerRun> {
    let workloads = grid.among(&[Prompt, OneStream, EightStreams, Width4, Questions]);
    (!workloads.is_empty()).then(|| PeerRun {
        engine: "transformers",
        label: model_name(checkpoint),
        command: python::command(python, SCRIPT, &python::job(grid, &workloads), checkpoint),
        workloads,
        settings_count: DTYPES,
        parse: Box::new(python::parse),
    })
}
