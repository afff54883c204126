//! Streams as an application has them: a thread for each, and one handle.

use std::thread;
use std::time::Instant;

use furcate_core::{Result, Token};
use furcate_engine::{Engine, GenerateRequest, Handle, Speculate};

use crate::drafters::with_policy;

/// The tokens a second of all callers, from when each has its first token.
pub(super) fn rate(engine: &Engine, prompts: Vec<Vec<Token>>, decode_steps: usize) -> Result<f64> {
    let handle = &engine.spawn(&with_policy(Speculate::Off));
    let streams: Vec<Vec<Instant>> = thread::scope(|scope| {
        let mut callers = Vec::new();
        for prompt in prompts {
            callers.push(scope.spawn(move || arrival_times(handle, prompt, decode_steps)));
        }
        let results = callers
            .into_iter()
            .map(|caller| caller.join().expect("it does not panic"));
        results.collect::<Result<_>>()
    })?;
    let when_all_have = |token: usize| {
        let times = streams.iter().map(|times| times[token]);
        times.max().expect("there are callers")
    };
    let start = when_all_have(0);
    let end = when_all_have(decode_steps);
    // Callers that were a pass ahead had some of their tokens before the start.
    let tokens = streams
        .iter()
        .flatten()
        .filter(|&&time| time > start)
        .count();
    Ok(tokens as f64 / (end - start).as_secs_f64())
}

/// When each token reached the caller.
fn arrival_times(handle: &Handle, prompt: Vec<Token>, decode_steps: usize) -> Result<Vec<Instant>> {
    let mut request = GenerateRequest::prompt(prompt).with_max_tokens(1 + decode_steps);
    request.stop.ignore_end_tokens = true;
    let mut ticket = handle.submit(request)?;
    let mut times = Vec::new();
    while ticket.wait_for_piece().is_some() {
        times.push(Instant::now());
    }
    ticket.wait()?;
    Ok(times)
}
