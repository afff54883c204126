//! The models, adapters and answer heads that are served together, each under its name.

use std::path::{Path, PathBuf};

use furcate_core::{Error, Result};
use furcate_heads::Heads;
use furcate_model_qwen::{Checkpoint, DraftHead, DraftSource, LoadOptions, short_name};

use crate::engine::Engine;
use crate::options::EngineOptions;

/// What is to be opened together. An adapter and a set of heads each find their own model.
///
/// ```
/// use furcate_engine::{EngineOptions, Lineup};
///
/// let mut lineup = Lineup::default();
/// lineup.add_model(Some("chat"), "random:tiny-qwen3.5");
/// lineup.add_model(Some("embed"), "random:tiny-qwen3");
/// let served = lineup.open(&EngineOptions::default())?;
/// assert_eq!(served[1].name, "embed");
/// # Ok::<(), furcate_engine::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Lineup {
    models: Vec<Entry<String>>,
    adapters: Vec<Entry<PathBuf>>,
    heads: Vec<Entry<Heads>>,
}

#[derive(Clone, Debug)]
struct Entry<T> {
    name: Option<String>,
    source: T,
}

/// An engine, and what requests call it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct NamedEngine {
    /// Its name.
    pub name: String,
    /// For an adapter or a set of heads, the name of what it was put on.
    pub parent: Option<String>,
    /// An adapter or a set of heads shares the weights of its parent.
    pub engine: Engine,
}

impl Lineup {
    /// Adds a model. Without a name, it goes by its Hugging Face id or the last part of its path.
    pub fn add_model(&mut self, name: Option<&str>, model: &str) {
        self.models.push(Entry::new(name, model.to_owned()));
    }

    /// Adds a LoRA adapter. With a name it is served beside its model, and without one in its place.
    ///
    /// Its model is one whose shapes it fits. Of several, that is the one that its config names, or
    /// else the first that is neither an embedder nor a reranker.
    pub fn add_adapter(&mut self, name: Option<&str>, adapter: impl Into<PathBuf>) {
        self.adapters.push(Entry::new(name, adapter.into()));
    }

    /// Adds answer heads, to the model or the adapter that they were fitted on. They are served beside
    /// that under a name of their own, and otherwise in its place.
    pub fn add_heads(&mut self, name: Option<&str>, heads: Heads) {
        self.heads.push(Entry::new(name, heads));
    }

    /// Loads all of it on one device, with one pool of threads, one memory budget and one prefix
    /// cache. The models come first, in their order, and their passes take turns.
    ///
    /// The options' drafter and chat template are for the first model that is neither an embedder
    /// nor a reranker.
    pub fn open(&self, options: &EngineOptions) -> Result<Vec<NamedEngine>> {
        let model_names = Vec::from_iter(self.models.iter().map(Entry::model_name));
        self.check_names(&model_names)?;
        let loads = self.load_options(&options.load)?;
        let sources = self.models.iter().map(|model| &model.source[..]);
        let engines = Engine::open_together(&Vec::from_iter(sources.zip(&loads)), options)?;

        let mut served = Vec::new();
        for (name, engine) in model_names.into_iter().zip(engines) {
            served.push(NamedEngine {
                name,
                parent: None,
                engine,
            });
        }
        for (index, load) in loads.iter().enumerate() {
            for name in load.named_adapters.keys() {
                served.push(NamedEngine {
                    name: name.clone(),
                    parent: Some(served[index].name.clone()),
                    engine: served[index].engine.with_adapter(name)?,
                });
            }
        }
        self.attach_heads(&mut served)?;
        Ok(served)
    }

    fn check_names(&self, model_names: &[String]) -> Result<()> {
        if self.models.is_empty() {
            return Err(Error::input("there is no model to open"));
        }
        let adapter_names = self.adapters.iter().flat_map(|adapter| &adapter.name);
        let names = Vec::from_iter(model_names.iter().chain(adapter_names));
        for (index, name) in names.iter().enumerate() {
            if names[..index].contains(name) {
                return Err(name_is_taken(name));
            }
        }
        Ok(())
    }

    /// Each model's own options.
    fn load_options(&self, shared: &LoadOptions) -> Result<Vec<LoadOptions>> {
        let mut plain = shared.clone();
        plain.adapter = None;
        plain.named_adapters.clear();
        plain.chat_template = None;
        plain.mmproj = None;
        plain.draft_head = DraftHead::Off;
        plain.draft_model = DraftSource::Off;

        let mut loads = vec![shared.clone()];
        let mut is_for_retrieval = vec![false];
        if self.models.len() > 1 {
            if shared.pooling.is_some() {
                let message =
                    "it would apply to every model; give the embedder a modules.json instead";
                return Err(Error::input(message).within("pooling"));
            }
            let checkpoints = self
                .models
                .iter()
                .map(|model| Checkpoint::open(&model.source, &plain));
            let for_retrieval =
                |checkpoint: Checkpoint| checkpoint.is_embedder() || checkpoint.is_reranker();
            is_for_retrieval = checkpoints
                .map(|opened| opened.map(for_retrieval))
                .collect::<Result<_>>()?;
            loads = vec![plain.clone(); self.models.len()];
            let mut generators = (0..loads.len()).filter(|&index| !is_for_retrieval[index]);
            loads[generators.next().unwrap_or(0)] = shared.clone();
            for index in generators.filter(|_| shared.draft_head != DraftHead::Off) {
                loads[index].draft_head = DraftHead::Auto;
            }
        }

        for adapter in &self.adapters {
            let load = &mut loads[self.model_for(&adapter.source, &plain, &is_for_retrieval)?];
            let folder = adapter.source.clone();
            match &adapter.name {
                Some(name) => drop(load.named_adapters.insert(name.clone(), folder)),
                None if load.adapter.is_none() => load.adapter = Some(folder),
                None => {
                    return Err(Error::input(
                        "two adapters of one model have no name; name them",
                    ));
                }
            }
        }
        Ok(loads)
    }

    fn model_for(
        &self,
        adapter: &Path,
        plain: &LoadOptions,
        is_for_retrieval: &[bool],
    ) -> Result<usize> {
        if self.models.len() == 1 {
            return Ok(0);
        }
        let mut options = plain.clone();
        options.adapter = Some(adapter.to_owned());
        let mut candidates = Vec::new();
        let mut first_error = None;
        for (index, model) in self.models.iter().enumerate() {
            match Checkpoint::open(&model.source, &options) {
                Ok(checkpoint) => {
                    let base = checkpoint.base_of_adapter().map(last_part);
                    let names = [last_part(&model.source), last_part(&model.model_name())];
                    let is_another = base.is_none_or(|base| !names.contains(&base));
                    candidates.push((is_another, is_for_retrieval[index], index));
                }
                Err(error) => drop(first_error.get_or_insert(error)),
            }
        }
        match candidates.into_iter().min() {
            Some((.., index)) => Ok(index),
            None => Err(first_error.expect("there are models")),
        }
    }

    fn attach_heads(&self, served: &mut Vec<NamedEngine>) -> Result<()> {
        let bare_count = served.len();
        for heads in &self.heads {
            let is_named = |other: &NamedEngine| heads.name.as_ref() == Some(&other.name);
            let candidates = match served.iter().position(is_named) {
                Some(index) => index..index + 1,
                None => 0..bare_count,
            };
            let attach = |index: usize| {
                Ok((
                    index,
                    served[index].engine.with_heads(heads.source.clone())?,
                ))
            };
            let attached = candidates
                .map(attach)
                .reduce(|first: Result<_>, next| first.or_else(|error| next.or(Err(error))));
            let (index, engine) = attached.expect("there are models")?;
            let owner = &mut served[index];
            match &heads.name {
                Some(name) if *name != owner.name => {
                    let parent = Some(owner.name.clone());
                    let name = name.clone();
                    served.push(NamedEngine {
                        name,
                        parent,
                        engine,
                    });
                }
                _ if owner.engine.context.heads.is_some() => {
                    return Err(name_is_taken(&owner.name));
                }
                _ => owner.engine = engine,
            }
        }
        Ok(())
    }
}

impl<T> Entry<T> {
    fn new(name: Option<&str>, source: T) -> Self {
        let name = name.map(str::to_owned);
        Self { name, source }
    }
}

impl Entry<String> {
    fn model_name(&self) -> String {
        self.name
            .clone()
            .unwrap_or_else(|| short_name(&self.source))
    }
}

/// The last part of a path or of a Hugging Face id, without a revision or a file, in lower case.
fn last_part(model: &str) -> String {
    let last = model
        .trim_end_matches(['/', '\\'])
        .rsplit(['/', '\\'])
        .next();
    let bare = last.unwrap_or(model).split(['@', ':']).next();
    bare.unwrap_or(model).to_lowercase()
}

fn name_is_taken(name: &str) -> Error {
    Error::input(format!(
        "two would be served as {name:?}; give each a name of its own"
    ))
}
