//! furcate's side of each workload. Nothing speculates here.

use furcate_core::random::Stream;
use furcate_core::{Cursor, Forest, Model, Read, Result, Sampling, Trie};
use furcate_engine::{Device, Engine, QwenState, Strategy};
use furcate_kernels::probe;

use super::callers;
use super::recorder::Recorder;
use super::workload::{
    Grid, PROMPT, PeerWorkload, QUESTION_TOKENS, QUESTIONS, STEPS, STREAM_PROMPT, STREAMS, WIDTH,
    decode_row, prefill_row,
};
use crate::measure::{chain, sample};

/// Takes one sample of `workload`.
pub(super) fn time(
    engine: &Engine,
    workload: PeerWorkload,
    grid: &Grid,
    recorder: &mut Recorder,
) -> Result<()> {
    let empty_state = || engine.model().empty_state();
    let stream_prompts = (0..STREAMS).map(|seed| tokens_of(engine, seed, STREAM_PROMPT));
    let rate = match workload {
        PeerWorkload::Prompt => {
            let prompt = chain(&tokens_of(engine, 0, PROMPT));
            PROMPT as f64 / sample(|| engine.evaluate(prompt, Strategy::Shared))?.seconds
        }
        PeerWorkload::OneStream => one_stream(engine, recorder)?,
        PeerWorkload::EightStreams => {
            let states = stream_prompts.map(|prompt| prefill(engine, empty_state(), &prompt));
            decode(engine, states.collect::<Result<_>>()?, 1)?
        }
        PeerWorkload::EightCallers => callers::rate(engine, stream_prompts, STEPS)?,
        PeerWorkload::Width4 => decode(engine, vec![empty_state()], WIDTH)?,
        PeerWorkload::Context => return long_context(engine, grid.context, recorder),
        PeerWorkload::Questions => questions(engine)?,
    };
    recorder.record_furcate(workload.row(), rate)
}

/// Also notes the share of the time in which only one thread had work.
fn one_stream(engine: &Engine, recorder: &mut Recorder) -> Result<f64> {
    let parallel_before = probe::shared_time();
    let rate = decode(engine, vec![engine.model().empty_state()], 1)?;
    let parallel_seconds = (probe::shared_time() - parallel_before).as_secs_f64();
    let checkpoint = engine.checkpoint();
    if checkpoint.device() == Device::Cpu && checkpoint.threads() > 1 {
        recorder
            .report
            .serial_shares
            .push(1.0 - parallel_seconds * rate / STEPS as f64);
    }
    Ok(rate)
}

/// Reads the long prompt once, and decodes after a quarter of it and after all of it.
fn long_context(engine: &Engine, context: usize, recorder: &mut Recorder) -> Result<()> {
    let tokens = tokens_of(engine, 0, context);
    let (quarter, rest) = tokens.split_at(context / 4);
    let read = sample(|| {
        let after_quarter = prefill(engine, engine.model().empty_state(), quarter)?;
        let after_all = prefill(engine, after_quarter.clone(), rest)?;
        Ok([(quarter.len(), after_quarter), (context, after_all)])
    })?;
    recorder.record_furcate(&prefill_row(context), context as f64 / read.seconds)?;
    for (len, state) in read.result {
        recorder.record_furcate(&decode_row(len), decode(engine, vec![state], 1)?)?;
    }
    Ok(())
}

fn tokens_of(engine: &Engine, seed: usize, count: usize) -> Vec<u32> {
    Stream::new(seed as u64).tokens(count, engine.model().info().vocab_size)
}

fn prefill(engine: &Engine, state: QwenState, tokens: &[u32]) -> Result<QwenState> {
    tokens
        .chunks(engine.limits().pass_tokens)
        .try_fold(state, |state, chunk| {
            let mut forest = Forest::new();
            let root = forest.root(state);
            let end = forest.extend(root, chunk);
            let kept = forest.keep(end);
            Ok(engine.model().forward(forest)?.take_state(kept))
        })
}

/// The rate of passes that add `width` tokens to each state, and pick a token after every one.
fn decode(engine: &Engine, mut states: Vec<QwenState>, width: usize) -> Result<f64> {
    let count = states.len() * STEPS;
    let greedy = Read::Sample(Sampling::default().draw(&[], 0));
    let timed = sample(|| {
        for step in 0..STEPS / width {
            let mut forest = Forest::new();
            let kept = Vec::from_iter(states.drain(..).map(|state| {
                let root = forest.root(state);
                let end = forest.extend(root, &tokens_of(engine, step, width));
                (0..width).for_each(|row| _ = forest.read(end, row, greedy.clone()));
                forest.keep(end)
            }));
            let mut output = engine.model().forward(forest)?;
            states.extend(kept.into_iter().map(|id| output.take_state(id)));
        }
        Ok(())
    });
    Ok(count as f64 / timed?.seconds)
}

fn questions(engine: &Engine) -> Result<f64> {
    let mut trie = Trie::new();
    let text = trie.extend(Cursor::START, &tokens_of(engine, 0, PROMPT));
    for first in 0..QUESTIONS {
        // Each starts with a different token, or the trie would merge them.
        let end = trie.extend(
            text,
            &[
                vec![first as u32],
                tokens_of(engine, first, QUESTION_TOKENS - 1),
            ]
            .concat(),
        );
        trie.read(end, &[0, 1, 2, 3]);
    }
    Ok(trie.token_count() as f64 / sample(|| engine.evaluate(trie, Strategy::Shared))?.seconds)
}
