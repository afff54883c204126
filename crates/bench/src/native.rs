//! Questions about one text. The prompts are seeded tokens, so that every model and every peer
//! gets exactly the same lengths.

use furcate_core::random::Stream;
use furcate_core::{Cursor, Error, Model, Result, Token, Trie};
use furcate_engine::{Engine, Evaluation, Strategy};
use furcate_report::native::{Arm, Cell, NativeReport, Timing};

use crate::measure::{
    Pace, Sample, alternate, bits, chain, check_counts, peak_mb, sample, seconds, short_hash,
};
use crate::{Observer, Progress, machine};

const QUESTION_TOKENS: usize = 10;
const OPTION_TOKENS: usize = 6;
const BATCH_ROWS: usize = 4;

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
    let engine = &engine.without_cache();
    check_counts("text_tokens", &[options.text_tokens])?;
    check_counts("options", &options.options)?;
    check_counts("questions", &options.questions)?;
    check_counts("samples", &[options.samples])?;
    let mut grid: Vec<_> = options
        .options
        .iter()
        .flat_map(|&k| options.questions.iter().map(move |&m| (k, m)))
        .collect();
    grid.sort_unstable();
    grid.dedup();
    let workloads = grid
        .iter()
        .map(|&(k, m)| Workload::new(engine, options.text_tokens, k, m));
    let workloads: Vec<_> = workloads.collect::<Result<_>>()?;

    let mut report = NativeReport::default();
    report.run = machine::describe(engine, "native");
    (report.quick, report.b_chunk) = (*options != NativeOptions::full(), BATCH_ROWS);
    let tokens = workloads
        .iter()
        .map(|workload| workload.tokens(options.samples))
        .sum();
    observer(Progress::Estimate(
        Pace::measure(engine)?.estimate(tokens, 0),
    ))?;
    for workload in &workloads {
        let cell = report
            .native
            .entry(options.text_tokens)
            .or_default()
            .entry(workload.labels.len())
            .or_default();
        workload.measure(engine, options.samples, cell)?;
        machine::note_gpu(engine, &mut report.run);
        observer(Progress::Partial(&report))?;
    }
    report.run.complete = true;
    Ok(report)
}

struct Workload {
    text: Vec<Token>,
    questions: Vec<Vec<Token>>,
    options: Vec<Vec<Token>>,
    labels: Vec<Token>,
}

impl Workload {
    fn new(engine: &Engine, text_tokens: usize, k: usize, m: usize) -> Result<Self> {
        let info = engine.model().info();
        if k.max(m) > info.vocab_size {
            return Err(Error::limit(format!(
                "this model allows {} questions or options",
                info.vocab_size
            )));
        }
        info.check_length(text_tokens.saturating_add(QUESTION_TOKENS + k * OPTION_TOKENS))?;
        let mut random = Stream::new(0);
        let text = random.tokens(text_tokens, info.vocab_size);
        // Each starts with a token of its own, or a trie would merge them and look falsely fast.
        let mut distinct = |count: usize, len: usize| -> Vec<Vec<Token>> {
            (0..count as Token)
                .map(|first| [vec![first], random.tokens(len - 1, info.vocab_size)].concat())
                .collect()
        };
        let (options, questions) = (distinct(k, OPTION_TOKENS), distinct(m, QUESTION_TOKENS));
        Ok(Self {
            text,
            questions,
            options,
            labels: (0..k as Token).collect(),
        })
    }

    fn suffix_tokens(&self) -> usize {
        QUESTION_TOKENS + self.options.len() * OPTION_TOKENS
    }

    /// About how many tokens [`measure`](Self::measure) computes.
    fn tokens(&self, samples: usize) -> usize {
        let (text, suffix, m) = (self.text.len(), self.suffix_tokens(), self.questions.len());
        samples * (4 * text + 2 * m * suffix + m * QUESTION_TOKENS + m * (text + suffix))
            + 2 * (text + suffix)
    }

    fn trie(&self, arm: Arm, questions: &[Vec<Token>], options: &[Vec<Token>]) -> Trie {
        let mut trie = Trie::new();
        let (text, list) = (
            trie.extend(Cursor::START, &self.text),
            self.options.concat(),
        );
        for question in questions {
            if arm == Arm::PerCandidate {
                let asked = trie.extend(text, question);
                for option in options {
                    trie.score(asked, option);
                }
            } else {
                let parts = if arm == Arm::OptionsFirst {
                    [&list[..], question]
                } else {
                    [question, &list[..]]
                };
                let end = trie.extend(text, &parts.concat());
                trie.read(end, &self.labels);
            }
        }
        trie
    }

    fn run(&self, engine: &Engine, arm: Option<Arm>) -> Result<Sample<Evaluation>> {
        let batch_tokens = BATCH_ROWS * (self.text.len() + self.suffix_tokens());
        let whole_batches = engine.with_limits(|limits| {
            (limits.batch_size, limits.pass_tokens) =
                (BATCH_ROWS, limits.pass_tokens.max(batch_tokens));
        });
        let trie = |arm| self.trie(arm, &self.questions, &self.options);
        sample(|| match arm {
            None => engine.evaluate(chain(&self.text), Strategy::Shared),
            Some(Arm::BBatched) => whole_batches.evaluate(trie(Arm::BBatched), Strategy::Padded),
            Some(arm) => engine.evaluate(trie(arm), Strategy::Shared),
        })
    }

    fn measure(&self, engine: &Engine, samples: usize, cell: &mut Cell) -> Result<()> {
        // The first arm reads the text alone.
        let arms: Vec<_> = [None]
            .into_iter()
            .chain(Arm::ALL.iter().copied().map(Some))
            .collect();
        let samples = alternate(&arms, samples, |&arm| self.run(engine, arm))?;
        let of =
            |arm: Option<Arm>| &samples[arms.iter().take_while(|&&other| other != arm).count()];
        let milliseconds = |arm| {
            seconds(of(arm))
                .iter()
                .map(|seconds| seconds * 1e3)
                .collect()
        };

        (cell.state_tokens, cell.suffix_tokens) = (self.text.len(), self.suffix_tokens());
        for &arm in Arm::ALL {
            let own = of(Some(arm));
            // Two arms check each other in full. The others' last path is recomputed alone.
            let expected = bits(&match arm {
                Arm::Native => of(Some(Arm::BBatched))[0].result.values.clone(),
                Arm::BBatched => of(Some(Arm::Native))[0].result.values.clone(),
                _ => {
                    let [question, option] =
                        [&self.questions, &self.options].map(|all| &all[all.len() - 1..]);
                    engine
                        .evaluate(self.trie(arm, question, option), Strategy::Serial)?
                        .values
                }
            });
            let answers = bits(&own[0].result.values);
            let mut timing = Timing::default();
            timing.m = self.questions.len();
            (timing.t_state_samples_ms, timing.t_queries_samples_ms) =
                (milliseconds(None), milliseconds(Some(arm)));
            (timing.computed_tokens, timing.peak_mem_mb) =
                (Some(own[0].result.usage.tokens), peak_mb(own));
            timing.exact = Some(
                answers.ends_with(&expected)
                    && own.iter().all(|run| bits(&run.result.values) == answers),
            );
            timing.answers_sha = Some(short_hash(answers));
            cell.push(arm, timing);
        }
        Ok(())
    }
}
