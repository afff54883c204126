//! Reports from files. `fixtures/reports/v1` must stay as it is: it is what users have stored.

use std::fs;

use furcate_report::{Body, Document, ReadError, Report, Verdict, compare, to_html};
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::support::*;

fn stored(name: &str) -> String {
    fs::read_to_string(fixture("reports/v1").join(name)).unwrap()
}

fn changed(name: &str, changes: &[(&str, Value)]) -> Document {
    let mut json: Value = serde_json::from_str(&stored(name)).unwrap();
    changes
        .iter()
        .for_each(|(field, value)| *json.pointer_mut(field).unwrap() = value.clone());
    Document::parse(&json.to_string()).unwrap()
}

/// Reads a file, and checks that writing it back loses nothing.
fn read_whole(text: &str) -> Document {
    let values = |text: &str| {
        serde_json::Deserializer::from_str(text)
            .into_iter()
            .map(Result::unwrap)
            .collect::<Vec<Value>>()
    };
    let document = Document::parse(text).unwrap();
    assert_eq!(values(&document.to_json()), values(text));
    assert!(
        to_html(&[("", &document)]).contains("<figure>")
            && document.to_markdown().contains("| --: |")
    );
    assert!(!compare(&document, &document, 0.05).unwrap().is_regression());
    document
}

#[test]
fn stored_reports_open_whole() {
    let files = fs::read_dir(fixture("reports/v1"))
        .unwrap()
        .map(|file| fs::read_to_string(file.unwrap().path()).unwrap());
    assert!(
        files
            .map(|text| assert!(read_whole(&text).is_exact()))
            .count()
            >= 6
    );
    insta::assert_snapshot!(read_whole(&stored("batching.json")).to_markdown());
}

#[test]
#[ignore = "needs FURCATE_REFERENCE_DIR"]
fn published_runs_open_whole_and_their_faults_are_flagged() {
    let [native, _, batching, decode, mtp] = [
        "native.json",
        "latency.json",
        "batching.json",
        "decode.jsonl",
        "mtp.json",
    ]
    .map(|name| read_whole(&fs::read_to_string(reference("reference-runs").join(name)).unwrap()));
    let Body::Native(report) = native.body() else {
        panic!()
    };
    assert!(
        report.native[&256][&4].b_batched.is_empty()
            && report.native[&256][&4].per_candidate.len() == 3
    );
    assert!(
        ![&batching, &decode, &mtp]
            .iter()
            .any(|report| report.is_exact())
    );
    assert!(
        compare(&mtp, &mtp, 0.05)
            .unwrap()
            .to_string()
            .contains("swing twofold or more within a report, up to 4.8x: 20.")
    );
}

#[test]
fn a_comparison_tells_regressions_from_noise() {
    let samples = |times: [f64; 2]| {
        changed(
            "native.json",
            &[("/native/256/4/native/0/t_queries_samples_ms", json!(times))],
        )
    };
    let old = samples([100.0, 104.0]);
    let verdicts = [[103.0, 105.0], [120.0, 125.0], [80.0, 82.0], [60.0, 300.0]].map(|times| {
        let comparison = compare(&old, &samples(times), 0.05).unwrap();
        (comparison.changes[0].verdict, comparison.is_regression())
    });
    assert_eq!(
        verdicts,
        [
            (Verdict::Same, false),
            (Verdict::Slower, true),
            (Verdict::Faster, false),
            (Verdict::Noise, false)
        ]
    );

    let changes = [
        ("/model", json!("another")),
        ("/threads", json!(9)),
        (
            "/native/256/4/native/0/t_queries_samples_ms",
            json!([60.0, 300.0]),
        ),
        ("/native/256/4/b_batched/1/exact", json!(false)),
        ("/native/256/4/b_batched/1/answers_sha", json!("0")),
    ];
    let comparison = compare(&old, &changed("native.json", &changes), 0.05).unwrap();
    assert!(comparison.is_regression() && compare(&old, &changed("mtp.json", &[]), 0.05).is_none());
    insta::assert_snapshot!(comparison);
}

#[test]
fn a_reports_text_stays_text() {
    let trap = json!("</td><script>x</script>\n| [a](b) \u{1b}");
    let fields = [
        "/model",
        "/machine/cpu",
        "/data/reports/0/comparisons/0/task",
        "/data/reports/0/comparisons/0/kind",
    ];
    let report = changed("batching.json", &fields.map(|field| (field, trap.clone())));
    let (page, markdown) = (
        to_html(&[(trap.as_str().unwrap(), &report)]),
        report.to_markdown(),
    );
    assert!(page.contains("&lt;script&gt;") && markdown.contains(r"\| \[a\]"));
    for text in [page, markdown, report.to_text().replace("<script>", "")] {
        assert!(!text.contains("<script>") && !text.contains('\u{1b}'));
    }
}

#[test]
fn each_kind_of_bad_report_gets_its_message() {
    let whole = stored("native.json");
    let texts = [
        whole[..900].to_owned(),
        whole.replace(r#""kind": "native""#, r#""kind": "energy""#),
        whole.replace(r#""schema_version": 1"#, r#""schema_version": 9"#),
        whole.replace("t_queries_ms", "time"),
        r#"{"a": 1}"#.to_owned(),
        "a,b".to_owned(),
    ];
    insta::assert_snapshot!(
        texts
            .map(|text| Document::parse(&text).unwrap_err().to_string())
            .join("\n")
    );
    proptest!(seeded(64), |(cut in 0..whole.len() - 2)| {
        prop_assert_eq!(Document::parse(&whole[..cut]), Err(ReadError::CutOff));
    });
}
