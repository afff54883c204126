//! sentence-transformers' list of modules, and the settings and weights of each.

use std::path::{Path, PathBuf};

use furcate_core::json::Json;
use furcate_core::{Error, Result};
use furcate_retrieval::{Dense, PoolingMode};

use super::ScoreHead;
use crate::files::{self, in_file, unreadable};
use crate::settings::{flag, is_set, size, unsupported};
use crate::tensors::Tensors;

pub(crate) const MODULES: &str = "modules.json";
pub(super) const MODEL_SETTINGS: &str = "config_sentence_transformers.json";
pub(super) const TRANSFORMER_SETTINGS: &str = "sentence_bert_config.json";

/// Each mode with its new name and its old flag, in the order in which the flags' results are joined.
const MODES: [(PoolingMode, &str, &str); 6] = [
    (PoolingMode::Cls, "cls", "pooling_mode_cls_token"),
    (PoolingMode::Max, "max", "pooling_mode_max_tokens"),
    (PoolingMode::Mean, "mean", "pooling_mode_mean_tokens"),
    (
        PoolingMode::MeanSqrtLen,
        "mean_sqrt_len_tokens",
        "pooling_mode_mean_sqrt_len_tokens",
    ),
    (
        PoolingMode::WeightedMean,
        "weightedmean",
        "pooling_mode_weightedmean_tokens",
    ),
    (PoolingMode::Last, "lasttoken", "pooling_mode_lasttoken"),
];

pub(super) struct Module {
    /// The last part of its class's name. The parts before that change between versions.
    pub class: String,
    /// Its folder within the checkpoint's.
    path: String,
    folder: PathBuf,
}

/// The modules in their order. A checkpoint without the list has none.
pub(super) fn read_modules(folder: &Path) -> Result<Vec<Module>> {
    let list_path = folder.join(MODULES);
    let Some(list) = files::read_json(&list_path)? else {
        return Ok(Vec::new());
    };
    let modules = list.each(|module| {
        let class = module.required("type", Json::as_str)?;
        let path = module.required("path", Json::as_str)?;
        if !path.is_empty() && !files::stays_inside(path) {
            return Err(Error::input(format!(
                "{path:?} is outside the checkpoint's folder"
            )));
        }
        Ok(Module {
            class: class.rsplit('.').next().unwrap_or(class).to_owned(),
            path: path.to_owned(),
            folder: folder.join(path),
        })
    });
    modules.map_err(in_file(&list_path))
}

/// The files that the list of modules in `folder` stands for. Some may not exist.
pub(crate) fn companion_files(folder: &Path) -> Vec<String> {
    // A list that is damaged is reported to whoever embeds, and stops no other use of the model.
    let modules = read_modules(folder).unwrap_or_default();
    let mut names = Vec::new();
    if !modules.is_empty() {
        names.extend([MODEL_SETTINGS, TRANSFORMER_SETTINGS].map(str::to_owned));
    }
    for module in modules.iter().filter(|module| !module.path.is_empty()) {
        names.push(format!("{}/{}", module.path, files::CONFIG));
        if module.class == "Dense" {
            names.push(format!("{}/{}", module.path, files::WEIGHTS));
        }
    }
    names
}

impl Module {
    fn read_settings<T>(&self, parse: impl FnOnce(&Json) -> Result<T>) -> Result<T> {
        let path = self.folder.join(files::CONFIG);
        let json = files::read_json(&path)?.ok_or_else(|| files::missing(&path))?;
        parse(&json).map_err(in_file(&path))
    }

    /// Its modes, and whether it leaves a prompt out.
    pub fn pooling(&self) -> Result<(Vec<PoolingMode>, bool)> {
        self.read_settings(|json| {
            let named = json.optional("pooling_mode", |names| match names {
                Json::Array(_) => names.each(mode_by_name),
                name => Ok(vec![mode_by_name(name)?]),
            })?;
            let mut modes = named.unwrap_or_default();
            if modes.is_empty() {
                for (mode, _, old_flag) in MODES {
                    if is_set(json, old_flag)? {
                        modes.push(mode);
                    }
                }
            }
            if modes.is_empty() {
                modes.push(PoolingMode::Mean);
            }
            Ok((modes, json.optional("include_prompt", flag)? == Some(false)))
        })
    }

    /// A linear layer that takes `inputs` values.
    pub fn dense(&self, inputs: usize) -> Result<Dense> {
        let (outputs, has_bias, has_tanh) = self.read_settings(|json| {
            if is_set(json, "use_residual")? {
                return Err(unsupported("use_residual", "use a model without it"));
            }
            let has_tanh = match json.optional("activation_function", class_name)? {
                None | Some("Tanh") => true,
                Some("Identity") => false,
                Some(other) => {
                    let what = format!("the activation {other}");
                    return Err(unsupported(what, "use a model with Tanh or Identity"));
                }
            };
            let has_bias = json.optional("bias", flag)?.unwrap_or(true);
            Ok((json.required("out_features", size)?, has_bias, has_tanh))
        })?;
        let tensors = Tensors::open(&self.folder, [files::WEIGHTS.to_owned()])?;
        let values = |name: &str, shape: &[usize]| {
            let values = tensors.get(name, shape)?.values();
            values.map_err(|error| unreadable(&self.folder, error))
        };
        Ok(Dense {
            weights: values("linear.weight", &[outputs, inputs])?,
            biases: match has_bias {
                true => values("linear.bias", &[outputs])?,
                false => vec![0.0; outputs],
            },
            has_tanh,
        })
    }

    pub fn logit_score(&self) -> Result<ScoreHead> {
        let token = |id: &Json| id.to("a token id");
        self.read_settings(|json| {
            Ok(ScoreHead {
                is_classifier: false,
                yes: json.required("true_token_id", token)?,
                no: json.optional("false_token_id", token)?,
            })
        })
    }
}

fn mode_by_name(name: &Json) -> Result<PoolingMode> {
    let name = name.as_str()?;
    let found = MODES.iter().find(|(_, known, _)| *known == name);
    let unknown = || unsupported(format!("the pooling {name:?}"), "use another model");
    found.map(|&(mode, ..)| mode).ok_or_else(unknown)
}

/// The last part of a name such as `torch.nn.modules.activation.Tanh`.
pub(super) fn class_name(name: &Json) -> Result<&str> {
    let name = name.as_str()?;
    Ok(name.rsplit('.').next().unwrap_or(name))
}
