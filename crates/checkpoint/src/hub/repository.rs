use std::path::{Path, PathBuf};

use furcate_core::{Error, Result};

use super::cache::{Cache, files_below};
use super::choice;
use super::client::Client;
use super::environment::{failed, is_plain_name, offline_variable};
use super::snapshot::Snapshot;
use crate::{Cached, Checks, Located, Part, Progress, adapter, decision, files, gguf};

const ADAPTER: [&str; 2] = [adapter::CONFIG, adapter::WEIGHTS];

pub(crate) struct Repository<'a> {
    id: &'a str,
    revision: &'a str,
    /// The one file that is wanted, or a tag that picks a GGUF.
    choice: Option<&'a str>,
}

impl<'a> Repository<'a> {
    /// Reads `owner/name`, with an optional `@revision` and `:choice` in either order.
    pub fn parse(model: &'a str) -> Option<Self> {
        let part = |mark: char| {
            model
                .split_once(mark)
                .and_then(|(_, rest)| rest.split([':', '@']).next())
        };
        let (id, revision, choice) = (
            model.split([':', '@']).next()?,
            part('@').unwrap_or("main"),
            part(':'),
        );
        let (owner, name) = id.split_once('/')?;
        let mut names = [owner, name]
            .into_iter()
            .chain(revision.split('/'))
            .chain(choice.into_iter().flat_map(|file| file.split('/')));
        names.all(is_plain_name).then_some(Self {
            id,
            revision,
            choice,
        })
    }

    /// A model's GGUF file, or the folder of its complete snapshot.
    pub fn model(&self, checks: &Checks, progress: Progress) -> Result<Located> {
        let Some(wanted) = self.choice else {
            let is_there = |folder: &Path| is_complete(folder).then(PathBuf::new);
            let complete = |snapshot: &Snapshot, _: &str| {
                self.folder(snapshot, checks).map(|()| PathBuf::new())
            };
            return self.fetch(
                is_there,
                |_| Ok(files::CONFIG.to_owned()),
                complete,
                progress,
            );
        };
        let named = files::is_gguf(wanted).then(|| gguf::parts(wanted).remove(0));
        let pick = |names: &[String]| {
            named
                .clone()
                .or_else(|| choice::pick(names, wanted).cloned())
        };
        let is_there = |folder: &Path| {
            let name = pick(&files_below(folder))?;
            gguf::parts(&name)
                .iter()
                .all(|part| folder.join(part).exists())
                .then(|| name.into())
        };
        let first = |client: &Client| {
            let names = if named.is_some() {
                Vec::new()
            } else {
                client.list(self.revision)?.unwrap_or_default()
            };
            pick(&names).ok_or_else(|| self.lacks(client, wanted))
        };
        let complete = |snapshot: &Snapshot, name: &str| {
            let check = |folder: &Path| (checks.headers)(&folder.join(name));
            self.weights(snapshot, gguf::parts(name), &check)
                .map(|()| name.into())
        };
        self.fetch(is_there, first, complete, progress)
    }

    /// An adapter's folder, or a head's file.
    pub fn part(&self, part: Part, progress: Progress) -> Result<PathBuf> {
        // A head's repository has one file of weights, unless one is named.
        let head = |names: Vec<String>| {
            let all = Vec::from_iter(
                names
                    .into_iter()
                    .filter(|name| name.ends_with(".safetensors")),
            );
            self.choice
                .map(str::to_owned)
                .or(<[_; 1]>::try_from(all).ok().map(|[only]| only))
        };
        let subfolder = PathBuf::from(self.choice.unwrap_or_default());
        let adapter = ADAPTER.map(|name| {
            self.choice
                .map_or(name.to_owned(), |folder| format!("{folder}/{name}"))
        });
        let is_there = |folder: &Path| match part {
            Part::Adapter => adapter
                .iter()
                .all(|name| folder.join(name).exists())
                .then(|| subfolder.clone()),
            Part::Head => head(files_below(folder))
                .map(PathBuf::from)
                .filter(|name| folder.join(name).exists()),
        };
        let first = |client: &Client| match part {
            Part::Adapter => Ok(adapter[0].clone()),
            Part::Head => head(client.list(self.revision)?.unwrap_or_default()).ok_or_else(|| {
                failed(format!(
                    "{} has no single safetensors file; add :FILE.safetensors",
                    self.id
                ))
            }),
        };
        let complete = |snapshot: &Snapshot, first: &str| {
            self.require(snapshot, first)?;
            match part {
                Part::Adapter => self
                    .require(snapshot, &adapter[1])
                    .map(|()| subfolder.clone()),
                Part::Head => Ok(first.into()),
            }
        };
        Ok(self.fetch(is_there, first, complete, progress)?.path)
    }

    /// `is_there` finds what is wanted in a snapshot. `first` names a file that tells the commit, and
    /// `complete` fetches it all. The paths are within the snapshot.
    fn fetch(
        &self,
        is_there: impl Fn(&Path) -> Option<PathBuf>,
        first: impl Fn(&Client) -> Result<String>,
        complete: impl Fn(&Snapshot, &str) -> Result<PathBuf>,
        progress: Progress,
    ) -> Result<Located> {
        let cache = Cache::of(self.id)?;
        let located = |commit: String, within: PathBuf| {
            let path = cache.snapshot(&commit).iter().chain(&within).collect();
            Located {
                path,
                revision: Some(commit),
            }
        };
        let cached = cache.commit(self.revision).and_then(|commit| {
            let within = is_there(&cache.snapshot(&commit))?;
            Some(located(commit, within))
        });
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

        let mut client = Client::new(self.id);
        client.insists = cached.is_none();
        let found = first(&client).and_then(|name| {
            client
                .find(self.revision, &name)?
                .file()
                .ok_or_else(|| self.lacks(&client, &name))
        });
        let file = match found {
            Ok(file) => file,
            // As in Python, what is cached serves when the hub does not.
            Err(error) => return cached.ok_or(error),
        };
        client.insists = true;
        let snapshot = Snapshot {
            id: self.id,
            cache: &cache,
            client: &client,
            commit: &file.commit,
            progress,
        };
        let within = complete(&snapshot, &file.name)?;
        cache.set_commit(self.revision, &file.commit)?;
        Ok(located(file.commit, within))
    }

    fn folder(&self, snapshot: &Snapshot, checks: &Checks) -> Result<()> {
        self.require(snapshot, files::CONFIG)?;
        let is_single = snapshot.has(files::WEIGHTS) || snapshot.find(files::WEIGHTS)?.is_some();
        let has_weights = is_single || snapshot.get(files::INDEX)?;
        // A repository of GGUF files may have a config too, which says nothing of them.
        if !has_weights {
            return Err(self.lacks(snapshot.client, files::WEIGHTS));
        }
        (checks.config)(&snapshot.folder())?;
        self.require(snapshot, files::TOKENIZER)?;
        // The weights come last, so that a snapshot that has them has everything.
        files::OPTIONAL
            .iter()
            .chain(&decision::SETTINGS)
            .try_for_each(|name| snapshot.get(name).map(drop))?;
        let companions = decision::companions(&snapshot.folder())?;
        companions
            .iter()
            .try_for_each(|name| self.require(snapshot, name))?;
        let names = match is_single {
            true => vec![files::WEIGHTS.to_owned()],
            false => files::weight_files(&snapshot.folder())?
                .into_iter()
                .collect(),
        };
        self.weights(snapshot, names, checks.headers)
    }

    fn weights(
        &self,
        snapshot: &Snapshot,
        names: Vec<String>,
        check: &dyn Fn(&Path) -> Result<()>,
    ) -> Result<()> {
        if names.iter().all(|name| snapshot.has(name)) {
            return Ok(());
        }
        let found = names.iter().map(|name| {
            snapshot
                .find(name)?
                .ok_or_else(|| self.lacks(snapshot.client, name))
        });
        let found = found.collect::<Result<Vec<_>>>()?;
        snapshot.preview(&found, check)?;
        found
            .iter()
            .filter(|file| !snapshot.has(&file.name))
            .try_for_each(|file| snapshot.add(file))
    }

    fn require(&self, snapshot: &Snapshot, name: &str) -> Result<()> {
        if snapshot.get(name)? {
            Ok(())
        } else {
            Err(self.lacks(snapshot.client, name))
        }
    }

    fn lacks(&self, client: &Client, file: &str) -> Error {
        let (id, names) = (
            self.id,
            client
                .list(self.revision)
                .ok()
                .flatten()
                .unwrap_or_default(),
        );
        let remedy = match &choice::tags(&names)[..] {
            [] if names.iter().any(|name| name.ends_with(".bin")) => {
                "use a copy that is saved as safetensors".into()
            }
            [] => "check the id and the revision".into(),
            tags => format!("write {id}:TYPE, with one of {}", tags.join(", ")),
        };
        failed(format!(
            "Hugging Face has no {file} for {id}@{}; {remedy}",
            self.revision
        ))
    }
}

fn is_complete(folder: &Path) -> bool {
    let has = |name: &str| folder.join(name).exists();
    let has_weights =
        files::weight_files(folder).is_ok_and(|names| names.iter().all(|name| has(name)));
    has(files::CONFIG) && has(files::TOKENIZER) && has_weights
}

/// Each GGUF model in the cache, and each snapshot that has other weights or a config alone.
pub(crate) fn cached() -> Result<Vec<Cached>> {
    let mut all = Vec::new();
    for id in Cache::ids()? {
        let cache = Cache::of(&id)?;
        for (revision, commit) in cache.revisions() {
            let name = if revision == "main" {
                id.clone()
            } else {
                format!("{id}@{revision}")
            };
            let (folder, names) = (
                cache.snapshot(&commit),
                files_below(&cache.snapshot(&commit)),
            );
            let size = |name: &String| folder.join(name).metadata().map_or(0, |file| file.len());
            let before = all.len();
            all.extend(choice::models(&names).map(|file| Cached {
                name: format!("{name}:{file}"),
                bytes: gguf::parts(file).iter().map(size).sum(),
                path: folder.join(file),
            }));
            let others = || names.iter().filter(|name| !files::is_gguf(name));
            if all.len() == before || others().any(|name| name.ends_with(".safetensors")) {
                all.push(Cached {
                    name,
                    bytes: others().map(size).sum(),
                    path: folder.clone(),
                });
            }
        }
    }
    Ok(all)
}
