//! `bench native`: questions about one text.
//!
//! The prompts are seeded tokens, so that every model and every peer gets exactly the same lengths.

use std::collections::BTreeSet;

use furcate_core::random::Stream;
use furcate_core::{Cursor, Error, Model, Result, Token, Trie};
use furcate_engine::{Engine, Evaluation, Strategy};
use furcate_report::Run;
use furcate_report::native::{Arm, Cell, NativeReport, Timing};

use crate::machine;
use crate::measure::{
    Sample, Speed, Work, alternate, bits, check_counts, peak_mb, sample, short_hash,
    single_sequence,
};
use crate::progress::{Observer, Progress};
use crate::stored::ScratchCache;

const QUESTION_TOKENS: usize = 10;
const OPTION_TOKENS: usize = 6;
/// The prompts in each padded batch of [`Arm::BBatched`].
const PADDED_BATCH_SIZE: usize = 4;

/// The grid of [`native`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct NativeOptions {
    /// The text's length.
    pub text_tokens: usize,
    /// Each K: the options of a question.
    pub options: Vec<usize>,
    /// Each M: the number of questions.
    pub questions: Vec<usize>,
    /// The samples of each arm.
    pub samples: usize,
}

impl Default for NativeOptions {
    fn default() -> Self {
        Self {
            text_tokens: 256,
            options: vec![4],
            questions: vec![1, 8],
            samples: 2,
        }
    }
}

impl NativeOptions {
    /// The published run's grid.
    pub fn full() -> Self {
        Self {
            options: vec![2, 4, 10, 32, 64, 128, 256],
            questions: vec![1, 32, 256],
            samples: 3,
            ..Self::default()
        }
    }
}

/// Times each way of answering M questions of K options about one text.
pub fn native(
    engine: &Engine,
    options: &NativeOptions,
    observer: Observer,
) -> Result<NativeReport> {
    check_counts("text_tokens", &[options.text_tokens])?;
    check_counts("options", &options.options)?;
    check_counts("questions", &options.questions)?;
    check_counts("samples", &[options.samples])?;
    let engine = &engine.without_cache();
    // A cell needs its timing for one question before the others, so the grid is sorted.
    let mut workloads = Vec::new();
    for &option_count in BTreeSet::from_iter(&options.options) {
        for &question_count in BTreeSet::from_iter(&options.questions) {
            let text_tokens = options.text_tokens;
            workloads.push(Workload::new(
                engine,
                text_tokens,
                option_count,
                question_count,
            )?);
        }
    }

    let mut report = NativeReport::default();
    report.run = machine::describe(engine, "native");
    report.quick = *options != NativeOptions::full();
    report.b_chunk = PADDED_BATCH_SIZE;
    let tokens = workloads
        .iter()
        .map(|workload| workload.computed_tokens(options.samples));
    let work = Work::prefill(tokens.sum());
    observer(Progress::Estimate(Speed::measure(engine)?.estimate(work)))?;
    for workload in &workloads {
        let cells = report.native.entry(options.text_tokens).or_default();
        let cell = cells.entry(workload.options.len()).or_default();
        workload.measure(engine, options.samples, cell, &mut report.run)?;
        observer(Progress::Partial(&report))?;
    }
    report.run.complete = true;
    Ok(report)
}

/// One text, and questions that all have the same options.
struct Workload {
    text: Vec<Token>,
    questions: Vec<Vec<Token>>,
    options: Vec<Vec<Token>>,
    /// The tokens whose probabilities answer a question, one for each option.
    labels: Vec<Token>,
}

/// What one sample times.
#[derive(Clone, Copy, PartialEq)]
enum Timed {
    TextAlone,
    Answers(Arm),
}

impl Workload {
    fn new(
        engine: &Engine,
        text_tokens: usize,
        option_count: usize,
        question_count: usize,
    ) -> Result<Self> {
        let info = engine.model().info();
        let vocab_size = info.vocab_size;
        if option_count.max(question_count) > vocab_size {
            let message = format!("this model allows {vocab_size} questions or options");
            return Err(Error::limit(message));
        }
        let suffix_tokens = QUESTION_TOKENS + option_count * OPTION_TOKENS;
        info.check_length(text_tokens.saturating_add(suffix_tokens))?;

        let mut random = Stream::new(0);
        let text = random.tokens(text_tokens, vocab_size);
        // Each starts with a token of its own, or a trie would merge them and look falsely fast.
        let mut distinct_sequences = |count: usize, length: usize| {
            let sequence = |first| [vec![first], random.tokens(length - 1, vocab_size)].concat();
            (0..count as Token).map(sequence).collect()
        };
        let options = distinct_sequences(option_count, OPTION_TOKENS);
        let questions = distinct_sequences(question_count, QUESTION_TOKENS);
        Ok(Self {
            text,
            questions,
            options,
            labels: (0..option_count as Token).collect(),
        })
    }

    /// The length of a question with its options.
    fn suffix_tokens(&self) -> usize {
        QUESTION_TOKENS + self.options.len() * OPTION_TOKENS
    }

    /// About how many tokens [`measure`](Self::measure) computes.
    fn computed_tokens(&self, samples: usize) -> usize {
        let text = self.text.len();
        let questions = self.questions.len();
        let whole_prompt = text + self.suffix_tokens();
        let native = text + questions * self.suffix_tokens();
        let per_candidate = native;
        let padded = questions * whole_prompt;
        let options_first = text + questions * QUESTION_TOKENS;
        let stored = native - text;
        let storing_and_checks = text + 2 * whole_prompt;
        samples * (text + native + per_candidate + padded + options_first + stored)
            + storing_and_checks
    }

    fn trie(&self, arm: Arm, questions: &[Vec<Token>], options: &[Vec<Token>]) -> Trie {
        let mut trie = Trie::new();
        let after_text = trie.extend(Cursor::START, &self.text);
        let option_list = self.options.concat();
        for question in questions {
            if arm == Arm::PerCandidate {
                let after_question = trie.extend(after_text, question);
                for option in options {
                    trie.score(after_question, option);
                }
                continue;
            }
            let suffix = if arm == Arm::OptionsFirst {
                [&option_list[..], question].concat()
            } else {
                [question, &option_list[..]].concat()
            };
            let end = trie.extend(after_text, &suffix);
            trie.read(end, &self.labels);
        }
        trie
    }

    fn run(
        &self,
        engine: &Engine,
        disk: &ScratchCache,
        timed: Timed,
    ) -> Result<Sample<Evaluation>> {
        let batch_tokens = PADDED_BATCH_SIZE * (self.text.len() + self.suffix_tokens());
        // A padded batch goes through in one pass, as it does in other engines.
        let padded_engine = engine.with_limits(|limits| {
            limits.batch_size = PADDED_BATCH_SIZE;
            limits.pass_tokens = limits.pass_tokens.max(batch_tokens);
        });
        // With no cache in memory, it must load the text each time.
        let stored_engine = disk.attach(engine)?;
        let trie = |arm| self.trie(arm, &self.questions, &self.options);
        sample(|| match timed {
            Timed::TextAlone => engine.evaluate(single_sequence(&self.text), Strategy::Shared),
            Timed::Answers(Arm::BBatched) => {
                padded_engine.evaluate(trie(Arm::BBatched), Strategy::Padded)
            }
            Timed::Answers(Arm::Stored) => {
                stored_engine.evaluate(trie(Arm::Stored), Strategy::Shared)
            }
            Timed::Answers(arm) => engine.evaluate(trie(arm), Strategy::Shared),
        })
    }

    fn store_text(&self, engine: &Engine) -> Result<ScratchCache> {
        let disk = ScratchCache::new()?;
        let mut trie = Trie::new();
        let after_text = trie.extend(Cursor::START, &self.text);
        trie.mark(after_text);
        trie.read(after_text, &self.labels);
        let storing_engine = disk.attach(engine)?;
        storing_engine.evaluate(trie, Strategy::Shared)?;
        storing_engine.flush_cache();
        Ok(disk)
    }

    /// The values of the last question's last option, computed without any sharing.
    fn recompute_last(&self, engine: &Engine, arm: Arm) -> Result<Vec<f32>> {
        let last_question = &self.questions[self.questions.len() - 1..];
        let last_option = &self.options[self.options.len() - 1..];
        let trie = self.trie(arm, last_question, last_option);
        Ok(engine.evaluate(trie, Strategy::Serial)?.values)
    }

    fn measure(
        &self,
        engine: &Engine,
        rounds: usize,
        cell: &mut Cell,
        run: &mut Run,
    ) -> Result<()> {
        let disk = self.store_text(engine)?;
        let mut order = vec![Timed::TextAlone];
        order.extend(Arm::ALL.iter().copied().map(Timed::Answers));
        let all_samples = alternate(&order, rounds, &mut |&timed| {
            let sample = self.run(engine, &disk, timed);
            machine::observe(engine, run);
            sample
        })?;
        let samples_of = |wanted: Timed| {
            let index = order.iter().position(|&timed| timed == wanted);
            &all_samples[index.expect("every arm has run")]
        };
        let first_values = |arm| &samples_of(Timed::Answers(arm))[0].result.values;

        cell.state_tokens = self.text.len();
        cell.suffix_tokens = self.suffix_tokens();
        for &arm in Arm::ALL {
            // Three arms check each other in full. The others' last path is recomputed alone.
            let expected = match arm {
                Arm::Native => bits(first_values(Arm::BBatched)),
                Arm::BBatched | Arm::Stored => bits(first_values(Arm::Native)),
                _ => bits(&self.recompute_last(engine, arm)?),
            };
            let samples = samples_of(Timed::Answers(arm));
            let answers = bits(first_values(arm));
            let is_repeatable = samples
                .iter()
                .all(|sample| bits(&sample.result.values) == answers);

            let mut timing = Timing::default();
            timing.m = self.questions.len();
            timing.t_state_samples_ms = milliseconds(samples_of(Timed::TextAlone));
            timing.t_queries_samples_ms = milliseconds(samples);
            timing.computed_tokens = Some(samples[0].result.usage.tokens);
            timing.peak_mem_mb = peak_mb(samples);
            timing.exact = Some(answers.ends_with(&expected) && is_repeatable);
            timing.answers_sha = Some(short_hash(&answers));
            cell.push(arm, timing);
        }
        Ok(())
    }
}

fn milliseconds(samples: &[Sample<Evaluation>]) -> Vec<f64> {
    samples.iter().map(|sample| sample.seconds * 1e3).collect()
}
