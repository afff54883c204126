//! `--out`, `--resume` and `--force`.

use crate::harness::{Folder, Outcome, assert_contains, repository};

fn with_records(count: usize) -> Folder {
    let line = |id| {
        format!(
            "{{\"id\": {id}, \"prompt\": \"a{id}\", \"context\": \"{id}\", \"choices\": [\"b\", \"c\"], \"gold\": 0}}\n"
        )
    };
    let folder = Folder::new();
    folder.write("in", (0..count).map(line).collect::<String>());
    folder
}

#[test]
fn a_run_that_is_cut_anywhere_resumes_to_the_same_file() {
    let folder = with_records(5);
    for command in [
        "score in",
        "generate in --max-tokens 3 --cache-mb 0 --speculate forced",
    ] {
        let whole = folder.run(command);
        folder
            .run(&format!("{command} --out out --force --limit 2"))
            .assert_succeeds();
        let second_end = folder.read("out").len();
        for cut in [
            second_end,
            second_end - 1,
            second_end + 9,
            0,
            whole.out.len(),
        ] {
            let resumed = folder
                .write("out", &whole.out.as_bytes()[..cut])
                .run(&format!("{command} --out out --resume --batch-size 2"));
            resumed.assert_succeeds();
            assert_eq!(folder.read("out"), whole.out, "cut at {cut}");
            let accuracy = |outcome: &Outcome| {
                outcome
                    .err
                    .lines()
                    .find(|line| line.starts_with("accuracy"))
                    .map(str::to_owned)
            };
            assert_eq!(accuracy(&resumed), accuracy(&whole));
        }
    }
}

#[test]
fn nothing_is_overwritten_or_mixed_by_mistake() {
    let folder = with_records(3);
    folder.run("generate in --max-tokens 2 --out out --limit 1");
    let input = folder.read("in");
    let output = folder.read("out");
    let resume = "generate in --max-tokens 2 --out out --resume";
    folder
        .run("generate in --out ./in --force")
        .assert_fails(1, "is the input");
    folder
        .run("generate in --out out")
        .assert_fails(1, "or overwrite it (--resume, --force)");
    folder
        .run("generate in --out out --force --model nowhere")
        .assert_fails(1, "no such folder");
    folder
        .run("generate - --out out --resume")
        .assert_fails(2, "needs the input as a file");
    folder
        .run(&format!("{resume} --temperature 1"))
        .assert_fails(1, "the settings have changed");
    folder
        .run("score in --out out --resume")
        .assert_fails(1, "the settings have changed");
    folder
        .run(&format!("{resume} --precision f32"))
        .assert_fails(1, "the model has changed");
    let mut other_model = folder.command(resume);
    Outcome::of(
        other_model.env("FURCATE_MODEL", repository("tests/fixtures/qwen3")),
        "",
    )
    .assert_fails(1, "the model has changed");
    assert_eq!(folder.read("in"), input);
    folder
        .write("in", input.replace("a2", "b2"))
        .run(resume)
        .assert_fails(1, "the input has changed");
    folder
        .write("out.resume", "")
        .run(resume)
        .assert_fails(1, "out.resume is missing or damaged");
    assert_eq!(folder.read("out"), output);
}

#[test]
fn a_failure_before_the_interruption_still_counts() {
    let folder = with_records(2);
    folder
        .write("in", format!("{{}}\n{}", folder.read("in")))
        .run("score in --out out --limit 2");
    folder
        .run("score in --out out --resume")
        .assert_fails(1, "1 of 3 records failed");
}

#[test]
fn benchmarks_read_task_files_and_write_reports() {
    let folder = with_records(3);
    folder.write(
        "sums.jsonl",
        r#"{"prompt": "1 + 1 =", "max_tokens": 3, "answer": "2"}"#,
    );
    let outcome =
        folder.run("bench batching in sums.jsonl --samples 1 --batch-sizes 2 --out report.json");
    assert_contains(&outcome.err, &["This will take about"]);
    assert_contains(&outcome.out, &["continuous"]);
    let report: serde_json::Value = serde_json::from_str(&folder.read("report.json")).unwrap();
    let rows = report["data"]["reports"][0]["comparisons"]
        .as_array()
        .unwrap()
        .iter();
    let rows: Vec<_> = rows
        .map(|row| format!("{} {} {}", row["task"], row["strategy"], row["examples"]))
        .collect();
    assert_eq!(
        rows,
        [
            r#""in" "padded" 3"#,
            r#""in" "shared" 3"#,
            r#""sums" "padded" 1"#,
            r#""sums" "continuous" 1"#
        ]
    );
    folder
        .run("bench native --out report.json")
        .assert_fails(1, "report.json exists");
}
