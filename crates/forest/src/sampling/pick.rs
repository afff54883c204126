//! Samples one token from a whole row of logits.

use super::draw::Draw;
use super::gumbel::{gumbel, gumbel_upper_bound};
use crate::logits::{Candidate, ChunkedLogits, ParallelFor, best_first, serial_for};
use crate::random::mix;
use crate::token::Token;

/// The token with the highest noisy score so far.
#[derive(Clone, Copy)]
struct Leader {
    token: Token,
    noisy_score: f64,
}

impl Draw {
    /// Picks from `logits`, which are indexed by token id.
    pub fn pick(&self, logits: &[f32]) -> Token {
        self.pick_in_parallel(logits, &serial_for)
    }

    pub(crate) fn pick_in_parallel(&self, logits: &[f32], parallel_for: ParallelFor) -> Token {
        let logits = ChunkedLogits::adjusted(logits, parallel_for, |first_token, chunk| {
            self.penalise(first_token, chunk);
        });
        let best = logits.argmax();
        if self.sampling.is_greedy() {
            return best.token;
        }

        // A score is the log of a token's probability relative to the best token's.
        let temperature = f64::from(self.sampling.temperature);
        let score_of = |logit: f32| f64::from(logit - best.logit) / temperature;
        let min_score = f64::from(self.sampling.min_p).ln();
        let challenge = |leader: Leader, Candidate { token, logit }| {
            let score = score_of(logit);
            let bits = mix(self.key, token.into());
            // The bound saves two logarithms for nearly every token.
            if score >= min_score && score + gumbel_upper_bound(bits) > leader.noisy_score {
                let noisy_score = score + gumbel(bits);
                if noisy_score > leader.noisy_score {
                    return Leader { token, noisy_score };
                }
            }
            leader
        };

        // Starting from the best token lets the bound rule out most of the others.
        let nobody = Leader {
            token: best.token,
            noisy_score: f64::NEG_INFINITY,
        };
        let mut leader = challenge(nobody, best);
        if let Some(shortlist) = self.shortlist(&logits, score_of) {
            return shortlist.into_iter().fold(leader, challenge).token;
        }
        let chunk_leaders = logits.map_chunks(|chunk| chunk.candidates().fold(leader, challenge));
        for chunk_leader in chunk_leaders {
            if chunk_leader.noisy_score > leader.noisy_score {
                leader = chunk_leader;
            }
        }
        leader.token
    }

    /// The tokens that `top_k` and `top_p` leave, best first. `None` if neither is set.
    fn shortlist(
        &self,
        logits: &ChunkedLogits,
        score_of: impl Fn(f32) -> f64 + Sync,
    ) -> Option<Vec<Candidate>> {
        let top_p = f64::from(self.sampling.top_p);
        let top_k = (self.sampling.top_k > 0).then(|| logits.top_k(self.sampling.top_k));
        if top_p == 1.0 {
            return top_k;
        }

        let weight_of = |candidate: Candidate| f64::from((score_of(candidate.logit) as f32).exp());
        let total_weight: f64 = match &top_k {
            Some(candidates) => candidates.iter().copied().map(weight_of).sum(),
            None => logits
                .map_chunks(|chunk| chunk.candidates().map(weight_of).sum::<f64>())
                .iter()
                .sum(),
        };
        let mut candidates = top_k.unwrap_or_else(|| {
            // All tokens below this score together weigh less than what `top_p` leaves out, so
            // none of them can be kept, and they need no sorting.
            let weight_left_out = (1.0 - top_p) * total_weight;
            let min_score = (weight_left_out / logits.vocab_size() as f64).ln().min(0.0);
            let may_be_kept = |candidate: &Candidate| score_of(candidate.logit) >= min_score;
            let mut candidates = logits
                .map_chunks(|chunk| chunk.candidates().filter(may_be_kept).collect::<Vec<_>>())
                .concat();
            candidates.sort_unstable_by(best_first);
            candidates
        });

        let mut cumulative_weight = 0.0;
        candidates.retain(|&candidate| {
            let is_kept = cumulative_weight < top_p * total_weight;
            cumulative_weight += weight_of(candidate);
            is_kept
        });
        Some(candidates)
    }
}
