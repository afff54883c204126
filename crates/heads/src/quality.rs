//! Measures answers against the right ones: accuracy, calibration, coverage and confusions.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use furcate_decide::Answer;

const CALIBRATION_BINS: usize = 10;
/// The standard deviations on either side of the mean that hold 95% of a normal distribution.
const Z_95: f64 = 1.96;

/// How answers compare with the right ones.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Quality {
    pub(crate) outcomes: Vec<Outcome>,
}

/// One answer that was counted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Outcome {
    /// The index of the right option.
    pub right: usize,
    /// The index of the option that was given.
    pub given: usize,
    /// The probability of the option that was given.
    probability: f64,
}

impl Outcome {
    pub fn is_right(&self) -> bool {
        self.given == self.right
    }

    fn calibration_bin(&self) -> usize {
        let bin = (self.probability * CALIBRATION_BINS as f64) as usize;
        bin.min(CALIBRATION_BINS - 1)
    }
}

/// The sums over some outcomes.
#[derive(Clone, Copy, Default)]
struct Tally {
    count: usize,
    right: usize,
    probability_sum: f64,
}

impl Tally {
    fn add(&mut self, outcome: &Outcome) {
        self.count += 1;
        self.right += usize::from(outcome.is_right());
        self.probability_sum += outcome.probability;
    }

    fn accuracy(&self) -> f64 {
        self.right as f64 / self.count as f64
    }
}

/// A confidence interval.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Interval {
    /// Its lower end.
    pub low: f64,
    /// Its upper end.
    pub high: f64,
}

impl Interval {
    /// Wilson's 95% interval of a `share` of `count` trials.
    pub(crate) fn wilson(share: f64, count: usize) -> Self {
        let weight = Z_95.powi(2) / count as f64;
        let centre = share + weight / 2.0;
        let half_width = (weight * share * (1.0 - share) + weight * weight / 4.0).sqrt();
        let normalise = |end: f64| (end / (1.0 + weight)).clamp(0.0, 1.0);
        Self {
            low: normalise(centre - half_width),
            high: normalise(centre + half_width),
        }
    }
}

/// What is left when the answers below some probability are withheld.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Coverage {
    /// That probability.
    pub min_probability: f64,
    /// The share that is answered.
    pub answered: f64,
    /// The share of those that is right. Without any, it is NaN.
    pub accuracy: f64,
}

/// The answers whose probability lies in one tenth of the range.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Calibration {
    /// How many there are.
    pub count: usize,
    /// Their mean probability.
    pub probability: f64,
    /// The share of them that is right.
    pub accuracy: f64,
}

/// One kind of mistake.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Confusion {
    /// The index of the right option.
    pub right: usize,
    /// The index of the one that was given.
    pub given: usize,
    /// How often.
    pub count: usize,
}

impl Quality {
    /// Counts an answer whose right option has the index `right`.
    pub fn add(&mut self, answer: &Answer, right: usize) {
        let given = answer.best_index();
        self.add_outcome(right, given, answer.probabilities[given]);
    }

    /// The same, from the index of the option that was `given` and its probability.
    #[doc(hidden)]
    pub fn add_outcome(&mut self, right: usize, given: usize, probability: f64) {
        self.outcomes.push(Outcome {
            right,
            given,
            probability,
        });
    }

    /// How many answers were counted.
    pub fn count(&self) -> usize {
        self.outcomes.len()
    }

    /// The share that was right.
    pub fn accuracy(&self) -> f64 {
        let right = self.outcomes.iter().filter(|outcome| outcome.is_right());
        right.count() as f64 / self.count() as f64
    }

    /// Wilson's 95% interval of the accuracy.
    pub fn interval(&self) -> Interval {
        Interval::wilson(self.accuracy(), self.count())
    }

    /// The mean gap between an answer's probability and how often such answers are right, in ten
    /// bins of equal width.
    pub fn calibration_error(&self) -> f64 {
        let mut gaps = [0.0; CALIBRATION_BINS];
        for outcome in &self.outcomes {
            gaps[outcome.calibration_bin()] += outcome.probability - f64::from(outcome.is_right());
        }
        gaps.map(f64::abs).iter().sum::<f64>() / self.count() as f64
    }

    /// Those of the ten bins that hold answers, lowest first.
    pub fn calibration(&self) -> Vec<Calibration> {
        let mut bins = [Tally::default(); CALIBRATION_BINS];
        for outcome in &self.outcomes {
            bins[outcome.calibration_bin()].add(outcome);
        }
        let used_bins = bins.iter().filter(|bin| bin.count > 0);
        used_bins
            .map(|bin| Calibration {
                count: bin.count,
                probability: bin.probability_sum / bin.count as f64,
                accuracy: bin.accuracy(),
            })
            .collect()
    }

    /// What is left at `min_probability`.
    pub fn coverage_at(&self, min_probability: f64) -> Coverage {
        let mut kept = Tally::default();
        for outcome in &self.outcomes {
            if outcome.probability >= min_probability {
                kept.add(outcome);
            }
        }
        self.coverage_of(min_probability, kept)
    }

    /// The coverage at each probability that an answer has, highest first.
    pub fn coverage(&self) -> Vec<Coverage> {
        let mut outcomes = self.outcomes.clone();
        outcomes.sort_by(|left, right| right.probability.total_cmp(&left.probability));
        let mut kept = Tally::default();
        let mut steps = Vec::new();
        for tied in outcomes.chunk_by(|left, right| left.probability == right.probability) {
            for outcome in tied {
                kept.add(outcome);
            }
            steps.push(self.coverage_of(tied[0].probability, kept));
        }
        steps
    }

    /// The widest coverage that has at least this accuracy, if any has. That may rest on a single
    /// answer, so recommend only a [`supported_coverage`](Self::supported_coverage).
    pub fn coverage_for(&self, accuracy: f64) -> Option<Coverage> {
        let mut steps = self.coverage().into_iter();
        steps.rfind(|coverage| coverage.accuracy >= accuracy)
    }

    fn coverage_of(&self, min_probability: f64, kept: Tally) -> Coverage {
        Coverage {
            min_probability,
            answered: kept.count as f64 / self.count() as f64,
            accuracy: kept.accuracy(),
        }
    }

    /// The mistakes, commonest first.
    pub fn confusions(&self) -> Vec<Confusion> {
        let mut counts = BTreeMap::new();
        for mistake in self.outcomes.iter().filter(|outcome| !outcome.is_right()) {
            *counts.entry((mistake.right, mistake.given)).or_default() += 1;
        }
        let mut confusions = Vec::new();
        for ((right, given), count) in counts {
            confusions.push(Confusion {
                right,
                given,
                count,
            });
        }
        confusions.sort_by_key(|confusion| Reverse(confusion.count));
        confusions
    }
}

#[cfg(test)]
mod tests {
    use furcate_decide::Question;

    use super::*;

    const YES: usize = 0;
    const NO: usize = 1;

    #[track_caller]
    fn assert_close(found: f64, expected: f64) {
        assert!((found - expected).abs() < 1e-4, "{found} is not {expected}");
    }

    #[test]
    fn known_values() {
        let mut quality = Quality::default();
        for (yes, right, times) in [(0.95f64, YES, 7), (0.95, NO, 1), (0.35, YES, 2)] {
            let scores = [yes.ln(), (1.0 - yes).ln()];
            let answer = Answer::from_scores(Question::noul("", ""), &scores);
            for _ in 0..times {
                quality.add(&answer, right);
            }
        }
        assert_close(quality.accuracy(), 0.7);
        assert_close(quality.interval().low, 0.3968);
        assert_close(quality.interval().high, 0.8922);
        assert_close(quality.calibration_error(), 0.19);
        let commonest = Confusion {
            right: YES,
            given: NO,
            count: 2,
        };
        assert_eq!(quality.confusions()[0], commonest);

        let widest = quality.coverage_for(0.8).unwrap();
        assert_eq!(widest.answered, 0.8);
        assert_eq!(widest.accuracy, 0.875);
        assert_eq!(quality.coverage_at(widest.min_probability), widest);
        assert_eq!(quality.coverage_for(0.9), None);

        let bins = quality.calibration();
        let bins: Vec<_> = bins.iter().map(|bin| (bin.count, bin.accuracy)).collect();
        assert_eq!(bins, [(2, 0.0), (8, 0.875)]);
    }
}
