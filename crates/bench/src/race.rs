//! Runs one request on several steppers that take turns, pass by pass.

use std::time::Instant;

use furcate_core::{Completion, Result};
use furcate_engine::{GenerateRequest, Stepper, Ticket};

/// One stepper's run.
pub(crate) struct RaceResult {
    pub drafter: String,
    pub completion: Completion,
    pub times: PassTimes,
}

#[derive(Default)]
pub(crate) struct PassTimes {
    /// The passes up to the first token.
    pub prefill_seconds: f64,
    pub decode_seconds: f64,
    pub decode_passes: usize,
}

struct Runner<'a> {
    stepper: &'a mut Stepper,
    ticket: Ticket<Completion>,
    generated_tokens: usize,
    times: PassTimes,
}

/// Runs `request` on every stepper. The one that is furthest behind takes the next pass, so that
/// all meet the same drift in the machine's speed, and ratios of a percent or two can be read.
pub(crate) fn race(steppers: &mut [Stepper], request: &GenerateRequest) -> Result<Vec<RaceResult>> {
    let mut runners = Vec::new();
    for stepper in steppers {
        runners.push(Runner {
            ticket: stepper.submit(request.clone())?,
            stepper,
            generated_tokens: 0,
            times: PassTimes::default(),
        });
    }
    while let Some(runner) = furthest_behind(&mut runners) {
        runner.step();
    }
    runners.into_iter().map(Runner::finish).collect()
}

fn furthest_behind<'r, 'a>(runners: &'r mut [Runner<'a>]) -> Option<&'r mut Runner<'a>> {
    let running = runners
        .iter_mut()
        .filter(|runner| !runner.stepper.is_idle());
    running.min_by_key(|runner| runner.generated_tokens)
}

impl Runner<'_> {
    fn step(&mut self) {
        let start = Instant::now();
        self.stepper.step();
        let seconds = start.elapsed().as_secs_f64();
        if self.generated_tokens == 0 {
            self.times.prefill_seconds += seconds;
        } else {
            self.times.decode_seconds += seconds;
            self.times.decode_passes += 1;
        }
        while let Some(piece) = self.ticket.try_piece() {
            self.generated_tokens += piece.tokens.len();
        }
    }

    fn finish(self) -> Result<RaceResult> {
        Ok(RaceResult {
            drafter: self.stepper.handle().drafter().to_owned(),
            completion: self.ticket.wait()?,
            times: self.times,
        })
    }
}

impl RaceResult {
    /// The first token comes from the prefill, so it is not among these.
    pub fn decoded_tokens(&self) -> usize {
        self.completion.tokens.len() - 1
    }
}
