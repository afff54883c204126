//! One matrix for each expert of a layer: all in memory, or on disk behind an LRU cache.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use furcate_checkpoint::View;
use furcate_core::Result;
use furcate_kernels::{Kernels, MatrixSource};

use super::linear::{Lora, Projection};
use super::load::{ExpertsSource, Loader, Storage, load_error, size_in_memory};

pub(super) enum ExpertWeights<S: Storage> {
    InMemory(Arc<S::Experts>),
    OnDisk(OnDisk<S>),
}

pub(super) struct OnDisk<S: Storage> {
    /// Where each expert's matrix lies in the files.
    views: Vec<View>,
    /// The checkpoint's folder, for messages.
    folder: PathBuf,
    /// How many experts stay in memory.
    capacity: usize,
    /// Those experts with their numbers, the least recently used first.
    resident: Mutex<Vec<(usize, Arc<S::Matrix>)>>,
}

impl<K: Kernels> ExpertWeights<K> {
    pub fn is_on_disk(&self) -> bool {
        matches!(self, Self::OnDisk(_))
    }

    /// Lets the disk start reading those of `experts` that are not in memory.
    pub fn prefetch(&self, experts: &[usize]) {
        let Self::OnDisk(disk) = self else { return };
        let resident = disk.resident.lock().unwrap_or_else(PoisonError::into_inner);
        for &expert in experts {
            if resident.iter().all(|&(number, _)| number != expert) {
                let view = &disk.views[expert];
                let [rows, _] = view.shape();
                view.prefetch(0..rows);
            }
        }
    }

    /// The weights of at least `experts`, which must be in ascending order.
    pub fn fetch(&self, kernels: &K, experts: &[usize]) -> Result<Arc<K::ExpertWeights>> {
        let disk = match self {
            Self::InMemory(weights) => return Ok(weights.clone()),
            Self::OnDisk(disk) => disk,
        };
        let mut resident = disk.resident.lock().unwrap_or_else(PoisonError::into_inner);
        let mut used = Vec::with_capacity(experts.len());
        for &expert in experts {
            let matrix = match resident.iter().find(|&&(number, _)| number == expert) {
                Some((_, matrix)) => matrix.clone(),
                None => {
                    let matrix = kernels.pack_expert(&disk.views[expert].without_cache());
                    Arc::new(matrix.map_err(|error| load_error(&disk.folder, error))?)
                }
            };
            used.push((expert, matrix));
        }
        // The used experts move to the back, and those at the front are evicted.
        resident.retain(|(number, _)| experts.binary_search(number).is_err());
        resident.extend(used.iter().cloned());
        let excess = resident.len().saturating_sub(disk.capacity);
        resident.drain(..excess);
        Ok(Arc::new(kernels.collect_experts(&used)))
    }
}

impl<S: Storage> ExpertWeights<S> {
    pub fn load_projection(
        loader: &mut Loader<S>,
        source: ExpertsSource,
    ) -> Result<Projection<Self>> {
        let load_lora = |lora: &Lora<Vec<_>>| {
            Ok(Lora {
                down: Self::in_memory(loader, &lora.down)?,
                up: Self::in_memory(loader, &lora.up)?,
            })
        };
        let loras = source
            .loras
            .iter()
            .map(|lora| lora.as_ref().map(load_lora).transpose());
        let loras = loras.collect::<Result<_>>()?;
        Ok(Projection {
            weights: Self::load(loader, source.views)?,
            loras,
        })
    }

    fn load(loader: &mut Loader<S>, views: Vec<View>) -> Result<Self> {
        // A GPU converts experts of several types to one as it loads them together, so they stay in memory.
        if views
            .iter()
            .any(|view| view.weight_type() != views[0].weight_type())
        {
            return Self::in_memory(loader, &views);
        }
        loader
            .offloadable_bytes
            .push(views.len() * size_in_memory(&views[0]));
        let sources = loader.reader.sources;
        let Some(resident_share) = sources.resident_expert_share else {
            return Self::in_memory(loader, &views);
        };
        // The cache starts full, so that the memory that is left for states is known from the start.
        let capacity = (views.len() as f64 * resident_share) as usize;
        let mut resident = Vec::new();
        for (expert, view) in views[..capacity].iter().enumerate() {
            resident.push((
                expert,
                Arc::new(loader.store_expert(&view.without_cache())?),
            ));
        }
        Ok(Self::OnDisk(OnDisk {
            views,
            folder: sources.tensors.folder().to_owned(),
            capacity,
            resident: Mutex::new(resident),
        }))
    }

    fn in_memory(loader: &Loader<S>, matrices: &[impl MatrixSource]) -> Result<Self> {
        let matrices: Vec<_> = matrices
            .iter()
            .map(|matrix| matrix as &dyn MatrixSource)
            .collect();
        Ok(Self::InMemory(Arc::new(loader.store_experts(&matrices)?)))
    }
}
