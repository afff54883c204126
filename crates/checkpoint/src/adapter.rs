//! Reads PEFT's LoRA adapters.

use std::path::Path;

use furcate_core::Result;
use furcate_core::json::Json;

use crate::files;
use crate::settings::{is_set, positive, size, unsupported};
use crate::tensors::{Tensors, without_prefixes};

pub(crate) const CONFIG: &str = "adapter_config.json";
pub(crate) const WEIGHTS: &str = "adapter_model.safetensors";

/// The remedy for an adapter that cannot be applied.
pub const MERGE_REMEDY: &str = "merge the adapter into its model with PEFT, and load that";

/// Settings that change the arithmetic, and are not implemented. Other such settings need no entry:
/// they add tensors that match nothing, and the adapter is refused for that.
const UNIMPLEMENTED_SETTINGS: [&str; 10] = [
    "use_dora",
    "use_qalora",
    "use_bdlora",
    "fan_in_fan_out",
    "lora_bias",
    "layer_replication",
    "target_parameters",
    "alora_invocation_tokens",
    "arrow_config",
    "kasa_config",
];

/// The initialisations that leave the base weights alone. The others change those too, unless the
/// adapter was converted when it was saved.
const SUPPORTED_INITIALISATIONS: [&str; 3] = ["gaussian", "eva", "orthogonal"];

/// An adapter's tensors and settings.
pub struct Adapter {
    /// The two factors of each low-rank update.
    pub tensors: Tensors,
    settings: Settings,
    /// The model that it says it was trained on.
    pub base_model: Option<String>,
}

impl Adapter {
    /// Reads the settings, and the header of the weights.
    pub fn open(folder: &Path) -> Result<Self> {
        let path = folder.join(CONFIG);
        let json = files::read_json(&path)?.ok_or_else(|| files::missing(&path))?;
        let settings = Settings::parse(&json).map_err(files::in_file(&path))?;
        let tensors = Tensors::open(folder, [WEIGHTS.to_owned()])?;
        if tensors.names().next().is_none() {
            return Err(files::damaged(
                &folder.join(WEIGHTS),
                "it has no tensors; save the adapter again",
            ));
        }
        let base_model = json
            .get("base_model_name_or_path")
            .and_then(|name| name.as_str().ok());
        Ok(Self {
            tensors,
            settings,
            base_model: base_model.map(str::to_owned),
        })
    }

    /// The rank of a module's update, and the factor that the update is multiplied by.
    pub fn rank_and_scale(&self, module: &str) -> (usize, f32) {
        let rank = self.settings.rank.for_module(module);
        let alpha = self.settings.alpha.for_module(module);
        let divisor = if self.settings.is_rank_stabilised {
            (rank as f64).sqrt()
        } else {
            rank as f64
        };
        (rank, (alpha / divisor) as f32)
    }
}

struct Settings {
    rank: PerModule<usize>,
    alpha: PerModule<f64>,
    is_rank_stabilised: bool,
}

impl Settings {
    fn parse(json: &Json) -> Result<Self> {
        let peft_type = json.required("peft_type", Json::as_str)?;
        if peft_type != "LORA" {
            let what = format!("peft_type {peft_type:?}");
            return Err(unsupported(what, MERGE_REMEDY));
        }
        for key in UNIMPLEMENTED_SETTINGS {
            if json.get(key).is_some_and(is_turned_on) {
                return Err(unsupported(key, MERGE_REMEDY));
            }
        }
        if let Some(Json::String(method)) = json.get("init_lora_weights")
            && !SUPPORTED_INITIALISATIONS.contains(&method.as_str())
        {
            let what = format!("init_lora_weights {method:?}");
            return Err(unsupported(what, MERGE_REMEDY));
        }
        Ok(Self {
            rank: PerModule::parse(json, "r", "rank_pattern", size)?,
            alpha: PerModule::parse(json, "lora_alpha", "alpha_pattern", positive)?,
            is_rank_stabilised: is_set(json, "use_rslora")?,
        })
    }
}

fn is_turned_on(setting: &Json) -> bool {
    *setting != Json::Bool(false) && *setting != Json::Array(Vec::new())
}

/// A setting that some modules override.
struct PerModule<T> {
    default: T,
    /// The suffix of a module's name, with its leading dot, and the value for such a module.
    overrides: Vec<(String, T)>,
}

impl<T: Copy> PerModule<T> {
    fn parse(
        json: &Json,
        default_key: &str,
        overrides_key: &str,
        convert: fn(&Json) -> Result<T>,
    ) -> Result<Self> {
        let overrides = json.optional(overrides_key, |patterns| {
            let mut overrides = Vec::new();
            for (pattern, value) in patterns.as_object()? {
                overrides.push((module_suffix(pattern)?, convert(value)?));
            }
            Ok(overrides)
        })?;
        Ok(Self {
            default: json.required(default_key, convert)?,
            overrides: overrides.unwrap_or_default(),
        })
    }

    fn for_module(&self, module: &str) -> T {
        let dotted_name = format!(".{module}");
        for (suffix, value) in &self.overrides {
            if dotted_name.ends_with(suffix) {
                return *value;
            }
        }
        self.default
    }
}

/// PEFT's patterns are regular expressions. Only those that are plain names are supported.
fn module_suffix(pattern: &str) -> Result<String> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '.';
    if !pattern.chars().all(is_plain) {
        let what = format!("the regular expression {pattern:?}");
        return Err(unsupported(what, "write out the modules' names"));
    }
    Ok(format!(".{}", without_prefixes(pattern)))
}
