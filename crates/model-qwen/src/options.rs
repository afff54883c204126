//! [`LoadOptions`]: everything that a caller can choose about fetching and loading a model.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use furcate_checkpoint::files;
use furcate_checkpoint::retrieval::PoolingMode;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::device::{Device, default_thread_count};
use crate::gguf;
use crate::pipeline::{Link, Placement, StagePlace};
use crate::precision::{KeyValueType, Precision, Quantize};

/// Which MTP head is loaded, for drafting.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum DraftHead {
    /// The checkpoint's own, if it has one.
    #[default]
    Auto,
    /// The checkpoint's own, which must be there. Its name is `mtp`.
    #[serde(rename = "mtp")]
    Own,
    /// None. That saves a few percent of a prefill's time where nothing is generated.
    Off,
    /// The one in a safetensors or GGUF file: a fitted one, or a published one, whose names may lack
    /// the `mtp.` prefix. It may be a Hugging Face id, with `:FILE` unless that has one safetensors file.
    #[serde(untagged)]
    File(PathBuf),
}

/// Which model is loaded beside the model, for drafting.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum DraftSource {
    /// None.
    #[default]
    Off,
    /// A 4-bit copy of the model itself, which reads the model's own states. Its name is `self`.
    #[serde(rename = "self")]
    Copy,
    /// A smaller model with the same tokenizer, by any name that a model has. Its 16-bit weights
    /// are rounded to 8 bits.
    #[serde(untagged)]
    Model(String),
}

/// How to fetch and load a model.
///
/// With serde, every field is optional, and settings are spelled as on the command line:
/// `{"device": "cuda:1", "quantize": "q4", "kv": "f16"}`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct LoadOptions {
    /// Where it runs.
    pub device: Device,
    /// Several devices in place of `device`, each with a range of the layers. See
    /// [`set_placement`](Self::set_placement).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stages: Option<Placement>,
    /// Runs a mixture's experts on this device, which must be the CPU, and the rest on a GPU.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub experts_device: Option<Device>,
    /// Runs the layers on the stages at the other end of this link.
    #[doc(hidden)]
    #[serde(skip)]
    pub remote_stages: Option<Link>,
    /// Loads only these layers, as one stage of several.
    #[serde(skip)]
    pub(crate) stage_layers: Option<Range<usize>>,
    /// The CPU's threads. By default, one for each physical core, without efficiency cores.
    pub threads: Option<usize>,
    /// The CPU's instructions, such as `avx2`. By default the fastest. No result changes.
    pub instruction_set: Option<String>,
    /// What matmuls round activations to.
    pub precision: Precision,
    /// Quantizes the weights that are not quantized yet.
    pub quantize: Option<Quantize>,
    /// How the KV cache is stored.
    #[serde(rename = "kv")]
    pub key_values: KeyValueType,
    /// Loads a model even if it seems not to fit, and does not bound work by the free memory.
    pub ignore_free_memory: bool,
    /// The most bytes of experts in memory. The others stay on disk, and are read when a token needs
    /// them. By default all are in memory if they fit, and otherwise take half of what is left.
    pub expert_bytes: Option<usize>,
    /// A folder with a PEFT LoRA adapter, or its Hugging Face id.
    pub adapter: Option<PathBuf>,
    /// Further adapters, by their names. They are loaded beside the model, and each takes the place
    /// of `adapter` for those who [ask for it](crate::Checkpoint::with_adapter).
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub named_adapters: BTreeMap<String, PathBuf>,
    /// How hidden states are pooled for embedding. By default, as the checkpoint says.
    #[serde(skip_serializing_if = "Option::is_none", with = "pooling_by_name")]
    pub pooling: Option<PoolingMode>,
    /// The most tokens that one image becomes. A larger image is shrunk. By default, 512 on the CPU
    /// and 4,096 on a GPU.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_image_tokens: Option<usize>,
    /// The file with a GGUF model's vision tower. By default, the one that lies beside the model.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mmproj: Option<PathBuf>,
    /// A file with a chat template in Jinja, which replaces the checkpoint's.
    pub chat_template: Option<PathBuf>,
    /// The head that drafts tokens for speculation.
    pub draft_head: DraftHead,
    /// The model that drafts them.
    pub draft_model: DraftSource,
    /// Lets the head choose among only this many of the lowest ids, and the tokens of its context.
    /// By default it has the commonest tokens of each script. No result changes.
    pub draft_vocabulary: Option<usize>,
    #[serde(skip)]
    download_observer: Option<DownloadObserver>,
}

#[derive(Clone)]
struct DownloadObserver(Arc<dyn Fn(&Download) + Send + Sync>);

impl fmt::Debug for DownloadObserver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("DownloadObserver")
    }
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
        self.draft_head = DraftHead::Auto;
        self.draft_model = DraftSource::Off;
        match &*path.to_string_lossy() {
            "mtp" => self.draft_head = DraftHead::Own,
            "lookup" => self.draft_head = DraftHead::Off,
            "self" => self.draft_model = DraftSource::Copy,
            _ if names_mtp_head(path) => self.draft_head = DraftHead::File(path.to_owned()),
            model => self.draft_model = DraftSource::Model(model.to_owned()),
        }
    }

    /// Sets the device or, if `placement` has several, the stages.
    pub fn set_placement(&mut self, placement: &Placement) {
        self.device = placement.first();
        self.stages = (placement.stages().len() > 1).then(|| placement.clone());
    }

    /// It is empty for a model that runs whole.
    pub(crate) fn stage_places(&self) -> Vec<StagePlace> {
        match (&self.stages, &self.remote_stages) {
            (Some(stages), _) => stages.stages().to_vec(),
            (None, Some(link)) => vec![self.device.into(); link.stage_count()],
            (None, None) => Vec::new(),
        }
    }

    /// Calls `observer` as files download.
    pub fn on_download(&mut self, observer: impl Fn(&Download) + Send + Sync + 'static) {
        self.download_observer = Some(DownloadObserver(Arc::new(observer)));
    }

    pub(crate) fn report_download(&self, file: &str, done: u64, total: u64) {
        if let Some(DownloadObserver(observer)) = &self.download_observer {
            observer(&Download {
                file: file.to_owned(),
                done,
                total,
            });
        }
    }

    pub(crate) fn thread_count(&self) -> usize {
        self.threads.unwrap_or_else(default_thread_count).max(1)
    }
}

/// Whether a drafter's name is that of an MTP head's file, and not of a whole model.
fn names_mtp_head(path: &Path) -> bool {
    if path.is_file() {
        return !files::starts_as_gguf(path) || gguf::has_only_mtp_head(path);
    }
    let Some(extension) = path.extension() else {
        return false;
    };
    // llama.cpp's converter starts the name of a head's own file with `mtp-`.
    extension == "safetensors" || (extension == "gguf" && path.to_string_lossy().contains(":mtp-"))
}

/// Implements serde's traits through `Display` and `FromStr`, so that a setting has one spelling
/// and one error message, wherever it comes from.
macro_rules! serde_as_string {
    ($($setting:ty),+) => {$(
        impl Serialize for $setting {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> Deserialize<'de> for $setting {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let name = String::deserialize(deserializer)?;
                name.parse().map_err(serde::de::Error::custom)
            }
        }
    )+};
}

serde_as_string!(Device, KeyValueType, Placement, Precision, Quantize);

mod pooling_by_name {
    use super::*;

    pub fn serialize<S: Serializer>(
        mode: &Option<PoolingMode>,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        mode.map(|mode| mode.to_string()).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Option<PoolingMode>, D::Error> {
        let name = Option::<String>::deserialize(deserializer)?;
        let mode = name.map(|name| name.parse()).transpose();
        mode.map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json, to_value};

    use super::*;

    #[test]
    fn options_are_read_and_written_as_the_flags_spell_them() {
        let json = json!({
            "device": "cuda:1", "threads": 3, "instruction_set": "avx2",
            "precision": "int16+int8", "quantize": "q4", "kv": "q8",
            "ignore_free_memory": true, "expert_bytes": 5,
            "adapter": "lora", "chat_template": "chat.jinja",
            "draft_head": "mtp", "draft_model": "self", "draft_vocabulary": 7,
        });
        let mut options: LoadOptions = from_value(json.clone()).unwrap();
        assert_eq!(options.device, Device::Cuda(1));
        assert_eq!(options.key_values, KeyValueType::Q8);
        assert_eq!(options.draft_head, DraftHead::Own);
        assert_eq!(options.draft_model, DraftSource::Copy);
        options.on_download(|_| {});
        assert_eq!(to_value(&options).unwrap(), json);
    }

    #[test]
    fn what_is_left_out_has_its_default_and_other_drafters_are_names() {
        let json = json!({"draft_head": "head.safetensors", "draft_model": "Qwen/Qwen3-0.6B"});
        let options: LoadOptions = from_value(json).unwrap();
        let expected = LoadOptions {
            draft_head: DraftHead::File("head.safetensors".into()),
            draft_model: DraftSource::Model("Qwen/Qwen3-0.6B".into()),
            ..LoadOptions::default()
        };
        assert_eq!(format!("{options:?}"), format!("{expected:?}"));
    }

    #[test]
    fn an_unknown_setting_or_value_is_refused() {
        let error = |json| from_value::<LoadOptions>(json).unwrap_err().to_string();
        assert!(error(json!({"kv": "int8"})).contains("f32, f16, int16, q8, auto"));
        assert!(error(json!({"fast_matmul": true})).contains("unknown field"));
    }
}
