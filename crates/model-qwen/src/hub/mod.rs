//! Fetches checkpoints from Hugging Face into the cache that Python's `huggingface_hub` keeps.
//!
//! `hf-hub` is not used: its 0.x ignores the system's certificates and leaves partial files, and
//! its 1.0 ignores offline mode.

mod cache;
mod client;

use std::path::PathBuf;

use furcate_core::{Error, ErrorKind, Result};

use self::cache::Cache;
use self::client::Client;
use crate::config::Config;
use crate::{LoadOptions, files};

const OPTIONAL: [&str; 4] =
    [files::TOKENIZER_CONFIG, files::GENERATION_CONFIG, files::CHAT_TEMPLATE, files::INDEX];

pub(crate) struct Repository<'a> {
    id: &'a str,
    revision: &'a str,
    /// The one file that is wanted, if it is a GGUF.
    file: Option<&'a str>,
}

impl<'a> Repository<'a> {
    /// Reads `owner/name`, with an optional `@revision` and `:file.gguf` in either order.
    pub fn parse(model: &'a str) -> Option<Self> {
        let part =
            |mark: char| model.split_once(mark).and_then(|(_, rest)| rest.split([':', '@']).next());
        let (id, revision, file) =
            (model.split([':', '@']).next()?, part('@').unwrap_or("main"), part(':'));
        let (owner, name) = id.split_once('/')?;
        let mut names = [owner, name]
            .into_iter()
            .chain(revision.split('/'))
            .chain(file.into_iter().flat_map(|file| file.split('/')));
        (names.all(is_plain_name) && file.is_none_or(crate::gguf::is_gguf)).then_some(Self {
            id,
            revision,
            file,
        })
    }

    /// The file, or the folder of a complete snapshot, and its commit.
    pub fn fetch(&self, options: &LoadOptions) -> Result<(PathBuf, String)> {
        let (cache, first) = (Cache::of(self.id)?, self.file.unwrap_or(files::CONFIG));
        let place = |commit: &str| {
            self.file.iter().fold(cache.snapshot(commit), |folder, file| folder.join(file))
        };
        let cached = cache.commit(self.revision).filter(|commit| {
            if self.file.is_some() { place(commit).exists() } else { is_complete(&cache, commit) }
        });
        let cached = cached.map(|commit| (place(&commit), commit));
        if let Some(variable) = offline_variable() {
            return cached.ok_or_else(|| {
                failed(format!(
                    "{} is not in the cache at {}, and {variable} forbids downloading it; \
                     unset that, or name a folder",
                    self.id,
                    cache.folder().display()
                ))
            });
        }

        let client = Client::new(self.id);
        let commit = match client.find(self.revision, first) {
            Ok(Some(file)) => file.commit,
            Ok(None) => return cached.ok_or_else(|| self.lacks(first)),
            // As in Python, what is cached serves when the hub does not.
            Err(error) => return cached.ok_or(error),
        };
        let snapshot = cache.snapshot(&commit);
        let get = |name: &str| -> Result<bool> {
            if snapshot.join(name).exists() || cache.is_known_absent(&commit, name) {
                return Ok(snapshot.join(name).exists());
            }
            let Some(file) = client.find(&commit, name)? else {
                cache.mark_absent(&commit, name);
                return Ok(false);
            };
            cache.add(&commit, name, &file.etag, |sink| client.download(&file, sink, options))?;
            Ok(true)
        };
        let require = |name: &str| if get(name)? { Ok(()) } else { Err(self.lacks(name)) };

        require(first)?;
        if self.file.is_none() {
            Config::read(&snapshot)?;
            require(files::TOKENIZER)?;
            // The weights come last, so that a snapshot that has them has everything.
            OPTIONAL.into_iter().try_for_each(|name| get(name).map(drop))?;
            files::weight_files(&snapshot)?.iter().try_for_each(|name| require(name))?;
        }
        cache.set_commit(self.revision, &commit)?;
        Ok((place(&commit), commit))
    }

    fn lacks(&self, file: &str) -> Error {
        failed(format!(
            "Hugging Face has no {file} for {}@{}; check the id and the revision, \
             and for a GGUF add :file.gguf",
            self.id, self.revision
        ))
    }
}

fn is_complete(cache: &Cache, commit: &str) -> bool {
    let snapshot = cache.snapshot(commit);
    let has = |name: &str| snapshot.join(name).exists();
    let has_weights =
        files::weight_files(&snapshot).is_ok_and(|names| names.iter().all(|name| has(name)));
    has(files::CONFIG) && has(files::TOKENIZER) && has_weights
}

fn offline_variable() -> Option<&'static str> {
    let is_on = |value: String| ["1", "ON", "YES", "TRUE"].contains(&value.to_uppercase().as_str());
    ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"]
        .into_iter()
        .find(|name| variable(name).is_some_and(is_on))
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// Whether `name` is safe as one part of a path or a URL.
fn is_plain_name(name: &str) -> bool {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    !name.is_empty() && !name.starts_with('.') && name.chars().all(allowed)
}

fn failed(message: String) -> Error {
    Error::new(ErrorKind::Download, message)
}
