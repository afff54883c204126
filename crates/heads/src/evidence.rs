//! What some measured answers support: whether they beat guessing, and which threshold to use.

use crate::quality::{Coverage, Interval, Quality};

/// A threshold is rounded down to the fewest digits in this range that keep the same answers.
const THRESHOLD_DIGITS: std::ops::RangeInclusive<i32> = 2..=9;

/// How an accuracy compares with that of always giving the same answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lead {
    /// It is no higher.
    None,
    /// It is higher, but its 95% interval reaches down to the other.
    Unclear,
    /// All of its 95% interval is higher.
    Clear,
}

/// How often one option was the right answer, the given one, and both.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct OptionCounts {
    /// The rows that have it as their label.
    pub labelled: usize,
    /// The rows that got it as their answer.
    pub given: usize,
    /// The rows that have both.
    pub right: usize,
}

impl OptionCounts {
    /// The share of its answers that are right, if it was ever given.
    pub fn precision(&self) -> Option<f64> {
        (self.given > 0).then(|| self.right as f64 / self.given as f64)
    }

    /// The share of its rows that got it, if it has any.
    pub fn recall(&self) -> Option<f64> {
        (self.labelled > 0).then(|| self.right as f64 / self.labelled as f64)
    }
}

impl Quality {
    /// The counts of the option with this index.
    pub fn option_counts(&self, option: usize) -> OptionCounts {
        let mut counts = OptionCounts::default();
        for outcome in &self.outcomes {
            counts.labelled += usize::from(outcome.right == option);
            counts.given += usize::from(outcome.given == option);
            counts.right += usize::from(outcome.right == option && outcome.is_right());
        }
        counts
    }

    /// The index of the option that is the right one most often. A tie goes to the first.
    pub fn commonest_label(&self) -> usize {
        let labels = self.outcomes.iter().map(|outcome| outcome.right);
        let options = (0..=labels.max().unwrap_or(0)).rev();
        let commonest = options.max_by_key(|&option| self.option_counts(option).labelled);
        commonest.unwrap_or(0)
    }

    /// The accuracy of always answering the option with this index.
    pub fn accuracy_of_always(&self, option: usize) -> f64 {
        self.option_counts(option).labelled as f64 / self.count() as f64
    }

    /// How the answers compare with always answering the option with this index.
    pub fn lead_over_always(&self, option: usize) -> Lead {
        self.lead_over(self.accuracy_of_always(option))
    }

    /// How the answers compare with a guess whose accuracy is `baseline`.
    pub fn lead_over(&self, baseline: f64) -> Lead {
        if self.interval().low > baseline {
            Lead::Clear
        } else if self.accuracy() > baseline {
            Lead::Unclear
        } else {
            Lead::None
        }
    }

    /// The widest coverage whose accuracy is at least `accuracy` over all of its 95% interval.
    /// So a few lucky answers support no threshold: 0.9 takes 35 that are all right.
    pub fn supported_coverage(&self, accuracy: f64) -> Option<Coverage> {
        let is_supported = |step: &Coverage| {
            let answered = (step.answered * self.count() as f64).round() as usize;
            Interval::wilson(step.accuracy, answered).low >= accuracy
        };
        let widest = self.coverage().into_iter().rfind(is_supported)?;
        let mut rounded = THRESHOLD_DIGITS.map(|digits| {
            let scale = 10f64.powi(digits);
            self.coverage_at((widest.min_probability * scale).floor() / scale)
        });
        let shortest = rounded.find(|step| step.answered == widest.answered);
        Some(shortest.unwrap_or(widest))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each entry has the right option, the given one, its probability, and how often that came.
    fn quality(entries: &[(usize, usize, f64, usize)]) -> Quality {
        let mut quality = Quality::default();
        for &(right, given, probability, times) in entries {
            for _ in 0..times {
                quality.add_outcome(right, given, probability);
            }
        }
        quality
    }

    #[test]
    fn a_threshold_needs_enough_rows_above_it() {
        let with_sure_rows = |count| quality(&[(0, 0, 0.98765, count), (0, 1, 0.9812, 20)]);
        assert!(with_sure_rows(1).coverage_for(0.9).is_some());
        assert_eq!(with_sure_rows(1).supported_coverage(0.9), None);
        assert_eq!(with_sure_rows(34).supported_coverage(0.9), None);
        let supported = with_sure_rows(35).supported_coverage(0.9).unwrap();
        assert_eq!(supported.min_probability, 0.987);
        assert_eq!(supported.answered, 35.0 / 55.0);
    }

    #[test]
    fn a_lead_over_the_commonest_label_is_clear_only_with_enough_rows() {
        let lead = |rare_right, rare_wrong, common| {
            let quality = quality(&[
                (0, 0, 1.0, rare_right),
                (0, 1, 1.0, rare_wrong),
                (1, 1, 1.0, common),
            ]);
            assert_eq!(quality.commonest_label(), 1);
            quality.lead_over_always(1)
        };
        assert_eq!(lead(0, 10, 90), Lead::None);
        assert_eq!(lead(2, 2, 6), Lead::Unclear);
        assert_eq!(lead(20, 20, 60), Lead::Clear);
    }

    #[test]
    fn precision_and_recall_have_known_values() {
        let quality = quality(&[(0, 0, 1.0, 3), (0, 1, 1.0, 1), (2, 0, 1.0, 2)]);
        let figures = [0, 1, 2].map(|option| {
            let counts = quality.option_counts(option);
            (counts.precision(), counts.recall())
        });
        let expected = [
            (Some(0.6), Some(0.75)),
            (Some(0.0), None),
            (None, Some(0.0)),
        ];
        assert_eq!(figures, expected);
    }
}
