//! The settings of an engine and of a handle. The CLI and Python fill the same structs.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use furcate_batching::{Limits, Schedule};
use furcate_model_qwen::{Device, LoadOptions, Precision, Quantize};
use furcate_speculative::SpeculateOptions;
use furcate_state_cache::DiskOptions;
use serde::{Deserialize, Serialize};

/// How to open an [`Engine`](crate::Engine).
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct EngineOptions {
    /// The device, the threads and the adapter.
    pub load: LoadOptions,
    /// How much runs at once. The memory is cut to three quarters of what is free after loading.
    pub limits: Limits,
    /// The memory for the prefix cache. By default, a quarter of the limits' memory.
    pub cache_bytes: Option<usize>,
    /// A folder in which the prefix cache also keeps states, for other processes and later ones.
    /// A state reveals its text.
    pub cache_dir: Option<PathBuf>,
    /// The bound on that folder. By default, [`DiskOptions::DEFAULT_MAX_BYTES`].
    pub cache_disk_bytes: Option<u64>,
    #[serde(skip)]
    pub(crate) warnings: Warnings,
}

/// Where warnings go, besides `tracing`.
#[derive(Clone, Default)]
pub(crate) struct Warnings(Option<Arc<Observer>>);

type Observer = dyn Fn(&str) + Send + Sync;

impl Warnings {
    pub fn send(&self, warning: &str) {
        tracing::warn!("{warning}");
        if let Some(observer) = &self.0 {
            observer(warning);
        }
    }
}

impl fmt::Debug for Warnings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Warnings").finish_non_exhaustive()
    }
}

/// How a [`Handle`](crate::Handle) runs. None of it changes a result.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct GenerateOptions {
    /// When waiting requests start.
    pub schedule: Schedule,
    /// How many tokens are drafted.
    pub speculation: SpeculateOptions,
}

impl EngineOptions {
    /// Sets where the model runs.
    #[must_use]
    pub fn with_device(mut self, device: Device) -> Self {
        self.load.device = device;
        self
    }

    /// Sets what drafts, by a name that [`LoadOptions::set_drafter`] takes.
    #[must_use]
    pub fn with_drafter(mut self, name: impl AsRef<Path>) -> Self {
        self.load.set_drafter(name);
        self
    }

    /// Calls `observer` with problems that fail no request, such as a drafter that is dropped.
    pub fn on_warning(&mut self, observer: impl Fn(&str) + Send + Sync + 'static) {
        self.warnings = Warnings(Some(Arc::new(observer)));
    }

    /// Sets the CPU's threads.
    #[must_use]
    pub fn with_threads(mut self, threads: usize) -> Self {
        self.load.threads = Some(threads);
        self
    }

    /// Sets what matmuls round activations to.
    #[must_use]
    pub fn with_precision(mut self, precision: Precision) -> Self {
        self.load.precision = precision;
        self
    }

    /// Quantizes 16-bit weights while they load.
    #[must_use]
    pub fn with_quantize(mut self, form: Quantize) -> Self {
        self.load.quantize = Some(form);
        self
    }

    /// Sets how many requests share a pass.
    #[must_use]
    pub fn with_batch_size(mut self, requests: usize) -> Self {
        self.limits.batch_size = requests;
        self
    }

    /// Sets the memory for the states of the work in flight.
    #[must_use]
    pub fn with_memory_bytes(mut self, bytes: usize) -> Self {
        self.limits.memory_bytes = bytes;
        self
    }

    /// Sets the memory for the prefix cache. Zero turns it off.
    #[must_use]
    pub fn with_cache_bytes(mut self, bytes: usize) -> Self {
        self.cache_bytes = Some(bytes);
        self
    }

    /// Keeps states in this folder too.
    #[must_use]
    pub fn with_cache_dir(mut self, dir: impl Into<PathBuf>) -> Self {
        self.cache_dir = Some(dir.into());
        self
    }

    pub(crate) fn disk(&self) -> Option<DiskOptions> {
        let max_bytes = self
            .cache_disk_bytes
            .unwrap_or(DiskOptions::DEFAULT_MAX_BYTES);
        Some(DiskOptions::new(self.cache_dir.as_ref()?).with_max_bytes(max_bytes))
    }
}
