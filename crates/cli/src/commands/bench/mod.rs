mod arguments;

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use furcate_bench::{
    BatchingOptions, DecodeOptions, LatencyOptions, MtpOptions, NativeOptions, Observer,
    PeersOptions, Progress, Remote, SpeculationRace, Task,
};
use furcate_core::json::Json;
use furcate_engine::{Engine, GenerateRequest, LoadOptions, ScoreRequest};
use furcate_records::{Source, check_new_file, write_whole};
use furcate_report::Report;
use indicatif::HumanDuration;

pub use self::arguments::Benchmark;
use self::arguments::Common;
use crate::commands::generate::bare_request;
use crate::input::InputArgs;
use crate::model::open_engine;
use crate::terminal::note;

const DEFAULT_MODEL: &str = "random:qwen3-0.6b";
/// The smallest shape that has a head.
const DEFAULT_MTP_MODEL: &str = "random:qwen3.5-0.8b";

pub fn run(benchmark: &Benchmark) -> Result<()> {
    match benchmark {
        Benchmark::Native {
            options,
            questions,
            text_tokens,
            common,
        } => {
            let mut grid = if common.full {
                NativeOptions::full()
            } else {
                NativeOptions::default()
            };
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
        Benchmark::Batching {
            tasks,
            limit,
            batch_sizes,
            common,
        } => {
            let mut grid = if common.full {
                BatchingOptions::full()
            } else {
                BatchingOptions::default()
            };
            let limit = limit.unwrap_or(if common.full { 32 } else { 8 });
            if !tasks.is_empty() {
                grid.tasks = tasks
                    .iter()
                    .map(|path| read_task(&common.input, path, limit))
                    .collect::<Result<_>>()?;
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
        Benchmark::Decode {
            tasks,
            limit,
            max_tokens,
            waves,
            url,
            api_key,
            common,
            speculation,
        } => {
            let mut grid = if common.full {
                DecodeOptions::full()
            } else {
                DecodeOptions::default()
            };
            grid.prompts = prompts(&common.input, tasks, *limit)?;
            set(&mut grid.max_tokens, max_tokens);
            set(&mut grid.waves, waves);
            set(&mut grid.samples, &common.samples);
            if let Some(url) = url {
                let mut remote = Remote::new(url);
                (remote.model, remote.api_key) = (common.model.model.clone(), api_key.clone());
                return common
                    .report("bench-decode.jsonl", tasks, |observer| {
                        Ok(furcate_bench::decode_remote(&remote, &grid, observer)?)
                    })
                    .map(drop);
            }
            grid.generate.speculation = speculation.options();
            let open = || common.open(DEFAULT_MODEL, |load| speculation.load_drafters(load));
            common.run("bench-decode.jsonl", tasks, open, |engine, observer| {
                furcate_bench::decode(engine, &grid, observer)
            })
        }
        Benchmark::Peers {
            llama,
            gguf,
            python,
            openvino,
            openvino_model,
            workloads,
            context,
            speculation,
            decisions,
            draft_gguf,
            max_tokens,
            schema,
            temperature,
            common,
            drafter,
        } => {
            let mut grid = if common.full {
                PeersOptions::full()
            } else {
                PeersOptions::default()
            };
            grid.llama = llama.clone();
            grid.gguf = gguf.clone();
            grid.python = python.clone();
            grid.openvino = openvino.clone();
            grid.openvino_models = openvino_model.clone();
            grid.workloads = workloads.clone();
            grid.context = context.or(grid.context);
            grid.decisions = *decisions;
            set(&mut grid.samples, &common.samples);
            if *speculation {
                let race = grid.speculation.insert(SpeculationRace::default());
                (race.draft_gguf, race.generate.speculation) =
                    (draft_gguf.clone(), drafter.options());
                set(&mut race.max_tokens, max_tokens);
                race.schema = *schema;
                set(&mut race.temperature, temperature);
            }
            let load = |load: &mut LoadOptions| {
                if *speculation {
                    drafter.load_drafters(load);
                }
            };
            common.run(
                "bench-peers.json",
                &[&gguf[..], draft_gguf, openvino_model].concat(),
                || common.open(DEFAULT_MODEL, load),
                |engine, observer| furcate_bench::peers(engine, &grid, observer),
            )
        }
        Benchmark::Latency {
            text_tokens,
            questions,
            common,
        } => {
            let mut grid = if common.full {
                LatencyOptions::full()
            } else {
                LatencyOptions::default()
            };
            set(&mut grid.text_tokens, text_tokens);
            set(&mut grid.questions, questions);
            set(&mut grid.samples, &common.samples);
            common.run(
                "bench-latency.json",
                &[],
                || common.open(DEFAULT_MODEL, |_| {}),
                |engine, observer| furcate_bench::latency(engine, &grid, observer),
            )
        }
        Benchmark::Mtp {
            tasks,
            limit,
            max_tokens,
            widths,
            common,
            drafter,
        } => {
            let mut grid = if common.full {
                MtpOptions::full()
            } else {
                MtpOptions::default()
            };
            set(&mut grid.max_tokens, max_tokens);
            set(&mut grid.widths, widths);
            set(&mut grid.samples, &common.samples);
            (grid.prompts, grid.depth) =
                (prompts(&common.input, tasks, *limit)?, drafter.draft_depth);
            grid.branches = drafter.draft_branches;
            let open = || common.open(DEFAULT_MTP_MODEL, |load| drafter.load_drafters(load));
            common.run("bench-mtp.json", tasks, open, |engine, observer| {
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
        open_engine(self.model.name().unwrap_or(usual_model), &options)
    }

    fn run<R: Report>(
        &self,
        usual_file: &str,
        inputs: &[PathBuf],
        open: impl FnOnce() -> Result<Engine>,
        benchmark: impl FnOnce(&Engine, Observer) -> furcate_core::Result<R>,
    ) -> Result<()> {
        let report = self.report(usual_file, inputs, |observer| {
            Ok(benchmark(&open()?, observer)?)
        })?;
        if !report.is_exact() {
            bail!(
                "an arm changed its results, which no speed-up may do; \
                 please report this with the file"
            );
        }
        Ok(())
    }

    /// Writes the report as it grows, and prints it.
    fn report<R: Report>(
        &self,
        usual_file: &str,
        inputs: &[PathBuf],
        benchmark: impl FnOnce(Observer) -> Result<R>,
    ) -> Result<R> {
        let path = self.out.as_deref().unwrap_or(Path::new(usual_file));
        check_new_file(path, inputs, self.force || self.out.is_none())?;
        let report = benchmark(&mut |progress| match progress {
            Progress::Estimate(time) => {
                note(format_args!(
                    "This will take about {}.",
                    HumanDuration(time)
                ));
                Ok(())
            }
            Progress::Partial(report) => write_whole(path, report.to_json()),
            Progress::Warning(warning) => {
                note(format_args!("{warning}"));
                Ok(())
            }
            _ => Ok(()),
        })?;
        write_whole(path, report.to_json())?;
        io::stdout().write_all(report.to_text().as_bytes())?;
        note(format_args!("The report is in {}.", path.display()));
        Ok(report)
    }
}

/// Each is named after its file.
fn prompts(
    input: &InputArgs,
    files: &[PathBuf],
    limit: usize,
) -> Result<Vec<(String, GenerateRequest)>> {
    let mut prompts = Vec::new();
    for path in files {
        let requests = records(&input.open(path)?, limit, bare_request)?
            .into_iter()
            .enumerate();
        prompts
            .extend(requests.map(|(index, request)| (format!("{}-{index}", stem(path)), request)));
    }
    Ok(prompts)
}

fn stem(path: &Path) -> String {
    path.file_stem()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned()
}

fn records<T>(
    source: &Source,
    limit: usize,
    parse: impl Fn(&Json) -> furcate_core::Result<T>,
) -> Result<Vec<T>> {
    Ok(source
        .parse_records(limit, parse)?
        .into_iter()
        .map(|(_, record)| record)
        .collect())
}

/// The first record says which kind of task a file is.
fn read_task(input: &InputArgs, path: &Path, limit: usize) -> Result<Task> {
    if records(&input.open(path)?, 1, |json| {
        Ok(json.get("choices").is_some())
    })?[0]
    {
        return Ok(Task::choice(
            &stem(path),
            records(&input.open(path)?, limit, ScoreRequest::from_json)?,
        ));
    }
    let example = |json: &Json| Ok((bare_request(json)?, json.get("answer").map(Json::to_string)));
    Ok(Task::generation(
        &stem(path),
        records(&input.open(path)?, limit, example)?,
    ))
}
