//! `fixtures/resume-v1` must stay as it is: furcate 0.1.0 wrote it, in runs that ended early.

use super::*;

fn stored() -> Folder {
    let folder = Folder::new();
    for file in std::fs::read_dir(repository("tests/fixtures/resume-v1"))
        .unwrap()
        .flatten()
    {
        std::fs::copy(file.path(), folder.0.path().join(file.file_name())).unwrap();
    }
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
        let Outcome { status, err, .. } = folder.run(&resume);
        assert!(
            status == 0 && err.contains("warning: furcate 0.1.0 started"),
            "{err}"
        );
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
        let result = |flags: &[&str]| {
            for flags in flags {
                let Outcome { status, err, .. } =
                    folder.run(&format!("{command} --out {out} {flags}"));
                assert_eq!(status, 0, "{err}");
            }
            std::fs::read(folder.path(out)).unwrap()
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
    let corpus = std::fs::read(folder.path("head.safetensors.corpus")).unwrap();
    let [first, second] = [1, 2].map(|epochs| {
        let result = folder
            .run(&format!("{fit} --epochs {epochs}"))
            .lines()
            .remove(0);
        result["trained_tokens"].as_u64().unwrap()
    });
    assert!(first > 0 && second == 2 * first, "{first}, {second}");
    assert!(std::fs::read(folder.path("head.safetensors.corpus")).unwrap() == corpus);
}
