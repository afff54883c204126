//! The first phase of a fit: the model continues the prompts, which fills the corpus.

use std::collections::{HashSet, VecDeque};
use std::time::Instant;

use furcate_batching::{Schedule, Scheduler};
use furcate_core::{Result, Token};
use furcate_engine::Engine;

use crate::continuation::ContinuationJob;
use crate::corpus::{Corpus, is_held_out};
use crate::options::{FitOptions, FitStatus};

/// Training prompts are sampled, for variety. Held-out prompts are continued greedily.
const TRAINING_TEMPERATURE: f32 = 0.6;
const BATCH_SIZE: usize = 64;

/// Continues the prompts that are not in the corpus yet. None starts after half of the budget.
///
/// On entry, `status.elapsed` is the time of the runs that this one resumes.
pub(crate) fn fill_corpus(
    corpus: &mut Corpus,
    engine: &Engine,
    prompts: &[Vec<Token>],
    options: &FitOptions,
    status: &mut FitStatus,
    observer: &mut dyn FnMut(&FitStatus),
) -> Result<()> {
    let done: HashSet<usize> = corpus
        .records
        .iter()
        .map(|record| record.prompt_index)
        .collect();
    let mut waiting: VecDeque<usize> = (0..prompts.len()).collect();
    waiting.retain(|index| !done.contains(index));

    let mut limits = engine.limits().clone();
    limits.batch_size = BATCH_SIZE;
    let mut scheduler = Scheduler::new(engine.model().clone(), Schedule::Continuous, limits);

    let elapsed_before = status.elapsed;
    let time_allowed = (options.budget / 2).saturating_sub(corpus.elapsed);
    let start = Instant::now();
    let mut last_record = start;
    loop {
        while scheduler.has_room()
            && start.elapsed() < time_allowed
            && let Some(index) = waiting.pop_front()
        {
            let temperature = if is_held_out(index) {
                0.0
            } else {
                TRAINING_TEMPERATURE
            };
            let prompt = &prompts[index];
            let job = ContinuationJob::new(engine, index, prompt, temperature, options.max_tokens)?;
            scheduler.submit(job)?;
        }
        for (_, job) in scheduler.step() {
            let job = job?;
            let took = last_record.elapsed();
            last_record = Instant::now();
            corpus.push(job.prompt_index, job.into_sequence(), took)?;
        }
        status.prompts = corpus.records.len();
        status.generated_tokens = corpus
            .records
            .iter()
            .map(|record| record.output().len())
            .sum();
        status.elapsed = elapsed_before + start.elapsed();
        observer(status);
        if scheduler.is_idle() && (waiting.is_empty() || start.elapsed() >= time_allowed) {
            return Ok(());
        }
    }
}
