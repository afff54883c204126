//! Picks what gives the most tokens a second, from measured costs and recent acceptance.

use crate::costs::Costs;

/// The share of the time that may go into drafts that are not expected to pay. They show when
/// drafting pays again.
const PROBING_SHARE: f64 = 0.015;
/// Each guess that is verified must promise this share of a token more than it costs, because
/// the timings are noisy.
const MARGIN: f64 = 0.04;

#[derive(Debug, Default)]
pub(crate) struct Policy {
    /// By rows.
    passes: Costs,
    /// One step, by sequences.
    drafts: Costs,
    /// The seconds that probing may spend.
    credit: f64,
}

impl Policy {
    pub fn record_pass(&mut self, rows: usize, seconds: f64) {
        self.passes.record(rows, seconds);
        self.credit += PROBING_SHARE * seconds;
    }

    pub fn record_drafts(&mut self, sequences: usize, depth: usize, seconds: f64) {
        self.drafts.record(sequences, seconds / depth as f64);
        self.credit = 0.0;
    }

    /// How deep to draft, for sequences whose guesses are right at these `rates`.
    pub fn depth(&self, rates: &[f64], ceiling: usize) -> usize {
        let sequences = rates.len();
        if self.passes.samples(sequences) < 2 {
            return 0;
        }
        let step = self.drafts.estimate(sequences);
        let mut tokens = sequences as f64;
        let speeds = (1..=ceiling).map(|depth| {
            tokens += rates.iter().map(|rate| rate.powi(depth as i32) - MARGIN).sum::<f64>();
            tokens / (self.passes.estimate(sequences * (1 + depth)) + step * depth as f64)
        });
        let paying = fastest(sequences as f64 / self.passes.estimate(sequences), speeds);
        match self.drafts.samples(sequences) {
            0 => 1,
            _ => paying.max((self.credit / step) as usize),
        }
        .min(ceiling)
    }

    /// The chance at which one more guess for each sequence just pays for its drafting and its row.
    /// `None` while drafting is only being probed.
    pub fn break_even(&self, rates: &[f64]) -> Option<f64> {
        let (sequences, step) = (rates.len(), self.drafts.estimate(rates.len()));
        let [plain, two, four] = [1, 2, 4].map(|width| self.passes.estimate(sequences * width));
        let tokens = 1.0 + rates.iter().sum::<f64>() / sequences as f64 - MARGIN;
        let speed = tokens / (two + step);
        (self.drafts.samples(sequences) > 0 && speed > 1.0 / plain)
            .then(|| MARGIN + speed * (step + (four - two) / 2.0))
    }

    /// How many of each sequence's guesses to verify, given each guess's chance if those before
    /// it are right. The likeliest of all sequences go first.
    pub fn widths(&self, chances: &[Vec<f64>]) -> Vec<usize> {
        let reached = chances.iter().enumerate().flat_map(|(sequence, chances)| {
            chances.iter().scan(1.0, move |reach, chance| {
                *reach *= chance;
                Some((*reach, sequence))
            })
        });
        let mut reached: Vec<(f64, usize)> = reached.collect();
        reached.sort_by(|a, b| b.0.total_cmp(&a.0));

        let sequences = chances.len();
        let mut tokens = sequences as f64;
        let speeds = reached.iter().zip(sequences + 1..).map(|((chance, _), rows)| {
            tokens += chance - MARGIN;
            tokens / self.passes.estimate(rows)
        });
        let count = fastest(sequences as f64 / self.passes.estimate(sequences), speeds);
        let mut widths = vec![0; sequences];
        reached[..count].iter().for_each(|&(_, sequence)| widths[sequence] += 1);
        widths
    }
}

/// The place of the best of `speeds`, from one, or zero if none beats `plain`.
fn fastest(plain: f64, speeds: impl Iterator<Item = f64>) -> usize {
    speeds.zip(1..).fold((plain, 0), |best, next| if next.0 > best.0 { next } else { best }).1
}

#[cfg(test)]
mod tests {
    use furcate_core::random::Stream;

    use super::*;
    use crate::acceptance::Acceptance;

    /// Bound by memory up to four rows, and by arithmetic beyond.
    fn pass_cost(rows: usize) -> f64 {
        (0.95 + 0.05 * rows as f64).max(rows as f64 / 4.0)
    }

    /// The speed-up over plain decoding, on a simulated machine whose timings swing by a fifth.
    fn simulate(sequences: usize, draft_cost: f64, rate: impl Fn(usize) -> f64) -> f64 {
        let (mut policy, mut random) = (Policy::default(), Stream::new(1));
        let mut records = vec![Acceptance::new(Acceptance::HOPED); sequences];
        let (mut tokens, mut time) = (0, 0.0);
        while tokens < 1000 * sequences {
            let depth = policy.depth(&records.iter().map(Acceptance::rate).collect::<Vec<_>>(), 8);
            if depth > 0 {
                policy.record_drafts(sequences, depth, draft_cost * depth as f64);
            }
            let chances: Vec<_> =
                records.iter().map(|record| vec![record.chance(0.9); depth]).collect();
            let widths = policy.widths(&chances);
            let rows = sequences + widths.iter().sum::<usize>();
            policy.record_pass(rows, pass_cost(rows) * (0.9 + random.below(200) as f64 / 1e3));
            time += pass_cost(rows) + draft_cost * depth as f64;
            for (record, width) in records.iter_mut().zip(widths) {
                record.age();
                tokens += 1;
                for index in 0..depth.min(width + 1) {
                    let right = (random.below(1000) as f64) < 1e3 * rate(tokens / sequences);
                    record.judge(0.9, right);
                    tokens += usize::from(right && index < width);
                    if !right {
                        break;
                    }
                }
            }
        }
        tokens as f64 / time / (sequences as f64 / pass_cost(sequences))
    }

    #[test]
    fn it_is_never_much_slower() {
        for sequences in [1, 3, 16] {
            for draft_cost in [1e-5, 0.1, 0.4] {
                for rate in [0.0, 0.1, 0.3, 0.6] {
                    let gain = simulate(sequences, draft_cost, |_| rate);
                    assert!(gain > 0.96, "{gain} for {sequences} at {draft_cost} and {rate}");
                }
            }
        }
    }

    #[test]
    fn it_takes_most_of_what_the_best_fixed_depth_would() {
        for (draft_cost, rate) in [(1e-5, 0.3f64), (1e-5, 0.95), (0.1, 0.7), (0.4, 0.9)] {
            let fixed = (1..=8).map(|depth| {
                let tokens: f64 = (0..=depth).map(|index| rate.powi(index)).sum();
                tokens / (pass_cost(1 + depth as usize) + draft_cost * f64::from(depth))
            });
            let (gain, best) = (simulate(1, draft_cost, |_| rate), fixed.fold(0.0, f64::max));
            assert!(gain > 0.9 * best, "{gain} of {best} at {draft_cost} and {rate}");
        }
    }

    #[test]
    fn it_starts_again_when_guesses_turn_right() {
        let gain = simulate(1, 0.2, |token| if token < 300 { 0.0 } else { 0.95 });
        assert!(gain > 1.35, "{gain}");
    }
}
