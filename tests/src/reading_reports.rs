//! Reports from files. `fixtures/reports/v1` must stay as it is: it is what users have stored.

use std::collections::HashMap;
use std::fs;

use furcate_report::{Body, Document, ReadError, Report, compare, to_csv, to_html, to_svg};
use proptest::prelude::*;
use quick_xml::events::Event;
use serde_json::{Value, json};

use crate::support::*;

/// A time that changes by less than this share counts as the same.
pub const THRESHOLD: f64 = 0.05;

pub fn stored_text(name: &str) -> String {
    fs::read_to_string(fixture("reports/v1").join(name)).unwrap()
}

/// A stored report, with new values at some JSON pointers.
pub fn stored_with(name: &str, changes: &[(&str, Value)]) -> Document {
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

/// The text of an image, which must be well-formed XML.
fn svg_texts(svg: &str) -> String {
    let mut reader = quick_xml::Reader::from_str(svg);
    let mut texts = String::new();
    loop {
        match reader.read_event().unwrap() {
            Event::Eof => return texts.replace('\n', " "),
            Event::Start(tag) if tag.name().as_ref() == "script" => panic!("it has a script"),
            Event::Text(text) => texts += &text,
            _ => {}
        }
    }
}

fn csv_rows(text: &str) -> Vec<HashMap<String, String>> {
    let mut reader = csv::Reader::from_reader(text.as_bytes());
    reader.deserialize().map(Result::unwrap).collect()
}

/// Parses a report, and checks that it can be shown and compared, and written back without loss.
fn read_whole(text: &str) -> Document {
    let document = Document::parse(text).unwrap();
    assert_eq!(json_values(&document.to_json()), json_values(text));
    assert!(to_html(&[("", &document)]).contains("<figure>"));
    assert!(document.to_markdown().contains("| --: |"));
    assert!(!svg_texts(&to_svg(&[&document]).unwrap()).is_empty());
    assert!(!csv_rows(&to_csv(&[("", &document)])).is_empty());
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
fn every_form_has_the_spread_the_samples_the_version_the_date_and_the_arms() {
    let samples = (
        "/native/256/4/native/0/t_queries_samples_ms",
        json!([90.0, 100.0, 130.5]),
    );
    let median = ("/native/256/4/native/0/t_queries_ms", json!(100.0));
    let report = stored_with("native.json", &[samples, median]);
    let html = to_html(&[("", &report)]);
    let svg = svg_texts(&to_svg(&[&report]).unwrap());
    for form in [&report.to_text(), &report.to_markdown(), &html, &svg] {
        assert!(
            form.contains("furcate 0.1.0, 2026-12-25 15:15 UTC"),
            "{form}"
        );
        assert!(form.contains("in padded batches of 4"), "{form}");
    }
    assert!(report.to_markdown().contains("| 100 | ±20.2% | 3 |"));
    for chart in [&html, &svg] {
        assert!(chart.contains("100 (90.0–130)") && chart.contains("of up to 3 samples"));
    }
    // A line has no whisker without samples.
    let mut bare: Value = report.json().clone();
    bare["native"]["256"]["4"]["native"][0]["t_queries_samples_ms"] = json!([]);
    let bare = to_html(&[("", &Document::parse(&bare.to_string()).unwrap())]);
    // A whisker is three strokes in the colour of its series.
    let strokes = |page: &str| page.matches(r##"stroke="#0072B2""##).count();
    assert_eq!(strokes(&html), strokes(&bare) + 3);
}

#[test]
fn reports_of_any_kinds_make_one_unrounded_table() {
    let median = ("/native/256/4/native/0/t_queries_ms", json!(100.125));
    let samples = (
        "/native/256/4/native/0/t_queries_samples_ms",
        json!([90.0, 110.25]),
    );
    let native = stored_with("native.json", &[median, samples]);
    let peers = stored_with("peers.json", &[]);
    let csv = to_csv(&[("a.json", &native), ("b.json", &peers)]);
    let lines: Vec<_> = csv.lines().collect();
    insta::assert_snapshot!([&lines[..8], &lines[lines.len() - 2..]].concat().join("\n"));
    let times = csv_rows(&csv)
        .into_iter()
        .filter(|row| row["figure"] == "all ms");
    assert_eq!(times.count(), 8);
}

#[test]
fn mtp_leads_with_the_mean_speedup_of_the_default_arm() {
    let mut json: Value = serde_json::from_str(&stored_text("mtp.json")).unwrap();
    let mut runs = Vec::new();
    for (name, speedup) in [
        ("a-candidate", 1.0),
        ("a-legacy", 9.0),
        ("b-c-candidate", 4.0),
    ] {
        let mut run = json["generationRuns"][0].clone();
        run["name"] = json!(format!("mtp-{name}-0"));
        run["report"]["scenarios"][0]["decodeSpeedups"]["adaptive"] = json!(speedup);
        runs.push(run);
    }
    let headline = |json: &Value| {
        let text = Document::parse(&json.to_string()).unwrap().to_text();
        text.split("\n\n").nth(1).unwrap().to_owned()
    };
    json["generationRuns"] = json!(runs);
    let wanted = "at 2.00x the plain rate (geometric mean of 2 prompts, from 1.00x to 4.00x).";
    assert!(headline(&json).ends_with(wanted), "{}", headline(&json));
    json["generationRuns"][0]["report"]["scenarios"][0]["greedyOutputParity"] = json!(false);
    assert!(headline(&json).ends_with("but an output CHANGED."));
    json["generationRuns"] = json!([]);
    assert!(headline(&json).contains("no speed-up"));
}

#[test]
fn a_snapshot_has_no_date_version_or_probe() {
    let mut later: Value = serde_json::from_str(&stored_text("native.json")).unwrap();
    later["measured_at"] = json!(1_900_000_000);
    later["furcate"] = json!("9.9.9");
    later["machine"]["probe_samples_ms"] = json!([10.0, 11.0]);
    let later = Document::parse(&later.to_string()).unwrap();
    assert_eq!(
        later.to_snapshot(),
        stored_with("native.json", &[]).to_snapshot()
    );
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
    let svg = to_svg(&[&report]).unwrap();
    assert!(svg.contains("&lt;script&gt;") && svg_texts(&svg).contains("[a](b)"));
    let comparison = compare(&report, &report, THRESHOLD).unwrap().to_markdown();
    assert!(comparison.contains(r"\| \[a\]") && !comparison.contains("<script>"));
    let csv = to_csv(&[("=1+1", &report)]);
    let row = &csv_rows(&csv)[0];
    assert_eq!(row["report"], "'=1+1");
    assert!(row["task"].starts_with("</td><script>x</script>\n| [a](b)"));
    for text in [html, markdown, svg, comparison, csv, report.to_text()] {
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
