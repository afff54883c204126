//! llama.cpp's own benchmarks, with flash attention on and off.

use std::path::Path;
use std::process::Command;

use serde_json::Value;

use super::peer_run::{Measurement, PeerRun, model_name};
use super::workload::PeerWorkload::{self, Context, EightStreams, OneStream, Prompt, Width4};
use super::workload::{
    DECODE_STEPS, Grid, PROMPT_TOKENS, STREAM_PROMPT_TOKENS, STREAMS, VERIFY_WIDTH, decode_row,
    prefill_row,
};

pub(super) const BENCH: &str = "llama-bench";
pub(super) const BATCHED_BENCH: &str = "llama-batched-bench";
pub(super) const NO_VECTOR_CODE: &str = "This llama.cpp has no vector code, so it is far slower than it can be; build it with GGML_NATIVE=ON.";

const ENGINE: &str = "llama.cpp";
const FLASH_ATTENTION: [&str; 2] = ["on", "off"];

/// llama.cpp with one file.
pub(super) struct LlamaBench<'a> {
    pub folder: &'a Path,
    pub file: &'a Path,
    pub grid: &'a Grid,
}

impl LlamaBench<'_> {
    /// The runs that time `workloads`. Only a prompt and one stream can share a run.
    pub fn runs(&self, workloads: &[PeerWorkload]) -> Vec<PeerRun> {
        let context = self.grid.context;
        match workloads {
            [Prompt] => vec![self.bench(workloads, &format!("-p {PROMPT_TOKENS} -n 0 -r 1"))],
            [OneStream] => vec![self.bench(workloads, &format!("-p 0 -n {DECODE_STEPS} -r 1"))],
            [Prompt, OneStream] => {
                let flags = format!("-p {PROMPT_TOKENS} -n {DECODE_STEPS} -r 1");
                vec![self.bench(workloads, &flags)]
            }
            [Width4] => {
                let passes = DECODE_STEPS / VERIFY_WIDTH;
                vec![self.bench(workloads, &format!("-p {VERIFY_WIDTH} -n 0 -r {passes}"))]
            }
            [EightStreams] => {
                let flags = format!("-npp {STREAM_PROMPT_TOKENS} -npl {STREAMS} -c 2048");
                self.batched_bench(
                    EightStreams,
                    &flags,
                    &[("speed_tg", EightStreams.row().into())],
                )
            }
            // One run gives both rates, where llama-bench would read the prompt three times.
            [Context] => {
                let flags = format!("-npp {context} -npl 1 -c {}", context + DECODE_STEPS);
                let rows = [
                    ("speed_pp", prefill_row(context)),
                    ("speed_tg", decode_row(context)),
                ];
                self.batched_bench(Context, &flags, &rows)
            }
            _ => Vec::new(),
        }
    }

    /// `llama-bench` takes a list of settings, and loads the model once for all of them.
    fn bench(&self, workloads: &[PeerWorkload], flags: &str) -> PeerRun {
        let name = model_name(self.file);
        let flags = format!("-fa {} {flags} -o jsonl", FLASH_ATTENTION.join(","));
        PeerRun {
            engine: ENGINE,
            label: name.clone(),
            workloads: workloads.to_vec(),
            settings_count: FLASH_ATTENTION.len(),
            command: self.command(BENCH, &flags),
            parse: Box::new(move |line| Some(vec![parse_bench_line(line, &name)?])),
        }
    }

    /// `llama-batched-bench` takes one setting a run. `rows` has the row for each key of its output.
    fn batched_bench(
        &self,
        workload: PeerWorkload,
        flags: &str,
        rows: &[(&'static str, String)],
    ) -> Vec<PeerRun> {
        let run = |flash_attention: &str| {
            let settings = settings(&model_name(self.file), flash_attention);
            let flags =
                format!("-fa {flash_attention} {flags} -ntg {DECODE_STEPS} --output-format jsonl");
            let rows = rows.to_vec();
            PeerRun {
                engine: ENGINE,
                label: settings.clone(),
                workloads: vec![workload],
                settings_count: 1,
                command: self.command(BATCHED_BENCH, &flags),
                parse: Box::new(move |line| {
                    let measurements = rows.iter().map(|(key, row)| {
                        Some(Measurement {
                            row: row.clone(),
                            settings: settings.clone(),
                            tokens_per_second: line[key].as_f64()?,
                            version: None,
                        })
                    });
                    measurements.collect()
                }),
            }
        };
        FLASH_ATTENTION.map(run).into()
    }

    fn command(&self, program: &str, flags: &str) -> Command {
        let mut command = Command::new(self.folder.join(program));
        command.arg("-m").arg(self.file);
        command
            .args(["-t", &self.grid.threads.to_string(), "-ngl", "0"])
            .args(flags.split(' '));
        command
    }
}

fn settings(model: &str, flash_attention: &str) -> String {
    format!("{model}, flash attention {flash_attention}")
}

fn parse_bench_line(line: &Value, model: &str) -> Option<Measurement> {
    let workload = match line["n_prompt"].as_u64()? as usize {
        PROMPT_TOKENS => Prompt,
        VERIFY_WIDTH => Width4,
        _ => OneStream,
    };
    // Older builds print a Boolean.
    let is_flash = line["flash_attn"] == 1 || line["flash_attn"] == true;
    let commit = line["build_commit"].as_str().unwrap_or("unknown");
    Some(Measurement {
        row: workload.row().to_owned(),
        settings: settings(model, if is_flash { "on" } else { "off" }),
        tokens_per_second: line["avg_ts"].as_f64()?,
        version: Some(format!("build {} ({commit})", line["build_number"])),
    })
}

/// Its benchmarks do not say how it was built, so this looks for AVX code in the program and its
/// CPU libraries. On Arm, vector code is always there.
pub(super) fn lacks_vector_code(program: &Path) -> bool {
    if !cfg!(target_arch = "x86_64") {
        return false;
    }
    let program = program.canonicalize().unwrap_or_default();
    let mut files = Vec::new();
    for folder in [program.with_file_name(""), program.with_file_name("../lib")] {
        let Ok(entries) = std::fs::read_dir(folder) else {
            continue;
        };
        for entry in entries.flatten() {
            if entry.file_name().to_string_lossy().contains("ggml-cpu") {
                files.push(entry.path());
            }
        }
    }
    files.push(program);
    !files.iter().any(|file| has_avx_code(file))
}

fn has_avx_code(file: &Path) -> bool {
    /// The encoding of `vzeroupper`, which any AVX code is full of.
    const VZEROUPPER: [u8; 3] = [0xc5, 0xf8, 0x77];
    /// Other data has those bytes this often by chance.
    const MAX_CHANCE_MATCHES: usize = 20;
    let bytes = std::fs::read(file).unwrap_or_default();
    let matches = bytes
        .windows(VZEROUPPER.len())
        .filter(|code| *code == VZEROUPPER);
    matches.count() > MAX_CHANCE_MATCHES
}
