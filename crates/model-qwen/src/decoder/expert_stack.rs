//! One projection of all a layer's experts: in memory, or on disk but for those used last.

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use furcate_checkpoint::View;
use furcate_core::Result;
use furcate_kernels::{Kernels, MatrixSource};

use super::loader::failed;
use super::storage::Storage;

pub(super) enum ExpertStack<S: Storage> {
    InMemory(Arc<S::Stack>),
    OnDisk(OnDisk<S>),
}

pub(super) struct OnDisk<S: Storage> {
    views: Vec<View>,
    folder: PathBuf,
    /// How many stay in memory, and those that do, the least recently used first.
    capacity: usize,
    held: Mutex<Vec<(usize, Arc<S::Matrix>)>>,
}

impl<S: Storage> OnDisk<S> {
    /// Loads the first `capacity`, so that the memory that is left is known from the start.
    pub fn load(
        storage: &S,
        views: Vec<View>,
        capacity: usize,
        folder: PathBuf,
    ) -> io::Result<Self> {
        let held = views[..capacity].iter().enumerate();
        let held = held.map(|(expert, view)| Ok((expert, storage.expert(&view.unread())?.into())));
        let held = held.collect::<io::Result<Vec<_>>>()?.into();
        Ok(Self {
            views,
            folder,
            capacity,
            held,
        })
    }
}

impl<K: Kernels> ExpertStack<K> {
    pub fn is_on_disk(&self) -> bool {
        matches!(self, Self::OnDisk(_))
    }

    /// Lets the disk start on those of `experts` that are not in memory.
    pub fn prefetch(&self, experts: &[usize]) {
        let Self::OnDisk(OnDisk { views, held, .. }) = self else {
            return;
        };
        let held = held.lock().unwrap_or_else(PoisonError::into_inner);
        for &expert in experts
            .iter()
            .filter(|&&expert| held.iter().all(|own| own.0 != expert))
        {
            views[expert].prefetch(0..views[expert].shape()[0]);
        }
    }

    /// A stack that has at least `experts`, which ascend.
    pub fn with(&self, kernels: &K, experts: &[usize]) -> Result<Arc<K::Stack>> {
        let OnDisk {
            views,
            folder,
            capacity,
            held,
        } = match self {
            Self::InMemory(stack) => return Ok(stack.clone()),
            Self::OnDisk(own) => own,
        };
        let mut held = held.lock().unwrap_or_else(PoisonError::into_inner);
        let used = experts
            .iter()
            .map(|&expert| match held.iter().find(|own| own.0 == expert) {
                Some(own) => Ok(own.clone()),
                None => Ok((expert, kernels.pack_expert(&views[expert].unread())?.into())),
            });
        let used = used
            .collect::<io::Result<Vec<_>>>()
            .map_err(|error| failed(folder, error))?;
        held.retain(|(expert, _)| experts.binary_search(expert).is_err());
        held.extend(used.iter().cloned());
        let excess = held.len().saturating_sub(*capacity);
        held.drain(..excess);
        Ok(kernels.stack_of(&used).into())
    }
}
