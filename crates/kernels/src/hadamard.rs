//! A randomized Hadamard transform. It is a rotation, so it keeps every dot product when both
//! vectors go through it, and it spreads an outlier evenly over its group. Rounding then needs no
//! small blocks to keep one large value from costing its neighbours their precision.
//!
//! It only adds, subtracts and scales, in a fixed order, so its bits are the same on any processor.
//! The loops are written for the compiler to turn into vector code.

#![allow(
    clippy::needless_range_loop,
    reason = "constant ranges keep values in registers"
)]

use furcate_forest::random::mix;

/// The smallest group that is rotated.
pub(crate) const MIN_GROUP: usize = 16;
/// The largest group that is rotated.
pub(crate) const MAX_GROUP: usize = 256;
const SIGN_BIT: u32 = 1 << 31;

/// The signs that are flipped before the transform. Without them, a vector whose values share an
/// offset would turn into one outlier.
const RANDOM_SIGNS: [u32; MAX_GROUP] = {
    let mut signs = [0; MAX_GROUP];
    let mut index = 0;
    while index < MAX_GROUP {
        signs[index] = mix(0, index as u64) as u32 & SIGN_BIT;
        index += 1;
    }
    signs
};

/// Rotates a group, whose length is a power of two.
#[inline(always)]
pub(crate) fn rotate(group: &mut [f32]) {
    flip_signs(group);
    transform(group);
}

/// Undoes [`rotate`].
pub(crate) fn rotate_back(group: &mut [f32]) {
    transform(group);
    flip_signs(group);
}

#[inline(always)]
fn flip_signs(group: &mut [f32]) {
    for (value, sign) in group.iter_mut().zip(&RANDOM_SIGNS) {
        *value = f32::from_bits(value.to_bits() ^ sign);
    }
}

/// The fast Walsh-Hadamard transform, scaled to be its own inverse.
#[inline(always)]
fn transform(group: &mut [f32]) {
    let len = group.len();
    assert!(len.is_power_of_two() && (MIN_GROUP..=MAX_GROUP).contains(&len));
    let scale = 1.0 / (len as f32).sqrt();
    let (vectors, _) = group.as_chunks_mut::<MIN_GROUP>();
    // The first four stages work within a vector.
    for vector in vectors.iter_mut() {
        let mut lanes = *vector;
        for lane in &mut lanes {
            *lane *= scale;
        }
        lanes = butterfly::<1>(lanes);
        lanes = butterfly::<2>(lanes);
        lanes = butterfly::<4>(lanes);
        *vector = butterfly::<8>(lanes);
    }
    // The other stages combine whole vectors.
    let mut distance = 1;
    while distance < vectors.len() {
        for pair in vectors.chunks_exact_mut(2 * distance) {
            let (lower, upper) = pair.split_at_mut(distance);
            for (lower, upper) in lower.iter_mut().zip(upper) {
                let a = *lower;
                let b = *upper;
                for lane in 0..MIN_GROUP {
                    lower[lane] = a[lane] + b[lane];
                    upper[lane] = a[lane] - b[lane];
                }
            }
        }
        distance *= 2;
    }
}

/// Replaces each two lanes that are `DISTANCE` apart by their sum and their difference.
#[inline(always)]
fn butterfly<const DISTANCE: usize>(lanes: [f32; MIN_GROUP]) -> [f32; MIN_GROUP] {
    let mut mixed = lanes;
    for lane in 0..MIN_GROUP {
        let sign = if lane & DISTANCE == 0 { 0 } else { SIGN_BIT };
        mixed[lane] = lanes[lane ^ DISTANCE] + f32::from_bits(lanes[lane].to_bits() ^ sign);
    }
    mixed
}

#[test]
fn a_rotation_spreads_outliers_and_offsets_and_can_be_undone() {
    for len in [16, 64, 256] {
        let mut outlier = vec![0.0; len];
        outlier[5] = 64.0;
        let mut rotated = outlier.clone();
        rotate(&mut rotated);
        let even_share = 64.0 / (len as f32).sqrt();
        assert!(rotated.iter().all(|value| value.abs() == even_share));
        rotate_back(&mut rotated);
        assert_eq!(rotated, outlier);
    }
    let mut offset = [1.0; MAX_GROUP];
    rotate(&mut offset);
    assert!(offset.iter().all(|value| value.abs() < 4.0));
}
