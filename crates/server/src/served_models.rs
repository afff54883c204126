//! The models of one server, by the names that requests give.

use furcate_core::{Error, Result};
use furcate_engine::{GenerateOptions, Handle, NamedEngine, short_name};

/// What a server serves. A request's `model` picks one. With only one, any name is accepted.
#[derive(Clone, Debug, Default)]
pub struct Models(Vec<Entry>);

#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub name: String,
    pub parent: Option<String>,
    pub handle: Handle,
}

impl Models {
    /// Serves what a [`Lineup`](furcate_engine::Lineup) has opened. Each model gets a thread, whose
    /// passes its adapters and heads share.
    pub fn spawn(engines: &[NamedEngine], options: &GenerateOptions) -> Result<Self> {
        let mut entries: Vec<Entry> = Vec::new();
        for named in engines {
            let is_parent = |entry: &&Entry| named.parent.as_ref() == Some(&entry.name);
            let handle = match entries.iter().find(is_parent) {
                Some(parent) => named.engine.sharing_passes(&parent.handle)?,
                None => named.engine.spawn(options),
            };
            entries.push(Entry {
                name: named.name.clone(),
                parent: named.parent.clone(),
                handle,
            });
        }
        Ok(Self(entries))
    }

    /// Also serves `handle`, of any model, as `name`.
    #[must_use]
    pub fn with(mut self, name: impl Into<String>, handle: &Handle) -> Self {
        self.0.push(Entry {
            name: name.into(),
            parent: None,
            handle: handle.clone(),
        });
        self
    }

    pub(crate) fn of_one(handle: &Handle) -> Self {
        Self::default().with(short_name(&handle.context().model().info().name), handle)
    }

    pub(crate) fn checked_entries(&self) -> Result<&[Entry]> {
        if self.0.is_empty() {
            return Err(Error::input("there is no model to serve"));
        }
        for (index, Entry { name, .. }) in self.0.iter().enumerate() {
            if self.0[..index].iter().any(|other| other.name == *name) {
                return Err(Error::input(format!("two models are named {name:?}")));
            }
        }
        Ok(&self.0)
    }
}
