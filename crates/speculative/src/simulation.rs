//! Tests of the adaptive policy on a simulated machine, whose timings swing by a fifth.

use std::cell::Cell;
use std::sync::LazyLock;

use furcate_core::random::mix;
use furcate_core::toy::{ToyModel, ToyState};
use furcate_core::{
    Decoding, Forest, Job, Model, Result, Sampling, StopRules, Token, Tokenizer, run,
};

use crate::{DraftRequest, Drafter, Guess, Speculate, SpeculateOptions, Speculator};

const OUTPUT_TOKENS: usize = 600;
/// The cost of a step that is all but free, as lookup's is. A plain pass costs 1.
const FREE: f64 = 1e-5;

static MODEL: LazyLock<ToyModel> = LazyLock::new(|| ToyModel::new(64, 9999));
static TOKENIZER: LazyLock<Tokenizer> = LazyLock::new(Tokenizer::bytes);
/// What plain decoding gives.
static TEXT: LazyLock<Vec<Token>> = LazyLock::new(|| {
    let mut job = decoding();
    run(&*MODEL, &mut job, 64).unwrap();
    job.tokens().to_vec()
});

thread_local!(static NOW: Cell<f64> = const { Cell::new(0.0) });

fn decoding() -> Decoding<ToyState> {
    let mut stop = StopRules::default();
    stop.max_tokens = OUTPUT_TOKENS;
    Decoding::new(
        &*MODEL,
        TOKENIZER.clone(),
        vec![33],
        Sampling::default(),
        stop,
    )
    .unwrap()
}

fn spend(seconds: f64) {
    let noise = 0.9 + (mix(1, NOW.get().to_bits()) % 200) as f64 / 1e3;
    NOW.set(NOW.get() + seconds * noise);
}

/// A pass is bound by memory up to six rows, and by arithmetic beyond.
fn pass_seconds(rows: usize) -> f64 {
    (0.96 + 0.04 * rows as f64).max(rows as f64 / 5.0)
}

/// Its first guess is right at `acceptance_rate`, which depends on the position in the text. Its
/// second is right in half of the other cases.
#[derive(Clone, Copy)]
struct Simulated<F> {
    step_seconds: f64,
    acceptance_rate: F,
    needs_parent_first: bool,
}

fn simulated(step_seconds: f64, rate: f64) -> Simulated<impl Fn(usize) -> f64 + Copy> {
    Simulated {
        step_seconds,
        acceptance_rate: move |_| rate,
        needs_parent_first: false,
    }
}

impl<F: Fn(usize) -> f64> Simulated<F> {
    fn guesses(&self, sequence: usize, position: usize) -> Vec<Guess> {
        let key = (position + OUTPUT_TOKENS * sequence) as u64;
        let luck = (mix(self.step_seconds.to_bits(), key) % 1000) as f64 / 1e3;
        let rate = (self.acceptance_rate)(position);
        let right = TEXT[position];
        let (first, second) = if luck < rate {
            (right, right ^ 1)
        } else if rate > 0.0 && luck > 0.5 + rate / 2.0 {
            (right ^ 2, right)
        } else {
            (right ^ 2, right ^ 1)
        };
        vec![Guess::new(first, 0.8), Guess::new(second, 0.1)]
    }
}

impl<F: Fn(usize) -> f64 + Send + Sync> Drafter<ToyState> for Simulated<F> {
    fn name(&self) -> &str {
        "simulated"
    }

    fn draft(&self, requests: &mut [DraftRequest<'_, ToyState>]) -> Result<()> {
        let rows: usize = requests.iter().map(|request| request.nodes.len()).sum();
        spend(self.step_seconds * (0.9 + 0.1 * rows as f64));
        for request in requests {
            for node in &mut request.nodes {
                let position = request.tokens.len() + node.path.len();
                node.guesses = self.guesses(request.sequence, position);
            }
        }
        Ok(())
    }

    fn needs_parent_first(&self) -> bool {
        self.needs_parent_first
    }
}

fn adaptive(drafter: impl Drafter<ToyState> + 'static, branches: usize) -> Speculator<ToyState> {
    let options = SpeculateOptions {
        branches: Some(branches),
        ..SpeculateOptions::default()
    };
    Speculator::new(&*MODEL, drafter, &options)
}

/// The speed-up over plain decoding, until the first sequence ends.
fn speedup(mut speculator: Speculator<ToyState>, sequences: usize) -> f64 {
    speculator.shared.clock = || NOW.get();
    NOW.set(0.0);
    let mut jobs: Vec<_> = (0..sequences).map(|_| speculator.job(decoding())).collect();
    while !jobs.iter().any(Job::is_done) {
        speculator.draft(&mut jobs);
        let mut forest = Forest::new();
        for job in &mut jobs {
            job.plan(&mut forest, 512);
        }
        spend(pass_seconds(forest.token_count()));
        let mut output = MODEL.forward(forest).unwrap();
        for job in &mut jobs {
            job.absorb(&mut output).unwrap();
        }
    }
    let mut generated = 0;
    for job in &jobs {
        assert!(TEXT.starts_with(job.decoding().tokens()));
        generated += job.decoding().tokens().len() - 1;
    }
    let plain_tokens_per_second = sequences as f64 / pass_seconds(sequences);
    generated as f64 / NOW.get() / plain_tokens_per_second
}

#[test]
fn it_is_never_much_slower() {
    for (sequences, needs_parent_first) in [(1, false), (1, true), (3, true), (8, false)] {
        for cost in [FREE, 0.1, 0.4] {
            for rate in [0.0, 0.2, 0.6] {
                let mut drafter = simulated(cost, rate);
                drafter.needs_parent_first = needs_parent_first;
                let speedup = speedup(adaptive(drafter, 3), sequences);
                assert!(
                    speedup > 0.965,
                    "{speedup} for {sequences} at {cost} and {rate}, {needs_parent_first}"
                );
            }
        }
    }
}

#[test]
fn it_takes_most_of_what_the_best_fixed_depth_would() {
    for (cost, rate) in [(FREE, 0.3), (FREE, 0.95), (0.1, 0.7), (0.4, 0.9)] {
        let mut drafter = simulated(cost, rate);
        let mut best_fixed = 0.0_f64;
        for depth in 1..=8 {
            let options = SpeculateOptions {
                policy: Speculate::Forced,
                depth: Some(depth),
                branches: None,
            };
            let forced = Speculator::new(&*MODEL, drafter, &options);
            best_fixed = best_fixed.max(speedup(forced, 1));
        }
        for needs_parent_first in [false, true] {
            drafter.needs_parent_first = needs_parent_first;
            let speedup = speedup(adaptive(drafter, 1), 1);
            assert!(
                speedup > 0.9 * best_fixed,
                "{speedup} of {best_fixed} at {cost} and {rate}, {needs_parent_first}"
            );
        }
    }
}

#[test]
fn second_guesses_pay_where_the_first_are_unsure() {
    let drafter = simulated(0.05, 0.5);
    let chain = speedup(adaptive(drafter, 1), 1);
    let tree = speedup(adaptive(drafter, 2), 1);
    assert!(tree > 1.1 * chain, "{tree} against {chain}");
}

#[test]
fn it_starts_again_when_guesses_turn_right() {
    let drafter = Simulated {
        step_seconds: 0.2,
        acceptance_rate: |position| if position < 180 { 0.0 } else { 0.95 },
        needs_parent_first: false,
    };
    let speedup = speedup(adaptive(drafter, 3), 1);
    assert!(speedup > 1.35, "{speedup}");
}

#[test]
fn a_mix_keeps_up_with_its_best_member() {
    let rates = [
        (0.99, 0.6),
        (0.99, 0.95),
        (0.6, 0.6),
        (0.1, 0.8),
        (0.0, 0.8),
        (0.6, 0.0),
    ];
    for (cheap_rate, costly_rate) in rates {
        let cheap = simulated(FREE, cheap_rate);
        let costly = simulated(0.15, costly_rate);
        let best = speedup(adaptive(cheap, 1), 1).max(speedup(adaptive(costly, 1), 1));
        let mixed = speedup(adaptive(costly, 1).with_drafter(cheap), 1);
        assert!(mixed > 0.95 * best, "{mixed} against {best}");
    }
}
