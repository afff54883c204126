//! The little statistics that reports need.

/// The middle sample, or the mean of the two middle ones. NaN without samples.
pub fn median(samples: &[f64]) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    match sorted.len() {
        0 => f64::NAN,
        count => (sorted[(count - 1) / 2] + sorted[count / 2]) / 2.0,
    }
}

/// The mean of ratios, in which a doubling and a halving cancel. NaN without any.
pub(crate) fn geometric_mean(ratios: &[f64]) -> f64 {
    let log_sum: f64 = ratios.iter().map(|ratio| ratio.ln()).sum();
    (log_sum / ratios.len() as f64).exp()
}

/// NaN without samples.
pub(crate) fn lowest(samples: &[f64]) -> f64 {
    samples.iter().copied().fold(f64::NAN, f64::min)
}

/// NaN without samples.
pub(crate) fn highest(samples: &[f64]) -> f64 {
    samples.iter().copied().fold(f64::NAN, f64::max)
}

/// The standard error of the share of `hits` among `count` trials. `None` below two trials.
pub fn standard_error(hits: usize, count: usize) -> Option<f64> {
    let share = hits as f64 / count as f64;
    (count > 1).then(|| (share * (1.0 - share) / (count - 1) as f64).sqrt())
}

/// The values of each key, with the keys in the order of their first appearance.
pub(crate) fn grouped<K: PartialEq, V>(
    pairs: impl IntoIterator<Item = (K, V)>,
) -> Vec<(K, Vec<V>)> {
    let mut groups: Vec<(K, Vec<V>)> = Vec::new();
    for (key, value) in pairs {
        match groups.iter_mut().find(|(group_key, _)| *group_key == key) {
            Some((_, values)) => values.push(value),
            None => groups.push((key, vec![value])),
        }
    }
    groups
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn known_values() {
        assert_eq!(median(&[9.0, 1.0, 2.0]), 2.0);
        assert_eq!(median(&[9.0, 1.0, 2.0, 4.0]), 3.0);
        // The samples 1, 1, 1, 0 have a standard deviation of one half.
        assert_eq!(standard_error(3, 4), Some(0.25));
        assert_eq!(standard_error(1, 1), None);
    }
}
