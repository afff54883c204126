//! Checks on single settings that several parts of a config share.

use furcate_checkpoint::settings::size_up_to;
use furcate_core::json::Json;
use furcate_core::{Error, Result};

/// The most layers, heads or experts. A damaged count must not make anything loop for long.
pub(crate) const MAX_COUNT: usize = 4096;

/// Reads a size of at most [`MAX_COUNT`].
pub(super) fn small_size(json: &Json) -> Result<usize> {
    size_up_to(json, MAX_COUNT)
}

/// Reads a size of at most `max`, which the config may leave out.
pub(super) fn size_or(json: &Json, key: &str, max: usize, default: usize) -> Result<usize> {
    Ok(json
        .optional(key, |value| size_up_to(value, max))?
        .unwrap_or(default))
}

/// Refuses two settings unless the first divides the second.
pub(super) fn check_divides(
    part_name: &str,
    part: usize,
    whole_name: &str,
    whole: usize,
) -> Result<()> {
    if whole.is_multiple_of(part) {
        return Ok(());
    }
    Err(Error::input(format!(
        "{part_name} ({part}) does not divide {whole_name} ({whole})"
    )))
}
