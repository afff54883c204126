//! Finds a downloaded model by a part of its name.

use furcate_core::{Error, Result};

use super::cached_models::cached_models;
use super::gguf_tags;
use super::name_parts::NameParts;
use crate::location::CachedModel;

/// The downloaded models that `name` can mean. It may lack the owner, the revision or the file, and
/// have a type such as `Q4_K_M` in the file's place.
fn matching(name: &str) -> Result<Vec<CachedModel>> {
    let wanted = NameParts::of(name);
    let mut models = cached_models()?;
    if let Some(index) = models.iter().position(|model| model.name == name) {
        return Ok(vec![models.swap_remove(index)]);
    }
    models.retain(|model| {
        let cached = NameParts::of(&model.name);
        let last_part = cached.id.rsplit('/').next().unwrap_or_default();
        let has_file = |tag: &str| {
            let file = [cached.selector.unwrap_or_default().to_owned()];
            file[0] == tag || gguf_tags::pick(&file, tag).is_some()
        };
        [cached.id, last_part]
            .iter()
            .any(|id| id.eq_ignore_ascii_case(wanted.id))
            && wanted
                .revision
                .is_none_or(|revision| cached.revision == Some(revision))
            && wanted.selector.is_none_or(has_file)
    });
    Ok(models)
}

/// The one downloaded model that `name` means, if it means any.
pub(crate) fn find_cached(name: &str) -> Result<Option<CachedModel>> {
    let mut models = matching(name)?;
    if models.len() > 1 {
        let names = Vec::from_iter(models.iter().map(|model| model.name.as_str()));
        let names = names.join(", ");
        return Err(Error::input(format!(
            "{name} could be any of {names}; name one"
        )));
    }
    Ok(models.pop())
}
