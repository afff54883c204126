use std::time::Instant;

use furcate_core::{Completion, Result};
use furcate_engine::{Event, GenerateRequest, Generator};

/// One generator's run.
pub(crate) struct Finished {
    pub drafter: String,
    pub completion: Completion,
    pub prefill_seconds: f64,
    pub decode_seconds: f64,
    pub decode_passes: usize,
}

#[derive(Clone, Default)]
struct Clock {
    tokens: usize,
    prefill_seconds: f64,
    decode_seconds: f64,
    decode_passes: usize,
    completion: Option<Completion>,
}

/// Runs `request` on every generator. The one that is furthest behind takes the next pass, so that
/// all meet the same drift in the machine's speed, and ratios of a percent or two can be read.
pub(crate) fn race(
    generators: &mut [Generator],
    request: &GenerateRequest,
) -> Result<Vec<Finished>> {
    for generator in generators.iter_mut() {
        generator.submit(request)?;
    }
    let mut clocks = vec![Clock::default(); generators.len()];
    while let Some((generator, clock)) = (generators.iter_mut().zip(&mut clocks))
        .filter(|(generator, _)| !generator.is_idle())
        .min_by_key(|(_, clock)| clock.tokens)
    {
        let start = Instant::now();
        let (events, seconds) = (generator.step(), start.elapsed().as_secs_f64());
        if clock.tokens == 0 {
            clock.prefill_seconds += seconds;
        } else {
            clock.decode_seconds += seconds;
            clock.decode_passes += 1;
        }
        for (_, event) in events {
            match event? {
                Event::Piece(piece) => clock.tokens += piece.tokens.len(),
                Event::Done(completion) => clock.completion = Some(completion),
                _ => {}
            }
        }
    }
    let finished = generators
        .iter()
        .zip(clocks)
        .map(|(generator, clock)| Finished {
            drafter: generator.drafter().to_owned(),
            completion: clock
                .completion
                .expect("a request ends in a result or an error"),
            prefill_seconds: clock.prefill_seconds,
            decode_seconds: clock.decode_seconds,
            decode_passes: clock.decode_passes,
        });
    Ok(finished.collect())
}
