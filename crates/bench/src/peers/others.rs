//! Runs the peers' own programs, at each setting that could be their best.

use std::path::Path;
use std::process::Command;

use furcate_core::{Error, Result};
use furcate_report::peers::PeersReport;
use serde_json::Value;

use super::{PROMPT, QUESTION_TOKENS, QUESTIONS, STEPS, STREAM_PROMPT, STREAMS, WIDTH};

const NO_VECTOR_CODE: &str = "This llama.cpp has no vector code, so it is far slower than it can be; build it with GGML_NATIVE=ON.";

/// The lines of JSON that a program prints.
fn run(command: &mut Command) -> Result<Vec<Value>> {
    let program = command.get_program().to_string_lossy().into_owned();
    let output = command
        .output()
        .map_err(|error| Error::input(format!("cannot run {program}: {error}; check the path")))?;
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    let lines = Vec::from_iter(
        text.lines()
            .filter_map(|line| serde_json::from_str(&line[line.find('{')?..]).ok())
            .filter(Value::is_object),
    );
    if !output.status.success() || lines.is_empty() {
        return Err(Error::input(format!(
            "{program} gave no results: {}",
            text.lines().last().unwrap_or("it printed nothing")
        )));
    }
    Ok(lines)
}

fn number(line: &Value, key: &str) -> Result<f64> {
    line[key].as_f64().ok_or_else(|| {
        Error::input(format!("a peer's result has no {key}; use a newer version of it"))
    })
}

pub(super) fn llama(
    folder: &Path,
    file: &Path,
    context: Option<usize>,
    report: &mut PeersReport,
) -> Result<()> {
    let threads = report.run.threads;
    for flash in ["on", "off"] {
        let settings =
            format!("{}, flash attention {flash}", file.file_name().unwrap_or_default().display());
        let program = |name: &str, flags: String| {
            let flags = format!("-t {threads} -fa {flash} -ngl 0 {flags}");
            run(Command::new(folder.join(name)).arg("-m").arg(file).args(flags.split(' ')))
        };
        let mut lines = program("llama-bench", format!("-p {PROMPT} -n {STEPS} -r 1 -o jsonl"))?;
        lines.extend(program(
            "llama-bench",
            format!("-p {WIDTH} -n 0 -r {} -o jsonl", STEPS / WIDTH),
        )?);
        for line in &lines {
            let workload = match line["n_prompt"].as_u64().unwrap_or(0) as usize {
                PROMPT => "prompt",
                WIDTH => "width 4",
                _ => "one stream",
            };
            report.record(workload, "llama.cpp", &settings, number(line, "avg_ts")?);
        }
        if let Some(len) = context {
            // One run gives both rates, where llama-bench would read the prompt three times.
            let flags =
                format!("-npp {len} -ntg {STEPS} -npl 1 -c {} --output-format jsonl", len + STEPS);
            let deep = program("llama-batched-bench", flags)?;
            for (workload, key) in [("prompt of", "speed_pp"), ("one stream at", "speed_tg")] {
                let rate = number(&deep[deep.len() - 1], key)?;
                report.record(&format!("{workload} {len}"), "llama.cpp", &settings, rate);
            }
        }
        let flags = format!(
            "-npp {STREAM_PROMPT} -ntg {STEPS} -npl {STREAMS} -c 2048 --output-format jsonl"
        );
        let batched = program("llama-batched-bench", flags)?;
        report.record(
            "eight streams",
            "llama.cpp",
            &settings,
            number(&batched[batched.len() - 1], "speed_tg")?,
        );

        let commit = lines[0]["build_commit"].as_str().unwrap_or("unknown");
        report
            .versions
            .insert("llama.cpp".into(), format!("build {} ({commit})", lines[0]["build_number"]));
    }
    if lacks_vector_code(&folder.join("llama-bench"))
        && report.warnings.iter().all(|warning| warning != NO_VECTOR_CODE)
    {
        report.warnings.push(NO_VECTOR_CODE.to_owned());
    }
    Ok(())
}

/// Its benchmarks do not say, so look for `vzeroupper`, which any AVX code is full of, in the
/// program and its CPU libraries. On Arm, vector code is always there.
fn lacks_vector_code(program: &Path) -> bool {
    let program = program.canonicalize().unwrap_or_default();
    let folders = [program.with_file_name(""), program.with_file_name("../lib")];
    let files =
        folders.iter().flat_map(std::fs::read_dir).flatten().flatten().map(|entry| entry.path());
    let libraries = files.filter(|file| {
        file.file_name().is_some_and(|name| name.to_string_lossy().contains("ggml-cpu"))
    });
    let has_avx =
        |bytes: Vec<u8>| bytes.windows(3).filter(|code| *code == [0xc5, 0xf8, 0x77]).count() > 20;
    cfg!(target_arch = "x86_64")
        && !libraries.chain([program.clone()]).flat_map(std::fs::read).any(has_avx)
}

pub(super) fn transformers(python: &Path, folder: &Path, report: &mut PeersReport) -> Result<()> {
    let sizes = [
        report.run.threads,
        PROMPT,
        STEPS,
        STREAMS,
        STREAM_PROMPT,
        WIDTH,
        QUESTIONS,
        QUESTION_TOKENS,
    ];
    let mut command = Command::new(python);
    for line in run(command
        .args(["-c", include_str!("time_transformers.py")])
        .arg(folder)
        .args(sizes.map(|size| size.to_string())))?
    {
        let text = |key: &str| line[key].as_str().unwrap_or_default();
        report.record(text("workload"), "transformers", text("settings"), number(&line, "rate")?);
        report.versions.insert("transformers".into(), text("version").to_owned());
    }
    Ok(())
}
