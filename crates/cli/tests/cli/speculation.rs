//! Speculative decoding, and `fit mtp`.

use crate::harness::{Folder, Outcome, repository};

fn generate(model: &str, flags: &str, head: Option<&str>) -> Outcome {
    let folder = Folder::new();
    let mut command = folder.command(&format!("generate --prompt The --max-tokens 25 {flags}"));
    command
        .current_dir(repository("tests/fixtures"))
        .args(["--model", model]);
    Outcome::of(
        command.args(head.iter().flat_map(|head| ["--drafter", head])),
        "",
    )
}

const MIXTURE_HEAD: Option<&str> = Some("qwen3.5-moe-head/head.safetensors");

#[test]
fn every_policy_and_drafter_gives_the_same_record() {
    let plain = generate("qwen3.5-mtp", "--speculate off", None).first_line();
    assert!(plain.get("speculation").is_none());
    for flags in [
        "--speculate adaptive",
        "--speculate forced",
        "--speculate forced --draft-depth 8",
    ] {
        for head in [None, Some("mtp"), Some("lookup")] {
            let outcome = generate("qwen3.5-mtp", flags, head);
            let mut record = outcome.first_line();
            let counters = record
                .as_object_mut()
                .unwrap()
                .shift_remove("speculation")
                .unwrap();
            assert!(
                flags.contains("adaptive") || head == Some("lookup") || counters["accepted"] != 0
            );
            assert!(
                record == plain && !outcome.err.contains("warning"),
                "{flags} {head:?}"
            );
        }
    }
}

#[test]
fn a_head_that_is_never_right_gets_one_warning() {
    let outcome = generate(
        "qwen3.5-moe",
        "--speculate forced --ignore-eos",
        MIXTURE_HEAD,
    );
    outcome.assert_succeeds();
    assert_eq!(outcome.err.matches("does not match").count(), 1);
}

#[test]
fn a_missing_or_foreign_head_is_refused_before_generation() {
    let cases = [
        ("qwen3.5", Some("mtp")),
        ("qwen3.5", MIXTURE_HEAD),
        ("random:qwen3.5-0.8b", MIXTURE_HEAD),
        ("qwen3.5", Some("qwen3/model.safetensors")),
        ("qwen3.5", Some("qwen3/config.json")),
        ("qwen3.5", Some("mpt")),
    ];
    let messages = cases.map(|(model, head)| {
        let outcome = generate(model, "--json", head);
        assert_eq!(outcome.status, 1);
        assert_eq!(outcome.out, "");
        outcome.err
    });
    insta::assert_snapshot!(messages.concat());
}

#[test]
fn a_head_is_fitted_resumed_and_used() {
    let folder = Folder::new();
    let prompts = String::from_iter((0..32).map(|index| format!("{{\"prompt\": \"{index}\"}}\n")));
    folder
        .write("prompts.jsonl", &prompts)
        .write("bad.jsonl", prompts + "\n{\"prompt\": [99999]}");
    let fit = |flags: &str| {
        folder.run(&format!(
            "fit mtp --max-tokens 4 --out head.safetensors --prompts {flags}"
        ))
    };
    fit("bad.jsonl").assert_fails(1, "bad.jsonl, line 34: token id 99999");
    fit("prompts.jsonl --learning-rate 0").assert_fails(2, "--learning-rate: must be above 0");
    let first = fit("prompts.jsonl --epochs 1").first_line();
    fit("prompts.jsonl").assert_fails(1, "--resume");
    let second = fit("prompts.jsonl --epochs 2 --resume").first_line();
    assert_eq!(
        second["trained_tokens"],
        2 * first["trained_tokens"].as_u64().unwrap()
    );
    fit("prompts.jsonl --resume --learning-rate 1e30")
        .assert_fails(1, "still holds the last good head");
    let drafted = folder
        .run("generate --prompt 1 --max-tokens 9 --speculate forced --drafter head.safetensors");
    assert_ne!(drafted.lines()[0]["speculation"]["drafted"], 0);
}
