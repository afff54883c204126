use std::borrow::Cow;

use super::sampling::*;
use crate::Token;
use crate::logits::{Candidate, best_first};
use crate::random::mix;

const PROBABILITIES: [f64; 6] = [0.1, 0.4, 0.02, 0.25, 0.05, 0.18];

/// Pearson's test of 20,000 draws, over seeds and over positions, against `weights`.
fn assert_fits(sampling: Sampling, weights: [f64; 6]) {
    let logits = PROBABILITIES.map(|p| p.ln() as f32 + 3.0);
    let mut counts = [0.0; 6];
    for seed in 0..400 {
        for index in 0..50 {
            let draw = Sampling {
                seed,
                ..sampling.clone()
            }
            .draw(&[0; 50][..index], 0);
            counts[draw.pick(&logits) as usize] += 1.0;
        }
    }
    let expected = weights.map(|weight| 20_000.0 * weight / weights.iter().sum::<f64>());
    let terms = counts
        .iter()
        .zip(expected)
        .map(|(count, mean)| (count - mean).powi(2) / mean.max(1e-9));
    // The 99.9th percentile, at five degrees of freedom.
    assert!(
        terms.sum::<f64>() < 20.5,
        "{counts:?} does not fit {expected:?}"
    );
}

#[test]
fn frequencies_fit_the_distribution() {
    let warm = Sampling {
        temperature: 1.0,
        ..Sampling::default()
    };
    assert_fits(warm.clone(), PROBABILITIES);
    assert_fits(
        Sampling {
            temperature: 0.5,
            ..warm.clone()
        },
        PROBABILITIES.map(|p| p * p),
    );
    assert_fits(
        Sampling {
            top_k: 2,
            ..warm.clone()
        },
        [0.0, 0.4, 0.0, 0.25, 0.0, 0.0],
    );
    assert_fits(
        Sampling {
            top_p: 0.8,
            ..warm.clone()
        },
        [0.0, 0.4, 0.0, 0.25, 0.0, 0.18],
    );
    assert_fits(
        Sampling {
            min_p: 0.2,
            ..warm.clone()
        },
        [0.1, 0.4, 0.0, 0.25, 0.0, 0.18],
    );
    // `top_p` counts within what `top_k` left.
    assert_fits(
        Sampling {
            top_k: 3,
            top_p: 0.75,
            ..warm.clone()
        },
        [0.0, 0.4, 0.0, 0.25, 0.0, 0.0],
    );
    assert_fits(
        Sampling {
            top_p: 1e-30,
            ..warm
        },
        [0.0, 1.0, 0.0, 0.0, 0.0, 0.0],
    );
}

#[test]
fn penalties_tell_the_prompt_from_the_output() {
    let sampling = Sampling {
        repetition_penalty: 2.0,
        presence_penalty: 0.5,
        frequency_penalty: 0.25,
        ..Sampling::default()
    };
    let draw = sampling.draw(&[0, 1, 2, 2], 2);
    let mut logits = Cow::Borrowed(&[4.0, -1.0, 6.0, 2.5][..]);
    draw.penalise(0, &mut logits);
    assert_eq!(*logits, [2.0, -2.0, 2.0, 2.5]);
    assert_eq!(draw.pick(&[4.0, -1.0, 6.0, 2.5]), 3);
}

#[test]
fn guesses_count_as_output() {
    let sampling = Sampling {
        frequency_penalty: 1.0,
        ..Sampling::default()
    };
    let mut history = History::new(&sampling, &[4, 9]);
    [9, 2].into_iter().for_each(|token| history.push(token));
    let draw = history.draw(&sampling, &[2, 7, 4, 7]);
    assert_eq!(
        Vec::from_iter(draw.seen()),
        [(2, 2), (4, 1), (7, 2), (9, 1)]
    );
    assert_eq!(draw, sampling.draw(&[4, 9, 9, 2, 2, 7, 4, 7], 2));
}

/// Gumbel-max as it is defined, over the whole vocabulary at once.
fn plain_pick(draw: &Draw, logits: &[f32]) -> Token {
    let Sampling {
        temperature,
        top_k,
        top_p,
        presence_penalty,
        ..
    } = *draw.sampling();
    let mut tokens = Vec::from_iter((0..).zip(logits.iter().copied()));
    draw.seen()
        .for_each(|(token, _)| tokens[token as usize].1 -= presence_penalty);
    tokens.sort_by(best_first);
    tokens.truncate(if top_k == 0 { usize::MAX } else { top_k });
    let score = |&(_, logit): &Candidate| f64::from(logit) / f64::from(temperature);
    let mut left = f64::from(top_p) * tokens.iter().map(|token| score(token).exp()).sum::<f64>();
    let shortlist = tokens.into_iter().take_while(|token| {
        let wanted = left > 0.0;
        left -= score(token).exp();
        wanted
    });
    let total = |token: &Candidate| {
        let uniform = mix(draw.key(), token.0.into()) as f64 / u64::MAX as f64;
        score(token) - (-uniform.ln()).ln()
    };
    shortlist
        .max_by(|a, b| total(a).total_cmp(&total(b)))
        .unwrap()
        .0
}

#[test]
fn a_vocabulary_of_many_parts_is_drawn_from_as_one() {
    let backwards = |count, task: &(dyn Fn(usize) + Sync)| (0..count).rev().for_each(task);
    for seed in 0..120 {
        let logits = Vec::from_iter((0..4000).map(|at| (mix(seed, at) % 500) as f32 / 64.0));
        let (top_k, top_p) = (
            [0, 1, 3, 40][seed as usize % 4],
            [1.0, 0.9, 0.3][seed as usize % 3],
        );
        let sampling = Sampling {
            seed,
            temperature: 0.7,
            top_k,
            top_p,
            presence_penalty: 2.0,
            ..Sampling::default()
        };
        let draw = sampling.draw(&Vec::from_iter((0..4000).step_by(3)), 0);
        assert_eq!(
            draw.pick_with(&logits, &backwards),
            plain_pick(&draw, &logits),
            "{sampling:?}"
        );
    }
}

#[test]
fn greedy_gives_a_tie_to_the_lower_id() {
    let mut logits = [0.0; 4000];
    (logits[1900], logits[1937], logits[3700]) = (1.0, 1.0, 1.0);
    assert_eq!(Sampling::default().draw(&[], 0).pick(&logits), 1900);
}
