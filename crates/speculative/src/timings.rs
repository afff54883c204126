use std::collections::BTreeMap;

/// A size that has not been timed for this many samples is forgotten, and so gets tried again.
const LIFETIME: usize = 256;
/// What one more row is hoped to add, until it is timed. Hope makes the policy try it.
const HOPED_GROWTH: f64 = 0.05;

/// How long one kind of work takes at each size.
///
/// A time is the machine's pace, which drifts, times a factor for the size, which does not. So
/// sizes that were timed at different moments can be compared.
#[derive(Debug, Default)]
pub(crate) struct Costs {
    pace: f64,
    sizes: BTreeMap<usize, Timed>,
    clock: usize,
}

#[derive(Debug)]
struct Timed {
    factor: f64,
    samples: usize,
    last: usize,
}

impl Costs {
    pub fn record(&mut self, size: usize, seconds: f64) {
        let seconds = seconds.max(1e-9);
        self.clock += 1;
        if self.sizes.is_empty() {
            self.pace = seconds;
        }
        let new = Timed {
            factor: seconds / self.pace,
            samples: 0,
            last: 0,
        };
        let timed = self.sizes.entry(size).or_insert(new);
        (timed.samples, timed.last) = (timed.samples + 1, self.clock);
        // An interruption only ever adds time, so a slow sample counts for little.
        let surprise = (seconds / (self.pace * timed.factor)).min(1.25);
        let own_share = if timed.samples <= 3 { 0.6 } else { 0.1 };
        timed.factor *= surprise.powf(own_share);
        self.pace *= surprise.powf(0.2);
        self.sizes
            .retain(|_, timed| self.clock - timed.last < LIFETIME);
    }

    pub fn samples(&self, size: usize) -> usize {
        self.sizes.get(&size).map_or(0, |timed| timed.samples)
    }

    /// Seconds. Work that was never timed seems free.
    pub fn estimate(&self, size: usize) -> f64 {
        let below = self.sizes.range(..=size).next_back();
        let factor = match (below, self.sizes.range(size + 1..).next()) {
            (Some((&low, at_low)), Some((&high, at_high))) => {
                let along = (size - low) as f64 / (high - low) as f64;
                at_low.factor + along * (at_high.factor - at_low.factor)
            }
            (Some((&low, at_low)), None) => {
                at_low.factor * (1.0 + HOPED_GROWTH * (size - low) as f64)
            }
            (None, Some((_, at_high))) => at_high.factor,
            (None, None) => 0.0,
        };
        // More work is never faster, so that bounds an unlucky sample.
        self.pace
            * self
                .sizes
                .range(size..)
                .map(|(_, timed)| timed.factor)
                .fold(factor, f64::min)
    }
}
