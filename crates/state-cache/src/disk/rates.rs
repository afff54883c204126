//! Estimates whether loading a state is faster than computing it.

use std::time::Duration;

/// Until something was measured, the model is taken to run on a fast CPU, beside an SSD.
const ASSUMED_TOKENS_PER_SECOND: f64 = 1e3;
const ASSUMED_BYTES_PER_SECOND: f64 = 1e9;
/// A smaller pass waits for the weights, and says little about a prefill.
const MIN_PASS_TOKENS: usize = 32;
/// How far one measurement moves an estimate.
const WEIGHT_OF_LATEST: f64 = 0.5;
/// Each load that is passed over raises the disk's estimate by this factor, up to the assumed
/// rate. Otherwise one slow load would end all loading, and nothing would correct it.
const RECOVERY: f64 = 1.05;

pub(super) struct Rates {
    tokens_per_second: f64,
    bytes_per_second: f64,
}

impl Default for Rates {
    fn default() -> Self {
        Self {
            tokens_per_second: ASSUMED_TOKENS_PER_SECOND,
            bytes_per_second: ASSUMED_BYTES_PER_SECOND,
        }
    }
}

impl Rates {
    pub fn note_pass(&mut self, tokens: usize, elapsed: Duration) {
        if tokens >= MIN_PASS_TOKENS {
            blend(&mut self.tokens_per_second, tokens as f64, elapsed);
        }
    }

    pub fn note_load(&mut self, bytes: u64, elapsed: Duration) {
        blend(&mut self.bytes_per_second, bytes as f64, elapsed);
    }

    /// Whether to read `bytes` so as not to compute `tokens`.
    pub fn prefers_loading(&mut self, bytes: u64, tokens: usize) -> bool {
        let load_seconds = bytes as f64 / self.bytes_per_second;
        let is_faster = load_seconds < tokens as f64 / self.tokens_per_second;
        if !is_faster && self.bytes_per_second < ASSUMED_BYTES_PER_SECOND {
            self.bytes_per_second *= RECOVERY;
        }
        is_faster
    }
}

/// Rates differ by orders of magnitude, so the mean is geometric.
fn blend(rate: &mut f64, amount: f64, elapsed: Duration) {
    let measured = amount / elapsed.as_secs_f64();
    if measured.is_normal() {
        *rate *= (measured / *rate).powf(WEIGHT_OF_LATEST);
    }
}

#[test]
fn a_slow_disk_is_passed_over_and_later_tried_again() {
    let mut rates = Rates::default();
    assert!(rates.prefers_loading(200_000_000, 1000));
    for _ in 0..5 {
        rates.note_load(10_000_000, Duration::from_secs(1));
    }
    let refusals = (0..1000).take_while(|_| !rates.prefers_loading(200_000_000, 1000));
    assert!((10..100).contains(&refusals.count()));
}
