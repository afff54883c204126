//! Reads the settings in a GGUF's metadata, whose keys start with the architecture's name.

use serde_json::{Map, Value};

pub(super) struct Metadata {
    pub entries: Map<String, Value>,
    pub architecture: String,
}

impl Metadata {
    pub fn new(entries: Map<String, Value>) -> Self {
        let architecture = entries.get("general.architecture").and_then(Value::as_str);
        let architecture = architecture.unwrap_or_default().to_owned();
        Self {
            entries,
            architecture,
        }
    }

    fn raw(&self, key: &str) -> Option<&Value> {
        self.entries.get(&format!("{}.{key}", self.architecture))
    }

    /// A setting, unless it is missing or zero.
    ///
    /// Ollama gives some settings as a list by layer, with zero where a layer has no use for it. If
    /// the other layers agree, this is their value, and otherwise the whole list.
    pub fn setting(&self, key: &str) -> Option<&Value> {
        let value = self.raw(key)?;
        let Some(by_layer) = value.as_array() else {
            return (*value != 0).then_some(value);
        };
        let mut used = by_layer.iter().filter(|&entry| *entry != 0);
        let first = used.next()?;
        let layers_agree = used.all(|entry| entry == first);
        Some(if layers_agree { first } else { value })
    }

    /// A whole number, or zero if the setting is anything else.
    pub fn size(&self, key: &str) -> usize {
        self.setting(key).and_then(Value::as_u64).unwrap_or(0) as usize
    }

    /// A list of whole numbers, or an empty list if the setting is anything else.
    pub fn integers(&self, key: &str) -> Vec<i64> {
        let Some(Value::Array(values)) = self.raw(key) else {
            return Vec::new();
        };
        let integers: Option<Vec<i64>> = values.iter().map(Value::as_i64).collect();
        integers.unwrap_or_default()
    }

    pub fn mtp_layer_count(&self) -> usize {
        self.size("nextn_predict_layers")
    }

    /// The model's own layers. GGUF's count of blocks includes the MTP head's.
    pub fn layer_count(&self) -> usize {
        self.size("block_count")
            .saturating_sub(self.mtp_layer_count())
    }
}
