//! Checks the options of `bench peers`, and starts the race that they ask for.

use furcate_core::{Model, Result};
use furcate_engine::Engine;
use furcate_report::peers::PeersReport;

use super::entrants::Entrants;
use super::options::PeersOptions;
use super::workload::{PROMPT_TOKENS, QUESTION_TOKENS};
use super::{decisions, rounds, speculation};
use crate::machine::{self, BYTES_PER_MB};
use crate::measure::check_counts;
use crate::progress::Observer;

/// Times a prompt, one stream, eight streams and a pass of width 4 and, beside transformers,
/// questions about one text. Nothing speculates in those.
///
/// `observer` gets the report after every measurement. A peer that fails in those workloads is no
/// error: it gets a warning in the report, and the others go on.
pub fn peers(engine: &Engine, options: &PeersOptions, observer: Observer) -> Result<PeersReport> {
    check_counts("samples", &[options.samples])?;
    let checkpoint = engine.checkpoint();
    let entrants = Entrants::find(options, checkpoint.path())?;
    let grid = options.grid(checkpoint.threads())?;
    let longest_sequence = grid
        .context
        .max(PROMPT_TOKENS)
        .saturating_add(QUESTION_TOKENS);
    engine.model().info().check_length(longest_sequence)?;

    let uncached = &engine.without_cache();
    let mut report = PeersReport::default();
    report.run = machine::describe(uncached, "peers");
    let active_mb = checkpoint.active_bytes() as f64 / BYTES_PER_MB;
    report.active_weights_mb = (active_mb != report.run.weights_mb).then_some(active_mb);
    if entrants.is_empty() {
        let warning = "No peer ran; name llama.cpp's folder, or a Python.";
        report.warnings.push(warning.to_owned());
    }
    let llama = entrants.llama.as_ref();
    if let Some(race) = &options.speculation {
        speculation::run(uncached, race, llama, report, observer)
    } else if options.decisions {
        decisions::run(engine, options.samples, llama, report, observer)
    } else {
        rounds::run(
            uncached,
            &entrants,
            &grid,
            options.samples,
            report,
            observer,
        )
    }
}
