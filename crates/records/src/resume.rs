//! A file of results, and `FILE.resume` beside it, which says what run the file belongs to.

use std::fs::File;
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use furcate_core::{ErrorDetail, Result};
use same_file::Handle;
use serde_json::{Value, json};

use crate::error::{At, bail, refusal};
use crate::source::Source;
use crate::whole_file::write_whole;

const VERSION: u64 = 1;

/// Gets the lines since the last result of an earlier run, and says whether they make a whole one.
pub type Earlier<'a> = &'a mut dyn FnMut(&[u8]) -> Result<bool>;

/// A file of results, locked and ready for the next one.
#[derive(Debug)]
pub struct Opened {
    /// The file.
    pub file: File,
    /// The version of furcate that started it, if that is another.
    pub started_by: Option<String>,
}

/// Refuses a place for results before the work that fills it.
pub fn check(path: &Path, source: Option<&Source>, may_exist: bool) -> Result<()> {
    let input =
        source.and_then(|source| source.file().map_or_else(Handle::stdin, Handle::from_path).ok());
    let name = path.display();
    if path.is_file() && input.is_some() && Handle::from_path(path).ok() == input {
        Err(refusal(format!("{name} is the input; give the output another name"), &["output"]))
    } else if path.is_file() && !may_exist {
        Err(refusal(
            format!("{name} exists; continue it, or overwrite it"),
            &["resume", "overwrite"],
        ))
    } else {
        Ok(())
    }
}

/// Starts the file anew or, given `earlier`, continues it. `run` has the `model` and the `settings`,
/// which a continued run must share with the first.
pub fn open(
    path: &Path,
    source: Option<&Source>,
    run: Value,
    earlier: Option<Earlier>,
) -> Result<Opened> {
    let unwritable = || format!("cannot write to {}", path.display());
    let run = described(run, source)?;
    let has_results = path.metadata().is_ok_and(|metadata| metadata.len() > 0);
    let Some(earlier) = earlier.filter(|_| has_results) else {
        let file = File::options().write(true).create(true).truncate(false).open(path);
        let mut file = file.at(unwritable)?;
        if path.is_file() {
            file.try_lock().or_else(|error| in_use(path, error))?;
            file.set_len(0).and_then(|()| file.rewind()).at(unwritable)?;
            let note = json!({"version": VERSION, "run": run});
            write_whole(&note_path(path), format!("{note:#}\n"))?;
        }
        return Ok(Opened { file, started_by: None });
    };

    let started_by = check_same_run(path, run)?;
    let mut file = File::options().read(true).write(true).open(path).at(unwritable)?;
    file.try_lock().or_else(|error| in_use(path, error))?;
    let whole = read_results(&file, path, earlier)?;
    file.set_len(whole).and_then(|()| file.seek(SeekFrom::Start(whole))).at(unwritable)?;
    Ok(Opened { file, started_by })
}

/// The journal of a file that is written whole, once its rows are done: their added cells, a line
/// each. It is continued as any file of results is, and removed when the file is complete.
pub fn journal_path(path: &Path) -> PathBuf {
    beside(path, ".rows")
}

/// Whether this run has completed the file that has a journal. One of another run is refused.
pub fn is_complete(path: &Path, source: &Source, run: Value) -> Result<bool> {
    let journal = journal_path(path);
    if !path.exists() || journal.exists() {
        return Ok(false);
    }
    check_same_run(&journal, described(run, Some(source))?).map(|_| true)
}

/// The version of furcate that started a file of results.
pub fn started_by(path: &Path) -> Option<String> {
    recorded_run(path)?["furcate"].as_str().map(str::to_owned)
}

/// A setting of the model that a file of results, or its journal, was started with.
pub fn model_setting(path: &Path, setting: &str) -> Option<String> {
    let run = recorded_run(&journal_path(path)).or_else(|| recorded_run(path))?;
    run["model"][setting].as_str().map(str::to_owned)
}

fn recorded_run(path: &Path) -> Option<Value> {
    let mut note: Value = serde_json::from_slice(&std::fs::read(note_path(path)).ok()?).ok()?;
    note.get_mut("run").map(Value::take)
}

fn described(mut run: Value, source: Option<&Source>) -> Result<Value> {
    run["input"] = source.map(Source::digest).transpose()?.flatten().into();
    run["encoding"] = source.map(|source| source.encoding.name()).into();
    run["furcate"] = env!("CARGO_PKG_VERSION").into();
    Ok(run)
}

/// Returns the length of the whole results. What is left over is one that the interruption tore.
fn read_results(file: &File, path: &Path, earlier: Earlier) -> Result<u64> {
    let (mut reader, mut lines, mut whole) = (BufReader::new(file), Vec::new(), 0);
    for number in 1.. {
        let read = reader.read_until(b'\n', &mut lines);
        if read.at(|| format!("cannot read {}", path.display()))? == 0 || !lines.ends_with(b"\n") {
            break;
        }
        let is_whole = earlier(&lines).map_err(|error| {
            let place = format!("{}, line {number}, is damaged; overwrite it", path.display());
            error.at(place).with_detail(ErrorDetail::Settings(&["overwrite"]))
        })?;
        if is_whole {
            whole += std::mem::take(&mut lines).len() as u64;
        }
    }
    Ok(whole)
}

fn in_use(path: &Path, error: std::fs::TryLockError) -> Result<()> {
    match error {
        std::fs::TryLockError::WouldBlock => {
            bail!("another run is writing to {}; let it end first", path.display())
        }
        // This file system has no locks.
        std::fs::TryLockError::Error(_) => Ok(()),
    }
}

/// Returns the version of furcate that started the run, if that is another.
fn check_same_run(path: &Path, mut run: Value) -> Result<Option<String>> {
    let refuse = |cause: &str| {
        let remedy = "overwrite it, or name another file";
        Err(refusal(format!("cannot resume {}: {cause}; {remedy}", path.display()), &["overwrite"]))
    };
    let bytes = std::fs::read(note_path(path)).unwrap_or_default();
    let Ok(note) = serde_json::from_slice::<Value>(&bytes) else {
        return refuse(&format!("{} is missing or damaged", note_path(path).display()));
    };
    if note["version"] != VERSION {
        return refuse("a newer furcate wrote it");
    }
    let first = &note["run"];
    let other_version = first["furcate"].as_str().filter(|&version| run["furcate"] != version);
    // An earlier version could not record the settings that came after it.
    if let Some(model) = run["model"].as_object_mut().filter(|_| other_version.is_some()) {
        model.retain(|setting, _| first["model"].get(setting).is_some());
    }
    let parts = [
        ("input", "input has"),
        ("encoding", "encoding has"),
        ("model", "model has"),
        ("settings", "settings have"),
    ];
    let is_recorded = |key: &str| key != "encoding" || first.get(key).is_some();
    match parts.into_iter().find(|(key, _)| is_recorded(key) && first[key] != run[key]) {
        Some((_, part)) => refuse(&format!("the {part} changed since it was started")),
        None => Ok(other_version.map(str::to_owned)),
    }
}

fn note_path(path: &Path) -> PathBuf {
    beside(path, ".resume")
}

fn beside(path: &Path, ending: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(ending);
    name.into()
}

/// The name, size and time of each of a model's files. Hashing them would take too long.
pub fn stamps(place: &Path) -> Vec<String> {
    let endings =
        [".safetensors", ".jinja", "config.json", "tokenizer.json", "index.json", "decision.json"];
    let within = std::fs::read_dir(place).into_iter().flatten().flatten().map(|entry| entry.path());
    let files = within.chain(place.is_file().then(|| place.to_owned())).filter_map(|path| {
        let (name, metadata) = (path.file_name()?.to_str()?, path.metadata().ok()?);
        let changed =
            metadata.modified().ok()?.duration_since(std::time::UNIX_EPOCH).ok()?.as_nanos();
        (path == place || endings.iter().any(|ending| name.ends_with(ending)))
            .then(|| format!("{name} {} {changed}", metadata.len()))
    });
    let mut files: Vec<String> = files.collect();
    files.sort();
    files
}
