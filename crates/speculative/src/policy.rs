//! The adaptive policy's arithmetic: pure functions of measured times and probabilities.
//!
//! Time is priced in tokens. At the speed that is being reached, a second is worth some number of
//! tokens. Drafting a node or verifying a guess pays if it promises more tokens than its time is
//! worth.

use crate::timings::Timings;

/// A verified guess must promise this share of a token more than it costs, because timings are noisy.
const NOISE_MARGIN: f64 = 0.03;
/// What is left of the earlier rounds' sums after each round.
const SPEEDUP_DECAY: f64 = 0.95;
/// Nothing is drafted until a plain pass has been timed this often.
const MIN_PLAIN_SAMPLES: usize = 2;
/// The cost of one more row is averaged over this many more rows for each sequence.
const MARGINAL_ROWS_PER_SEQUENCE: usize = 2;
/// A drafter whose step costs less than this share of a token is treated as always right, so that
/// it is always asked.
const NEGLIGIBLE_STEP_TOKENS: f64 = 0.01;
/// A drafter's first steps read cold weights and a prompt, so this many of them count as free.
const TRIAL_STEPS: usize = 4;
/// A node that has guesses is still worth asking about, unless they are nearly sure: a second
/// opinion also says which of them to verify. So its coverage is raised to this power.
const COVERAGE_EXPONENT: i32 = 3;
/// A doubtful guess is not verified. Where rows are cheap, a new guess is charged only this share
/// of a row, and the share rises to all of it as a row's cost rises to a token.
const MIN_VERIFIED_SHARE: f64 = 0.4;
/// The cost of catching up with a sequence is shared by the rounds that it has left, assuming this
/// many tokens a round, and at most this many rounds.
const TOKENS_PER_ROUND: usize = 3;
const MAX_AMORTIZED_ROUNDS: usize = 64;

/// The speed-up over plain decoding that recent rounds promised.
#[derive(Debug, Default)]
pub(crate) struct RecentSpeedup {
    /// The tokens that they promised each sequence.
    tokens: f64,
    /// The time that they took, in plain passes.
    plain_passes: f64,
}

impl RecentSpeedup {
    /// Adds a round, before its pass runs.
    pub fn record(&mut self, passes: &Timings, round: &RoundSummary) {
        let plain_seconds = passes.seconds(round.sequences);
        let pass_seconds = passes.seconds(round.sequences + round.guesses);
        let accepted_per_sequence = round.expected_accepted / round.sequences as f64;
        self.tokens = SPEEDUP_DECAY * self.tokens + 1.0 + accepted_per_sequence;
        self.plain_passes = SPEEDUP_DECAY * self.plain_passes
            + (pass_seconds + round.drafting_seconds) / plain_seconds;
    }

    fn factor(&self) -> f64 {
        ((self.tokens + 1.0) / (self.plain_passes + 1.0)).max(1.0)
    }
}

pub(crate) struct RoundSummary {
    pub sequences: usize,
    /// The guesses that the pass verifies.
    pub guesses: usize,
    pub expected_accepted: f64,
    pub drafting_seconds: f64,
}

/// What time is worth in one round.
pub(crate) struct Prices<'a> {
    passes: &'a Timings,
    sequences: usize,
    pub tokens_per_second: f64,
}

impl<'a> Prices<'a> {
    /// There are no prices until a plain pass of this many sequences has been timed.
    pub fn new(passes: &'a Timings, speedup: &RecentSpeedup, sequences: usize) -> Option<Self> {
        if passes.samples(sequences) < MIN_PLAIN_SAMPLES {
            return None;
        }
        Some(Self {
            passes,
            sequences,
            tokens_per_second: speedup.factor() * sequences as f64 / passes.seconds(sequences),
        })
    }

    /// How many guesses to verify, given their reach probabilities in descending order.
    pub fn guesses_to_verify(&self, reach_probabilities: impl Iterator<Item = f64>) -> usize {
        let gains = reach_probabilities
            .map(|probability| probability - NOISE_MARGIN)
            .take_while(|&gain| gain > 0.0);
        best_count(gains, |count| self.pass_cost(count) - self.pass_cost(0))
    }

    /// The cost of one more row in a pass that verifies `guesses`. A guess pays for its row if it
    /// is likelier than this.
    pub fn tokens_per_row(&self, guesses: usize) -> f64 {
        let more_rows = MARGINAL_ROWS_PER_SEQUENCE * self.sequences;
        let more_cost = self.pass_cost(guesses + more_rows) - self.pass_cost(guesses);
        NOISE_MARGIN + more_cost / more_rows as f64
    }

    /// The costs of asking a drafter whose steps took these times.
    pub fn step_costs(
        &self,
        steps: &'a Timings,
        steps_taken: usize,
        tokens_per_row: f64,
    ) -> StepCosts<'a> {
        let cost_per_sequence =
            self.tokens_per_second * steps.seconds(self.sequences) / self.sequences as f64;
        let is_on_trial = steps_taken < TRIAL_STEPS;
        StepCosts {
            steps,
            tokens_per_second: if is_on_trial {
                0.0
            } else {
                self.tokens_per_second
            },
            tokens_per_row,
            is_negligible: cost_per_sequence < NEGLIGIBLE_STEP_TOKENS,
        }
    }

    fn pass_cost(&self, guesses: usize) -> f64 {
        self.tokens_per_second * self.passes.seconds(self.sequences + guesses)
    }
}

/// A node at which a drafter could be asked.
pub(crate) struct Candidate {
    /// The probability that all guesses on the way to the node are right.
    pub reach_probability: f64,
    /// The probability that the next token is among the guesses that the node already has.
    pub coverage: f64,
    /// The drafter's recent acceptance rate in this sequence.
    pub acceptance_rate: f64,
    /// The tokens that the drafter must read first.
    pub catch_up_tokens: usize,
    /// The tokens that the sequence may still generate.
    pub tokens_left: usize,
}

/// What one step of one drafter costs, in tokens.
pub(crate) struct StepCosts<'a> {
    steps: &'a Timings,
    tokens_per_second: f64,
    tokens_per_row: f64,
    is_negligible: bool,
}

impl StepCosts<'_> {
    /// How many of the candidates, which come likeliest first, the step should take.
    pub fn nodes_to_draft(&self, candidates: impl Iterator<Item = Candidate>) -> usize {
        let gains = candidates.map(|candidate| self.gain(&candidate));
        best_count(gains, |count| {
            self.tokens_per_second * self.steps.seconds(count)
        })
    }

    /// The tokens that asking at a node promises, net of everything but the step itself.
    fn gain(&self, node: &Candidate) -> f64 {
        let acceptance_rate = if self.is_negligible {
            1.0
        } else {
            node.acceptance_rate
        };
        let uncovered_share = 1.0 - node.coverage.powi(COVERAGE_EXPONENT);
        let expected_tokens = node.reach_probability * uncovered_share * acceptance_rate;

        let verified_share =
            MIN_VERIFIED_SHARE + (1.0 - MIN_VERIFIED_SHARE) * self.tokens_per_row.min(1.0);
        let verify_cost = self.tokens_per_row * verified_share;

        let catch_up_seconds = self.steps.seconds(1 + node.catch_up_tokens) - self.steps.seconds(1);
        let rounds_left = (node.tokens_left / TOKENS_PER_ROUND).clamp(1, MAX_AMORTIZED_ROUNDS);
        let catch_up_cost = self.tokens_per_second * catch_up_seconds / rounds_left as f64;

        (expected_tokens - verify_cost).max(0.0) - catch_up_cost
    }

    /// Whether to take a step of `rows` that is not expected to pay, to see if drafting pays again.
    /// That is of no use while even a certain guess could not pay for its row.
    pub fn should_probe(&self, rows: usize, budget_seconds: f64) -> bool {
        self.tokens_per_row < 1.0 && budget_seconds >= self.steps.seconds(rows)
    }
}

/// How many of `gains` to take, from the first, so that the most is left after their cost.
fn best_count(gains: impl Iterator<Item = f64>, cost: impl Fn(usize) -> f64) -> usize {
    let mut total_gain = 0.0;
    let mut best_profit = 0.0;
    let mut best_count = 0;
    for (gain, count) in gains.zip(1..) {
        total_gain += gain;
        if gain > 0.0 {
            let profit = total_gain - cost(count);
            if profit > best_profit {
                best_profit = profit;
                best_count = count;
            }
        }
    }
    best_count
}
