use std::collections::BTreeMap;
use std::path::Path;

use furcate_core::decision::{Format, Head};
use furcate_core::json::Json;
use furcate_core::{Error, Result};
use serde_json::Value;

use super::{Decision, TYPES};
use crate::files::{self, in_file, read_json, read_text};
use crate::settings::{positive, unsupported};

const CONFIG: &str = "decision.json";
const TEMPLATE: &str = "decision_template.jinja";
/// These two come with a head of their own, beside the weights of an ordinary model.
const DECIDER: [&str; 2] = ["decision_config.json", "readout.safetensors"];
const JUDGE: [&str; 3] = ["judge_config.json", "head.safetensors", "calibration.json"];
/// The files that say that a model is a decision model.
pub(crate) const SETTINGS: [&str; 4] = [CONFIG, TEMPLATE, DECIDER[0], JUDGE[0]];

/// The further files that those ask for.
pub(crate) fn companions(folder: &Path) -> Result<Vec<String>> {
    let read = |name: &str| read_json(&folder.join(name));
    let (mut names, judge) = (Vec::new(), read(JUDGE[0])?);
    names.extend(
        read(DECIDER[0])?
            .filter(|own| own.get("codes").is_some())
            .map(|_| DECIDER[1]),
    );
    names.extend(judge.iter().flat_map(|_| &JUDGE[1..]));
    let adapter = match (judge, read(CONFIG)?) {
        (Some(judge), _) => judges_adapter(&judge)?,
        (None, Some(config)) => config.optional("adapter", subfolder)?,
        (None, None) => None,
    };
    let adapter = adapter.iter().flat_map(|own| {
        [crate::adapter::CONFIG, crate::adapter::WEIGHTS].map(|name| format!("{own}/{name}"))
    });
    Ok(names
        .into_iter()
        .map(str::to_owned)
        .chain(adapter)
        .collect())
}

/// Reads what transformers' `decision` pipeline would, if the folder has any of it.
pub fn read_folder(folder: &Path, special_tokens: &[(String, String)]) -> Result<Option<Decision>> {
    let with = |name: &str, read: &dyn Fn(&Json) -> Result<Option<Decision>>| {
        let path = folder.join(name);
        read_json(&path)?.map_or(Ok(None), |json| read(&json).map_err(in_file(&path)))
    };
    let config = read_json(&folder.join(files::CONFIG))?.unwrap_or(Json::Null);
    let is_jev = config
        .get("model_type")
        .is_some_and(|own| own.as_str() == Ok("jev"));
    let beside = with(DECIDER[0], &|json| decider(folder, json))?;
    let beside = beside.map_or_else(
        || with(JUDGE[0], &|json| judge(folder, json)),
        |own| Ok(Some(own)),
    )?;
    let mut decision = match beside.filter(|_| !is_jev) {
        Some(decision) => decision,
        None if is_jev
            || [CONFIG, TEMPLATE]
                .iter()
                .any(|name| folder.join(name).exists()) =>
        {
            let path = folder.join(CONFIG);
            let json = read_json(&path)?.unwrap_or(Json::Object(Vec::new()));
            configured(folder, &json, read_text(&folder.join(TEMPLATE))?).map_err(in_file(&path))?
        }
        None => return Ok(None),
    };
    if is_jev {
        let head = saved_head(&config).map_err(in_file(&folder.join(files::CONFIG)))?;
        decision.format.head = Some(head);
    }
    decision.format.special_tokens = special_tokens.to_vec();
    Ok(Some(decision))
}

fn configured(folder: &Path, json: &Json, template: Option<String>) -> Result<Decision> {
    let true_first = json.optional(
        "noul_options",
        |order| match order.each(Json::as_str)?[..] {
            ["true", "false"] => Ok(true),
            ["false", "true"] => Ok(false),
            _ => Err(Error::input("it must be true and false, in either order")),
        },
    )?;
    let labels = json.optional("labels", |all| {
        by_type(all, |own| own.to("a list of labels"))
    })?;
    let temperatures = json.optional("temperature", |all| by_type(all, positive))?;
    let template = template.or(json
        .optional("chat_template", Json::as_str)?
        .map(str::to_owned));
    let mut format = Format {
        is_message: template.is_none(),
        template: template.unwrap_or_else(|| include_str!("usual.jinja").to_owned()),
        labels: labels.unwrap_or_default(),
        temperatures: temperatures.unwrap_or_default(),
        true_first: true_first.unwrap_or(true),
        ..Format::default()
    };
    format
        .labels
        .retain(|_, labels: &mut Vec<String>| !labels.is_empty());
    let adapter = json
        .optional("adapter", subfolder)?
        .map(|name| folder.join(name));
    Ok(Decision {
        format,
        head_file: None,
        adapter,
    })
}

/// `JevForDecision`, as transformers saves it.
fn saved_head(config: &Json) -> Result<Head> {
    let usual = || {
        TYPES
            .map(str::to_owned)
            .into_iter()
            .zip([0, 8, 2])
            .collect()
    };
    let given = config.optional("offsets", |all| by_type(all, |own| own.to("an index")))?;
    head(given.unwrap_or_else(usual), config)
}

fn head(first_outputs: BTreeMap<String, usize>, settings: &Json) -> Result<Head> {
    if let Some(kind) = TYPES
        .iter()
        .find(|&&kind| !first_outputs.contains_key(kind))
    {
        return Err(Error::input(format!(
            "the head has no outputs for a {kind}"
        )));
    }
    Ok(Head {
        first_outputs,
        soft_cap: settings.optional("softcap", positive)?,
        ..Head::default()
    })
}

/// pplx-decider and its kin: one output for each code.
fn decider(folder: &Path, json: &Json) -> Result<Option<Decision>> {
    let Some(codes) = json.optional("codes", |own| own.to::<Vec<String>>("a list of labels"))?
    else {
        return Ok(None);
    };
    if json.optional("attention_mode", Json::as_str)? == Some("noncausal_full_attention") {
        return Err(unsupported(
            "noncausal_full_attention",
            "use a causal decision model",
        ));
    }
    let (style, temperature) = (json.get("prompt"), json.required("temperature", positive)?);
    let style = match style.map_or(Ok("pplx"), Json::as_str)? {
        known @ ("pplx" | "d3") => Value::from(known),
        other => {
            return Err(unsupported(
                format_args!("the prompt {other:?}"),
                "use pplx or d3",
            ));
        }
    };
    let format = Format {
        template: format!(
            "{{% set style = {style} %}}{}",
            include_str!("decider.jinja")
        ),
        labels: TYPES.map(|kind| (kind.to_owned(), codes.clone())).into(),
        temperatures: TYPES.map(|kind| (kind.to_owned(), temperature)).into(),
        head: Some(head(
            TYPES.map(|kind| (kind.to_owned(), 0)).into(),
            &Json::Object(Vec::new()),
        )?),
        ..Format::default()
    };
    Ok(Some(Decision {
        format,
        head_file: Some(folder.join(DECIDER[1])),
        adapter: None,
    }))
}

/// JEV as it is published: a range of outputs for each type of question.
fn judge(folder: &Path, json: &Json) -> Result<Option<Decision>> {
    let (labels, ranges) = json.required("slots", |slots| {
        let all: Vec<String> = slots.required("verbalizers", |own| own.to("a list of labels"))?;
        let range = |own: &Json| {
            let [start, end] = own.to("a start and an end")?;
            let labels = all
                .get(start..end)
                .ok_or_else(|| own.expected("a range of the labels"));
            Ok((start, labels?.to_vec()))
        };
        let ranges = slots
            .required("ranges", |ranges| by_type(ranges, range))?
            .into_iter();
        Ok(ranges
            .map(|(kind, (start, own))| ((kind.clone(), own), (kind, start)))
            .unzip())
    })?;
    let path = folder.join(JUDGE[2]);
    let calibration = read_json(&path)?.ok_or_else(|| files::missing(&path))?;
    let temperatures = calibration.required("per_kind", |all| by_type(all, positive));
    let format = Format {
        template: include_str!("jev.jinja").to_owned(),
        labels,
        temperatures: temperatures.map_err(in_file(&path))?,
        head: Some(head(ranges, json)?),
        ..Format::default()
    };
    let adapter = judges_adapter(json)?.map(|name| folder.join(name));
    Ok(Some(Decision {
        format,
        head_file: Some(folder.join(JUDGE[1])),
        adapter,
    }))
}

/// Null says that it is merged into the weights.
fn judges_adapter(json: &Json) -> Result<Option<String>> {
    const KEY: &str = "adapter_subfolder";
    match json.as_object()?.iter().any(|(key, _)| key == KEY) {
        true => json.optional(KEY, subfolder),
        false => Ok(Some("adapter".to_owned())),
    }
}

fn subfolder(json: &Json) -> Result<String> {
    let name = Some(json.as_str()?).filter(|name| files::stays_inside(name));
    name.map(str::to_owned)
        .ok_or_else(|| Error::input("it must be within the model's folder"))
}

fn by_type<T>(json: &Json, read: impl Fn(&Json) -> Result<T>) -> Result<BTreeMap<String, T>> {
    let each = TYPES.into_iter().filter_map(|kind| {
        json.optional(kind, &read)
            .transpose()
            .map(|own| Ok((kind.to_owned(), own?)))
    });
    each.collect()
}
