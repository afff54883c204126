//! Deletes a model from the cache, and nothing that another model there needs.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use furcate_core::Result;

use super::cache::{Cache, files_below};
use super::gguf_tags::model_files;
use super::name_parts::NameParts;
use crate::location::CachedModel;
use crate::{files, gguf};

/// Besides GGUF. Other programs share the cache, and may have fetched these.
const WEIGHT_SUFFIXES: [&str; 5] = [".safetensors", ".bin", ".onnx", ".pt", ".pth"];

pub(crate) fn remove_cached(model: &CachedModel) -> Result<()> {
    let cache = Cache::of_repository(NameParts::of(&model.name).id)?;
    remove(&cache, model).map_err(|error| cache.unwritable(&error))
}

fn remove(cache: &Cache, model: &CachedModel) -> io::Result<()> {
    let revisions = cache.revisions();
    let is_its = |commit: &&String| model.path.starts_with(cache.snapshot_folder(commit));
    let Some(commit) = revisions
        .iter()
        .map(|revision| &revision.commit)
        .find(is_its)
    else {
        return Ok(());
    };
    let snapshot = cache.snapshot_folder(commit);
    let snapshots = cache.folder().join("snapshots");
    let blobs_before = linked_blobs(&snapshots);

    let own_files = match model.name.split_once(':') {
        Some((_, file)) => gguf::part_names(file),
        None => Vec::from_iter(
            files_below(&snapshot)
                .into_iter()
                .filter(|name| !files::is_gguf(name)),
        ),
    };
    for path in own_files.iter().map(|name| snapshot.join(name)) {
        if path.exists() {
            fs::remove_file(path)?;
        }
    }
    let rest = files_below(&snapshot);
    let is_weights = |name: &String| WEIGHT_SUFFIXES.iter().any(|suffix| name.ends_with(suffix));
    if !rest.iter().any(is_weights) && model_files(&rest).next().is_none() {
        if revisions.len() == 1 {
            return fs::remove_dir_all(cache.folder());
        }
        fs::remove_dir_all(&snapshot)?;
        cache.forget_commit(commit)?;
    }
    for blob in blobs_before.difference(&linked_blobs(&snapshots)) {
        fs::remove_file(cache.folder().join("blobs").join(blob))?;
    }
    Ok(())
}

/// The names of the repository's own blobs that any snapshot links to.
fn linked_blobs(snapshots: &Path) -> BTreeSet<PathBuf> {
    let blob_of = |name: String| {
        let target = fs::read_link(snapshots.join(name)).ok()?;
        let is_blob = target.parent()?.ends_with("../blobs");
        is_blob.then_some(target.file_name()?.into())
    };
    files_below(snapshots)
        .into_iter()
        .filter_map(blob_of)
        .collect()
}
