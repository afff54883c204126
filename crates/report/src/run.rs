use std::fmt;

use serde::{Deserialize, Serialize};

use crate::printable;

/// The version of the report formats.
pub const SCHEMA_VERSION: u32 = 1;

/// What a benchmark ran, and on what.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Run {
    /// The [`SCHEMA_VERSION`] that it was written with. Zero marks another engine's run.
    pub schema_version: u32,
    /// The benchmark's name.
    pub kind: String,
    /// The version of furcate.
    pub furcate: String,
    /// When it started, in seconds since 1970.
    pub measured_at: u64,
    /// False if it was interrupted. The cells that it has are whole.
    pub complete: bool,
    /// The model, as it was named.
    pub model: String,
    /// The model's commit, if it came from Hugging Face.
    pub revision: Option<String>,
    /// Random weights give true times, and meaningless text.
    pub random_weights: bool,
    /// The size of the weights, in megabytes.
    pub weights_mb: f64,
    /// What they were rounded to while loading.
    pub quantize: Option<String>,
    /// Whether keys and values were held in f16.
    pub half_key_values: bool,
    /// How they were held. Reports of furcate 0.2.0 and earlier have only `half_key_values`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key_values: Option<String>,
    /// What products rounded activations to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub activation_precision: Option<String>,
    /// Where the model ran.
    pub device: String,
    /// The CPU's threads.
    pub threads: usize,
    /// The GPU's name, if one ran.
    pub gpu_name: Option<String>,
    /// The most of its memory that was reserved, in megabytes.
    pub gpu_peak_mb: Option<f64>,
    /// Whether its products were fast and not exact.
    pub fast_matmul: bool,
    /// The server that was measured from outside. The machine is then the client's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// The host.
    pub machine: Machine,
}

/// The host of a benchmark.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Machine {
    /// The processor's name.
    pub cpu: String,
    /// The vector instructions in use.
    pub instruction_set: String,
    /// The operating system and architecture.
    pub os: String,
    /// Main memory, in megabytes.
    pub memory_mb: u64,
    /// The measured peak of multiply-adds on the run's threads.
    pub multiply_add_gflops: Option<f64>,
    /// The measured rate of reading memory on the run's threads.
    pub memory_gb_per_s: Option<f64>,
}

impl Run {
    pub(crate) fn is_foreign(&self) -> bool {
        self.schema_version == 0
    }

    pub(crate) fn weights(&self) -> String {
        let model = if self.model.is_empty() {
            "an unrecorded model"
        } else {
            &self.model
        };
        let revision = self
            .revision
            .as_ref()
            .map(|commit| format!("@{commit:.8}"))
            .unwrap_or_default();
        let form = self
            .quantize
            .as_ref()
            .map(|form| format!(", {form}"))
            .unwrap_or_default();
        let half = if self.half_key_values {
            ", f16 keys and values"
        } else {
            ""
        };
        format!(
            "{model}{revision}{form}{half}{}",
            if self.random_weights {
                " (random weights: timing only)"
            } else {
                ""
            }
        )
    }

    pub(crate) fn hardware(&self) -> String {
        let Self {
            device,
            threads,
            machine:
                Machine {
                    cpu,
                    instruction_set,
                    ..
                },
            ..
        } = self;
        let activations = self
            .activation_precision
            .iter()
            .map(|name| format!(", {name}"));
        let cache = self
            .key_values
            .iter()
            .map(|name| format!(", {name} KV cache"));
        let precision: String = activations.chain(cache).collect();
        match (&self.gpu_name, self.is_foreign()) {
            _ if let Some(url) = &self.url => format!("the server at {url}"),
            (name, true) => {
                format!(
                    "another engine, on {}",
                    name.as_deref().unwrap_or("unrecorded hardware")
                )
            }
            (Some(name), false) => {
                let fast = if self.fast_matmul {
                    ", fast products"
                } else {
                    ""
                };
                format!("{device}, {name}{precision}{fast}")
            }
            (None, false) => {
                format!("{device}, {threads} threads, {cpu}, {instruction_set}{precision}")
            }
        }
    }

    pub(crate) fn lines(&self) -> Vec<String> {
        let measured = match (
            self.machine
                .multiply_add_gflops
                .zip(self.machine.memory_gb_per_s),
            self.gpu_peak_mb,
        ) {
            (Some((peak, bandwidth)), _) => {
                format!(" (measured: {peak:.0} GFLOP/s, {bandwidth:.1} GB/s)")
            }
            (None, Some(peak)) => format!(" (peak memory: {peak:.0} MB)"),
            (None, None) => String::new(),
        };
        let title = match self.kind.as_str() {
            "device" => "devices --check".to_owned(),
            kind => format!("bench {kind}: {}", self.weights()),
        };
        let lines = [title, self.hardware() + &measured];
        lines
            .into_iter()
            .chain((!self.complete).then(|| "The run was interrupted.".to_owned()))
            .collect()
    }
}

impl fmt::Display for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.lines()
            .iter()
            .try_for_each(|line| writeln!(f, "{}", printable(line)))
    }
}
