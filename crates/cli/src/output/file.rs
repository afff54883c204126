//! `--out FILE`, and `FILE.resume` beside it, which says what run the file belongs to.

use std::fs::File;
use std::io::{BufRead, BufReader, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use same_file::Handle;
use serde_json::{Value, json};

use super::Earlier;
use crate::input::Source;
use crate::{BadUsage, terminal};

const VERSION: u64 = 1;

pub fn check(path: &Path, source: Option<&Source>, resume: bool, force: bool) -> Result<()> {
    let input =
        source.and_then(|source| source.file().map_or_else(Handle::stdin, Handle::from_path).ok());
    let name = path.display();
    if path.is_file() && input.is_some() && Handle::from_path(path).ok() == input {
        bail!("{name} is the input; give --out another name");
    } else if resume && source.and_then(Source::file).is_none() {
        bail!(BadUsage(
            "--resume needs the input as a file, to check that it has not changed".into()
        ));
    } else if path.is_file() && !resume && !force {
        bail!("{name} exists; continue it with --resume, or overwrite it with --force");
    }
    Ok(())
}

pub fn open(
    path: &Path,
    source: Option<&Source>,
    mut job: Value,
    earlier: Option<Earlier>,
) -> Result<File> {
    let unwritable = || format!("cannot write to {}", path.display());
    job["input"] = source.map(Source::digest).transpose()?.flatten().into();
    job["furcate"] = env!("CARGO_PKG_VERSION").into();
    let has_results = path.metadata().is_ok_and(|metadata| metadata.len() > 0);
    let Some(earlier) = earlier.filter(|_| has_results) else {
        let mut file = File::options()
            .write(true)
            .create(true)
            .truncate(false)
            .open(path)
            .with_context(unwritable)?;
        if path.is_file() {
            file.try_lock().or_else(|error| in_use(path, error))?;
            file.set_len(0).and_then(|()| file.rewind()).with_context(unwritable)?;
            write_whole(
                &note_path(path),
                format!("{:#}\n", json!({"version": VERSION, "run": job})),
            )?;
        }
        return Ok(file);
    };

    check_same_run(path, &job)?;
    let mut file = File::options().read(true).write(true).open(path).with_context(unwritable)?;
    file.try_lock().or_else(|error| in_use(path, error))?;
    let (mut reader, mut line, mut whole) = (BufReader::new(&file), Vec::new(), 0);
    for number in 1.. {
        let read = reader
            .read_until(b'\n', &mut line)
            .with_context(|| format!("cannot read {}", path.display()))?;
        // What is left over is the record that the interruption tore.
        if read == 0 || !line.ends_with(b"\n") {
            break;
        }
        if earlier(&line).with_context(|| {
            format!("{}, line {number}, is damaged; start again with --force", path.display())
        })? {
            whole += std::mem::take(&mut line).len() as u64;
        }
    }
    file.set_len(whole)
        .and_then(|()| file.seek(SeekFrom::Start(whole)))
        .with_context(unwritable)?;
    Ok(file)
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

fn check_same_run(path: &Path, job: &Value) -> Result<()> {
    let refusal = |cause: String| {
        format!("cannot resume {}: {cause}; use --force or another file", path.display())
    };
    let note = std::fs::read(note_path(path))
        .ok()
        .and_then(|bytes| serde_json::from_slice::<Value>(&bytes).ok());
    let note = note
        .with_context(|| refusal(format!("{} is missing or damaged", note_path(path).display())))?;
    if note["version"] != VERSION {
        bail!(refusal("a newer furcate wrote it".into()));
    }
    let (mut job, run) = (job.clone(), &note["run"]);
    let other_version = run["furcate"].as_str().filter(|&version| job["furcate"] != version);
    // An earlier version could not record the settings that came after it.
    if let Some(model) = job["model"].as_object_mut().filter(|_| other_version.is_some()) {
        model.retain(|setting, _| run["model"].get(setting).is_some());
    }
    let parts = [("input", "input has"), ("model", "model has"), ("settings", "settings have")];
    if let Some((_, part)) = parts.into_iter().find(|(key, _)| run[key] != job[key]) {
        bail!(refusal(format!("the {part} changed since it was started")));
    }
    if let Some(version) = other_version {
        terminal::note(format_args!(
            "warning: furcate {version} started {}, so the bits of the results that follow may differ from what it would give",
            path.display()
        ));
    }
    Ok(())
}

fn note_path(path: &Path) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(".resume");
    name.into()
}

/// Refuses a place for [`write_whole`] before the work that fills it.
pub fn check_new_file(path: &Path, inputs: &[PathBuf], overwrite: bool) -> Result<()> {
    if inputs.iter().any(|input| same_file::is_same_file(input, path).unwrap_or(false)) {
        bail!("{} is an input; give --out another name", path.display());
    } else if path.is_file() && !overwrite {
        bail!("{} exists; overwrite it with --force", path.display());
    } else if path.is_dir()
        || path.parent().is_some_and(|folder| folder != Path::new("") && !folder.is_dir())
    {
        bail!("cannot write to {}; name a file in a folder that exists", path.display());
    }
    Ok(())
}

/// Replaces a file in one step, so that an interruption leaves the old one or the new.
pub fn write_whole(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    let write = || -> std::io::Result<()> {
        // Renaming would replace a device or a link itself.
        if path.symlink_metadata().is_ok_and(|metadata| !metadata.is_file()) {
            return std::fs::write(path, &content);
        }
        let folder =
            path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let mut file = tempfile::Builder::new().make_in(folder, |path| File::create_new(path))?;
        file.write_all(content.as_ref())?;
        file.persist(path).map(drop).map_err(|error| error.error)
    };
    write().with_context(|| format!("cannot write to {}", path.display()))
}
