//! The policy on a simulated machine, whose timings swing by a fifth.

use std::cell::Cell;
use std::sync::LazyLock;

use furcate_core::random::mix;
use furcate_core::toy::{ToyModel, ToyState};
use furcate_core::{
    Decoding, Forest, Job, Model, Result, Sampling, StopRules, Token, Tokenizer, run,
};

use crate::steps::{Ask, Steps, chains};
use crate::*;

const TOKENS: usize = 600;
static MODEL: LazyLock<ToyModel> = LazyLock::new(|| ToyModel::new(64, 9999));
static TOKENIZER: LazyLock<Tokenizer> = LazyLock::new(Tokenizer::bytes);
static TEXT: LazyLock<Vec<Token>> = LazyLock::new(|| {
    let mut job = decoding();
    run(&*MODEL, &mut job, 64).unwrap();
    job.tokens().to_vec()
});

thread_local!(static NOW: Cell<f64> = const { Cell::new(0.0) });

fn decoding() -> Decoding<ToyState> {
    let mut stop = StopRules::default();
    stop.max_tokens = TOKENS;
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
    NOW.set(NOW.get() + seconds * (0.9 + (mix(1, NOW.get().to_bits()) % 200) as f64 / 1e3));
}

/// Bound by memory up to six rows, and by arithmetic beyond.
fn pass_cost(rows: usize) -> f64 {
    (0.96 + 0.04 * rows as f64).max(rows as f64 / 5.0)
}

/// Its first guess is right at `rate`, by the place in the text, and its second half as often as
/// the first is wrong.
#[derive(Clone, Copy)]
struct Simulated<F> {
    cost: f64,
    rate: F,
    by_steps: bool,
}

impl<F: Fn(usize) -> f64> Steps<ToyState> for Simulated<F> {
    fn step(&mut self, asks: &mut [Ask<'_, ToyState>]) -> Result<Vec<Vec<Vec<Guess>>>> {
        let rows: usize = asks.iter().map(|ask| ask.paths.len()).sum();
        spend(self.cost * (0.9 + 0.1 * rows as f64));
        let guesses = |ask: &Ask<'_, ToyState>, path: &Vec<Token>| {
            let at = ask.decoding.tokens().len() + path.len();
            let luck =
                (mix(self.cost.to_bits(), (at + TOKENS * ask.sequence) as u64) % 1000) as f64;
            let (rate, luck) = ((self.rate)(at), luck / 1e3);
            let is_second = rate > 0.0 && luck > 0.5 + rate / 2.0;
            let spoilers = if luck < rate {
                [0, 1]
            } else {
                [2, Token::from(!is_second)]
            };
            let guesses = spoilers.into_iter().zip([0.8, 0.1]).take(ask.branches);
            guesses
                .map(|(spoiler, sure)| Guess::new(TEXT[at] ^ spoiler, sure))
                .collect()
        };
        Ok(asks
            .iter()
            .map(|ask| ask.paths.iter().map(|path| guesses(ask, path)).collect())
            .collect())
    }
}

impl<F: Fn(usize) -> f64 + Copy + Send + Sync> Drafter<ToyState> for Simulated<F> {
    fn name(&self) -> &str {
        "simulated"
    }

    fn draft(&self, requests: &[DraftRequest<'_, ToyState>]) -> Result<Vec<Vec<Guess>>> {
        chains(&mut [&mut { *self }], requests)
    }

    fn steps(&self) -> Option<Box<dyn Steps<ToyState> + '_>> {
        self.by_steps.then(|| Box::new(*self) as _)
    }
}

fn speculator(drafter: impl Drafter<ToyState> + 'static, branches: usize) -> Speculator<ToyState> {
    let options = SpeculateOptions {
        branches: Some(branches),
        ..SpeculateOptions::default()
    };
    Speculator::new(&*MODEL, drafter, &options)
}

/// The speed-up over plain decoding, until the first sequence ends.
fn gain(mut speculator: Speculator<ToyState>, sequences: usize) -> f64 {
    speculator.clock = || NOW.get();
    NOW.set(0.0);
    let mut jobs = Vec::from_iter((0..sequences).map(|_| speculator.job(decoding())));
    while !jobs.iter().any(Job::is_done) {
        speculator.draft(&mut jobs);
        let mut forest = Forest::new();
        jobs.iter_mut().for_each(|job| job.plan(&mut forest, 512));
        spend(pass_cost(forest.token_count()));
        let mut output = MODEL.forward(forest).unwrap();
        jobs.iter_mut()
            .for_each(|job| job.absorb(&mut output).unwrap());
    }
    assert!(
        jobs.iter()
            .all(|job| TEXT.starts_with(job.decoding().tokens()))
    );
    let tokens: usize = jobs
        .iter()
        .map(|job| job.decoding().tokens().len() - 1)
        .sum();
    tokens as f64 / NOW.get() / (sequences as f64 / pass_cost(sequences))
}

#[test]
fn it_is_never_much_slower() {
    for (sequences, by_steps) in [(1, true), (1, false), (3, false), (8, true)] {
        for cost in [1e-5, 0.1, 0.4] {
            for rate in [0.0, 0.2, 0.6] {
                let drafter = Simulated {
                    cost,
                    rate: move |_| rate,
                    by_steps,
                };
                let gain = gain(speculator(drafter, 3), sequences);
                assert!(
                    gain > 0.965,
                    "{gain} for {sequences} at {cost} and {rate}, {by_steps}"
                );
            }
        }
    }
}

#[test]
fn it_takes_most_of_what_the_best_fixed_depth_would() {
    for (cost, rate) in [(1e-5, 0.3), (1e-5, 0.95), (0.1, 0.7), (0.4, 0.9)] {
        let fixed = (1..=8).map(|depth| {
            let options = SpeculateOptions {
                policy: Speculate::Forced,
                depth: Some(depth),
                branches: None,
            };
            let drafter = Simulated {
                cost,
                rate: move |_| rate,
                by_steps: true,
            };
            gain(Speculator::new(&*MODEL, drafter, &options), 1)
        });
        let best = fixed.fold(0.0, f64::max);
        for by_steps in [true, false] {
            let gain = gain(
                speculator(
                    Simulated {
                        cost,
                        rate: move |_| rate,
                        by_steps,
                    },
                    1,
                ),
                1,
            );
            assert!(
                gain > 0.9 * best,
                "{gain} of {best} at {cost} and {rate}, {by_steps}"
            );
        }
    }
}

#[test]
fn second_guesses_pay_where_the_first_are_unsure() {
    let drafter = Simulated {
        cost: 0.05,
        rate: |_| 0.5,
        by_steps: true,
    };
    let [chain, tree] = [1, 2].map(|branches| gain(speculator(drafter, branches), 1));
    assert!(tree > 1.1 * chain, "{tree} against {chain}");
}

#[test]
fn it_starts_again_when_guesses_turn_right() {
    let drafter = Simulated {
        cost: 0.2,
        rate: |at| if at < 180 { 0.0 } else { 0.95 },
        by_steps: true,
    };
    let gain = gain(speculator(drafter, 3), 1);
    assert!(gain > 1.35, "{gain}");
}

#[test]
fn a_mix_keeps_up_with_its_best_member() {
    for [cheap, dear] in [
        [0.99, 0.6],
        [0.99, 0.95],
        [0.6, 0.6],
        [0.1, 0.8],
        [0.0, 0.8],
        [0.6, 0.0],
    ] {
        let cheap = Simulated {
            cost: 1e-5,
            rate: move |_| cheap,
            by_steps: true,
        };
        let dear = Simulated {
            cost: 0.15,
            rate: move |_| dear,
            by_steps: true,
        };
        let best = gain(speculator(cheap, 1), 1).max(gain(speculator(dear, 1), 1));
        let mix = gain(speculator(dear, 1).with_drafter(cheap), 1);
        assert!(mix > 0.95 * best, "{mix} against {best}");
    }
}
