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
        let (given, probability) = (answer.best_index(), answer.probabilities[answer.best_index()]);
        (self.count, self.right) = (self.count + 1, self.right + usize::from(given == right));
        self.excess[((probability * BINS as f64) as usize).min(BINS - 1)] +=
            probability - f64::from(given == right);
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

    /// The mistakes, commonest first.
    pub fn confusions(&self) -> Vec<Confusion> {
        let mut all: Vec<_> = self
            .mistakes
            .iter()
            .map(|(&(right, given), &count)| Confusion { right, given, count })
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
            found.iter().zip([0.7, 0.3968, 0.8922, 0.19]).all(|(a, b)| (a - b).abs() < 1e-4),
            "{found:?}"
        );
        assert_eq!(quality.confusions()[0], Confusion { right: 0, given: 1, count: 2 });
    }
}
