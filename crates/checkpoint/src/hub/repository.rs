use std::path::{Path, PathBuf};

use furcate_core::{Error, Result};

use super::cache::Cache;
use super::client::Client;
use super::environment::{failed, is_plain_name, offline_variable};
use crate::files;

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
        (names.all(is_plain_name) && file.is_none_or(files::is_gguf)).then_some(Self {
            id,
            revision,
            file,
        })
    }

    /// The file, or the folder of a complete snapshot, and its commit.
    pub fn fetch(
        &self,
        check_config: &dyn Fn(&Path) -> Result<()>,
        progress: &dyn Fn(&str, u64, u64),
    ) -> Result<(PathBuf, String)> {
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
            cache.add(&commit, name, &file.etag, |sink| client.download(&file, sink, progress))?;
            Ok(true)
        };
        let require = |name: &str| if get(name)? { Ok(()) } else { Err(self.lacks(name)) };

        require(first)?;
        if self.file.is_none() {
            check_config(&snapshot)?;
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
