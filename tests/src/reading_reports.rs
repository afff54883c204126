//! Reports from files. `fixtures/reports/v1` must stay as it is: it is what users have stored.

use std::fs;

use furcate_report::{Body, Document, ReadError, Report, Verdict, compare, to_html};
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::support::*;

/// A time that changes by less than this share counts as the same.
const THRESHOLD: f64 = 0.05;

fn stored_text(name: &str) -> String {
    fs::read_to_string(fixture("reports/v1").join(name)).unwrap()
}

/// A stored report, with new values at some JSON pointers.
fn stored_with(name: &str, changes: &[(&str, Value)]) -> Document {
    let mut json: Value = serde_json::from_str(&stored_text(name)).unwrap();
    for (pointer, value) in changes {
        *json.pointer_mut(pointer).unwrap() = value.clone();
    }
    Document::parse(&json.to_string()).unwrap()
}

/// The one value of a JSON file, or the values of a JSON Lines file.
fn json_values(text: &str) -> Vec<Value> {
    let values = serde_json::Deserializer::from_str(text).into_iter();
    values.map(Result::unwrap).collect()
}

/// Parses a report, and checks that it can be shown and compared, and written back without loss.
fn read_whole(text: &str) -> Document {
    let document = Document::parse(text).unwrap();
    assert_eq!(json_values(&document.to_json()), json_values(text));
    assert!(to_html(&[("", &document)]).contains("<figure>"));
    assert!(document.to_markdown().contains("| --: |"));
    let with_itself = compare(&document, &document, THRESHOLD).unwrap();
    assert!(!with_itself.is_regression());
    document
}

#[test]
fn stored_reports_open_whole() {
    let files = entries(&fixture("reports/v1"));
    assert!(files.len() >= 6);
    for file in files {
        assert!(read_whole(&fs::read_to_string(file).unwrap()).is_exact());
    }
    insta::assert_snapshot!(read_whole(&stored_text("batching.json")).to_markdown());
}

#[test]
#[ignore = "needs FURCATE_REFERENCE_DIR"]
fn published_runs_open_whole_and_their_faults_are_flagged() {
    let read_run = |name: &str| {
        let path = reference_file("reference-runs").join(name);
        read_whole(&fs::read_to_string(path).unwrap())
    };
    read_run("latency.json");
    for name in ["batching.json", "decode.jsonl", "mtp.json"] {
        assert!(!read_run(name).is_exact(), "{name}");
    }

    let native = read_run("native.json");
    let Body::Native(report) = native.body() else {
        panic!("it is read as another kind of report");
    };
    let cell = &report.native[&256][&4];
    assert!(cell.b_batched.is_empty());
    assert_eq!(cell.per_candidate.len(), 3);

    let mtp = read_run("mtp.json");
    let comparison = compare(&mtp, &mtp, THRESHOLD).unwrap().to_string();
    assert!(comparison.contains("swing twofold or more within a report, up to 4.8x: 20."));
}

#[test]
fn a_comparison_tells_regressions_from_noise() {
    const SAMPLES: &str = "/native/256/4/native/0/t_queries_samples_ms";
    let with_samples = |times: [f64; 2]| stored_with("native.json", &[(SAMPLES, json!(times))]);
    let old = with_samples([100.0, 104.0]);
    let cases = [
        ([103.0, 105.0], Verdict::Same),
        ([120.0, 125.0], Verdict::Slower),
        ([80.0, 82.0], Verdict::Faster),
        ([60.0, 300.0], Verdict::Noise),
    ];
    for (times, verdict) in cases {
        let comparison = compare(&old, &with_samples(times), THRESHOLD).unwrap();
        assert_eq!(comparison.changes[0].verdict, verdict);
        assert_eq!(comparison.is_regression(), verdict == Verdict::Slower);
    }

    let other_kind = stored_with("mtp.json", &[]);
    assert!(compare(&old, &other_kind, THRESHOLD).is_none());

    let changes = [
        ("/model", json!("another")),
        ("/threads", json!(9)),
        (SAMPLES, json!([60.0, 300.0])),
        ("/native/256/4/b_batched/1/exact", json!(false)),
        ("/native/256/4/b_batched/1/answers_sha", json!("0")),
    ];
    let comparison = compare(&old, &stored_with("native.json", &changes), THRESHOLD).unwrap();
    assert!(comparison.is_regression());
    insta::assert_snapshot!(comparison);
}

#[test]
fn a_reports_text_stays_text() {
    // This has markup for HTML, for Markdown and for a terminal.
    const MARKUP: &str = "</td><script>x</script>\n| [a](b) \u{1b}";
    let pointers = [
        "/model",
        "/machine/cpu",
        "/data/reports/0/comparisons/0/task",
        "/data/reports/0/comparisons/0/kind",
    ];
    let report = stored_with(
        "batching.json",
        &pointers.map(|pointer| (pointer, json!(MARKUP))),
    );
    let html = to_html(&[(MARKUP, &report)]);
    let markdown = report.to_markdown();
    assert!(html.contains("&lt;script&gt;"));
    assert!(markdown.contains(r"\| \[a\]"));
    assert!(!html.contains("<script>"));
    assert!(!markdown.contains("<script>"));
    for text in [html, markdown, report.to_text()] {
        assert!(!text.contains('\u{1b}'));
    }
}

#[test]
fn each_kind_of_bad_report_gets_its_message() {
    let whole = stored_text("native.json");
    let texts = [
        &whole[..900],
        &whole.replace(r#""kind": "native""#, r#""kind": "energy""#),
        &whole.replace(r#""schema_version": 1"#, r#""schema_version": 9"#),
        &whole.replace("t_queries_ms", "time"),
        r#"{"a": 1}"#,
        "a,b",
    ];
    let messages = texts.map(|text| Document::parse(text).unwrap_err().to_string());
    insta::assert_snapshot!(messages.join("\n"));

    proptest!(seeded(64), |(length in 0..whole.len() - "}\n".len())| {
        prop_assert_eq!(Document::parse(&whole[..length]), Err(ReadError::CutOff));
    });
}
