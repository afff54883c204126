//! Runs each task with each strategy and batch size.

use furcate_core::Result;
use furcate_engine::{Engine, Schedule, Strategy};
use furcate_report::Run;
use furcate_report::batching::{BatchingReport, ModelReport};

use super::compare::compare;
use super::task::{Arm, Examples, Method, Task};
use crate::machine;
use crate::measure::{Speed, Work, alternate, check_counts, sample};
use crate::progress::{Observer, Progress};

const METHOD: &str = "One loaded model, warmed up. Arms alternate, and no state is kept between samples. \
                      Times include tokenizing. Generation is without speculation.";

/// The grid of [`batching`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct BatchingOptions {
    /// The tasks. By default, a small built-in one of each kind.
    pub tasks: Vec<Task>,
    /// The batch sizes for multiple choice.
    pub choice_batch_sizes: Vec<usize>,
    /// The batch sizes for generation.
    pub generation_batch_sizes: Vec<usize>,
    /// The samples of each arm.
    pub samples: usize,
}

impl Default for BatchingOptions {
    fn default() -> Self {
        Self {
            tasks: Task::built_in(),
            choice_batch_sizes: vec![4, 8],
            generation_batch_sizes: vec![4, 8],
            samples: 2,
        }
    }
}

impl BatchingOptions {
    /// The published run's grid. Its tasks are not included.
    pub fn full() -> Self {
        Self {
            choice_batch_sizes: vec![4, 8, 16],
            samples: 3,
            ..Self::default()
        }
    }

    /// The serial arm comes first.
    fn arms(&self, task: &Task) -> Vec<Arm> {
        let ([serial, batched @ ..], batch_sizes) = match task.examples {
            Examples::Choice(_) => (
                [Strategy::Serial, Strategy::Padded, Strategy::Shared].map(Method::Choice),
                &self.choice_batch_sizes,
            ),
            Examples::Generation(_) => (
                [Schedule::Serial, Schedule::Padded, Schedule::Continuous].map(Method::Generation),
                &self.generation_batch_sizes,
            ),
        };
        let mut arms = vec![Arm {
            method: serial,
            batch_size: 1,
        }];
        for method in batched {
            for &batch_size in batch_sizes {
                arms.push(Arm { method, batch_size });
            }
        }
        arms
    }

    fn work(&self, engine: &Engine) -> Result<Work> {
        let mut total = Work::default();
        for task in &self.tasks {
            check_counts(
                &format!("the number of examples in {}", task.name),
                &[task.len()],
            )?;
            for arm in self.arms(task) {
                let work = task.work(engine, arm)?;
                total.tokens += self.samples * work.tokens;
                total.decode_steps += self.samples * work.decode_steps;
            }
        }
        Ok(total)
    }
}

/// Times each batched strategy against the serial one, and compares their results.
pub fn batching(
    engine: &Engine,
    options: &BatchingOptions,
    observer: Observer,
) -> Result<BatchingReport> {
    check_counts("batch_sizes", &options.choice_batch_sizes)?;
    check_counts("batch_sizes", &options.generation_batch_sizes)?;
    check_counts("samples", &[options.samples])?;
    let engine = &engine.without_cache();
    let mut report = BatchingReport::default();
    report.run = machine::describe(engine, "batching");
    report.data.method = METHOD.to_owned();
    report
        .data
        .reports
        .push(empty_model_report(&report.run, options));

    let work = options.work(engine)?;
    observer(Progress::Estimate(Speed::measure(engine)?.estimate(work)))?;
    for task in &options.tasks {
        let arms = options.arms(task);
        let samples = alternate(&arms, options.samples, &mut |arm| {
            let engine = engine.with_limits(|limits| limits.batch_size = arm.batch_size);
            let sample = sample(|| task.run(&engine, arm.method));
            machine::observe(&engine, &mut report.run);
            sample.map_err(|error| error.within(&task.name))
        })?;
        let serial = &samples[0];
        for (&arm, batched) in arms.iter().zip(&samples).skip(1) {
            let mut row = compare(task, arm, serial, batched);
            row.peak_gpu_bytes = engine.model().gpu_usage().map(|gpu| gpu.peak_bytes);
            report.data.reports[0].comparisons.push(row);
        }
        observer(Progress::Partial(&report))?;
    }
    report.run.complete = true;
    Ok(report)
}

fn empty_model_report(run: &Run, options: &BatchingOptions) -> ModelReport {
    let mut report = ModelReport::default();
    report.model = run.model.clone();
    report.revision = run.revision.clone();
    report.measured_at = run.measured_at;
    report.gpu = run.gpu_name.clone();
    let config = &mut report.config;
    config.choice_batch_sizes = options.choice_batch_sizes.clone();
    config.generation_batch_sizes = options.generation_batch_sizes.clone();
    config.choice_repeats = options.samples;
    for task in &options.tasks {
        match task.examples {
            Examples::Choice(_) => config.choice_tasks.push(task.name.clone()),
            Examples::Generation(_) => config.generation_tasks.push(task.name.clone()),
        }
    }
    report
}
