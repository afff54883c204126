//! Lists the models in the cache.

use std::path::Path;

use furcate_core::Result;

use super::cache::{Cache, DEFAULT_REVISION, files_below};
use super::gguf_tags::model_files;
use crate::location::CachedModel;
use crate::{files, gguf};

pub(crate) fn cached_models() -> Result<Vec<CachedModel>> {
    let mut models = Vec::new();
    for id in Cache::repository_ids()? {
        let cache = Cache::of_repository(&id)?;
        for revision in cache.revisions() {
            let name = if revision.name == DEFAULT_REVISION {
                id.clone()
            } else {
                format!("{id}@{}", revision.name)
            };
            let folder = cache.snapshot_folder(&revision.commit);
            models.extend(models_in_snapshot(name, &folder));
        }
    }
    Ok(models)
}

/// Each GGUF model, and the snapshot itself if it has safetensors or has no GGUF model.
fn models_in_snapshot(snapshot_name: String, folder: &Path) -> Vec<CachedModel> {
    let total_bytes = |names: &[String]| {
        let size = |name| folder.join(name).metadata().map_or(0, |file| file.len());
        names.iter().map(size).sum()
    };
    let mut names = files_below(folder);
    let mut models = Vec::new();
    for file in model_files(&names) {
        models.push(CachedModel {
            name: format!("{snapshot_name}:{file}"),
            bytes: total_bytes(&gguf::part_names(file)),
            path: folder.join(file),
        });
    }
    names.retain(|name| !files::is_gguf(name));
    if models.is_empty() || names.iter().any(|name| name.ends_with(".safetensors")) {
        models.push(CachedModel {
            name: snapshot_name,
            bytes: total_bytes(&names),
            path: folder.to_owned(),
        });
    }
    models
}
