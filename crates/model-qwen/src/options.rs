use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use furcate_checkpoint::files;

use crate::device::Device;
use crate::gguf;
use crate::precision::{KeyValueType, Precision, Quantize};

type Observer = Arc<dyn Fn(&Download) + Send + Sync>;

/// Which MTP head is loaded, for drafting.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum DraftHead {
    /// The checkpoint's own, if it has one.
    #[default]
    Auto,
    /// The checkpoint's own, which must be there.
    Own,
    /// The one in a safetensors or GGUF file: a fitted one, or a published one, whose names may lack
    /// the `mtp.` prefix. It may be a Hugging Face id, with `:FILE` unless that has one safetensors file.
    File(PathBuf),
    /// None. That saves a few percent of a prompt's time where nothing is generated.
    Off,
}

/// Which model is loaded beside the model, for drafting.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum DraftSource {
    /// None.
    #[default]
    Off,
    /// A 4-bit copy of the model itself, which reads the model's own states. Its name is `self`.
    Copy,
    /// A smaller model with the same tokenizer, by any name that a model has. Its 16-bit weights
    /// are rounded to 8 bits.
    Model(String),
}

/// How to fetch and load a model.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct LoadOptions {
    /// Where it runs.
    pub device: Device,
    /// The CPU's threads. By default, one for each physical core, without efficiency cores.
    pub threads: Option<usize>,
    /// The CPU's instructions, such as `avx2`. By default the fastest. No result changes.
    pub instruction_set: Option<String>,
    /// Does nothing: [`Precision::Auto`] uses a GPU's tensor cores, and is exact.
    pub fast_matmul: bool,
    /// What matrix products round activations to.
    pub precision: Precision,
    /// Quantizes the weights that are not quantized yet.
    pub quantize: Option<Quantize>,
    /// How keys and values are held.
    pub key_values: KeyValueType,
    /// Loads a model even if it seems not to fit, and does not bound work by the free memory.
    pub ignore_free_memory: bool,
    /// The most bytes of experts in memory. The others stay on disk, and are read when a token needs
    /// them. By default all are in memory if they fit, and otherwise take half of what is left.
    pub expert_bytes: Option<usize>,
    /// A folder with a PEFT LoRA adapter, or its Hugging Face id.
    pub adapter: Option<PathBuf>,
    /// A file with a chat template in Jinja, which replaces the checkpoint's.
    pub chat_template: Option<PathBuf>,
    /// The head that drafts tokens for speculation.
    pub draft_head: DraftHead,
    /// The model that drafts them.
    pub draft_model: DraftSource,
    /// Lets the head choose among only this many of the lowest ids, and the tokens of its context.
    /// By default it has the commonest tokens of each script. No result changes.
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
    /// Sets the draft head or the draft model by one name: `mtp`, `lookup`, `self`, a head's
    /// file, or a model.
    pub fn set_drafter(&mut self, name: impl AsRef<Path>) {
        let path = name.as_ref();
        let is_head = match path.is_file() {
            true => !files::starts_as_gguf(path) || gguf::has_only_a_head(path),
            // llama.cpp's converter gives a head's own file this prefix.
            false => path.extension().is_some_and(|suffix| {
                suffix == "safetensors"
                    || (suffix == "gguf" && path.to_string_lossy().contains(":mtp-"))
            }),
        };
        (self.draft_head, self.draft_model) = match &*path.to_string_lossy() {
            "mtp" => (DraftHead::Own, DraftSource::Off),
            "lookup" => (DraftHead::Off, DraftSource::Off),
            "self" => (DraftHead::Auto, DraftSource::Copy),
            _ if is_head => (DraftHead::File(path.to_owned()), DraftSource::Off),
            model => (DraftHead::Auto, DraftSource::Model(model.to_owned())),
        };
    }

    /// Calls `observer` as files download.
    pub fn on_download(&mut self, observer: impl Fn(&Download) + Send + Sync + 'static) {
        self.observer = Some(Arc::new(observer));
    }

    pub(crate) fn report(&self, file: &str, done: u64, total: u64) {
        if let Some(observer) = &self.observer {
            observer(&Download {
                file: file.to_owned(),
                done,
                total,
            });
        }
    }

    pub(crate) fn thread_count(&self) -> usize {
        let allowed = std::thread::available_parallelism().map_or(1, usize::from);
        let cores = || {
            let cores = crate::cores::performance_cores();
            cores
                .or_else(sysinfo::System::physical_core_count)
                .unwrap_or(allowed)
                .min(allowed)
        };
        self.threads.unwrap_or_else(cores).max(1)
    }
}

impl fmt::Debug for LoadOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("LoadOptions");
        fields
            .field("device", &self.device)
            .field("threads", &self.threads);
        fields.field("instruction_set", &self.instruction_set);
        fields
            .field("fast_matmul", &self.fast_matmul)
            .field("precision", &self.precision);
        fields
            .field("quantize", &self.quantize)
            .field("key_values", &self.key_values);
        fields.field("ignore_free_memory", &self.ignore_free_memory);
        fields.field("expert_bytes", &self.expert_bytes);
        fields
            .field("adapter", &self.adapter)
            .field("draft_head", &self.draft_head);
        fields.field("chat_template", &self.chat_template);
        fields.field("draft_model", &self.draft_model);
        fields
            .field("draft_vocabulary", &self.draft_vocabulary)
            .finish_non_exhaustive()
    }
}
