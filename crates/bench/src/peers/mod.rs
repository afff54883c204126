//! furcate, llama.cpp, OpenVINO GenAI and transformers in turn.

mod callers;
mod decisions;
mod entrants;
mod furcate;
mod llama_bench;
mod llama_server;
mod openvino;
mod peer_run;
mod process;
mod prompts;
mod python;
mod recorder;
mod rounds;
mod speculation;
mod transformers;
mod workload;

use std::path::PathBuf;

use furcate_core::{Error, ErrorDetail, Model, Result};
use furcate_engine::Engine;
use furcate_report::peers::PeersReport;

use self::entrants::Entrants;
pub use self::speculation::SpeculationRace;
pub use self::workload::PeerWorkload;
use self::workload::{Grid, PROMPT, QUESTION_TOKENS};
use crate::measure::check_counts;
use crate::{Observer, machine};

/// The peers and the grid of [`peers`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PeersOptions {
    /// The folder of `llama-bench`, `llama-batched-bench` and `llama-server`.
    pub llama: Option<PathBuf>,
    /// The same weights for llama.cpp and OpenVINO, of which the fastest counts. By default the
    /// model itself.
    pub gguf: Vec<PathBuf>,
    /// A Python with torch and transformers.
    pub python: Option<PathBuf>,
    /// A Python with openvino-genai.
    pub openvino: Option<PathBuf>,
    /// The same weights in folders of OpenVINO's format, which it runs beside the GGUF files.
    pub openvino_models: Vec<PathBuf>,
    /// Also times a prompt of this length, and one stream after a quarter and after all of it.
    pub context: Option<usize>,
    /// Limits every engine to these. By default all run, but the long prompt only with a `context`
    /// and the questions only with transformers.
    pub workloads: Vec<PeerWorkload>,
    /// The rounds.
    pub samples: usize,
    /// Races one stream with and without speculation, instead of the other workloads.
    pub speculation: Option<SpeculationRace>,
    /// Races a decision model's answers over HTTP, instead of the other workloads.
    pub decisions: bool,
}

impl Default for PeersOptions {
    fn default() -> Self {
        Self {
            llama: None,
            gguf: Vec::new(),
            python: None,
            openvino: None,
            openvino_models: Vec::new(),
            context: None,
            workloads: Vec::new(),
            samples: 3,
            speculation: None,
            decisions: false,
        }
    }
}

impl PeersOptions {
    /// With a context of 4,096 tokens, and more rounds.
    pub fn full() -> Self {
        Self {
            context: Some(4096),
            samples: 5,
            ..Self::default()
        }
    }

    fn grid(&self, threads: usize) -> Result<Grid> {
        let mut workloads = self.workloads.clone();
        if workloads.is_empty() {
            workloads.extend(
                PeerWorkload::ALL
                    .into_iter()
                    .filter(|workload| match workload {
                        PeerWorkload::Context => self.context.is_some(),
                        PeerWorkload::Questions => self.python.is_some(),
                        _ => true,
                    }),
            );
        }
        let context = match self.context {
            _ if !workloads.contains(&PeerWorkload::Context) => 0,
            Some(context) => context,
            None => {
                let error = Error::input("the long prompt needs a length; name one");
                return Err(error.with_detail(ErrorDetail::Settings(&["context"])));
            }
        };
        Ok(Grid {
            workloads,
            context,
            threads,
        })
    }
}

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
    let longest_prompt = grid.context.max(PROMPT);
    engine
        .model()
        .info()
        .check_length(longest_prompt.saturating_add(QUESTION_TOKENS))?;

    let uncached = &engine.without_cache();
    let mut report = PeersReport::default();
    report.run = machine::describe(uncached, "peers");
    let active_mb = checkpoint.active_bytes() as f64 / 1e6;
    report.active_weights_mb = (active_mb != report.run.weights_mb).then_some(active_mb);
    if entrants.is_empty() {
        report
            .warnings
            .push("No peer ran; name llama.cpp's folder, or a Python.".to_owned());
    }
    let llama = entrants
        .llama
        .as_ref()
        .map(|llama| (llama.program, &llama.models[..]));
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
