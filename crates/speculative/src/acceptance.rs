//! Learns how often a drafter's guesses are right: over all sequences, and lately in one.

use crate::drafter::Guess;

/// What is left of one sequence's counts after each pass.
const SEQUENCE_DECAY: f64 = 0.95;
/// What is left of a count over all sequences after each guess that adds to it.
const CALIBRATION_DECAY: f64 = 0.99;
/// Guesses are put in bins by their confidence. Each bin but the first starts at one of these.
const BIN_STARTS: [f64; 11] = [
    0.03, 0.08, 0.15, 0.24, 0.33, 0.45, 0.55, 0.65, 0.78, 0.9, 0.97,
];
/// A prior belief weighs as much as this many guesses.
const PRIOR_GUESSES: f64 = 4.0;
/// The acceptance rate that is assumed of a new drafter.
const PRIOR_ACCEPTANCE_RATE: f64 = 0.7;
/// A sequence's counts stop decaying here, so that its acceptance rate stays defined.
const MIN_SEQUENCE_GUESSES: f64 = 0.5;
/// Added to the right and to the wrong guesses, so that a few of them give no extreme odds.
const ODDS_SMOOTHING: f64 = 2.0;
/// A drafter is reported as rarely right if, of about ten or more guesses, under one in twenty is.
const MIN_GUESSES_TO_JUDGE: f64 = 9.5;
const RARELY_RIGHT_ONE_IN: f64 = 20.0;
/// No confidence is taken to be a certainty either way.
const MIN_CONFIDENCE: f32 = 0.001;
const MAX_CONFIDENCE: f32 = 0.98;

/// How a guess turned out.
#[derive(Clone, Copy)]
pub(crate) struct Outcome {
    pub guess: Guess,
    /// Whether it was the drafter's first choice at its node.
    pub is_top_guess: bool,
    pub is_right: bool,
}

/// How often one drafter's guesses of each confidence are right, over all sequences.
#[derive(Debug, Default)]
pub(crate) struct Calibration {
    by_confidence: [Tally; BIN_STARTS.len() + 1],
    top_guesses: Tally,
    /// How many of the top guesses would be right if their confidence were true.
    claimed_right: f64,
}

/// How one drafter has lately done in one sequence.
#[derive(Debug)]
pub(crate) struct Acceptance {
    top_guesses: Tally,
    all_guesses: Tally,
    /// How many of all guesses the calibration expected to be right.
    expected_right: f64,
}

/// Counts that decay, and so are not whole numbers.
#[derive(Clone, Copy, Debug, Default)]
struct Tally {
    right: f64,
    total: f64,
}

impl Calibration {
    pub fn is_rarely_right(&self) -> bool {
        let Tally { right, total } = self.top_guesses;
        total >= MIN_GUESSES_TO_JUDGE && RARELY_RIGHT_ONE_IN * right < total
    }

    /// The probability that a guess of this confidence is right, in an average sequence.
    fn probability(&self, confidence: f32) -> f64 {
        // Until a bin has counts, its guesses are discounted by how much the drafter overclaims.
        let trust = ((self.top_guesses.right + 1.0) / (self.claimed_right + 1.0)).min(1.0);
        let prior = trust * face_value(confidence);
        self.by_confidence[bin(confidence)].rate_with_prior(prior)
    }

    fn record(&mut self, outcome: Outcome) {
        let confidence = outcome.guess.confidence;
        let tally = &mut self.by_confidence[bin(confidence)];
        tally.decay(CALIBRATION_DECAY);
        tally.add(outcome);
        if outcome.is_top_guess {
            self.top_guesses.decay(CALIBRATION_DECAY);
            self.top_guesses.add(outcome);
            self.claimed_right = CALIBRATION_DECAY * self.claimed_right + face_value(confidence);
        }
    }
}

impl Acceptance {
    /// A new sequence starts at the drafter's overall acceptance rate.
    pub fn new(calibration: &Calibration) -> Self {
        let rate = calibration
            .top_guesses
            .rate_with_prior(PRIOR_ACCEPTANCE_RATE);
        let total = 2.0 * PRIOR_GUESSES;
        Self {
            top_guesses: Tally {
                right: rate * total,
                total,
            },
            all_guesses: Tally::default(),
            expected_right: 0.0,
        }
    }

    /// Called after each pass. Because old counts fade, one right guess restarts a paused drafter.
    pub fn decay(&mut self) {
        if self.top_guesses.total > MIN_SEQUENCE_GUESSES {
            self.top_guesses.decay(SEQUENCE_DECAY);
        }
        self.all_guesses.decay(SEQUENCE_DECAY);
        self.expected_right *= SEQUENCE_DECAY;
    }

    /// Counts an outcome both for this sequence and in the drafter's calibration.
    pub fn record(&mut self, calibration: &mut Calibration, outcome: Outcome) {
        self.expected_right += calibration.probability(outcome.guess.confidence);
        self.all_guesses.add(outcome);
        if outcome.is_top_guess {
            self.top_guesses.add(outcome);
        }
        calibration.record(outcome);
    }

    /// The probability that the drafter's next top guess is right, before it is made.
    pub fn rate(&self) -> f64 {
        self.top_guesses.right / self.top_guesses.total
    }

    /// The probability that a guess of this confidence is right. It has the usual odds, scaled by
    /// how much better or worse than expected the drafter has done in this sequence.
    pub fn probability(&self, calibration: &Calibration, confidence: f32) -> f64 {
        let total = self.all_guesses.total;
        let odds = |right: f64| (right + ODDS_SMOOTHING) / (total - right + ODDS_SMOOTHING);
        let usual = calibration.probability(confidence);
        let weight = usual * odds(self.all_guesses.right) / odds(self.expected_right);
        weight / (weight + 1.0 - usual)
    }
}

impl Tally {
    fn decay(&mut self, factor: f64) {
        self.right *= factor;
        self.total *= factor;
    }

    fn add(&mut self, outcome: Outcome) {
        if outcome.is_right {
            self.right += 1.0;
        }
        self.total += 1.0;
    }

    fn rate_with_prior(&self, prior: f64) -> f64 {
        (self.right + prior * PRIOR_GUESSES) / (self.total + PRIOR_GUESSES)
    }
}

/// A confidence as a probability, without anything that was learned.
pub(crate) fn face_value(confidence: f32) -> f64 {
    if confidence.is_nan() {
        return 0.5;
    }
    f64::from(confidence.clamp(MIN_CONFIDENCE, MAX_CONFIDENCE))
}

fn bin(confidence: f32) -> usize {
    BIN_STARTS.partition_point(|&start| start <= face_value(confidence))
}
