use std::collections::BTreeMap;

use furcate_decide::Answer;

const BINS: usize = 10;

/// How answers compare with the right ones.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Quality {
    count: usize,
    right: usize,
    /// By the probability of the answer: the sum of that, less one for each right answer.
    excess: [f64; BINS],
    mistakes: BTreeMap<(usize, usize), usize>,
    /// Each answer's probability, and whether it was right.
    outcomes: Vec<(f64, bool)>,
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

fn bin(probability: f64) -> usize {
    ((probability * BINS as f64) as usize).min(BINS - 1)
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
        let (given, probability) = (
            answer.best_index(),
            answer.probabilities[answer.best_index()],
        );
        (self.count, self.right) = (self.count + 1, self.right + usize::from(given == right));
        self.excess[bin(probability)] += probability - f64::from(given == right);
        self.outcomes.push((probability, given == right));
        if given != right {
            *self.mistakes.entry((right, given)).or_default() += 1;
        }
    }

    /// How many answers were counted.
    pub fn count(&self) -> usize {
        self.count
    }

    /// The share that was right.
    pub fn accuracy(&self) -> f64 {
        self.right as f64 / self.count as f64
    }

    /// Wilson's 95% interval of the accuracy.
    pub fn interval(&self) -> [f64; 2] {
        let (share, weight) = (self.accuracy(), 1.96f64.powi(2) / self.count as f64);
        let reach = (weight * share * (1.0 - share) + weight * weight / 4.0).sqrt();
        [-reach, reach]
            .map(|reach| ((share + weight / 2.0 + reach) / (1.0 + weight)).clamp(0.0, 1.0))
    }

    /// The mean gap between an answer's probability and how often such answers are right, in ten
    /// bins of equal width.
    pub fn calibration_error(&self) -> f64 {
        self.excess.iter().map(|excess| excess.abs()).sum::<f64>() / self.count as f64
    }

    /// Those of the ten bins that hold answers, lowest first.
    pub fn calibration(&self) -> Vec<Calibration> {
        let bins = (0..BINS).map(|index| {
            let own = || {
                self.outcomes
                    .iter()
                    .filter(|(probability, _)| bin(*probability) == index)
            };
            let (count, right) = (
                own().count(),
                own().filter(|(_, is_right)| *is_right).count(),
            );
            let probability = own().map(|(own, _)| own).sum::<f64>() / count as f64;
            Calibration {
                count,
                probability,
                accuracy: right as f64 / count as f64,
            }
        });
        bins.filter(|bin| bin.count > 0).collect()
    }

    /// What is left at `min_probability`.
    pub fn coverage_at(&self, min_probability: f64) -> Coverage {
        let kept = || {
            self.outcomes
                .iter()
                .filter(|(own, _)| *own >= min_probability)
        };
        let right = kept().filter(|(_, is_right)| *is_right).count();
        self.coverage_of(min_probability, kept().count(), right)
    }

    /// The coverage at each probability that an answer has, highest first.
    pub fn coverage(&self) -> Vec<Coverage> {
        let (mut outcomes, mut kept, mut right) = (self.outcomes.clone(), 0, 0);
        outcomes.sort_by(|a, b| b.0.total_cmp(&a.0));
        let steps = outcomes.chunk_by(|a, b| a.0 == b.0).map(|tied| {
            kept += tied.len();
            right += tied.iter().filter(|(_, is_right)| *is_right).count();
            self.coverage_of(tied[0].0, kept, right)
        });
        steps.collect()
    }

    /// The widest coverage that has at least this accuracy, if any has.
    pub fn coverage_for(&self, accuracy: f64) -> Option<Coverage> {
        self.coverage()
            .into_iter()
            .rfind(|own| own.accuracy >= accuracy)
    }

    fn coverage_of(&self, min_probability: f64, kept: usize, right: usize) -> Coverage {
        let answered = kept as f64 / self.count as f64;
        Coverage {
            min_probability,
            answered,
            accuracy: right as f64 / kept as f64,
        }
    }

    /// The mistakes, commonest first.
    pub fn confusions(&self) -> Vec<Confusion> {
        let mut all: Vec<_> = self
            .mistakes
            .iter()
            .map(|(&(right, given), &count)| Confusion {
                right,
                given,
                count,
            })
            .collect();
        all.sort_by_key(|confusion| std::cmp::Reverse(confusion.count));
        all
    }
}

#[cfg(test)]
mod tests {
    use furcate_decide::Question;

    use super::*;

    #[test]
    fn known_values() {
        let mut quality = Quality::default();
        for (yes, right, times) in [(0.95f64, 0, 7), (0.95, 1, 1), (0.35, 0, 2)] {
            let answer = Answer::from_scores(Question::noul("", ""), &[yes.ln(), (1.0 - yes).ln()]);
            (0..times).for_each(|_| quality.add(&answer, right));
        }
        let found = [
            quality.accuracy(),
            quality.interval()[0],
            quality.interval()[1],
            quality.calibration_error(),
        ];
        assert!(
            found
                .iter()
                .zip([0.7, 0.3968, 0.8922, 0.19])
                .all(|(a, b)| (a - b).abs() < 1e-4),
            "{found:?}"
        );
        assert_eq!(
            quality.confusions()[0],
            Confusion {
                right: 0,
                given: 1,
                count: 2
            }
        );
        let widest = quality.coverage_for(0.8).unwrap();
        assert_eq!((widest.answered, widest.accuracy), (0.8, 0.875));
        assert_eq!(quality.coverage_at(widest.min_probability), widest);
        assert_eq!(quality.coverage_for(0.9), None);
        let bins = quality
            .calibration()
            .into_iter()
            .map(|bin| (bin.count, bin.accuracy));
        assert_eq!(Vec::from_iter(bins), [(2, 0.0), (8, 0.875)]);
    }
}
