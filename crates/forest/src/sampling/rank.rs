//! Predicts which token the target model will sample, from a drafter's few likeliest tokens.

use super::draw::Draw;
use super::gumbel::gumbel;
use crate::logits::{Candidate, best_first};
use crate::random::mix;
use crate::reading::Reading;
use crate::token::Token;

impl Draw {
    /// For drafters: orders a reading of the likeliest tokens as this draw would, and gives each a
    /// confidence. The repetition penalty is left out, because it needs logits.
    #[doc(hidden)]
    pub fn rank(&self, likeliest: &Reading) -> Vec<(Token, f32)> {
        let mut ranked = self.penalised_candidates(likeliest);
        ranked.sort_by(best_first);
        if !ranked.is_empty() && self.sampling.temperature > 0.0 {
            self.keep_likely(&mut ranked);
            for candidate in &mut ranked {
                let noise = gumbel(mix(self.key, candidate.token.into())) as f32;
                candidate.logit += self.sampling.temperature * noise;
            }
            ranked.sort_by(best_first);
        }
        let Some(&best) = ranked.first() else {
            return Vec::new();
        };

        // The confidences are a softmax, scaled to the probability that the reading covers.
        let weight_of = |candidate: &Candidate| (candidate.logit - best.logit).exp();
        let total_weight: f32 = ranked.iter().map(weight_of).sum();
        let covered: f32 = likeliest.values.iter().map(|log_prob| log_prob.exp()).sum();
        let scale = covered / total_weight;
        ranked
            .into_iter()
            .map(|candidate| (candidate.token, scale * weight_of(&candidate)))
            .collect()
    }

    /// The allowed tokens of the reading, with the biases and penalties on their log-probabilities.
    fn penalised_candidates(&self, likeliest: &Reading) -> Vec<Candidate> {
        let sampling = &self.sampling;
        let mut candidates = Vec::new();
        for (&token, log_prob) in likeliest.tokens.iter().zip(&likeliest.values) {
            let count: u32 = self.seen_among(token..=token).map(|(_, count)| count).sum();
            let bias = sampling.logit_bias.get(&token).unwrap_or(&0.0);
            let frequency_penalty = sampling.frequency_penalty * count as f32;
            let presence_penalty = sampling.presence_penalty * count.min(1) as f32;
            let logit = log_prob + bias - frequency_penalty - presence_penalty;
            let is_allowed = self.allowed.as_ref().is_none_or(|set| set.contains(token));
            if logit.is_finite() && is_allowed {
                candidates.push(Candidate { token, logit });
            }
        }
        candidates
    }

    /// Applies `top_k`, `top_p` and `min_p` to one or more candidates that are sorted best first.
    fn keep_likely(&self, ranked: &mut Vec<Candidate>) {
        let sampling = &self.sampling;
        if sampling.top_k > 0 {
            ranked.truncate(sampling.top_k);
        }
        let best_logit = ranked[0].logit;
        let weight_of =
            |candidate: &Candidate| ((candidate.logit - best_logit) / sampling.temperature).exp();
        let mut weight_left = sampling.top_p * ranked.iter().map(weight_of).sum::<f32>();
        ranked.retain(|candidate| {
            let weight = weight_of(candidate);
            weight_left -= weight;
            let is_within_top_p = sampling.top_p == 1.0 || weight_left + weight > 0.0;
            is_within_top_p && weight >= sampling.min_p
        });
    }
}
