//! Tests of sampling, against its distribution and against its plain definition.

use std::borrow::Cow;

use super::draw::Draw;
use super::sampler::Sampler;
use super::settings::Sampling;
use crate::logits::{Candidate, best_first};
use crate::random::mix;
use crate::token::Token;

const PROBABILITIES: [f64; 6] = [0.1, 0.4, 0.02, 0.25, 0.05, 0.18];

/// Sampling at temperature 1, after `change`.
fn warm(change: impl FnOnce(&mut Sampling)) -> Sampling {
    let mut sampling = Sampling {
        temperature: 1.0,
        ..Sampling::default()
    };
    change(&mut sampling);
    sampling
}

/// Pearson's test of 20,000 draws, over seeds and over positions, against `weights`.
fn assert_fits(mut sampling: Sampling, weights: [f64; 6]) {
    /// The 99.9th percentile, at five degrees of freedom.
    const MAX_CHI_SQUARED: f64 = 20.5;

    let logits = PROBABILITIES.map(|p| p.ln() as f32 + 3.0);
    let mut counts = [0.0; 6];
    for seed in 0..400 {
        sampling.seed = Some(seed);
        for output_length in 0..50 {
            let draw = sampling.draw(&vec![0; output_length], 0);
            counts[draw.pick(&logits) as usize] += 1.0;
        }
    }
    let total_weight: f64 = weights.iter().sum();
    let expected = weights.map(|weight| 20_000.0 * weight / total_weight);
    let mut chi_squared = 0.0;
    for (count, mean) in counts.iter().zip(expected) {
        chi_squared += (count - mean).powi(2) / mean.max(1e-9);
    }
    assert!(
        chi_squared < MAX_CHI_SQUARED,
        "{counts:?} does not fit {expected:?}"
    );
}

#[test]
fn frequencies_fit_the_distribution() {
    assert_fits(warm(|_| {}), PROBABILITIES);

    let cooler = warm(|sampling| sampling.temperature = 0.5);
    assert_fits(cooler, PROBABILITIES.map(|p| p * p));

    let top_k = warm(|sampling| sampling.top_k = 2);
    assert_fits(top_k, [0.0, 0.4, 0.0, 0.25, 0.0, 0.0]);

    let top_p = warm(|sampling| sampling.top_p = 0.8);
    assert_fits(top_p, [0.0, 0.4, 0.0, 0.25, 0.0, 0.18]);

    let min_p = warm(|sampling| sampling.min_p = 0.2);
    assert_fits(min_p, [0.1, 0.4, 0.0, 0.25, 0.0, 0.18]);

    let top_p_within_top_k = warm(|sampling| {
        sampling.top_k = 3;
        sampling.top_p = 0.75;
    });
    assert_fits(top_p_within_top_k, [0.0, 0.4, 0.0, 0.25, 0.0, 0.0]);

    let tiny_top_p = warm(|sampling| sampling.top_p = 1e-30);
    assert_fits(tiny_top_p, [0.0, 1.0, 0.0, 0.0, 0.0, 0.0]);
}

#[test]
fn only_sampling_without_a_seed_gets_fresh_noise() {
    let is_repeatable = |sampling: Sampling| sampling.draw(&[], 0) == sampling.draw(&[], 0);
    assert!(!is_repeatable(warm(|_| {})));
    assert!(is_repeatable(warm(|sampling| sampling.seed = Some(0))));
    assert!(is_repeatable(Sampling::default()));
}

#[test]
fn values_out_of_range_are_refused_by_name() {
    let message = |sampling: Sampling| sampling.check().unwrap_err().to_string();
    assert_eq!(
        message(warm(|sampling| sampling.repetition_penalty = 0.0)),
        "repetition_penalty: must be from 0.01 to 100, not 0"
    );
    assert_eq!(
        message(warm(|sampling| sampling.top_p = 0.0)),
        "top_p: must be above 0 and at most 1, not 0"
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
    let logits = [4.0, -1.0, 6.0, 2.5];
    let mut penalised = Cow::Borrowed(&logits[..]);
    draw.penalise(0, &mut penalised);
    assert_eq!(*penalised, [2.0, -2.0, 2.0, 2.5]);
    assert_eq!(draw.pick(&logits), 3);
}

#[test]
fn draft_tokens_count_as_output() {
    let sampling = Sampling {
        frequency_penalty: 1.0,
        ..Sampling::default()
    };
    let mut sampler = Sampler::new(sampling.clone(), &[4, 9]);
    sampler.push(9);
    sampler.push(2);
    let draw = sampler.draw(&[2, 7, 4, 7], None);
    let seen: Vec<_> = draw.seen().collect();
    assert_eq!(seen, [(2, 2), (4, 1), (7, 2), (9, 1)]);
    assert_eq!(draw, sampling.draw(&[4, 9, 9, 2, 2, 7, 4, 7], 2));
}

/// Gumbel-max as it is defined, over the whole vocabulary at once.
fn reference_pick(draw: &Draw, logits: &[f32]) -> Token {
    let sampling = draw.sampling();
    let mut candidates: Vec<Candidate> = (0..)
        .zip(logits)
        .map(|(token, &logit)| Candidate { token, logit })
        .collect();
    for (token, _) in draw.seen() {
        candidates[token as usize].logit -= sampling.presence_penalty;
    }
    candidates.sort_by(best_first);
    if sampling.top_k > 0 {
        candidates.truncate(sampling.top_k);
    }

    let score =
        |candidate: &Candidate| f64::from(candidate.logit) / f64::from(sampling.temperature);
    let weight = |candidate: &Candidate| score(candidate).exp();
    let mut weight_left = f64::from(sampling.top_p) * candidates.iter().map(weight).sum::<f64>();
    let shortlist = candidates.into_iter().take_while(|candidate| {
        let is_kept = weight_left > 0.0;
        weight_left -= weight(candidate);
        is_kept
    });

    let noisy_score = |candidate: &Candidate| {
        let uniform = mix(draw.key(), candidate.token.into()) as f64 / u64::MAX as f64;
        score(candidate) - (-uniform.ln()).ln()
    };
    let winner = shortlist.max_by(|a, b| noisy_score(a).total_cmp(&noisy_score(b)));
    winner.unwrap().token
}

#[test]
fn a_vocabulary_of_many_chunks_is_drawn_from_as_one() {
    let backwards = |count, task: &(dyn Fn(usize) + Sync)| (0..count).rev().for_each(task);
    let output: Vec<Token> = (0..4000).step_by(3).collect();
    for seed in 0..120 {
        let logits: Vec<f32> = (0..4000)
            .map(|token| (mix(seed, token) % 500) as f32 / 64.0)
            .collect();
        let sampling = Sampling {
            seed: Some(seed),
            temperature: 0.7,
            top_k: [0, 1, 3, 40][seed as usize % 4],
            top_p: [1.0, 0.9, 0.3][seed as usize % 3],
            presence_penalty: 2.0,
            ..Sampling::default()
        };
        let draw = sampling.draw(&output, 0);
        assert_eq!(
            draw.pick_in_parallel(&logits, &backwards),
            reference_pick(&draw, &logits),
            "{sampling:?}"
        );
    }
}

#[test]
fn greedy_gives_a_tie_to_the_lower_id() {
    let mut logits = [0.0; 4000];
    for token in [1900, 1937, 3700] {
        logits[token] = 1.0;
    }
    assert_eq!(Sampling::default().draw(&[], 0).pick(&logits), 1900);
}
