//! What a drafter's guesses have been worth: over all sequences, and lately in one.

/// What is left of one sequence's evidence after each pass.
const MEMORY: f64 = 0.95;
/// What is left of the evidence at a level of confidence after each guess at it.
const LEVEL_MEMORY: f64 = 0.99;
/// Where each level but the first starts.
const LEVELS: [f64; 11] = [
    0.03, 0.08, 0.15, 0.24, 0.33, 0.45, 0.55, 0.65, 0.78, 0.9, 0.97,
];
/// How many guesses a belief is worth before any is seen.
const PRIOR_GUESSES: f64 = 4.0;

/// How often one drafter's guesses of each confidence are right.
#[derive(Clone, Debug, Default)]
pub(crate) struct Calibration {
    by_confidence: [Record; LEVELS.len() + 1],
    /// Its best guess at each place, and the sum of their confidence.
    best: Record,
    claimed: f64,
}

/// How one drafter has lately done in one sequence.
#[derive(Clone, Debug)]
pub(crate) struct Acceptance {
    best: Record,
    /// All guesses, and what the calibration expected of them.
    found: Record,
    expected: f64,
}

#[derive(Clone, Copy, Debug, Default)]
struct Record {
    right: f64,
    guesses: f64,
}

impl Calibration {
    /// The share of right guesses that is assumed of a new drafter.
    const HOPED: f64 = 0.7;

    /// What a new sequence starts from.
    pub fn expectation(&self) -> Acceptance {
        let rate = self.best.share(Self::HOPED);
        let best = Record {
            right: rate * 2.0 * PRIOR_GUESSES,
            guesses: 2.0 * PRIOR_GUESSES,
        };
        Acceptance {
            best,
            found: Record::default(),
            expected: 0.0,
        }
    }

    pub fn is_rarely_right(&self) -> bool {
        self.best.guesses >= 9.5 && 20.0 * self.best.right < self.best.guesses
    }

    fn chance(&self, confidence: f32) -> f64 {
        let credit = ((self.best.right + 1.0) / (self.claimed + 1.0)).min(1.0);
        self.by_confidence[level(confidence)].share(credit * at_face_value(confidence))
    }
}

impl Acceptance {
    /// Evidence fades with each pass, so that after a pause one right guess restarts drafting.
    pub fn age(&mut self) {
        if self.best.guesses > 0.5 {
            self.best.fade(MEMORY);
        }
        self.found.fade(MEMORY);
        self.expected *= MEMORY;
    }

    pub fn judge(&mut self, shared: &mut Calibration, confidence: f32, is_best: bool, right: bool) {
        self.expected += shared.chance(confidence);
        self.found.add(right, 1.0);
        shared.by_confidence[level(confidence)].add(right, LEVEL_MEMORY);
        if is_best {
            self.best.add(right, 1.0);
            shared.best.add(right, LEVEL_MEMORY);
            shared.claimed = LEVEL_MEMORY * shared.claimed + at_face_value(confidence);
        }
    }

    /// The chance of a guess that is not drafted yet.
    pub fn rate(&self) -> f64 {
        self.best.right / self.best.guesses
    }

    /// The chance of a guess of this confidence: the usual odds, times how this sequence differs.
    pub fn chance(&self, shared: &Calibration, confidence: f32) -> f64 {
        let odds = |right: f64| (right + 2.0) / (self.found.guesses - right + 2.0);
        let usual = shared.chance(confidence);
        let weight = usual * odds(self.found.right) / odds(self.expected);
        weight / (weight + 1.0 - usual)
    }
}

impl Record {
    fn fade(&mut self, memory: f64) {
        (self.right, self.guesses) = (self.right * memory, self.guesses * memory);
    }

    fn add(&mut self, right: bool, memory: f64) {
        self.fade(memory);
        (self.right, self.guesses) = (self.right + f64::from(u8::from(right)), self.guesses + 1.0);
    }

    fn share(&self, belief: f64) -> f64 {
        (self.right + belief * PRIOR_GUESSES) / (self.guesses + PRIOR_GUESSES)
    }
}

/// A confidence as a chance.
pub(crate) fn at_face_value(confidence: f32) -> f64 {
    if confidence.is_nan() {
        0.5
    } else {
        f64::from(confidence.clamp(0.001, 0.98))
    }
}

fn level(confidence: f32) -> usize {
    LEVELS.partition_point(|&start| start <= at_face_value(confidence))
}
