//! `bench peers`, against shell scripts that stand in for the peers.

use std::os::unix::fs::PermissionsExt;

use serde_json::Value;

use crate::harness::{Folder, assert_contains};

const LLAMA_BENCH: &str = r#"
echo "bench $*" >>calls
result() {
  echo "{\"n_prompt\": $1, \"flash_attn\": 1, \"avg_ts\": 7, \"build_number\": 42}"
  echo "{\"n_prompt\": $1, \"flash_attn\": 0, \"avg_ts\": 5, \"build_number\": 42}"
}
case "$*" in *"-p 256"*) result 256;; *"-p 4"*) result 4;; esac
case "$*" in *"-n 32"*) result 0;; esac
"#;
const LLAMA_BATCHED_BENCH: &str = r#"
echo "batched $*" >>calls
echo '{"speed_pp": 9, "speed_tg": 3}'
"#;
/// A Python is called with `-c SCRIPT JOB MODEL`.
const PYTHON: &str = r#"
echo "python $3 $4" >>calls
echo 'loading {the model}'
echo '{"workload": "prompt", "settings": "fake", "rate": 11, "version": "1.2"}'
"#;

fn write_program(folder: &Folder, name: &str, script: &str) {
    folder.write(name, format!("#!/bin/sh\n{script}\n"));
    std::fs::set_permissions(folder.path(name), PermissionsExt::from_mode(0o755)).unwrap();
}

/// Each peer notes its arguments in the file `calls`.
fn folder_with_peers() -> Folder {
    let folder = Folder::new();
    write_program(&folder, "llama-bench", LLAMA_BENCH);
    write_program(&folder, "llama-batched-bench", LLAMA_BATCHED_BENCH);
    write_program(&folder, "python", PYTHON);
    folder.write("a.gguf", "");
    folder
}

fn saved_report(folder: &Folder) -> Value {
    serde_json::from_str(&folder.read("bench-peers.json")).unwrap()
}

/// The samples of all of an engine's workloads and settings.
fn sample_count(report: &Value, engine: &str) -> usize {
    let rates = report["rates"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|rate| rate["engine"] == engine);
    rates
        .map(|rate| rate["samples_tps"].as_array().unwrap().len())
        .sum()
}

#[test]
fn peers_are_taken_at_their_best_and_the_fastest_is_named() {
    let folder = folder_with_peers();
    let peers = "--llama . --openvino ./python --gguf a.gguf";
    let table = folder
        .run(&format!("bench peers {peers} --samples 1 --context 40"))
        .out;
    let rows = [
        "width 4",
        "prompt of 40",
        "one stream at 40",
        "one stream at 10",
    ];
    assert_contains(&table, &rows);
    assert_contains(&table, &["works alone", "build 42", "OpenVINO: 1.2"]);
    assert_eq!(
        table.contains("no vector code"),
        cfg!(target_arch = "x86_64")
    );
    let first_line = |row: &str| table.lines().find(|line| line.starts_with(row)).unwrap();
    assert_contains(first_line("prompt  "), &["OpenVINO", " 11.0 "]);
    assert_contains(
        first_line("one stream  "),
        &["llama.cpp", "flash attention on", " 7.0 "],
    );
    assert_eq!(folder.run("report show bench-peers.json").out, table);
}

#[test]
fn a_wrong_path_or_workload_is_refused_before_any_timing() {
    let folder = folder_with_peers();
    let refusals = [
        ("--llama .", "name one (--gguf)"),
        ("--openvino ./python", "name one (--gguf, --openvino-model)"),
        (
            "--llama nowhere --gguf a.gguf",
            "cannot run nowhere/llama-bench",
        ),
        (
            "--llama . --gguf a.gguf --gguf b.gguf",
            "cannot read b.gguf",
        ),
        (
            "--llama . --gguf a.gguf --python python9",
            "cannot run python9",
        ),
        ("--openvino ./python9 --gguf a.gguf", "cannot run ./python9"),
        (
            "--openvino ./python --openvino-model exported",
            "cannot read exported",
        ),
        ("--workloads context", "name one (--context)"),
    ];
    for (flags, cause) in refusals {
        folder
            .run(&format!("bench peers {flags}"))
            .assert_fails(1, cause);
    }
    folder
        .run("bench peers --workloads prefill")
        .assert_fails(2, "prompt, one-stream");
    folder
        .run("bench peers --gguf a.gguf")
        .assert_fails(2, "--openvino");
    assert!(!folder.path("calls").exists() && !folder.path("bench-peers.json").exists());
}

#[test]
fn no_engine_works_on_a_row_that_is_not_asked_for() {
    let folder = folder_with_peers();
    let race = "bench peers --llama . --gguf a.gguf --python ./python --openvino ./python \
                --context 40 --samples 1 --workloads";
    folder.run(&format!("{race} width-4")).assert_succeeds();
    assert_eq!(sample_count(&saved_report(&folder), "furcate"), 1);
    let calls = folder.read("calls");
    assert_contains(
        &calls,
        &["-fa on,off -p 4 -n 0", r#""workloads":["width 4"]"#],
    );
    assert_eq!(
        calls.lines().count(),
        2,
        "OpenVINO has no such row:\n{calls}"
    );

    folder.write("calls", "");
    folder.run(&format!("{race} context")).assert_succeeds();
    let calls = folder.read("calls");
    assert_contains(
        &calls,
        &[
            "-fa on -npp 40",
            "-fa off -npp 40",
            "SDPA",
            "paged attention",
        ],
    );
    assert_eq!(
        calls.lines().count(),
        4,
        "transformers has no such row:\n{calls}"
    );
}

#[test]
fn weights_that_furcate_quantizes_race_gguf_files_and_exported_folders() {
    let folder = folder_with_peers();
    std::fs::create_dir(folder.path("exported")).unwrap();
    let outcome = folder.run(
        "bench peers --quantize q8 --gguf a.gguf --openvino ./python --openvino-model exported \
         --samples 1 --workloads prompt",
    );
    assert_contains(&outcome.out, &[", q8", "OpenVINO"]);
    assert_contains(&folder.read("calls"), &["} a.gguf\n", "} exported\n"]);
}

#[test]
fn a_peer_that_fails_says_how_and_is_not_run_again() {
    let endings = [
        ("kill -KILL $$", "(SIGKILL), probably out of memory"),
        ("ulimit -c 0; kill -ILL $$", "(SIGILL)"),
        ("exit 3", "exit status: 3"),
    ];
    for (ending, description) in endings {
        let folder = folder_with_peers();
        write_program(
            &folder,
            "python",
            &format!("{PYTHON}echo 'no such model' >&2\n{ending}"),
        );
        let outcome = folder.run(
            "bench peers --llama . --gguf a.gguf --python ./python --samples 2 --workloads prompt",
        );
        outcome.assert_succeeds();
        let report = saved_report(&folder);
        for text in [&outcome.err, &report["warnings"].to_string()] {
            assert_contains(text, &["transformers", description, "no such model"]);
        }
        assert_eq!(sample_count(&report, "transformers"), 1);
        assert_eq!(sample_count(&report, "furcate"), 2);
        assert_eq!(sample_count(&report, "llama.cpp"), 4);
    }
}

#[test]
fn a_peer_without_results_gets_a_warning() {
    let folder = folder_with_peers();
    write_program(&folder, "python", "echo '{}'");
    let outcome = folder.run("bench peers --python ./python --samples 1 --workloads one-stream");
    assert_contains(&outcome.out, &["transformers", "printed no results"]);
}

#[test]
fn a_race_that_is_stopped_keeps_every_measurement() {
    let folder = folder_with_peers();
    // The peer is still running when it sees its result saved, and then ends furcate, its parent.
    let stop_when_saved = r#"
for attempt in $(seq 100); do
  grep -q transformers bench-peers.json && break
  sleep 0.1
done
kill -KILL $PPID
"#;
    write_program(&folder, "python", &format!("{PYTHON}{stop_when_saved}"));
    let mut command = folder.command("bench peers --python ./python --workloads prompt,one-stream");
    command.env("PATH", std::env::var_os("PATH").unwrap());
    assert_eq!(command.output().unwrap().status.code(), None);
    let report = saved_report(&folder);
    assert_eq!(sample_count(&report, "furcate"), 2);
    assert_eq!(sample_count(&report, "transformers"), 1);
    let shown = folder.run("report show bench-peers.json").out;
    assert_contains(&shown, &["interrupted", "fastest peer"]);
}
