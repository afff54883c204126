//! PEFT's LoRA adapters.

use std::path::Path;

use furcate_core::json::Json;
use furcate_core::{Error, Result};

use crate::files;
use crate::settings::{is_set, positive, size, unsupported};
use crate::tensors::{Tensors, without_prefixes};

pub(crate) const CONFIG: &str = "adapter_config.json";
pub(crate) const WEIGHTS: &str = "adapter_model.safetensors";

/// Settings that change the arithmetic. Others that do, add tensors that match nothing.
const UNIMPLEMENTED: [&str; 10] = [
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

/// An adapter's tensors and settings.
pub struct Adapter {
    /// The two factors of each update.
    pub tensors: Tensors,
    settings: Settings,
}

struct Settings {
    rank: ByModule<usize>,
    alpha: ByModule<f64>,
    rank_stabilised: bool,
}

/// A setting, with exceptions for modules whose names end in a given way.
struct ByModule<T> {
    usual: T,
    exceptions: Vec<(String, T)>,
}

impl Adapter {
    /// Reads the header and the settings.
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
        Ok(Self { tensors, settings })
    }

    /// The rank of a module's update, and the factor that it is added with.
    pub fn rank_and_scale(&self, module: &str) -> (usize, f32) {
        let rank = self.settings.rank.of(module);
        let divisor = if self.settings.rank_stabilised {
            (rank as f64).sqrt()
        } else {
            rank as f64
        };
        (rank, (self.settings.alpha.of(module) / divisor) as f32)
    }
}

impl Settings {
    fn parse(json: &Json) -> Result<Self> {
        let kind = json.required("peft_type", Json::as_str)?;
        if kind != "LORA" {
            return Err(unsupported(format_args!("peft_type {kind:?}"), MERGE));
        }
        let in_use =
            |value: &Json| *value != Json::Bool(false) && *value != Json::Array(Vec::new());
        if let Some(key) = UNIMPLEMENTED
            .iter()
            .find(|key| json.get(key).is_some_and(in_use))
        {
            return Err(unsupported(key, MERGE));
        }
        // These methods change the base weights too, unless the adapter was converted when saved.
        if let Some(Json::String(method)) = json.get("init_lora_weights")
            && !["gaussian", "eva", "orthogonal"].contains(&method.as_str())
        {
            return Err(unsupported(
                format_args!("init_lora_weights {method:?}"),
                MERGE,
            ));
        }
        Ok(Self {
            rank: ByModule::parse(json, ["r", "rank_pattern"], size)?,
            alpha: ByModule::parse(json, ["lora_alpha", "alpha_pattern"], positive)?,
            rank_stabilised: is_set(json, "use_rslora")?,
        })
    }
}

/// The remedy for an adapter that cannot be applied.
pub const MERGE: &str = "merge the adapter into its model with PEFT, and load that";

impl<T: Copy> ByModule<T> {
    fn parse(
        json: &Json,
        [usual, patterns]: [&str; 2],
        convert: fn(&Json) -> Result<T>,
    ) -> Result<Self> {
        let exception = |(pattern, value): &(String, Json)| -> Result<_, Error> {
            if !pattern
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '.')
            {
                let what = format!("the regular expression {pattern:?}");
                return Err(unsupported(what, "write out the modules' names"));
            }
            Ok((format!(".{}", without_prefixes(pattern)), convert(value)?))
        };
        let exceptions = json.optional(patterns, |map| {
            map.as_object()?.iter().map(exception).collect()
        })?;
        Ok(Self {
            usual: json.required(usual, convert)?,
            exceptions: exceptions.unwrap_or_default(),
        })
    }

    fn of(&self, module: &str) -> T {
        let module = format!(".{module}");
        let exception = self
            .exceptions
            .iter()
            .find(|(ending, _)| module.ends_with(ending));
        exception.map_or(self.usual, |&(_, value)| value)
    }
}
