//! `fixtures/resume-v1` must stay as it is: furcate 0.1.0 wrote it, in runs that ended early.

use crate::harness::{Folder, assert_contains, copy_files};

fn stored() -> Folder {
    let folder = Folder::new();
    copy_files("tests/fixtures/resume-v1", &folder.path("."));
    folder
}

#[test]
fn a_run_continues_with_a_warning() {
    let runs = [
        ("score in.jsonl", "score.jsonl"),
        ("generate in.jsonl", "generate.jsonl"),
        ("decide in.jsonl", "decide.jsonl"),
        (
            "decide in.csv --ask Broken? --template template.toml",
            "table.csv",
        ),
    ];
    for (command, out) in runs {
        let folder = stored();
        let before = folder.read(out);
        let resume =
            format!("{command} --model random:tiny-qwen3 --device cpu --out {out} --resume");
        folder
            .run(&format!("{resume} --kv f16"))
            .assert_fails(1, "the model has changed");
        let resumed = folder.run(&resume);
        resumed.assert_succeeds();
        assert_contains(&resumed.err, &["warning: furcate 0.1.0 started"]);
        assert!(folder.read(out).starts_with(&before));
        assert_eq!(folder.read(out).lines().count(), before.lines().count() + 1);
    }
}

/// f32 was the default of 0.1.0 and 0.2.0.
#[test]
fn a_resumed_run_keeps_its_type_of_kv_cache() {
    let runs = [
        ("score in.jsonl", "out.jsonl"),
        ("generate in.jsonl", "out.jsonl"),
        ("decide in.jsonl", "out.jsonl"),
        ("decide in.csv --ask Broken?", "out.csv"),
        ("decide in.csv --ask Broken?", "out.parquet"),
    ];
    for (command, out) in runs {
        let folder = stored();
        let result = |flags_by_run: &[&str]| {
            for flags in flags_by_run {
                folder
                    .run(&format!("{command} --out {out} {flags}"))
                    .assert_succeeds();
            }
            folder.read_bytes(out)
        };
        let in_f32 = result(&["--kv f32"]);
        assert!(
            result(&["--kv f32 --force --limit 1", "--resume"]) == in_f32,
            "{command}, {out}"
        );
        assert!(result(&["--force"]) != in_f32, "{command}, {out}");
    }
}

#[test]
fn the_fit_of_an_mtp_head_continues_from_its_corpus() {
    let folder = stored();
    let fit = "fit mtp --prompts prompts.jsonl --max-tokens 4 --out head.safetensors --resume";
    let corpus = folder.read_bytes("head.safetensors.corpus");
    let [first, second] = [1, 2].map(|epochs| {
        let result = folder.run(&format!("{fit} --epochs {epochs}")).first_line();
        result["trained_tokens"].as_u64().unwrap()
    });
    assert!(first > 0 && second == 2 * first, "{first}, {second}");
    assert!(folder.read_bytes("head.safetensors.corpus") == corpus);
}
