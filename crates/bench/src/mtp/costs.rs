//! What the two halves of speculation cost: a pass that verifies, and a step that drafts.

use std::sync::Arc;

use furcate_core::{Completion, Result};
use furcate_engine::{Engine, GenerateRequest, HeadDrafter, Speculate};
use furcate_report::median;
use furcate_report::mtp::Verification;

use crate::drafters::{Replay, Timed, stepper_with, with_policy};
use crate::measure::output_bits;
use crate::race::race;
use crate::workloads;

/// The output over which a head's steps are timed.
const DRAFT_TIMING_TOKENS: usize = 16;

/// Replays the `known` output of `request` in passes of each width. Drafting then costs nothing.
pub(super) fn time_verification(
    engine: &Engine,
    request: &GenerateRequest,
    known: &Completion,
    widths: &[usize],
    trial: usize,
) -> Result<Vec<Verification>> {
    let mut steppers = Vec::new();
    for width in widths {
        let mut options = with_policy(Speculate::Forced);
        // A pass has the last sampled token, and then the draft.
        options.speculation.depth = Some(width - 1);
        steppers.push(stepper_with(engine, Replay::always_right(known), &options));
    }
    let mut rows = Vec::new();
    for (result, &width) in race(&mut steppers, request)?.iter().zip(widths) {
        let mut row = Verification::default();
        row.width = width;
        row.trial = trial;
        row.verified_tokens = result.decoded_tokens();
        row.verification_passes = result.times.decode_passes;
        row.verification_seconds = result.times.decode_seconds;
        row.verified_tokens_per_second = row.verified_tokens as f64 / row.verification_seconds;
        row.greedy_output_parity = output_bits(&result.completion) == output_bits(known);
        rows.push(row);
    }
    Ok(rows)
}

/// The time of one step of the model's head along a chain. `None` if it has no head.
pub(super) fn time_draft_step(engine: &Engine) -> Result<Option<f64>> {
    let Ok(head) = HeadDrafter::new(engine.model().clone()) else {
        return Ok(None);
    };
    let timed = Arc::new(Timed::new(Arc::new(head)));
    let mut options = with_policy(Speculate::Forced);
    options.speculation.branches = Some(1);
    let request = workloads::request(engine, workloads::CODE, DRAFT_TIMING_TOKENS);
    race(
        &mut [stepper_with(engine, timed.clone(), &options)],
        &request,
    )?;
    Ok(Some(median(&timed.step_seconds())))
}
