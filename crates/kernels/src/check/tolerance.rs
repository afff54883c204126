//! How far a result is from the expected one.

/// The largest difference, relative for values above one. It is infinite if the lengths differ, or
/// if any difference is not a number.
pub fn difference(found: &[f32], expected: &[f32]) -> f32 {
    if found.len() != expected.len() {
        return f32::INFINITY;
    }
    let mut largest = 0f32;
    for (found, expected) in found.iter().zip(expected) {
        let difference = (found - expected).abs() / expected.abs().max(1.0);
        if difference.is_nan() {
            return f32::INFINITY;
        }
        largest = largest.max(difference);
    }
    largest
}
