use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use crate::{Device, DraftHead};

type Observer = Arc<dyn Fn(&Download) + Send + Sync>;

furcate_core::named_enum! {
    /// What 16-bit weights are rounded to while they load.
    pub enum Quantize {
        /// 8 bits, with a scale for each 32.
        #[default]
        Q8 = "q8",
        /// 4 bits, with a scale for each 32. The embedding and the output get 8.
        Q4 = "q4",
    }
}

furcate_core::named_enum! {
    /// How keys and values are held.
    pub enum KeyValueType {
        /// As they were computed.
        #[default]
        F32 = "f32",
        /// In half the memory, on the CPU. Results differ from f32's, and are exact among themselves.
        F16 = "f16",
    }
}

furcate_core::named_enum! {
    /// What matrix products round activations to: with 16-bit weights, and with quantized ones.
    /// Each is exact in itself, and their results differ from each other.
    pub enum Precision {
        /// The fastest on the device.
        #[default]
        Auto = "auto",
        /// Nothing is rounded.
        F32 = "f32",
        /// Only products with quantized weights are in integers. For the CPU.
        F32Int8 = "f32+int8",
        /// Those with 16-bit weights are too. For the CPU.
        Int16Int8 = "int16+int8",
    }
}

/// How to fetch and load a model.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct LoadOptions {
    /// Where it runs.
    pub device: Device,
    /// The CPU's threads. By default, one for each physical core.
    pub threads: Option<usize>,
    /// Lets a GPU give large products to its tensor cores. Results then depend on the batch.
    pub fast_matmul: bool,
    /// What matrix products round activations to.
    pub precision: Precision,
    /// Quantizes the weights that are not quantized yet.
    pub quantize: Option<Quantize>,
    /// How keys and values are held.
    pub key_values: KeyValueType,
    /// A folder with a PEFT LoRA adapter.
    pub adapter: Option<PathBuf>,
    /// The head that drafts tokens for speculation.
    pub draft_head: DraftHead,
    /// Lets the head choose among only this many of the commonest tokens, and the tokens of its
    /// context. Drafts get cheaper, and no result changes.
    pub draft_vocabulary: Option<usize>,
    observer: Option<Observer>,
}

/// How far the download of one file has come.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Download {
    /// The file's name.
    pub file: String,
    /// The bytes received.
    pub done: u64,
    /// The file's size.
    pub total: u64,
}

impl LoadOptions {
    /// Calls `observer` as files download.
    pub fn on_download(&mut self, observer: impl Fn(&Download) + Send + Sync + 'static) {
        self.observer = Some(Arc::new(observer));
    }

    #[cfg(feature = "hub")]
    pub(crate) fn report(&self, download: &Download) {
        self.observer.iter().for_each(|observer| observer(download));
    }

    pub(crate) fn thread_count(&self) -> usize {
        let allowed = std::thread::available_parallelism().map_or(1, usize::from);
        let cores = || sysinfo::System::physical_core_count().unwrap_or(allowed).min(allowed);
        self.threads.unwrap_or_else(cores).max(1)
    }
}

impl fmt::Debug for LoadOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("LoadOptions");
        fields.field("device", &self.device).field("threads", &self.threads);
        fields.field("fast_matmul", &self.fast_matmul).field("precision", &self.precision);
        fields.field("quantize", &self.quantize).field("key_values", &self.key_values);
        fields.field("adapter", &self.adapter).field("draft_head", &self.draft_head);
        fields.field("draft_vocabulary", &self.draft_vocabulary).finish_non_exhaustive()
    }
}

/// The bytes of main memory that this process can still take, if the system says.
pub fn available_memory() -> Option<usize> {
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    // A container's own figure for free memory counts its file cache as used.
    let allowed =
        system.cgroup_limits().map(|limits| limits.total_memory.saturating_sub(limits.rss));
    let bytes = allowed.unwrap_or(u64::MAX).min(system.available_memory());
    usize::try_from(bytes).ok().filter(|&bytes| bytes > 0)
}
