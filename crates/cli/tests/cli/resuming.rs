//! `--resume` and `--force` lose nothing, whatever a person has done to the files.

use std::fs;

use crate::harness::{Folder, assert_contains, copy_files};

const TABLE: &str = "decide in.csv --ask Broken?";

fn folder() -> Folder {
    let folder = Folder::new();
    let rows: String = (0..6)
        .map(|index| format!("{index},lamp {index}\n"))
        .collect();
    let records =
        (0..6).map(|index| format!("{{\"context\": \"{index}\", \"choices\": [\"a\"]}}\n"));
    folder
        .write("in.csv", format!("id,text\n{rows}"))
        .write("in.jsonl", records.collect::<String>());
    folder
}

fn without_line(text: &str, index: usize) -> String {
    let lines = text.split_inclusive('\n').enumerate();
    lines
        .filter(|&(line, _)| line != index)
        .map(|(_, text)| text)
        .collect()
}

#[test]
fn a_file_from_which_a_row_was_deleted_is_not_continued() {
    let runs = [
        ("score in.jsonl --out out.jsonl", "out.jsonl"),
        ("decide in.csv --ask Broken? --out out.csv", "out.csv"),
        ("decide in.csv --ask Broken? --out out.jsonl", "out.jsonl"),
        (
            "decide in.csv --ask Broken? --out out.xlsx",
            "out.xlsx.rows",
        ),
    ];
    for (command, results) in runs {
        let folder = folder();
        folder.run(&format!("{command} --limit 4"));
        let shortened = without_line(&folder.read(results), 1);
        folder.write(results, &shortened);
        folder
            .run(&format!("{command} --resume"))
            .assert_fails(1, &format!("{results}, line 2"));
        assert_eq!(folder.read(results), shortened);
    }
}

#[test]
fn a_corrected_answer_stays_when_the_run_goes_on() {
    let folder = folder();
    folder.run(&format!("{TABLE} --out out.csv --limit 3"));
    let corrected = folder
        .read("out.csv")
        .replace("lamp 1,", "lamp 1,Corrected ");
    folder.write("out.csv", &corrected);
    folder
        .run(&format!("{TABLE} --out out.csv --resume"))
        .assert_succeeds();
    assert!(folder.read("out.csv").starts_with(&corrected));
    assert_eq!(folder.read("out.csv").lines().count(), 7);

    let whole = format!("{TABLE} --out out.xlsx");
    folder.run(&format!("{whole} --limit 3"));
    folder
        .write("out.xlsx", "corrected")
        .run(&format!("{whole} --resume"))
        .assert_fails(1, "move it away");
    assert_eq!(folder.read("out.xlsx"), "corrected");
}

#[test]
fn corrected_unsure_rows_stay_and_the_new_ones_go_beside_them() {
    let folder = folder();
    let run = |flags: &str| {
        let command =
            format!("{TABLE} --min-probability 1 --unsure check.csv --out out.csv {flags}");
        folder.run(&command).assert_succeeds();
    };
    let ids = |name: &str| -> String {
        folder
            .read(name)
            .lines()
            .skip(1)
            .map(|row| &row[..1])
            .collect()
    };
    run("--limit 1");
    run("--resume --limit 2");
    assert_eq!(ids("check.csv"), "01");
    let corrected = folder
        .read("check.csv")
        .replace("lamp 1,", "lamp 1,Corrected ");
    folder.write("check.csv", &corrected);
    run("--resume --limit 4");
    run("--resume");
    run("--resume");
    assert_eq!(folder.read("check.csv"), corrected);
    assert_eq!(ids("check-2.csv"), "2345");
    assert!(!folder.path("check-3.csv").exists());
}

#[test]
fn a_finished_run_leaves_only_its_output_and_its_unsure_rows_can_be_asked_for_later() {
    for out in ["out.csv", "out.jsonl", "out.xlsx", "out.parquet"] {
        let folder = folder();
        let input = folder.read("in.csv").replace("lamp 2", "");
        folder.write("in.csv", input.replace("lamp 4", "\"=lamp\n4\""));
        let run =
            |flags: &str| folder.run(&format!("{TABLE} --min-probability 1 --out {out} {flags}"));
        run("--limit 2").assert_succeeds();
        run("--resume --unsure check.csv").assert_succeeds();
        let output = folder.read_bytes(out);

        run("--resume --unsure late.csv").assert_succeeds();
        // A workbook and Parquet keep a probability's value, and not its last zeros.
        let without_zeros = |name| folder.read(name).replace('0', "");
        assert_eq!(
            without_zeros("late.csv"),
            without_zeros("check.csv"),
            "{out}"
        );
        folder.write("check.csv", "corrected");
        assert_contains(
            &run("--resume --unsure check.csv").err,
            &["may hold corrections", "is complete"],
        );
        assert_eq!(folder.read("check.csv"), "corrected");

        let files = fs::read_dir(folder.path(".")).unwrap();
        let mut names = Vec::from_iter(files.map(|file| file.unwrap().file_name()));
        names.sort();
        assert_eq!(names, ["check.csv", "in.csv", "in.jsonl", "late.csv", out]);

        folder.write("in.csv", folder.read("in.csv") + "6,sofa\n");
        run("--resume").assert_fails(1, "line 9 of the input is not in its place");
        assert!(folder.read_bytes(out) == output);
    }
}

#[test]
fn a_finished_table_is_read_with_the_threshold_and_the_options_that_are_given_now() {
    let questions = r#"{"q": {"type": "noul"}, "t": {"type": "tags", "criteria": ["x", "y"]}}"#;
    for first_flags in ["", " --min-probability 0", " --min-probability 1"] {
        let folder = folder();
        let command = "decide in.csv --questions q --out out.csv";
        folder
            .write("q", questions)
            .run(&format!("{command}{first_flags}"))
            .assert_succeeds();
        let output = folder.read("out.csv");
        for (threshold, rows) in [("q=1", 6), ("t=1", 6), ("0.4", 0)] {
            let flags =
                format!("--resume --min-probability {threshold} --unsure {threshold}-rows.csv");
            let resumed = folder.run(&format!("{command} {flags}"));
            resumed.assert_succeeds();
            assert_eq!(
                folder
                    .read(&format!("{threshold}-rows.csv"))
                    .lines()
                    .count(),
                1 + rows
            );
            if first_flags.ends_with('1') {
                assert_contains(&resumed.err, &["keeps its own marks"]);
            }
        }
        let other_options = questions.replace(
            r#""noul""#,
            r#""choice", "criteria": {"a": null, "b": null}"#,
        );
        folder
            .write("q", other_options)
            .run(&format!("{command} --resume"))
            .assert_fails(1, "is no option of q");
        assert_eq!(folder.read("out.csv"), output);
    }
}

#[test]
fn a_finished_table_with_a_failed_row_still_fails_when_it_is_resumed() {
    let folder = folder();
    folder.write("in.csv", "id,text\n1,lamp\n2,sofa,stray\n");
    for flags in [
        "--out out.csv",
        "--out out.csv --resume",
        "--out out.xlsx",
        "--out out.xlsx --resume",
    ] {
        folder
            .run(&format!("{TABLE} {flags}"))
            .assert_fails(1, "1 of 2 records failed");
    }
}

#[test]
fn options_that_cannot_go_together_are_bad_usage_and_name_their_flags() {
    let folder = folder();
    let unsure = "--min-probability 1 --out out.jsonl --unsure";
    for command in [
        format!("{TABLE} {unsure} ./out.jsonl"),
        format!("decide in.jsonl {unsure} a.csv"),
    ] {
        folder
            .run(&command)
            .assert_fails(2, "--unsure needs a table, and another name than --out");
    }
    folder.write("q.json", r#"{"q": {"type": "noul"}}"#);
    folder
        .run("decide in.csv --questions q.json --out q.json --force")
        .assert_fails(1, "q.json is an input");
}

#[test]
fn force_keeps_the_old_result_until_a_record_succeeds() {
    let folder = folder();
    folder
        .write("prompts", r#"{"prompt": "a"}"#)
        .write("empty", "")
        .write("blank.csv", "id,text\n1,\n");
    let runs = [
        ("generate prompts --regex (", "old.jsonl"),
        ("score empty", "old.jsonl"),
        ("decide blank.csv --ask Why?", "old.csv"),
        ("decide blank.csv --ask Why?", "old.xlsx"),
    ];
    for (command, out) in runs {
        folder.write(out, "precious");
        assert_eq!(
            folder.run(&format!("{command} --out {out} --force")).status,
            1,
            "{command}"
        );
        assert_eq!(folder.read(out), "precious");
        assert!(!folder.path("old.xlsx.rows").exists());
    }
    folder
        .write("prompts", "{}\n{\"prompt\": \"a\"}")
        .run("generate prompts --max-tokens 1 --out old.jsonl --force");
    let results = folder.read("old.jsonl");
    assert!(
        results.starts_with(r#"{"id":null,"error""#) && results.lines().count() == 2,
        "{results}"
    );
    folder
        .run("generate prompts --max-tokens 1 --out old.jsonl --resume")
        .assert_fails(1, "1 of 2");
}

#[test]
fn the_extension_names_the_format() {
    let folder = folder();
    folder.write(
        "table.jsonl",
        "{\"text\": \"a\"}\n{\"text\": \"b\", \"late\": 1}\n",
    );
    let start = |command: &str, out: &str| {
        folder
            .run(&format!("{command} --out {out}"))
            .assert_succeeds();
        folder.read(out).trim_start_matches('\u{feff}')[..16].to_owned()
    };
    assert_eq!(start(TABLE, "a.jsonl"), r#"{"id": "0", "tex"#);
    assert_eq!(start(TABLE, "a.TSV"), "id\ttext\tanswer\ta");
    assert_eq!(
        start("decide table.jsonl --ask Why?", "a.csv"),
        "text,late,answer"
    );
    folder
        .run("score in.jsonl --out b.xlsx")
        .assert_fails(2, "end the name in .jsonl");
    folder
        .run("decide --text a --ask Why? --out b.csv")
        .assert_fails(2, "end the name in .jsonl");
    folder
        .run(&format!("{TABLE} --json --out b.csv"))
        .assert_fails(2, "end the name in .jsonl");
    folder
        .run(&format!("{TABLE} --out b.ods"))
        .assert_fails(1, "cannot write b.ods as .ods");
}

#[test]
fn a_model_is_known_by_its_content() {
    let folder = folder();
    copy_files("tests/fixtures/qwen3.5", &folder.path("copy"));
    let command = "score in.jsonl --out out.jsonl";
    folder.run(&format!("{command} --limit 1"));
    folder
        .run(&format!("{command} --resume --limit 2 --model copy"))
        .assert_succeeds();
    folder.write("other.jinja", "{{ messages }}");
    let other_template = folder.run(&format!("{command} --resume --chat-template other.jinja"));
    other_template.assert_fails(1, "the chat template differs");

    let weights = fs::read_dir(folder.path("copy"))
        .unwrap()
        .flatten()
        .map(|file| file.path());
    let weights = weights
        .filter(|path| path.extension().is_some_and(|name| name == "safetensors"))
        .max()
        .unwrap();
    let mut bytes = fs::read(&weights).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    fs::write(weights, bytes).unwrap();
    folder
        .run(&format!("{command} --resume --model copy"))
        .assert_fails(1, "its files differ");
}

#[test]
fn an_editors_habits_erase_no_correction() {
    let folder = folder();
    let resume = format!("{TABLE} --out out.csv --resume");
    folder.run(&format!("{TABLE} --out out.csv --limit 4"));
    let corrected = folder
        .read("out.csv")
        .replace("lamp 3,", "lamp 3,Corrected ");

    let with_open_quote = corrected.replace("lamp 1,", "lamp 1,\"");
    folder.write("out.csv", &with_open_quote);
    folder
        .run(&resume)
        .assert_fails(1, "line 3: a quote is left open");
    assert_eq!(folder.read("out.csv"), with_open_quote);

    folder.write("out.csv", corrected.trim_end());
    assert_eq!(folder.run(&resume).status, 0);
    assert!(folder.read("out.csv").starts_with(&corrected));
    assert_eq!(folder.read("out.csv").lines().count(), 7);
}

#[test]
fn the_unsure_rows_never_replace_the_input() {
    let command = format!("{TABLE} --min-probability 1 --out out.csv --unsure in.csv --force");
    folder()
        .run(&command)
        .assert_fails(1, "give the output another name (--unsure)");
}
