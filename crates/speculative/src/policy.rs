//! Prices time in tokens, from measured costs.
//!
//! The most tokens a second come from doing whatever promises more tokens than its time would give
//! at the speed that is being reached.

use crate::costs::Costs;

/// Each guess that is verified must promise this share of a token more than it costs, because
/// the timings are noisy.
const MARGIN: f64 = 0.03;
/// What is left of earlier rounds after each.
const MEMORY: f64 = 0.95;

#[derive(Debug, Default)]
pub(crate) struct Policy {
    /// By rows.
    pub passes: Costs,
    /// What recent rounds promised a sequence, and their time in plain passes.
    tokens: f64,
    steps: f64,
}

/// The prices of one round.
pub(crate) struct Prices<'a> {
    passes: &'a Costs,
    sequences: usize,
    /// The tokens that a second is worth.
    pub speed: f64,
}

impl Policy {
    /// There are none until a plain pass has been timed.
    pub fn prices(&self, sequences: usize) -> Option<Prices<'_>> {
        let gain = ((self.tokens + 1.0) / (self.steps + 1.0)).max(1.0);
        let speed = gain * sequences as f64 / self.passes.estimate(sequences);
        (self.passes.samples(sequences) >= 2).then_some(Prices {
            passes: &self.passes,
            sequences,
            speed,
        })
    }

    /// Notes a round that verifies guesses with these chances.
    pub fn record_round(&mut self, sequences: usize, reaches: &[f64], drafting_seconds: f64) {
        let [plain, pass] = [0, reaches.len()].map(|rows| self.passes.estimate(sequences + rows));
        self.tokens = MEMORY * self.tokens + 1.0 + reaches.iter().sum::<f64>() / sequences as f64;
        self.steps = MEMORY * self.steps + (pass + drafting_seconds) / plain;
    }
}

impl Prices<'_> {
    /// How many guesses to verify, of those with these chances in descending order.
    pub fn rows(&self, reaches: impl Iterator<Item = f64>) -> usize {
        let gains = reaches
            .map(|reach| reach - MARGIN)
            .take_while(|&gain| gain > 0.0);
        best_count(gains, |count| self.pass(count) - self.pass(0))
    }

    /// The chance at which one more guess pays for its row, in a pass that verifies `rows`.
    pub fn row(&self, rows: usize) -> f64 {
        let more = 2 * self.sequences;
        MARGIN + (self.pass(rows + more) - self.pass(rows)) / more as f64
    }

    fn pass(&self, guesses: usize) -> f64 {
        self.speed * self.passes.estimate(self.sequences + guesses)
    }
}

/// How many of `gains` to take, from the first, so that most is left after their cost.
pub(crate) fn best_count(gains: impl Iterator<Item = f64>, cost: impl Fn(usize) -> f64) -> usize {
    let (mut sum, mut best) = (0.0, (0.0, 0));
    for (gain, count) in gains.zip(1..) {
        sum += gain;
        if gain > 0.0 && sum - cost(count) > best.0 {
            best = (sum - cost(count), count);
        }
    }
    best.1
}
