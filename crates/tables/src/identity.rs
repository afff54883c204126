//! Describes a run, so that only the same run continues its file.
//!
//! The JSON that is built here is stored in `FILE.resume`, so its keys cannot change.

use furcate_core::Result;
use furcate_engine::{Checkpoint, Engine};
use furcate_records::Source;
use furcate_records::resume::{ModelIdentity, RunIdentity, file_stamps};
use serde_json::{Value, json};

/// `settings` are those of the kind of run that can change a result.
pub(crate) fn run_identity(
    engine: &Engine,
    source: Option<&Source>,
    mut settings: Value,
) -> Result<RunIdentity> {
    if let Some(column) = source.and_then(Source::image_column) {
        settings = json!([settings, column, engine.checkpoint().image_settings_id()]);
    }
    let model = ModelIdentity {
        by_content: model_by_content(engine.checkpoint())?,
        by_file_times: model_by_file_times(engine.checkpoint()),
    };
    RunIdentity::new(source, model, settings)
}

fn arithmetic(checkpoint: &Checkpoint) -> Value {
    json!({
        "device": checkpoint.device().to_string(),
        "quantize": checkpoint.quantize().map(|form| form.to_string()),
        "precision": checkpoint.precision().to_string(),
        "kv": checkpoint.key_values().to_string(),
    })
}

fn model_by_content(checkpoint: &Checkpoint) -> Result<Value> {
    let digests = checkpoint.digests()?;
    let mut model = arithmetic(checkpoint);
    model["files"] = json!(digests.files);
    model["adapter"] = json!(digests.adapter);
    model["chat_template"] = json!(digests.chat_template);
    // Stages on the CPU alone give the bits of one.
    let layout = checkpoint.stage_layout();
    let has_other_device =
        |layout: &String| layout.split(',').any(|stage| !stage.starts_with("cpu"));
    if let Some(layout) = layout.filter(has_other_device) {
        model["stages"] = json!(layout);
    }
    if checkpoint.has_experts_on_cpu() {
        model["experts_device"] = json!("cpu");
    }
    if let Some(tokens) = checkpoint.max_image_tokens() {
        model["max_image_tokens"] = json!(tokens);
    }
    Ok(model)
}

/// The model as version 1 of the note describes it.
fn model_by_file_times(checkpoint: &Checkpoint) -> Value {
    // A downloaded model is known by its revision instead.
    let is_local = checkpoint.revision().is_none();
    let local_path = checkpoint.path().filter(|_| is_local);
    let mut stamps: Option<Vec<String>> = None;
    for path in local_path
        .into_iter()
        .chain(checkpoint.chat_template_path())
    {
        stamps.get_or_insert_default().extend(file_stamps(path));
    }

    let mut model = arithmetic(checkpoint);
    model["name"] = json!(checkpoint.name());
    model["revision"] = json!(checkpoint.revision());
    model["files"] = json!(stamps);
    model["adapter"] = json!(checkpoint.adapter_path().map(file_stamps));
    // Such a note says whether its matmuls were inexact. Today they never are.
    model["fast_matmul"] = json!(false);
    model
}
