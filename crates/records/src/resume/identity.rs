//! What a resumed run must share with the one that started its file.

use std::path::Path;
use std::time::UNIX_EPOCH;

use furcate_core::Result;
use serde_json::{Value, json};

use super::note::{Note, cannot_resume};
use crate::source::Source;

/// Everything about a model that can change a result, as JSON objects.
#[derive(Clone, Debug)]
pub struct ModelIdentity {
    /// With digests of its files, so that a copy is the same model.
    pub by_content: Value,
    /// As version 1 of the note has it: with its name, and [`file_stamps`].
    pub by_file_times: Value,
}

/// A run's input, model and settings.
#[derive(Clone, Debug)]
pub struct RunIdentity {
    described: Value,
    model_by_file_times: Value,
}

impl RunIdentity {
    /// Reads `source` once, for its digest.
    pub fn new(source: Option<&Source>, model: ModelIdentity, settings: Value) -> Result<Self> {
        let described = json!({
            "model": model.by_content,
            "settings": settings,
            "input": source.map(Source::digest).transpose()?.flatten(),
            "encoding": source.map(|source| source.encoding.name()),
            "furcate": env!("CARGO_PKG_VERSION"),
            "follows_extension": true,
        });
        Ok(Self {
            described,
            model_by_file_times: model.by_file_times,
        })
    }

    pub(super) fn new_note(&self) -> Note {
        Note {
            run: self.described.clone(),
            ..Note::default()
        }
    }

    /// Brings the note of an earlier run, which has passed the check, up to today's version.
    pub(super) fn upgrade(&self, note: &mut Note) {
        note.run["model"] = self.described["model"].clone();
    }

    /// The version of furcate that started the run of `note`, if that is another.
    pub(super) fn other_version(&self, note: &Note) -> Option<String> {
        let version = note.run["furcate"].as_str()?;
        (self.described["furcate"] != version).then(|| version.to_owned())
    }

    /// Refuses to continue `results` if its note is that of another run.
    pub(super) fn check_same(&self, note: &Note, results: &Path) -> Result<()> {
        // An earlier version could not record what came after it.
        let differs = |key: &str| {
            note.run
                .get(key)
                .is_some_and(|then| *then != self.described[key])
        };
        let cause = if differs("input") {
            "the input has changed since it was started".to_owned()
        } else if differs("encoding") {
            "the encoding has changed since it was started".to_owned()
        } else if let Some(change) = self.model_change(note) {
            format!("the model has changed since it was started ({change})")
        } else if note.run["settings"] != self.described["settings"] {
            "the settings have changed since it was started".to_owned()
        } else {
            return Ok(());
        };
        Err(cannot_resume(results, &cause))
    }

    fn model_change(&self, note: &Note) -> Option<String> {
        let now = if note.version == 1 {
            &self.model_by_file_times
        } else {
            &self.described["model"]
        };
        let mut recorded = note.run["model"].as_object()?.iter();
        let (setting, then) = recorded.find(|(setting, then)| now[setting] != **then)?;
        Some(match setting.as_str() {
            "files" => "its files differ".to_owned(),
            "adapter" => "the adapter differs".to_owned(),
            "chat_template" => "the chat template differs".to_owned(),
            _ => format!("{setting} was {then}, and is {}", now[setting]),
        })
    }
}

/// The name, size and time of each of a model's files.
pub fn file_stamps(place: &Path) -> Vec<String> {
    const ENDINGS: [&str; 6] = [
        ".safetensors",
        ".jinja",
        "config.json",
        "tokenizer.json",
        "index.json",
        "decision.json",
    ];
    let stamp = |path: &Path| {
        let name = path.file_name()?.to_str()?;
        let metadata = path.metadata().ok()?;
        let changed = metadata
            .modified()
            .ok()?
            .duration_since(UNIX_EPOCH)
            .ok()?
            .as_nanos();
        let counts = path == place || ENDINGS.iter().any(|ending| name.ends_with(ending));
        counts.then(|| format!("{name} {} {changed}", metadata.len()))
    };
    let Ok(entries) = std::fs::read_dir(place) else {
        return stamp(place).into_iter().collect();
    };
    let mut stamps: Vec<String> = entries
        .flatten()
        .filter_map(|entry| stamp(&entry.path()))
        .collect();
    stamps.sort();
    stamps
}
