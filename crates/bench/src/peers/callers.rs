//! Streams as an application has them: a thread for each, and one handle.

use std::thread;
use std::time::Instant;

use furcate_core::{Result, Token};
use furcate_engine::{Engine, GenerateOptions, GenerateRequest, Handle, Speculate};

/// The tokens a second of all callers, from when each has its first token.
pub(super) fn rate(
    engine: &Engine,
    prompts: impl Iterator<Item = Vec<Token>>,
    steps: usize,
) -> Result<f64> {
    let mut options = GenerateOptions::default();
    options.speculation.policy = Speculate::Off;
    let handle = &engine.spawn(&options);
    let streams = thread::scope(|scope| {
        let callers = prompts.map(|prompt| scope.spawn(move || arrivals(handle, prompt, steps)));
        let callers = Vec::from_iter(callers).into_iter();
        callers
            .map(|caller| caller.join().expect("it does not panic"))
            .collect::<Result<Vec<_>>>()
    })?;
    let start = streams
        .iter()
        .map(|times| times[0])
        .max()
        .expect("there are callers");
    let end = streams
        .iter()
        .map(|times| times[steps])
        .max()
        .expect("there are callers");
    // Callers that were a pass ahead had some of their tokens before the start.
    let late = streams
        .iter()
        .flat_map(|times| &times[1..])
        .filter(|&&time| time > start)
        .count();
    Ok(late as f64 / (end - start).as_secs_f64())
}

/// When each token reached the caller.
fn arrivals(handle: &Handle, prompt: Vec<Token>, steps: usize) -> Result<Vec<Instant>> {
    let mut request = GenerateRequest::prompt(prompt).with_max_tokens(1 + steps);
    request.stop.ignore_end_tokens = true;
    let (mut ticket, mut times) = (handle.submit(request)?, Vec::new());
    while ticket.wait_for_piece().is_some() {
        times.push(Instant::now());
    }
    ticket.wait().map(|_| times)
}
