//! Decides which of a repository's files a model, an adapter or an MTP head needs, and gets them.

use std::path::{Path, PathBuf};

use furcate_core::{Error, Result};

use super::cache::{Cache, DEFAULT_REVISION, files_below};
use super::client::Client;
use super::environment::offline_variable;
use super::error::download_error;
use super::gguf_tags;
use super::name_parts::NameParts;
use super::remote_file::{RemoteFile, is_plain_name};
use super::snapshot::Snapshot;
use crate::location::{Checks, Located, Progress};
use crate::{adapter, decision, files, gguf, retrieval};

pub(crate) struct Repository<'a> {
    id: &'a str,
    revision: &'a str,
    /// What follows the colon: a file, an adapter's subfolder, or a tag that picks a GGUF file.
    selector: Option<&'a str>,
}

/// How to get one kind of thing from a repository. Paths are relative to the snapshot, so the empty
/// path is the snapshot itself.
struct Steps<'a> {
    /// Finds the thing in a snapshot's folder, if all of it is there.
    find_cached: &'a dyn Fn(&Path) -> Option<PathBuf>,
    /// Names one of its files. The lookup of that file tells which commit the revision stands for.
    first_file: &'a dyn Fn(&Client) -> Result<String>,
    /// Downloads what the snapshot lacks, given the name of that first file.
    download: &'a dyn Fn(&Snapshot, &str) -> Result<PathBuf>,
}

impl<'a> Repository<'a> {
    /// Reads `owner/name`, with an optional `@revision` and `:selector` in either order.
    pub fn parse(model: &'a str) -> Option<Self> {
        let NameParts {
            id,
            revision,
            selector,
        } = NameParts::of(model);
        let revision = revision.unwrap_or(DEFAULT_REVISION);

        let (owner, name) = id.split_once('/')?;
        let is_plain_path = |path: &str| path.split('/').all(is_plain_name);
        let is_valid = is_plain_name(owner)
            && is_plain_name(name)
            && is_plain_path(revision)
            && selector.is_none_or(is_plain_path);
        is_valid.then_some(Self {
            id,
            revision,
            selector,
        })
    }

    /// A model's GGUF file, or the folder of its complete snapshot.
    pub fn fetch_model(&self, checks: &Checks, progress: Progress) -> Result<Located> {
        if let Some(selector) = self.selector {
            return self.fetch_gguf(selector, checks, progress);
        }
        let steps = Steps {
            find_cached: &|folder| has_whole_model(folder).then(PathBuf::new),
            first_file: &|_| Ok(files::CONFIG.to_owned()),
            download: &|snapshot, _| {
                self.download_safetensors_model(snapshot, checks)?;
                Ok(PathBuf::new())
            },
        };
        self.fetch(steps, progress)
    }

    fn fetch_gguf(&self, selector: &str, checks: &Checks, progress: Progress) -> Result<Located> {
        let named_file = files::is_gguf(selector).then(|| gguf::part_names(selector).remove(0));
        let steps = Steps {
            find_cached: &|folder| {
                let name = match &named_file {
                    Some(name) => name.clone(),
                    None => gguf_tags::pick(&files_below(folder), selector)?.clone(),
                };
                has_files(folder, gguf::part_names(&name)).then(|| name.into())
            },
            first_file: &|client| {
                if let Some(name) = &named_file {
                    return Ok(name.clone());
                }
                let names = client.list_files(self.revision)?;
                let picked = gguf_tags::pick(&names, selector).cloned();
                picked.ok_or_else(|| self.no_such_file(client, selector))
            },
            download: &|snapshot, name| {
                let check = |folder: &Path| (checks.headers)(&folder.join(name));
                self.download_weights(snapshot, &gguf::part_names(name), &check)?;
                self.download_mmproj(snapshot)?;
                Ok(name.into())
            },
        };
        self.fetch(steps, progress)
    }

    /// Gets the vision tower of a GGUF model, if the repository has one.
    fn download_mmproj(&self, snapshot: &Snapshot) -> Result<()> {
        let best_of = |names: Vec<String>| {
            let towers = names.into_iter().filter(|name| gguf::is_mmproj(name));
            towers.min_by_key(|name| gguf::mmproj_rank(name))
        };
        if best_of(files_below(&snapshot.folder())).is_some() {
            return Ok(());
        }
        // A mirror may serve files and no lists, and the model then still reads text.
        let names = snapshot.client.list_files(snapshot.commit);
        match best_of(names.unwrap_or_default()) {
            Some(name) => self.download_required(snapshot, &name),
            None => Ok(()),
        }
    }

    /// An adapter's folder.
    pub fn fetch_adapter(&self, progress: Progress) -> Result<PathBuf> {
        let subfolder = PathBuf::from(self.selector.unwrap_or_default());
        let in_subfolder = |name: &str| match self.selector {
            Some(subfolder) => format!("{subfolder}/{name}"),
            None => name.to_owned(),
        };
        let config = in_subfolder(adapter::CONFIG);
        let weights = in_subfolder(adapter::WEIGHTS);
        let steps = Steps {
            find_cached: &|folder| {
                has_files(folder, [&config, &weights]).then(|| subfolder.clone())
            },
            first_file: &|_| Ok(config.clone()),
            download: &|snapshot, _| {
                self.download_required(snapshot, &config)?;
                self.download_required(snapshot, &weights)?;
                Ok(subfolder.clone())
            },
        };
        Ok(self.fetch(steps, progress)?.path)
    }

    /// An MTP head's file.
    pub fn fetch_mtp_head(&self, progress: Progress) -> Result<PathBuf> {
        let steps = Steps {
            find_cached: &|folder| {
                let name = self.mtp_head_file(files_below(folder))?;
                folder.join(&name).exists().then(|| name.into())
            },
            first_file: &|client| {
                let names = client.list_files(self.revision)?;
                self.mtp_head_file(names).ok_or_else(|| {
                    download_error(format!(
                        "{} has no single safetensors file; add :FILE.safetensors",
                        self.id
                    ))
                })
            },
            download: &|snapshot, name| {
                self.download_required(snapshot, name)?;
                Ok(name.into())
            },
        };
        Ok(self.fetch(steps, progress)?.path)
    }

    /// The file that the user named, or else the only safetensors file among `names`.
    fn mtp_head_file(&self, mut names: Vec<String>) -> Option<String> {
        if let Some(name) = self.selector {
            return Some(name.to_owned());
        }
        names.retain(|name| name.ends_with(".safetensors"));
        if names.len() == 1 { names.pop() } else { None }
    }

    fn fetch(&self, steps: Steps, progress: Progress) -> Result<Located> {
        let cache = Cache::of_repository(self.id)?;
        let located = |commit: String, relative: PathBuf| {
            // `join` would end the path with a slash if `relative` is empty.
            let mut path = cache.snapshot_folder(&commit);
            path.extend(&relative);
            Located {
                path,
                revision: Some(commit),
            }
        };
        let cached = cache.commit(self.revision).and_then(|commit| {
            let relative = (steps.find_cached)(&cache.snapshot_folder(&commit))?;
            Some(located(commit, relative))
        });
        if let Some(variable) = offline_variable() {
            return cached.ok_or_else(|| {
                download_error(format!(
                    "{} is not in the cache at {}, and {variable} forbids downloading it; \
                     unset that, or name a folder",
                    self.id,
                    cache.folder().display()
                ))
            });
        }

        let mut client = Client::new(self.id);
        client.retries_lookups = cached.is_none();
        let first_file = match self.look_up_first_file(&client, &steps) {
            Ok(file) => file,
            // As in Python, the cache serves when the hub does not.
            Err(error) => return cached.ok_or(error),
        };
        client.retries_lookups = true;
        let snapshot = Snapshot {
            repository_id: self.id,
            cache: &cache,
            client: &client,
            commit: &first_file.commit,
            progress,
        };
        let relative = (steps.download)(&snapshot, &first_file.name)?;
        cache.set_commit(self.revision, &first_file.commit)?;
        Ok(located(first_file.commit, relative))
    }

    fn look_up_first_file(&self, client: &Client, steps: &Steps) -> Result<RemoteFile> {
        let name = (steps.first_file)(client)?;
        let file = client.look_up(self.revision, &name)?.into_file();
        file.ok_or_else(|| self.no_such_file(client, &name))
    }

    fn download_safetensors_model(&self, snapshot: &Snapshot, checks: &Checks) -> Result<()> {
        self.download_required(snapshot, files::CONFIG)?;
        let is_single_file =
            snapshot.has(files::WEIGHTS) || snapshot.look_up(files::WEIGHTS)?.is_some();
        let has_weights = is_single_file || snapshot.download_if_exists(files::INDEX)?;
        // This comes before the config's check: a repository of GGUF files may have a config too,
        // which says nothing about them.
        if !has_weights {
            return Err(self.no_such_file(snapshot.client, files::WEIGHTS));
        }
        let folder = snapshot.folder();
        (checks.config)(&folder)?;
        self.download_required(snapshot, files::TOKENIZER)?;
        for name in files::OPTIONAL.iter().chain(&decision::SETTINGS_FILES) {
            snapshot.download_if_exists(name)?;
        }
        for name in decision::companion_files(&folder)? {
            self.download_required(snapshot, &name)?;
        }
        let config = files::read_json_or_empty(&folder.join(files::CONFIG))?;
        if config.get("vision_config").is_some() {
            snapshot.download_if_exists(files::IMAGE_SETTINGS)?;
            snapshot.download_if_exists(files::PROCESSOR_SETTINGS)?;
        }
        snapshot.download_if_exists(retrieval::MODULES)?;
        for name in retrieval::companion_files(&folder) {
            snapshot.download_if_exists(&name)?;
        }
        // The weights come last, so that a snapshot that has them has everything.
        let weight_files = if is_single_file {
            vec![files::WEIGHTS.to_owned()]
        } else {
            files::weight_files(&folder)?.into_iter().collect()
        };
        self.download_weights(snapshot, &weight_files, checks.headers)
    }

    /// Downloads the files' headers, and the rest only if `check` accepts those.
    fn download_weights(
        &self,
        snapshot: &Snapshot,
        names: &[String],
        check: &dyn Fn(&Path) -> Result<()>,
    ) -> Result<()> {
        if names.iter().all(|name| snapshot.has(name)) {
            return Ok(());
        }
        let mut weights = Vec::new();
        for name in names {
            let file = snapshot.look_up(name)?;
            weights.push(file.ok_or_else(|| self.no_such_file(snapshot.client, name))?);
        }
        snapshot.check_headers(&weights, check)?;
        for file in &weights {
            if !snapshot.has(&file.name) {
                snapshot.download(file)?;
            }
        }
        Ok(())
    }

    fn download_required(&self, snapshot: &Snapshot, name: &str) -> Result<()> {
        let exists = snapshot.download_if_exists(name)?;
        if !exists {
            return Err(self.no_such_file(snapshot.client, name));
        }
        Ok(())
    }

    /// The error for a file that the repository lacks. The remedy depends on what it has instead.
    fn no_such_file(&self, client: &Client, file: &str) -> Error {
        let Self { id, revision, .. } = self;
        let names = client.list_files(revision).unwrap_or_default();
        let tags = gguf_tags::tags(&names);
        let remedy = if !tags.is_empty() {
            format!("write {id}:TYPE, with one of {}", tags.join(", "))
        } else if names.iter().any(|name| name.ends_with(".bin")) {
            "use a copy that is saved as safetensors".to_owned()
        } else {
            "check the id and the revision".to_owned()
        };
        download_error(format!(
            "Hugging Face has no {file} for {id}@{revision}; {remedy}"
        ))
    }
}

fn has_whole_model(folder: &Path) -> bool {
    has_files(folder, [files::CONFIG, files::TOKENIZER])
        && files::weight_files(folder).is_ok_and(|names| has_files(folder, names))
}

fn has_files(folder: &Path, names: impl IntoIterator<Item: AsRef<Path>>) -> bool {
    names.into_iter().all(|name| folder.join(name).exists())
}
