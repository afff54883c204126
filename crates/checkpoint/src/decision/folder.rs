//! Reads a decision model's settings from a safetensors folder. Three layouts are published:
//!
//! - transformers' own: `decision.json`, a template, and perhaps a head among the weights.
//! - pplx-decider's and d3's: `decision_config.json`, and a head in a file of its own.
//! - JEV's: `judge_config.json`, a calibration, a head in a file of its own, and an adapter.

use std::collections::BTreeMap;
use std::path::Path;

use furcate_core::json::Json;
use furcate_core::{Error, Result};

use super::{Decision, Format, Head, QUESTION_TYPES, for_every_type};
use crate::adapter;
use crate::files::{self, in_file, read_json, read_json_or_empty, read_text};
use crate::settings::{positive, unsupported};

const TRANSFORMERS_CONFIG: &str = "decision.json";
const TRANSFORMERS_TEMPLATE: &str = "decision_template.jinja";
const DECIDER_CONFIG: &str = "decision_config.json";
const DECIDER_HEAD: &str = "readout.safetensors";
const JUDGE_CONFIG: &str = "judge_config.json";
const JUDGE_HEAD: &str = "head.safetensors";
const JUDGE_CALIBRATION: &str = "calibration.json";

/// The files that can say that a model is a decision model. Digests depend on their order.
pub(crate) const SETTINGS_FILES: [&str; 4] = [
    TRANSFORMERS_CONFIG,
    TRANSFORMERS_TEMPLATE,
    DECIDER_CONFIG,
    JUDGE_CONFIG,
];

/// Where each type's outputs start in a `JevForDecision` whose config does not say.
const DEFAULT_JEV_OFFSETS: [(&str, usize); 3] = [("noul", 0), ("choice", 8), ("score", 2)];

/// The further files that the [`SETTINGS_FILES`] in a folder ask for.
pub(crate) fn companion_files(folder: &Path) -> Result<Vec<String>> {
    let judge_config = read_json(&folder.join(JUDGE_CONFIG))?;
    let decider_config = read_json(&folder.join(DECIDER_CONFIG))?;
    let transformers_config = read_json(&folder.join(TRANSFORMERS_CONFIG))?;

    let mut names = Vec::new();
    if decider_config.is_some_and(|config| config.get("codes").is_some()) {
        names.push(DECIDER_HEAD.to_owned());
    }
    if judge_config.is_some() {
        names.push(JUDGE_HEAD.to_owned());
        names.push(JUDGE_CALIBRATION.to_owned());
    }
    let adapter_folder = match (judge_config, transformers_config) {
        (Some(config), _) => judge_adapter_folder(&config)?,
        (None, Some(config)) => config.optional("adapter", subfolder)?,
        (None, None) => None,
    };
    if let Some(adapter_folder) = adapter_folder {
        names.push(format!("{adapter_folder}/{}", adapter::CONFIG));
        names.push(format!("{adapter_folder}/{}", adapter::WEIGHTS));
    }
    Ok(names)
}

/// Reads what transformers' `decision` pipeline would, if the folder has any of it.
pub fn read_folder(folder: &Path, special_tokens: &[(String, String)]) -> Result<Option<Decision>> {
    let model_config_path = folder.join(files::CONFIG);
    let model_config = read_json(&model_config_path)?.unwrap_or(Json::Null);
    let model_type = model_config.get("model_type");
    let is_jev = model_type.is_some_and(|name| name.as_str() == Ok("jev"));
    let has_transformers_files =
        folder.join(TRANSFORMERS_CONFIG).exists() || folder.join(TRANSFORMERS_TEMPLATE).exists();

    let mut decision = match read_with_separate_head(folder)? {
        Some(decision) if !is_jev => decision,
        _ if is_jev || has_transformers_files => {
            let path = folder.join(TRANSFORMERS_CONFIG);
            let config = read_json_or_empty(&path)?;
            let template = read_text(&folder.join(TRANSFORMERS_TEMPLATE))?;
            parse_transformers(folder, &config, template).map_err(in_file(&path))?
        }
        _ => return Ok(None),
    };
    if is_jev {
        let head = parse_jev_head(&model_config).map_err(in_file(&model_config_path))?;
        decision.format.head = Some(head);
    }
    decision.format.special_tokens = special_tokens.to_vec();
    Ok(Some(decision))
}

/// Reads either layout whose head lies beside the weights of an ordinary model.
fn read_with_separate_head(folder: &Path) -> Result<Option<Decision>> {
    let path = folder.join(DECIDER_CONFIG);
    if let Some(config) = read_json(&path)?
        && let Some(decision) = parse_decider(folder, &config).map_err(in_file(&path))?
    {
        return Ok(Some(decision));
    }
    let path = folder.join(JUDGE_CONFIG);
    let Some(config) = read_json(&path)? else {
        return Ok(None);
    };
    let decision = parse_judge(folder, &config).map_err(in_file(&path))?;
    Ok(Some(decision))
}

fn parse_transformers(
    folder: &Path,
    config: &Json,
    template_file: Option<String>,
) -> Result<Decision> {
    let true_first = config.optional("noul_options", lists_true_first)?;
    let labels = config.optional("labels", |labels| per_type(labels, label_list))?;
    let mut labels = labels.unwrap_or_default();
    labels.retain(|_, labels| !labels.is_empty());
    let temperatures = config.optional("temperature", |values| per_type(values, positive))?;
    let inline_template = config.optional("chat_template", Json::as_str)?;
    let template = template_file.as_deref().or(inline_template);
    let adapter_folder = config.optional("adapter", subfolder)?;
    let format = Format {
        is_message: template.is_none(),
        template: template.unwrap_or(include_str!("default.jinja")).to_owned(),
        labels,
        temperatures: temperatures.unwrap_or_default(),
        true_first: true_first.unwrap_or(true),
        ..Format::default()
    };
    Ok(Decision {
        format,
        head_file: None,
        adapter: adapter_folder.map(|name| folder.join(name)),
    })
}

fn lists_true_first(order: &Json) -> Result<bool> {
    match order.each(Json::as_str)?[..] {
        ["true", "false"] => Ok(true),
        ["false", "true"] => Ok(false),
        _ => Err(Error::input("it must be true and false, in either order")),
    }
}

/// The head of a `JevForDecision`, as transformers saves it.
fn parse_jev_head(model_config: &Json) -> Result<Head> {
    let offsets = model_config.optional("offsets", |offsets| {
        per_type(offsets, |offset| offset.to("an index"))
    })?;
    let default_offsets = DEFAULT_JEV_OFFSETS.map(|(kind, offset)| (kind.to_owned(), offset));
    parse_head(offsets.unwrap_or(default_offsets.into()), model_config)
}

fn parse_head(first_outputs: BTreeMap<String, usize>, config: &Json) -> Result<Head> {
    for kind in QUESTION_TYPES {
        if !first_outputs.contains_key(kind) {
            let message = format!("the head has no outputs for a {kind}");
            return Err(Error::input(message));
        }
    }
    Ok(Head {
        first_outputs,
        soft_cap: config.optional("softcap", positive)?,
        ..Head::default()
    })
}

/// pplx-decider and d3 have one output for each answer code. A config without codes is not theirs.
fn parse_decider(folder: &Path, config: &Json) -> Result<Option<Decision>> {
    let Some(codes) = config.optional("codes", label_list)? else {
        return Ok(None);
    };
    if let Some(mode @ "noncausal_full_attention") =
        config.optional("attention_mode", Json::as_str)?
    {
        return Err(unsupported(mode, "use a causal decision model"));
    }
    let temperature = config.required("temperature", positive)?;
    let style = config.get("prompt").map_or(Ok("pplx"), Json::as_str)?;
    if !["pplx", "d3"].contains(&style) {
        let what = format!("the prompt {style:?}");
        return Err(unsupported(what, "use pplx or d3"));
    }
    let template = include_str!("decider.jinja");
    let head = Head {
        first_outputs: for_every_type(&0),
        ..Head::default()
    };
    let format = Format {
        template: format!("{{% set style = {style:?} %}}{template}"),
        labels: for_every_type(&codes),
        temperatures: for_every_type(&temperature),
        head: Some(head),
        ..Format::default()
    };
    Ok(Some(Decision {
        format,
        head_file: Some(folder.join(DECIDER_HEAD)),
        adapter: None,
    }))
}

/// The outputs of JEV's head that belong to one type of question.
struct OutputRange {
    first_output: usize,
    labels: Vec<String>,
}

/// JEV as it is published has a range of outputs for each type of question.
fn parse_judge(folder: &Path, config: &Json) -> Result<Decision> {
    let mut labels = BTreeMap::new();
    let mut first_outputs = BTreeMap::new();
    for (kind, range) in config.required("slots", parse_output_ranges)? {
        labels.insert(kind.clone(), range.labels);
        first_outputs.insert(kind, range.first_output);
    }
    let path = folder.join(JUDGE_CALIBRATION);
    let calibration = read_json(&path)?.ok_or_else(|| files::missing(&path))?;
    let temperatures = calibration
        .required("per_kind", |values| per_type(values, positive))
        .map_err(in_file(&path))?;
    let format = Format {
        template: include_str!("jev.jinja").to_owned(),
        labels,
        temperatures,
        head: Some(parse_head(first_outputs, config)?),
        ..Format::default()
    };
    Ok(Decision {
        format,
        head_file: Some(folder.join(JUDGE_HEAD)),
        adapter: judge_adapter_folder(config)?.map(|name| folder.join(name)),
    })
}

fn parse_output_ranges(slots: &Json) -> Result<BTreeMap<String, OutputRange>> {
    let verbalizers = slots.required("verbalizers", label_list)?;
    let parse_range = |range: &Json| {
        let [start, end] = range.to("a start and an end")?;
        let Some(labels) = verbalizers.get(start..end) else {
            return Err(range.expected("a range of the labels"));
        };
        Ok(OutputRange {
            first_output: start,
            labels: labels.to_vec(),
        })
    };
    slots.required("ranges", |ranges| per_type(ranges, parse_range))
}

/// A missing key means the default folder. A null means that the adapter is merged into the weights.
fn judge_adapter_folder(config: &Json) -> Result<Option<String>> {
    const KEY: &str = "adapter_subfolder";
    let has_key = config.as_object()?.iter().any(|(key, _)| key == KEY);
    if has_key {
        config.optional(KEY, subfolder)
    } else {
        Ok(Some("adapter".to_owned()))
    }
}

fn subfolder(json: &Json) -> Result<String> {
    let name = json.as_str()?;
    if !files::stays_inside(name) {
        return Err(Error::input("it must be within the model's folder"));
    }
    Ok(name.to_owned())
}

fn label_list(json: &Json) -> Result<Vec<String>> {
    json.to("a list of labels")
}

/// Reads an object whose keys are types of question.
fn per_type<T>(json: &Json, read: impl Fn(&Json) -> Result<T>) -> Result<BTreeMap<String, T>> {
    let mut values = BTreeMap::new();
    for kind in QUESTION_TYPES {
        if let Some(value) = json.optional(kind, &read)? {
            values.insert(kind.to_owned(), value);
        }
    }
    Ok(values)
}
