use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use furcate_bench::{
    BatchingOptions, DecodeOptions, MtpOptions, NativeOptions, Observer, PeersOptions, Progress,
    Task,
};
use furcate_core::json::Json;
use furcate_engine::{Engine, Error, LoadOptions, ScoreRequest};
use furcate_report::Report;
use indicatif::HumanDuration;

use crate::input::{generate_request, read_records};
use crate::model::{ModelArgs, count_up_to};
use crate::output::{check_new_file, write_whole};
use crate::speculation::{DrafterArgs, SpeculationArgs};
use crate::terminal::note;

const DEFAULT_MODEL: &str = "random:qwen3-0.6b";
/// The smallest shape that has a head.
const DEFAULT_MTP_MODEL: &str = "random:qwen3.5-0.8b";

#[derive(clap::Subcommand)]
pub enum Benchmark {
    /// Questions about one text: its state computed once, against recomputation.
    #[command(after_help = "Example:\n  furcate bench native --questions 1,32")]
    Native {
        /// The options of a question.
        #[arg(long, value_name = "K,…", value_delimiter = ',', value_parser = count_up_to(1024))]
        options: Option<Vec<usize>>,
        /// The numbers of questions.
        #[arg(long, value_name = "M,…", value_delimiter = ',', value_parser = count_up_to(1024))]
        questions: Option<Vec<usize>>,
        /// The text's length.
        #[arg(long, value_name = "N", value_parser = count_up_to(1 << 24))]
        text_tokens: Option<usize>,
        #[command(flatten)]
        common: Common,
    },
    /// Multiple choice and generation, one example at a time and in batches.
    #[command(
        after_help = "Example:\n  furcate bench batching examples/choices.jsonl --batch-sizes 4"
    )]
    Batching {
        /// Input files of `score` or `generate` [default: a small built-in workload].
        tasks: Vec<PathBuf>,
        /// The examples to take from each file [default: 8, or 32 with --full].
        #[arg(long, value_name = "N", value_parser = count_up_to(1 << 20))]
        limit: Option<usize>,
        /// The batch sizes.
        #[arg(long, value_name = "N,…", value_delimiter = ',', value_parser = count_up_to(4096))]
        batch_sizes: Option<Vec<usize>>,
        #[command(flatten)]
        common: Common,
    },
    /// The rate of generation, alone and in waves.
    #[command(after_help = "Example:\n  furcate bench decode --waves 8")]
    Decode {
        /// Input files of `generate`, whose first records are the prompts [default: built-in ones].
        tasks: Vec<PathBuf>,
        /// The prompts to take from each file.
        #[arg(long, value_name = "N", default_value_t = 2, value_parser = count_up_to(1 << 20))]
        limit: usize,
        /// The tokens of each request.
        #[arg(long, value_name = "N", value_parser = count_up_to(1 << 20))]
        max_tokens: Option<usize>,
        /// The sizes of the waves.
        #[arg(long, value_name = "N,…", value_delimiter = ',', value_parser = count_up_to(4096))]
        waves: Option<Vec<usize>>,
        #[command(flatten)]
        common: Common,
        #[command(flatten)]
        speculation: SpeculationArgs,
    },
    /// Generation with and without speculation, and what verifying costs.
    #[command(
        after_help = "Example:\n  furcate bench mtp --model HuggingFaceTB/SmolLM2-360M-Instruct"
    )]
    Mtp {
        /// The most tokens to generate for each prompt.
        #[arg(long, value_name = "N", value_parser = count_up_to(1 << 20))]
        max_tokens: Option<usize>,
        /// The widths of the verifier.
        #[arg(long, value_name = "N,…", value_delimiter = ',', value_parser = count_up_to(64))]
        widths: Option<Vec<usize>>,
        #[command(flatten)]
        common: Common,
        #[command(flatten)]
        drafter: DrafterArgs,
    },
    /// furcate, llama.cpp and transformers in turn, on the same weights and threads.
    #[command(
        after_help = "Example:\n  furcate bench peers --model Q4_K_M.gguf --llama llama.cpp/build/bin"
    )]
    Peers {
        /// The folder of llama-bench and llama-batched-bench.
        #[arg(long, value_name = "DIR")]
        llama: Option<PathBuf>,
        /// The same weights for llama.cpp. Of several, the fastest counts [default: the model].
        #[arg(long, value_name = "FILE", requires = "llama")]
        gguf: Vec<PathBuf>,
        /// A Python with torch and transformers.
        #[arg(long, value_name = "PROGRAM")]
        python: Option<PathBuf>,
        /// Also time one stream after a prompt of N tokens [default: 4096 with --full].
        #[arg(long, value_name = "N", value_parser = count_up_to(1 << 24))]
        context: Option<usize>,
        #[command(flatten)]
        common: Common,
    },
}

#[derive(clap::Args)]
pub struct Common {
    /// Run the published run's whole grid. On a CPU that can take days.
    #[arg(long)]
    full: bool,
    /// The samples of each arm.
    #[arg(long, value_name = "N", value_parser = count_up_to(1000))]
    samples: Option<usize>,
    /// The report's file [default: bench-NAME.json, which each run replaces].
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Overwrite the --out file.
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    model: ModelArgs,
}

pub fn run(benchmark: &Benchmark) -> Result<()> {
    match benchmark {
        Benchmark::Native { options, questions, text_tokens, common } => {
            let mut grid =
                if common.full { NativeOptions::full() } else { NativeOptions::default() };
            set(&mut grid.options, options);
            set(&mut grid.questions, questions);
            set(&mut grid.text_tokens, text_tokens);
            set(&mut grid.samples, &common.samples);
            common.run(
                "bench-native.json",
                &[],
                || common.open(DEFAULT_MODEL, |_| {}),
                |engine, observer| furcate_bench::native(engine, &grid, observer),
            )
        }
        Benchmark::Batching { tasks, limit, batch_sizes, common } => {
            let mut grid =
                if common.full { BatchingOptions::full() } else { BatchingOptions::default() };
            let limit = limit.unwrap_or(if common.full { 32 } else { 8 });
            if !tasks.is_empty() {
                grid.tasks =
                    tasks.iter().map(|path| read_task(path, limit)).collect::<Result<_>>()?;
            }
            set(&mut grid.choice_batch_sizes, batch_sizes);
            set(&mut grid.generation_batch_sizes, batch_sizes);
            set(&mut grid.samples, &common.samples);
            common.run(
                "bench-batching.json",
                tasks,
                || common.open(DEFAULT_MODEL, |_| {}),
                |engine, observer| furcate_bench::batching(engine, &grid, observer),
            )
        }
        Benchmark::Decode { tasks, limit, max_tokens, waves, common, speculation } => {
            let mut grid =
                if common.full { DecodeOptions::full() } else { DecodeOptions::default() };
            for path in tasks {
                let requests = records(path, *limit, generate_request)?.into_iter().enumerate();
                grid.prompts.extend(
                    requests.map(|(index, request)| (format!("{}-{index}", stem(path)), request)),
                );
            }
            set(&mut grid.max_tokens, max_tokens);
            set(&mut grid.waves, waves);
            set(&mut grid.samples, &common.samples);
            grid.generate.speculation = speculation.options();
            let open = || common.open(DEFAULT_MODEL, |load| speculation.load_head(load));
            common.run("bench-decode.jsonl", tasks, open, |engine, observer| {
                furcate_bench::decode(engine, &grid, observer)
            })
        }
        Benchmark::Peers { llama, gguf, python, context, common } => {
            let mut grid = if common.full { PeersOptions::full() } else { PeersOptions::default() };
            (grid.llama, grid.gguf, grid.python) = (llama.clone(), gguf.clone(), python.clone());
            grid.context = context.or(grid.context);
            set(&mut grid.samples, &common.samples);
            common.run(
                "bench-peers.json",
                gguf,
                || common.open(DEFAULT_MODEL, |_| {}),
                |engine, observer| furcate_bench::peers(engine, &grid, observer),
            )
        }
        Benchmark::Mtp { max_tokens, widths, common, drafter } => {
            let mut grid = if common.full { MtpOptions::full() } else { MtpOptions::default() };
            set(&mut grid.max_tokens, max_tokens);
            set(&mut grid.widths, widths);
            set(&mut grid.samples, &common.samples);
            grid.depth = drafter.draft_depth;
            let open = || common.open(DEFAULT_MTP_MODEL, |load| drafter.load_head(load));
            common.run("bench-mtp.json", &[], open, |engine, observer| {
                furcate_bench::mtp(engine, &grid, observer)
            })
        }
    }
}

fn set<T: Clone>(setting: &mut T, flag: &Option<T>) {
    flag.iter().for_each(|value| setting.clone_from(value));
}

impl Common {
    fn open(&self, usual_model: &str, change: impl FnOnce(&mut LoadOptions)) -> Result<Engine> {
        let mut options = self.model.options();
        change(&mut options.load);
        Ok(Engine::open(self.model.name().unwrap_or(usual_model), &options)?)
    }

    fn run<R: Report>(
        &self,
        usual_file: &str,
        inputs: &[PathBuf],
        open: impl FnOnce() -> Result<Engine>,
        benchmark: impl FnOnce(&Engine, Observer) -> furcate_core::Result<R>,
    ) -> Result<()> {
        let path = self.out.as_deref().unwrap_or(Path::new(usual_file));
        check_new_file(path, inputs, self.force || self.out.is_none())?;
        let engine = open()?;
        let report = benchmark(&engine, &mut |progress| match progress {
            Progress::Estimate(time) => {
                note(format_args!("This will take about {}.", HumanDuration(time)));
                Ok(())
            }
            Progress::Partial(report) => write_whole(path, report.to_json())
                .map_err(|error| Error::input(format!("{error:#}"))),
            _ => Ok(()),
        })?;
        write_whole(path, report.to_json())?;
        io::stdout().write_all(report.to_text().as_bytes())?;
        note(format_args!("The report is in {}.", path.display()));
        if !report.is_exact() && !engine.checkpoint().fast_matmul() {
            bail!(
                "an arm changed its results, which no speed-up may do; please report this with the file"
            );
        }
        Ok(())
    }
}

fn stem(path: &Path) -> String {
    path.file_stem().unwrap_or_default().to_string_lossy().into_owned()
}

fn records<T>(
    path: &Path,
    limit: usize,
    parse: impl Fn(&Json) -> furcate_core::Result<T>,
) -> Result<Vec<T>> {
    Ok(read_records(path, limit, parse)?.into_iter().map(|(_, record)| record).collect())
}

/// The first record says which kind of task a file is.
fn read_task(path: &Path, limit: usize) -> Result<Task> {
    if records(path, 1, |json| Ok(json.get("choices").is_some()))?[0] {
        return Ok(Task::choice(&stem(path), records(path, limit, ScoreRequest::from_json)?));
    }
    let example =
        |json: &Json| Ok((generate_request(json)?, json.get("answer").map(Json::to_string)));
    Ok(Task::generation(&stem(path), records(path, limit, example)?))
}
