//! What a benchmark ran, and on what. Every report starts with this.

use std::fmt;

use chrono::DateTime;
use serde::{Deserialize, Serialize};

use crate::escape::printable;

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
    /// Whether the KV cache was in f16.
    pub half_key_values: bool,
    /// The KV cache's type. Reports of furcate 0.2.0 and earlier have only `half_key_values`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key_values: Option<String>,
    /// What matmuls rounded activations to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub activation_precision: Option<String>,
    /// Where the model ran.
    pub device: String,
    /// The CPU's threads.
    pub threads: usize,
    /// The GPU's name, if one ran.
    pub gpu_name: Option<String>,
    /// The peak of its reserved memory, in megabytes.
    pub gpu_peak_mb: Option<f64>,
    /// Whether its matmuls were fast and not exact. Only reports of early versions say so.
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
    /// The times of the probe: fixed work without furcate's code, which runs on the run's threads
    /// between its samples. GPUs, servers and furcate 0.2.0 and earlier have none.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub probe_samples_ms: Vec<f64>,
}

impl Run {
    /// Whether it is another engine's published run.
    pub(crate) fn is_foreign(&self) -> bool {
        self.schema_version == 0
    }

    pub(crate) fn describe_model(&self) -> String {
        let mut text = self.model.clone();
        if text.is_empty() {
            text += "an unrecorded model";
        }
        if let Some(commit) = &self.revision {
            text += &format!("@{commit:.8}");
        }
        if let Some(format) = &self.quantize {
            text += &format!(", {format}");
        }
        if self.half_key_values {
            text += ", f16 keys and values";
        }
        if self.random_weights {
            text += " (random weights: timing only)";
        }
        text
    }

    pub(crate) fn describe_hardware(&self) -> String {
        if let Some(url) = &self.url {
            return format!("the server at {url}");
        }
        if self.is_foreign() {
            let hardware = self.gpu_name.as_deref().unwrap_or("unrecorded hardware");
            return format!("another engine, on {hardware}");
        }
        let mut parts = vec![self.device.clone()];
        if let Some(gpu_name) = &self.gpu_name {
            parts.push(gpu_name.clone());
        } else {
            parts.push(format!("{} threads", self.threads));
            parts.push(self.machine.cpu.clone());
            parts.push(self.machine.instruction_set.clone());
        }
        if let Some(precision) = &self.activation_precision {
            parts.push(precision.clone());
        }
        if let Some(kv_type) = &self.key_values {
            parts.push(format!("{kv_type} KV cache"));
        }
        if self.gpu_name.is_some() && self.fast_matmul {
            parts.push("fast products".to_owned());
        }
        parts.join(", ")
    }

    /// When it started, in UTC and in the `format` of `strftime`. `None` if that is not recorded.
    pub(crate) fn date(&self, format: &str) -> Option<String> {
        let seconds = i64::try_from(self.measured_at).ok()?;
        let date = DateTime::from_timestamp(seconds, 0).filter(|_| seconds > 0)?;
        Some(date.format(format).to_string())
    }

    pub(crate) fn describe_version_and_date(&self) -> String {
        let version = match &self.url {
            _ if self.is_foreign() => "a published run".to_owned(),
            // The server's own version is not known.
            Some(_) => format!("measured by furcate {}", self.furcate),
            None => format!("furcate {}", self.furcate),
        };
        let date = self.date("%Y-%m-%d %H:%M UTC");
        format!("{version}, {}", date.as_deref().unwrap_or("undated"))
    }

    pub(crate) fn title(&self) -> String {
        match self.kind.as_str() {
            "device" => "devices --check".to_owned(),
            kind => format!("bench {kind}: {}", self.describe_model()),
        }
    }

    /// The lines below the title: the hardware, the version and date, and any interruption.
    pub(crate) fn circumstances(&self) -> Vec<String> {
        let mut hardware = self.describe_hardware();
        if let Some(gflops) = self.machine.multiply_add_gflops
            && let Some(bandwidth) = self.machine.memory_gb_per_s
        {
            hardware += &format!(" (measured: {gflops:.0} GFLOP/s, {bandwidth:.1} GB/s)");
        } else if let Some(peak_mb) = self.gpu_peak_mb {
            hardware += &format!(" (peak memory: {peak_mb:.0} MB)");
        }
        let mut lines = vec![hardware, self.describe_version_and_date()];
        if !self.complete {
            lines.push("The run was interrupted.".to_owned());
        }
        lines
    }
}

impl fmt::Display for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", printable(&self.title()))?;
        for line in self.circumstances() {
            writeln!(f, "{}", printable(&line))?;
        }
        Ok(())
    }
}
