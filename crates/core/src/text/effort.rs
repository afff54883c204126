//! The levels of `reasoning_effort`, of which each chat template knows only some.

/// The levels that clients send, from the least effort to the most.
const LEVELS: [&str; 7] = ["minimal", "low", "medium", "high", "xhigh", "max", "ultra"];

/// All levels, starting with `wanted` and then by their distance from it. Of two that are equally
/// far, the higher comes first. It is empty if `wanted` is no level.
pub(super) fn by_distance_from(wanted: &str) -> Vec<&'static str> {
    let Some(wanted) = LEVELS.iter().position(|&level| level == wanted) else {
        return Vec::new();
    };
    let mut indices: Vec<usize> = (0..LEVELS.len()).rev().collect();
    indices.sort_by_key(|index| index.abs_diff(wanted));
    indices.into_iter().map(|index| LEVELS[index]).collect()
}
