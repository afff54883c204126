/// What is left of the evidence after each pass, or after each guess at one level of confidence.
const MEMORY: f64 = 0.95;
const LEVELS: usize = 8;
/// How many guesses a belief is worth before any is seen.
const PRIOR_GUESSES: f64 = 3.0;

/// How often one sequence's guesses have lately been right.
#[derive(Clone, Debug)]
pub(crate) struct Acceptance {
    all: Record,
    /// The sum of the confidence of the guesses in `all`.
    claimed: f64,
    by_confidence: [Record; LEVELS],
}

#[derive(Clone, Copy, Debug, Default)]
struct Record {
    right: f64,
    guesses: f64,
}

impl Acceptance {
    /// The share of right guesses that is assumed of a new drafter.
    pub const HOPED: f64 = 0.6;

    pub fn new(expected: f64) -> Self {
        Self {
            all: Record { right: expected * PRIOR_GUESSES, guesses: PRIOR_GUESSES },
            claimed: Self::HOPED * PRIOR_GUESSES,
            by_confidence: Default::default(),
        }
    }

    /// Evidence fades with each pass, so that after a pause one right guess restarts drafting.
    pub fn age(&mut self) {
        if self.all.guesses > 0.5 {
            self.all.fade();
            self.claimed *= MEMORY;
        }
    }

    pub fn judge(&mut self, confidence: f32, right: bool) {
        let (level, confidence) = level(confidence);
        self.by_confidence[level].fade();
        for record in [&mut self.all, &mut self.by_confidence[level]] {
            record.right += f64::from(u8::from(right));
            record.guesses += 1.0;
        }
        self.claimed += confidence;
    }

    /// The chance of a guess that is not drafted yet.
    pub fn rate(&self) -> f64 {
        self.all.right / self.all.guesses
    }

    /// The chance of a guess of this confidence.
    pub fn chance(&self, confidence: f32) -> f64 {
        let (level, confidence) = level(confidence);
        let belief = confidence * (self.all.right / self.claimed).min(1.0);
        let seen = self.by_confidence[level];
        (seen.right + belief * PRIOR_GUESSES) / (seen.guesses + PRIOR_GUESSES)
    }
}

impl Record {
    fn fade(&mut self) {
        (self.right, self.guesses) = (self.right * MEMORY, self.guesses * MEMORY);
    }
}

fn level(confidence: f32) -> (usize, f64) {
    let confidence = if confidence.is_nan() { 0.5 } else { f64::from(confidence.clamp(0.01, 0.9)) };
    ((confidence * LEVELS as f64) as usize, confidence)
}
