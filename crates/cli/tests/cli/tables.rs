//! `decide` on tables, `eval` and `fit answers`.

use crate::harness::{Folder, Outcome, assert_contains, repository_bytes};

const DECIDE: &str = "decide in --questions q --column text";
const QUESTIONS: &str = r#"{"q": {"type": "choice", "instructions": "Which?", "criteria": {"=1+1": null, "@b": null}}}"#;
const TABLE: &str =
    "id,text,note\n007,\"Café, \"\"broken\"\"\nagain\",=A1\n8,,\n9,Lamp,2024-03-09\n";

fn folder(table: impl AsRef<[u8]>) -> Folder {
    let folder = Folder::new();
    folder.write("q", QUESTIONS).write("in", table);
    folder
}

#[test]
fn a_table_keeps_its_cells_and_gains_columns_that_are_no_formulas() {
    let outcome = folder(format!("{TABLE}10,a,b,stray\n11,{}\n", "x ".repeat(2100))).run(DECIDE);
    outcome.assert_fails(1, "2 of 5 records failed");
    let shown = outcome.out.replace(&"x ".repeat(2100), "x…");
    let digits = shown
        .split(",0.")
        .map(|part| part.trim_start_matches(char::is_numeric))
        .collect::<Vec<_>>();
    insta::assert_snapshot!(digits.join(",0.P"));
}

#[test]
fn every_way_of_saving_a_table_gives_the_same_answers() {
    let answers = |table: Vec<u8>, flags: &str| {
        let lines = folder(table)
            .run(&format!("{DECIDE} --json{flags}"))
            .lines();
        Vec::from_iter(
            lines
                .iter()
                .map(|line| format!("{} {}", line["q"], line["q_probability"])),
        )
    };
    let semicolons = TABLE.replace(',', ";").replace("é;", "é,");
    let saved: [Vec<u8>; 6] = [
        format!(
            "\u{feff}Tickets, March\n\n{}\n,,\n",
            TABLE.replace("text", " Text")
        )
        .replace('\n', "\r\n")
        .into(),
        format!("sep=;\n{semicolons}").into(),
        format!("\u{feff}{}", semicolons.replace(';', "\t"))
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect(),
        r#"[{"TEXT": "Café, \"broken\"\nagain"}, {"text": null}, {"text": "Lamp"}]"#.into(),
        repository_bytes("tests/fixtures/tables/tickets.xlsx"),
        TABLE.replace('\n', "\r").into(),
    ];
    let clean = answers(TABLE.into(), "");
    assert!(clean[0] != clean[2] && clean[1] == "null null");
    assert_eq!(answers(TABLE.into(), " --no-reuse --chunk-tokens 9"), clean);
    for table in saved {
        assert_eq!(answers(table, ""), clean);
    }
    assert!(
        folder(semicolons)
            .run(&format!("{DECIDE} --decimal-comma"))
            .out
            .contains(";0,")
    );
    let workbook = folder(repository_bytes("tests/fixtures/tables/tickets.xlsx"))
        .run(DECIDE)
        .out;
    assert_contains(&workbook, &["007,", ",'=A1,", "9,Lamp,2024-03-09,"]);
}

#[test]
fn a_table_that_is_cut_anywhere_resumes_to_the_same_file() {
    let folder = folder(TABLE);
    let command = format!("{DECIDE} --layout text-last --rotations 2 --out out");
    folder.run(&format!("{command} --limit 2"));
    let note = folder.read("out.resume");
    folder.run(&format!("{command} --force")).assert_succeeds();
    let whole = folder.read("out");
    assert!(whole.starts_with("\u{feff}id,text,note,q,q_probability,error\n"));
    for cut in [
        2,
        whole.find("007").unwrap(),
        whole.find("again").unwrap(),
        whole.len() - 1,
        whole.len(),
    ] {
        let resumed = folder
            .write("out", &whole.as_bytes()[..cut])
            .write("out.resume", &note)
            .run(&format!("{command} --resume"));
        resumed.assert_succeeds();
        assert_eq!(folder.read("out"), whole, "cut at {cut}");
    }
    folder
        .write("q", QUESTIONS.replace("Which", "What"))
        .write("out.resume", &note)
        .run(&format!("{command} --resume"))
        .assert_fails(1, "settings have changed");
}

#[test]
fn one_question_needs_no_file() {
    let ask = |flags: &str| Folder::new().run(&format!("decide --text Broken --ask Why?{flags}"));
    assert_eq!(
        ask(" --options a,b,c").lines()[0]["answers"]["answer"]["probabilities"]
            .as_object()
            .unwrap()
            .len(),
        3
    );
    assert!(ask("").lines()[0]["answers"]["answer"]["noul"].is_f64());
    ask(" --options a,a").assert_fails(2, "appears twice");
}

fn labelled() -> Folder {
    let rows = (0..40).map(|index| {
        if index % 2 == 0 {
            format!("lamp lamp {index},=1+1\n")
        } else {
            format!("QQ?! QQ?! {index},@B\n")
        }
    });
    folder(format!("text,Q\n{}", rows.collect::<String>()))
}

#[test]
fn heads_are_fitted_evaluated_and_used() {
    let folder = labelled();
    assert_eq!(
        folder
            .run("fit answers in --questions q --out heads")
            .lines()[0]["accuracy"],
        1.0
    );
    let evaluated = folder
        .run("eval in --questions q --heads heads --limit 12")
        .lines();
    assert_eq!(
        Vec::from_iter(evaluated.iter().map(|line| &line["readout"])),
        ["head", "label", "likelihood", "verify", "auto"]
    );
    let head = &evaluated[0];
    let likelihood = &evaluated[2];
    assert_eq!(head["accuracy"], 1.0);
    assert!(likelihood["accuracy"].as_f64() < Some(1.0));
    assert_ne!(likelihood["confusions"][0]["count"], 0);
    let decided = Outcome::of(
        &mut folder.command("decide - --questions q --heads heads"),
        "text\nQQ?! QQ?! 77\n",
    );
    assert!(decided.out.contains("77,'@b,0.9"), "{}", decided.out);
    folder
        .run("decide --text a --ask b --heads heads")
        .assert_fails(1, "fitted on none of these questions");
}

#[test]
fn eval_and_decide_apply_a_threshold_alike() {
    let folder = labelled();
    // A random model puts almost no probability on any label, which alone makes an answer unsure.
    let eval = "eval in --questions q --readout likelihood";
    let half = folder.run(eval).lines()[0]["coverage"][4].clone();
    let threshold = &half["min_probability"];
    let checked = folder.run(&format!("{eval} --min-probability q={threshold}"));
    assert_eq!(checked.first_line()["at_min_probability"], half);

    folder.write("in", folder.read("in").replace("text,Q", "text,right"));
    let rows = folder
        .run(&format!(
            "{DECIDE} --readout likelihood --json --min-probability {threshold}"
        ))
        .lines();
    assert_eq!(
        rows.iter().filter(|row| row["q_unsure"] == false).count(),
        20
    );
}

#[test]
fn bad_tables_are_refused_before_a_model_loads() {
    let cases = [
        ("id;body\n1;a\n", "decide"),
        ("", "decide"),
        ("text,Error\na,b\n", "decide"),
        ("TEXT,Text\na,b\n", "decide"),
        ("text\n\"open\nb\n", "decide"),
        ("PK\u{3}\u{4}", "decide"),
        ("text\na\n", "eval"),
        ("text,q\na,\n", "eval"),
        ("text,q\na,@b\nb,c\n", "fit answers --out heads"),
        ("text,q\na,@b\n", "fit answers --out heads"),
    ];
    let messages = cases.map(|(table, command)| {
        let outcome = folder(table).run(&format!("{command} in --questions q --model nowhere"));
        assert_eq!(outcome.status, 1);
        assert_eq!(outcome.out, "");
        outcome.err
    });
    insta::assert_snapshot!(messages.concat());
}
