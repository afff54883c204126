//! Workbooks and Parquet, the file of unsure rows, and the columns of each kind of question.

use serde_json::{Value, json};

use crate::harness::{Folder, Outcome, assert_contains, repository};

const QUESTIONS: &str = r#"{
    "q": {"type": "choice", "instructions": "Which?", "criteria": {"=1+1": null, "@b": null}},
    "t": {"type": "tags", "instructions": "What?", "criteria": {"late": null, "-x": null}},
    "n": {"type": "extract", "instructions": "How many?", "format": "number"},
    "d": {"type": "extract", "instructions": "When?", "format": "date"}}"#;

fn folder(fixture: &str) -> Folder {
    let folder = Folder::new();
    let table = std::fs::read(repository("tests/fixtures/tables").join(fixture)).unwrap();
    folder.write("in", table).write("q", QUESTIONS);
    folder
}

/// The rows of a table, as `decide` reads them.
fn rows(folder: &Folder, file: &str, columns: &[&str]) -> Vec<Value> {
    folder.write("probe", r#"{"probe": {"type": "noul"}}"#);
    let rows = folder
        .run(&format!("decide {file} --questions probe --json"))
        .lines();
    rows.iter()
        .map(|row| columns.iter().map(|&name| row[name].clone()).collect())
        .collect()
}

/// The lines about questions, whose ids are one letter.
fn summary(outcome: &Outcome) -> Vec<String> {
    outcome
        .err
        .lines()
        .filter(|line| line.find(':') == Some(1))
        .map(str::to_owned)
        .collect()
}

#[test]
fn a_workbooks_cells_come_out_as_the_sheet_shows_them() {
    let columns = [
        "seen", "order", "zip", "slack", "share", "paid", "note", "note_2",
    ];
    let expected = [
        json!([
            "2024-03-05 08:30:00",
            9876543210987654321u64,
            "00042",
            "-1:30:00",
            0.256,
            true,
            "one",
            "=two"
        ]),
        json!(["2024-03-06", 7, "90210", "36:00:00", 1, false, "", "four"]),
    ];
    assert_eq!(rows(&folder("cells.xlsx"), "in", &columns), expected);
    let far = rows(&folder("far-cell.xlsx"), "in", &["text", ""]);
    assert_eq!(
        far,
        [
            json!(["It broke.", ""]),
            json!(["It is late.", ""]),
            json!(["", "stray"])
        ]
    );
}

#[test]
fn parquets_cells_keep_their_values() {
    let columns = ["id", "seen", "day", "price", "parts"];
    let expected = [
        json!([(1u64 << 62) + 1, "2024-03-05 08:30:00", "2024-03-05", 0.05, [{"name": "lamp", "count": 2}, null]]),
        json!([null, null, null, -12.5, []]),
        json!([3, null, "1969-01-02", null, null]),
    ];
    let folder = folder("typed.parquet");
    assert_eq!(rows(&folder, "in", &columns), expected);
    let bytes = folder.read_bytes("in");
    folder
        .write("in", &bytes[..bytes.len() - 9])
        .run("decide in --ask a")
        .assert_fails(1, "Parquet");
}

#[test]
fn a_whole_file_appears_only_when_its_rows_are_done_and_resumes_from_any_cut() {
    for (fixture, out) in [("cells.xlsx", "out.xlsx"), ("typed.parquet", "out.parquet")] {
        let folder = folder(fixture);
        let journal = format!("{out}.rows");
        let command = format!("decide in --questions q --out {out}");
        let first = folder.run(&format!("{command} --limit 1"));
        first.assert_succeeds();
        let line = folder.read(&journal);
        let note_name = format!("{journal}.resume");
        let note = folder.read(&note_name);
        let partial = folder.read_bytes(out);
        let mut summaries = Vec::new();
        for cut in [0, line.len() / 2, line.len()] {
            let resumed = folder
                .write(&journal, &line[..cut])
                .write(&note_name, &note)
                .write(out, &partial)
                .run(&format!("{command} --resume"));
            resumed.assert_succeeds();
            assert!(!folder.path(&journal).exists());
            assert!(folder.read_bytes(out).len() > partial.len());
            summaries.push(summary(&resumed));
        }
        assert!(summaries[0][0].starts_with("q: "));
        assert!(summaries.iter().all(|lines| *lines == summaries[0]));
        // 0.2.0 left the note behind, and it then still tells runs apart.
        let again = folder
            .write(&note_name, &note)
            .run(&format!("{command} --resume"));
        again.assert_succeeds();
        assert_contains(&again.err, &["is complete"]);
        folder
            .run(&format!("{command} --resume --rotations 2"))
            .assert_fails(1, "settings have changed");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_loses_no_row() {
    let folder = folder("cells.xlsx");
    std::os::unix::fs::symlink("/dev/full", folder.path("out.xlsx")).unwrap();
    let command = "decide in --questions q --out out.xlsx";
    folder.run(command).assert_fails(1, "No space left");
    std::fs::remove_file(folder.path("out.xlsx")).unwrap();
    let resumed = folder.run(&format!("{command} --resume"));
    assert!(resumed.err.contains("; 0 tokens computed") && folder.path("out.xlsx").is_file());
}

#[test]
fn a_sheets_limits_are_refused_before_the_work() {
    let folder = Folder::new();
    folder.write("in", format!("text,long\na,{}\n", "é".repeat(32_768)));
    let outcome = folder.run("decide in --ask a --out out.xlsx --model nowhere");
    outcome.assert_fails(1, "line 2: a sheet's cell holds 32767 characters");
}

#[test]
fn unsure_rows_get_their_own_file_after_any_cut_and_can_be_fitted_on() {
    let folder = Folder::new();
    let texts =
        String::from_iter((0..12).map(|index| format!("{index};{}\n", "lamp ".repeat(index + 1))));
    let questions = QUESTIONS.split(",\n    \"n\"").next().unwrap().to_owned() + "}";
    // Options of one length get shares that differ from row to row.
    let questions = questions.replace("=1+1", "=1");
    folder
        .write("in", format!("id;text\n{texts}"))
        .write("q", questions);
    let answers = folder
        .run("decide in --questions q --readout likelihood --json --min-probability 1")
        .lines();
    let mut shares = Vec::from_iter(
        answers
            .iter()
            .map(|row| row["q_probability"].as_f64().unwrap()),
    );
    shares.sort_by(f64::total_cmp);
    assert!(
        answers
            .iter()
            .all(|row| row["t_unsure"] == true && row["t"].is_array())
    );

    let threshold = (shares[2] + shares[3]) / 2.0;
    let command = format!(
        "decide in --questions q --readout likelihood --decimal-comma \
         --min-probability {threshold} --unsure few --out all"
    );
    folder.run(&format!("{command} --limit 1"));
    let note = folder.read("all.resume");
    let whole = folder.run(&format!("{command} --force"));
    let all_rows = folder.read("all");
    let unsure_rows = folder.read("few");
    let unsure = all_rows
        .lines()
        .filter(|line| line.contains("true") || line.contains("error"));
    assert_eq!(Vec::from_iter(unsure_rows.lines()), Vec::from_iter(unsure));
    assert!(
        summary(&whole)[0].ends_with("; unsure 3 (25%)"),
        "{}",
        whole.err
    );
    std::fs::remove_file(folder.path("few")).unwrap();
    let resumed = folder
        .write("all", &all_rows[..all_rows.len() - 30])
        .write("all.resume", note)
        .run(&format!("{command} --resume"));
    assert_eq!(folder.read("all"), all_rows);
    assert_eq!(folder.read("few"), unsure_rows);
    assert_eq!(summary(&resumed), summary(&whole));

    let labelled = |range: std::ops::Range<usize>| {
        let cells = ["=1,late; -X", "'@B,", "=1,-x", "@b,\"Late, -x\""];
        let rows = range.map(|index| format!("lamp {index},{}\n", cells[index % 4]));
        format!("text,q,t\n{}", rows.collect::<String>())
    };
    folder
        .write("first", labelled(0..12))
        .write("second", labelled(8..20));
    let fitted = folder
        .run("fit answers first second --questions q --out heads")
        .lines();
    let counts = fitted
        .iter()
        .map(|line| format!("{} {}", line["question"], line["examples"]));
    assert_eq!(
        Vec::from_iter(counts),
        ["\"q\" 20", "\"t: late\" 20", "\"t: -x\" 20"]
    );
    let decided = folder
        .run("decide --text lamp --questions q --heads heads")
        .lines();
    assert_eq!(decided[0]["answers"]["t"]["x_fitted"], true);
}

#[test]
fn several_columns_come_under_their_names_unless_one_has_the_comma() {
    let prompt = |table: &str, column: &str| {
        let command = format!("decide in --ask Why? --show-prompt --column {column}");
        Folder::new().write("in", table).run(&command)
    };
    let both = prompt(
        "Title\nBody;id;Subject\nIt broke.;1;Lamp\nLate.;2;\n",
        "subject,body",
    )
    .out;
    assert!(
        both.contains("Text:\nsubject: Lamp\nbody: It broke.\n\n")
            && both.contains("Text:\nbody: Late.\n\n")
    );
    assert!(
        prompt("a;b;a,b\n1;2;3\n", "a,b")
            .out
            .contains("Text:\n3\n\n")
    );
    prompt("a,c\n1,2\n", "a,b").assert_fails(1, "there is no column \"b\"");
}

#[test]
fn equal_texts_are_computed_once() {
    let computed = |copies: usize| {
        let table = format!("text\n{}", "A lamp.\nA sofa.\n".repeat(copies));
        let outcome = Outcome::of(
            &mut Folder::new().command("decide - --ask Why? --cache-mb 0"),
            &table,
        );
        assert_eq!(outcome.out.lines().count(), 1 + 2 * copies);
        outcome.err.split("; ").last().unwrap().to_owned()
    };
    assert_eq!(computed(70), computed(1));
}
