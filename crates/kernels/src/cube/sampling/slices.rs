//! The first step of sampling, in which each workgroup summarises one slice of the vocabulary.

use cubecl::prelude::*;

use super::parameters::{NO_SCRATCH, SCRATCH};
use super::scores::{BestToken, apply_penalties, perturbed_score};
use crate::cube::math::{LOWEST, read_usize};
use crate::cube::reduce::Reducer;
use crate::cube::workgroup::WORKGROUP_SIZE;

/// The tokens that one thread has of a slice. They lie [`WORKGROUP_SIZE`] apart.
pub(in crate::cube) const TOKENS_PER_THREAD: usize = 4;
pub(in crate::cube) const SLICE_TOKENS: usize = TOKENS_PER_THREAD * WORKGROUP_SIZE;

// The words of a slice's summary. Only a draw that lists no candidates has a winner.
pub(super) const SUMMARY_MAX_SCORE: usize = 0;
pub(super) const SUMMARY_WINNER: usize = 1;
pub(super) const SUMMARY_WINNER_SCORE: usize = 2;
pub(in crate::cube) const SUMMARY_FIELDS: usize = 3;

/// Summarises this workgroup's slice. `scores` comes in as the logits of this thread's tokens, from
/// `first_token` on. A draw that lists candidates also gets all the scores in its scratch memory.
#[cube]
pub(in crate::cube) fn summarise_slice(
    scores: &mut Array<f32>,
    first_token: usize,
    vocabulary: usize,
    table: &Array<u32>,
    draw: usize,
    summaries: &mut Array<u32>,
    scratch: &mut Array<u32>,
    reducer: &mut Reducer,
) {
    let scratch_start = read_usize(table, draw + SCRATCH);
    let mut max_score = f32::new(LOWEST);
    #[unroll]
    for index in 0..TOKENS_PER_THREAD {
        let token = first_token + index * WORKGROUP_SIZE;
        if token < vocabulary {
            scores[index] = f32::max(apply_penalties(scores[index], token, table, draw), LOWEST);
            max_score = f32::max(max_score, scores[index]);
            if scratch_start != NO_SCRATCH {
                scratch[scratch_start + token] = u32::reinterpret(scores[index]);
            }
        }
    }
    max_score = reducer.max(max_score, WORKGROUP_SIZE);
    let summary = CUBE_POS * SUMMARY_FIELDS;
    if UNIT_POS == 0 {
        summaries[summary + SUMMARY_MAX_SCORE] = u32::reinterpret(max_score);
    }

    if scratch_start == NO_SCRATCH {
        let mut best = BestToken::none();
        #[unroll]
        for index in 0..TOKENS_PER_THREAD {
            let token = first_token + index * WORKGROUP_SIZE;
            if token < vocabulary {
                best.consider(
                    perturbed_score(scores[index], max_score, token, table, draw),
                    token,
                );
            }
        }
        let winner = reducer.argmax(best.perturbed, best.token);
        // Only the thread that has the winner knows its score.
        #[unroll]
        for index in 0..TOKENS_PER_THREAD {
            if first_token + index * WORKGROUP_SIZE == winner as usize {
                summaries[summary + SUMMARY_WINNER] = winner;
                summaries[summary + SUMMARY_WINNER_SCORE] = u32::reinterpret(scores[index]);
            }
        }
    }
}
