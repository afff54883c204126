//! The loop of measuring, fitting and correcting.

use serde_json::{Value, json};

use crate::harness::{Folder, Outcome, assert_contains, repository_bytes};

const ASK: &str = "--ask Which? --labels Team --column body";

/// Rows that a head tells apart easily, and the model alone does not. Two in three are `sales`.
fn rows(range: std::ops::Range<usize>) -> String {
    let row = |index| match index % 3 {
        0 => format!("QQ?! QQ?! {index},Returns\n"),
        _ => format!("lamp lamp {index},sales\n"),
    };
    format!("body,team\n{}", range.map(row).collect::<String>())
}

fn folder() -> Folder {
    let folder = Folder::new();
    folder.write("in.csv", rows(0..45));
    folder.write("NEW.csv", "body\nQQ?! QQ?! 77\nlamp lamp 78\n");
    folder
}

/// Runs the command that `earlier` printed as the next.
fn run_next(folder: &Folder, earlier: &Outcome) -> Outcome {
    let mut lines = earlier.err.lines();
    let line = lines.find_map(|line| line.strip_prefix("  furcate "));
    let words = shlex::split(line.expect(&earlier.err)).unwrap();
    let outcome = folder.run(&words.join(" "));
    outcome.assert_succeeds();
    outcome
}

fn column<'a>(lines: &'a [Value], key: &str) -> Vec<&'a Value> {
    lines.iter().map(|line| &line[key]).collect()
}

#[test]
fn the_printed_commands_lead_from_a_column_of_labels_to_answers() {
    let folder = folder();
    let measured = folder.run(&format!("eval in.csv {ASK} --readout verify"));
    let finding = measured.first_line();
    assert_eq!(finding["baseline"]["answer"], "sales");
    assert_eq!(finding["baseline"]["accuracy"], 2.0 / 3.0);
    assert_eq!(finding["for_accuracy"], Value::Null);
    let wrong = finding["wrong_rows"].as_array().unwrap();
    assert_eq!(finding["accuracy"], (45 - wrong.len()) as f64 / 45.0);
    let line = wrong[0]["line"].as_u64().unwrap() as usize;
    let row = format!("{},{}", wrong[0]["text"], wrong[0]["right"]).replace('"', "");
    assert_eq!(folder.read("in.csv").lines().nth(line - 1).unwrap(), row);

    let fitted = run_next(&folder, &measured);
    let report = fitted.first_line();
    assert_eq!(
        [&report["rows"], &report["accuracy"]],
        [&json!(45), &json!(1.0)]
    );
    let by_default = folder.run(&format!("eval in.csv {ASK} --readout auto"));
    assert_eq!(
        report["accuracy_before"],
        by_default.first_line()["accuracy"]
    );
    insta::assert_snapshot!(format!("{}\n{}", measured.err, fitted.err));

    run_next(&folder, &fitted);
    assert!(folder.path("answered.xlsx").is_file());
    let answered = folder.run("decide NEW.csv --column body --heads heads.safetensors --json");
    assert_eq!(column(&answered.lines(), "Team"), ["Returns", "sales"]);
}

#[test]
fn rows_that_a_head_learned_from_support_no_threshold() {
    let folder = folder();
    folder
        .run(&format!("fit answers in.csv {ASK} --out heads"))
        .assert_succeeds();
    let eval = |file| {
        folder.run(&format!(
            "eval {file} --column body --heads heads --readout label"
        ))
    };
    let flattered = eval("in.csv");
    assert_contains(&flattered.err, &["was fitted on 45 of these 45 rows"]);
    assert_eq!(flattered.first_line()["for_accuracy"], Value::Null);

    folder.write("other.csv", rows(40..90));
    let finding = eval("other.csv").first_line();
    assert_eq!(finding["learned_rows"], 5);
    assert_eq!(finding["for_accuracy"]["answered"], 1.0);

    let asked = folder.run(&format!(
        "eval other.csv {ASK} --heads heads --readout label"
    ));
    assert_contains(&asked.err, &["furcate decide NEW.csv --heads heads"]);
    assert!(!asked.err.contains("--ask") && !asked.err.contains("--options"));
    run_next(&folder, &asked);
}

#[test]
fn a_repeated_text_counts_once() {
    let folder = Folder::new();
    let rows = "lamp,a\nsofa,b\n".repeat(20);
    folder.write("in", format!("text,answer\n{rows}"));
    let measured = folder.run("eval in --ask Which? --readout label");
    assert_eq!(measured.first_line()["rows"], 2);
    assert_contains(&measured.err, &["Left out 38 repeats"]);
}

#[test]
fn the_options_are_the_values_of_the_labels() {
    let options = |labels: &[&str]| {
        let rows = String::from_iter(labels.iter().map(|label| format!("lamp,{label}\n")));
        let command = "eval - --ask Which? --readout label";
        let table = format!("text,answer\n{rows}");
        let outcome = Outcome::of(&mut Folder::new().command(command), &table);
        outcome.err.lines().next().unwrap().to_owned()
    };
    let ids = Vec::from_iter((0..10).map(|id| id.to_string()));
    let cases: [&[&str]; 7] = [
        &["b", " B", "", "a"],
        &["10", "9.0", "9"],
        &["TRUE", "no", "1"],
        &["n"],
        &["a", "A"],
        &[""],
        &Vec::from_iter(ids.iter().map(String::as_str)),
    ];
    let missing = folder().run("eval in.csv --ask Which? --column body").err;
    insta::assert_snapshot!(format!("{}\n{missing}", cases.map(options).join("\n")));
}

#[test]
fn a_file_of_heads_gives_its_questions_as_they_were_asked() {
    let questions = r#"{
        "tags": {"type": "tags", "instructions": "What?", "criteria": {"lamp": "a light", "odd": null}},
        "count": {"type": "extract", "instructions": "How many?", "format": "number"},
        "shop": {"type": "extract", "instructions": "Where?"}}"#;
    let row = |index| match index % 2 {
        0 => format!("lamp lamp {index},lamp,{index}\n"),
        _ => format!("QQ?! {},odd,\n", "QQ ".repeat(index)),
    };
    let folder = Folder::new();
    let table = format!("text,tags,count\n{}", (0..16).map(row).collect::<String>());
    folder.write("q", questions).write("in", table);
    let fitted = folder.run("fit answers in --questions q --out heads");
    assert_contains(&fitted.err, &["shop has no column, and is left out."]);
    let reports = fitted.lines();
    assert_eq!(
        column(&reports, "question"),
        ["tags: lamp", "tags: odd", "count: said"]
    );
    assert_eq!(reports[2]["accuracy"], 1.0);
    assert_eq!(
        column(reports[2]["options"].as_array().unwrap(), "rows"),
        [8, 8]
    );

    let alone = folder.run("decide --text lamp --heads heads").first_line();
    let with_questions = folder.run("decide --text lamp --heads heads --questions q");
    assert_eq!(alone, with_questions.first_line());
    assert_eq!(alone["answers"].as_object().unwrap().len(), 3);

    folder
        .run("fit answers in --heads heads --out again")
        .assert_succeeds();
    assert!(folder.read_bytes("again") == folder.read_bytes("heads"));
}

#[test]
fn heads_of_version_1_are_enough_too_and_requests_keep_their_own_questions() {
    let folder = Folder::new();
    let request = r#"{"state": "lamp", "questions": {"own": {"type": "noul"}}}"#;
    folder
        .write(
            "heads",
            repository_bytes("tests/fixtures/heads/v1.safetensors"),
        )
        .write("in.csv", "text\nlamp the lamp is\n1234 a 1234 one\n")
        .write("in.jsonl", request);
    let rows = folder.run("decide in.csv --heads heads --json").lines();
    assert_eq!(column(&rows, "topic"), ["x", "y"]);
    let reply = folder.run("decide in.jsonl --heads heads").first_line();
    assert_eq!(
        Vec::from_iter(reply["answers"].as_object().unwrap().keys()),
        ["own"]
    );
}

#[test]
fn an_empty_cell_is_an_absent_value_only_in_a_row_that_is_labelled() {
    let extraction =
        r#""count": {"type": "extract", "instructions": "How many?", "format": "number"}"#;
    let folder = Folder::new();
    folder.write("in", "text,count,odd\n3 lamps,3.0,\nlamps,,no\nsofas,,\n");
    let counts = |questions: String| {
        let eval = "eval in --questions q --readout label";
        let finding = folder.write("q", questions).run(eval).first_line();
        assert_eq!(finding["baseline"]["answer"], "nothing");
        ["present", "absent"].map(|key| finding["extraction"][key].clone())
    };
    assert_eq!(counts(format!("{{{extraction}}}")), [1, 2]);
    assert_eq!(
        counts(format!(r#"{{{extraction}, "odd": {{"type": "noul"}}}}"#)),
        [1, 1]
    );
    let all_present = folder
        .write("in", "text,count,odd\n3 lamps,3,no\n3 sofas,3.0,no\n")
        .run("eval in --questions q --readout label");
    assert_eq!(all_present.first_line()["baseline"]["accuracy"], 1.0);
    assert_contains(&all_present.err, &["of 2 present values right."]);
    assert!(!all_present.err.contains("absent"));
    folder
        .write("in", "text,count,odd\n3 lamps,three,no\n")
        .run("eval in --questions q")
        .assert_fails(1, "in, line 2: \"three\" in the column count is no number");
}

#[test]
fn each_question_can_have_its_own_threshold() {
    let questions = r#"{
        "a=b": {"type": "choice", "criteria": ["x", "y"]},
        "other": {"type": "choice", "criteria": ["x", "z"]},
        "level": {"type": "score", "criteria": ["x", "y"]}}"#;
    let folder = Folder::new();
    folder.write("q", questions).write("in", "text\nlamp\n");
    // A random model puts almost no probability on any label, which alone makes an answer unsure.
    let decide = "decide in --questions q --json --readout likelihood";
    let unsure = |flags: &str| {
        let row = folder.run(&format!("{decide} {flags}")).first_line();
        ["a=b", "other", "level"].map(|id| row[format!("{id}_unsure")].clone())
    };
    assert_eq!(unsure("--min-probability a=b=1"), [true, false, false]);
    assert_eq!(
        unsure("--min-probability other=0 --min-probability 1"),
        [true, false, true]
    );
    assert_eq!(unsure("--min-probability level=1"), [false, false, true]);
    folder
        .run(&format!("{decide} --min-probability tag=1 --model nowhere"))
        .assert_fails(
            2,
            "--min-probability: there is no question \"tag\"; use one of a=b, other, level",
        );
}

#[test]
fn a_single_threshold_is_noted_as_released_versions_noted_it() {
    let folder = folder();
    let run = |flags: &str| {
        folder.run(&format!(
            "decide NEW.csv --column body --ask Why? --out out.csv {flags}"
        ))
    };
    run("--min-probability 1 --limit 1").assert_succeeds();
    let note = folder.read("out.csv.resume");
    let mut values = serde_json::Deserializer::from_str(&note).into_iter::<Value>();
    let settings = &values.next().unwrap().unwrap()["run"]["settings"];
    assert_eq!(
        settings[1].to_string(),
        r#"["auto","default",1,null,null,1.0]"#
    );
    run("--min-probability 1 --min-probability answer=0.5 --resume")
        .assert_fails(1, "the settings have changed");
}

#[test]
fn the_page_says_what_was_measured_and_keeps_texts_as_text() {
    let folder = Folder::new();
    folder.write("<u>.csv", "text,answer\n<s>lamp,<em>\n<s>lamp,b\n");
    let eval = "eval <u>.csv --ask <u>Which? --readout label --html page";
    let finding = folder.run(eval).first_line();
    let page = folder.read("page");
    let today = chrono::Local::now().format("%Y-").to_string();
    let facts = [
        "Model:</b> qwen3.5<",
        "&lt;u&gt;.csv, 2 labelled rows",
        &today,
    ];
    assert_contains(&page, &facts);
    assert_contains(
        &page,
        &["no better than guessing", "&lt;s&gt;lamp", "&lt;em&gt;"],
    );
    assert!(["<u>", "<s>", "<em>"].iter().all(|tag| !page.contains(tag)));

    // The texts are equal, so all get one answer.
    let (_, matrix) = page.split_once("</thead>").unwrap();
    let cells = matrix.split("</td>").take(4);
    let counts = String::from_iter(cells.map(|cell| cell.rsplit('>').next().unwrap()));
    let says_b = finding["wrong_rows"][0]["given"] == "b";
    assert_eq!(counts, if says_b { "0101" } else { "1010" });
    folder.run(eval).assert_fails(1, "--force");
    folder
        .run("eval <u>.csv --ask Which? --html <u>.csv")
        .assert_fails(1, "another name (--html)");
}
