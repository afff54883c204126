//! Why the ratios of a comparison may mislead.

use super::{Change, MetricPair, Verdict};
use crate::run::Run;

pub(super) fn run_warnings(old: &Run, new: &Run) -> Vec<String> {
    let mut warnings = Vec::new();
    let mut warn_if_different = |what: &str, old: String, new: String| {
        if old != new {
            warnings.push(format!("The {what} differ: {old}, then {new}."));
        }
    };
    warn_if_different("machines", old.describe_hardware(), new.describe_hardware());
    warn_if_different("models", old.describe_model(), new.describe_model());
    warnings
}

pub(super) fn timing_warnings(
    pairs: &[MetricPair],
    changes: &[Change],
    unpaired: usize,
) -> Vec<String> {
    let count_changes =
        |test: fn(&Change) -> bool| changes.iter().filter(|change| test(change)).count();
    let count_pairs =
        |test: fn(&MetricPair) -> bool| pairs.iter().filter(|pair| test(pair)).count();
    let max_swing = changes
        .iter()
        .filter_map(|change| change.swing)
        .fold(1.0, f64::max);

    let mut warnings = Vec::new();
    let mut warn = |what: &str, count: usize| {
        if count > 0 {
            warnings.push(format!("Timings {what}: {count}."));
        }
    };
    warn("in only one report", unpaired);
    warn(
        "with one sample, whose own noise is unknown",
        count_changes(|change| change.swing.is_none()),
    );
    warn(
        "whose noise exceeds the difference",
        count_changes(|change| change.verdict == Verdict::Noise),
    );
    warn(
        &format!("that swing twofold or more within a report, up to {max_swing:.1}x"),
        count_changes(Change::is_unstable),
    );
    warn(
        "whose results have other bits than before",
        count_pairs(|pair| pair.has_other_bits()),
    );
    warn(
        "that lack parity in both reports",
        count_pairs(|pair| pair.old.lacks_parity() && pair.new.lacks_parity()),
    );
    warnings
}
