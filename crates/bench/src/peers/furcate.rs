//! furcate's side of each workload. Nothing speculates here.

use furcate_core::random::Stream;
use furcate_core::{AnyState, Cursor, Forest, Model, Read, Result, Sampling, Token, Trie};
use furcate_engine::{Device, Engine, Strategy};
use furcate_kernels::probe;

use super::callers;
use super::recorder::Recorder;
use super::workload::{
    DECODE_STEPS, Grid, PROMPT_TOKENS, PeerWorkload, QUESTION_TOKENS, QUESTIONS,
    STREAM_PROMPT_TOKENS, STREAMS, VERIFY_WIDTH, decode_row, prefill_row,
};
use crate::measure::{sample, single_sequence};

/// The tokens whose probabilities answer a question.
const LABELS: [Token; 4] = [0, 1, 2, 3];

/// Takes one sample of `workload`.
pub(super) fn time(
    engine: &Engine,
    workload: PeerWorkload,
    grid: &Grid,
    recorder: &mut Recorder,
) -> Result<()> {
    let rate = match workload {
        PeerWorkload::Prompt => prompt_rate(engine)?,
        PeerWorkload::OneStream => one_stream_rate(engine, recorder)?,
        PeerWorkload::EightStreams => batch_rate(engine)?,
        PeerWorkload::EightCallers => callers::rate(engine, stream_prompts(engine), DECODE_STEPS)?,
        PeerWorkload::Width4 => {
            decode_rate(engine, vec![engine.model().empty_state()], VERIFY_WIDTH)?
        }
        PeerWorkload::Context => return time_long_context(engine, grid.context, recorder),
        PeerWorkload::Questions => questions_rate(engine)?,
    };
    recorder.record_furcate(workload.row(), rate)
}

fn prompt_rate(engine: &Engine) -> Result<f64> {
    let prompt = single_sequence(&random_tokens(engine, 0, PROMPT_TOKENS));
    let timed = sample(|| engine.evaluate(prompt, Strategy::Shared))?;
    Ok(PROMPT_TOKENS as f64 / timed.seconds)
}

/// Also records the share of the time in which only one thread had work.
fn one_stream_rate(engine: &Engine, recorder: &mut Recorder) -> Result<f64> {
    let parallel_before = probe::shared_time();
    let rate = decode_rate(engine, vec![engine.model().empty_state()], 1)?;
    let parallel_seconds = (probe::shared_time() - parallel_before).as_secs_f64();
    let checkpoint = engine.checkpoint();
    if checkpoint.device() == Device::Cpu && checkpoint.threads() > 1 {
        let parallel_share = parallel_seconds * rate / DECODE_STEPS as f64;
        recorder.report.serial_shares.push(1.0 - parallel_share);
    }
    Ok(rate)
}

fn batch_rate(engine: &Engine) -> Result<f64> {
    let mut states = Vec::new();
    for prompt in stream_prompts(engine) {
        states.push(prefill(engine, engine.model().empty_state(), &prompt)?);
    }
    decode_rate(engine, states, 1)
}

/// Reads the long prompt once, and decodes after a quarter of it and after all of it.
fn time_long_context(engine: &Engine, context: usize, recorder: &mut Recorder) -> Result<()> {
    let tokens = random_tokens(engine, 0, context);
    let (quarter, rest) = tokens.split_at(context / 4);
    let timed = sample(|| {
        let after_quarter = prefill(engine, engine.model().empty_state(), quarter)?;
        let after_all = prefill(engine, after_quarter.clone(), rest)?;
        Ok([(quarter.len(), after_quarter), (context, after_all)])
    })?;
    recorder.record_furcate(&prefill_row(context), context as f64 / timed.seconds)?;
    for (length, state) in timed.result {
        recorder.record_furcate(&decode_row(length), decode_rate(engine, vec![state], 1)?)?;
    }
    Ok(())
}

fn questions_rate(engine: &Engine) -> Result<f64> {
    let mut trie = Trie::new();
    let after_text = trie.extend(Cursor::START, &random_tokens(engine, 0, PROMPT_TOKENS));
    for index in 0..QUESTIONS {
        // Each starts with a different token, or the trie would merge them.
        let mut question = vec![index as Token];
        question.extend(random_tokens(engine, index, QUESTION_TOKENS - 1));
        let end = trie.extend(after_text, &question);
        trie.read(end, &LABELS);
    }
    let tokens = trie.token_count();
    let timed = sample(|| engine.evaluate(trie, Strategy::Shared))?;
    Ok(tokens as f64 / timed.seconds)
}

fn random_tokens(engine: &Engine, seed: usize, count: usize) -> Vec<Token> {
    Stream::new(seed as u64).tokens(count, engine.model().info().vocab_size)
}

fn stream_prompts(engine: &Engine) -> Vec<Vec<Token>> {
    (0..STREAMS)
        .map(|seed| random_tokens(engine, seed, STREAM_PROMPT_TOKENS))
        .collect()
}

fn prefill(engine: &Engine, mut state: AnyState, tokens: &[Token]) -> Result<AnyState> {
    for chunk in tokens.chunks(engine.limits().pass_tokens) {
        let mut forest = Forest::new();
        let root = forest.root(state);
        let end = forest.extend(root, chunk);
        let kept = forest.keep(end);
        state = engine.model().forward(forest)?.take_state(kept);
    }
    Ok(state)
}

/// The rate of passes that add `width` tokens to each state, and pick a token after every one.
fn decode_rate(engine: &Engine, mut states: Vec<AnyState>, width: usize) -> Result<f64> {
    let tokens = states.len() * DECODE_STEPS;
    let greedy = Read::Sample(Sampling::default().draw(&[], 0));
    let timed = sample(|| {
        for pass in 0..DECODE_STEPS / width {
            let mut forest = Forest::new();
            let mut kept = Vec::with_capacity(states.len());
            for state in states.drain(..) {
                let root = forest.root(state);
                let end = forest.extend(root, &random_tokens(engine, pass, width));
                for row in 0..width {
                    forest.read(end, row, greedy.clone());
                }
                kept.push(forest.keep(end));
            }
            let mut output = engine.model().forward(forest)?;
            states.extend(kept.into_iter().map(|id| output.take_state(id)));
        }
        Ok(())
    })?;
    Ok(tokens as f64 / timed.seconds)
}
