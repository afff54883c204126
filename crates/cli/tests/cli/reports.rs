//! `report` and `completions`.

use crate::harness::{Folder, assert_contains, repository_text};

#[test]
fn reports_are_shown_charted_and_compared() {
    let folder = Folder::new();
    let old = repository_text("tests/fixtures/reports/v1/native.json");
    let utf16: Vec<u8> = format!("\u{feff}{old}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    folder
        .write("old", &old)
        .write("same", utf16)
        .write("cut", &old[..500]);
    folder.write(
        "new",
        old.replacen(r#""exact": true"#, r#""exact": false"#, 1),
    );
    let shown = folder.run("report show old").out;
    assert!(shown.contains("b_batched") && shown == folder.run("report show same").out);
    folder
        .run("report show cut")
        .assert_fails(1, "cut: the report is cut off");
    folder.run("report compare old same").assert_succeeds();
    folder
        .run("report compare old new")
        .assert_fails(1, "new lost parity");
    folder
        .run("report html old new --out old --force")
        .assert_fails(1, "is an input");
    folder
        .run("report html old new --out page")
        .assert_succeeds();
    assert_eq!(folder.read("page").matches("<svg").count(), 2);
    assert_contains(
        &folder.run("report compare old same --markdown").out,
        &["**No regression.**", "| --: |"],
    );
    let lost = folder.run("report compare old new --markdown");
    lost.assert_fails(1, "new lost parity");
    assert_contains(&lost.out, &["**Regression: "]);
}

#[test]
fn exports_go_to_a_file_or_to_standard_output_and_overwrite_nothing() {
    let folder = Folder::new();
    folder.write(
        "old",
        repository_text("tests/fixtures/reports/v1/native.json"),
    );
    for (form, start) in [
        ("csv", "report,benchmark,"),
        ("svg", "<svg "),
        ("html", "<!doctype"),
    ] {
        let command = format!("report {form} old --out out.{form}");
        folder.run(&command).assert_succeeds();
        let written = folder.read(&format!("out.{form}"));
        assert!(written.starts_with(start));
        assert_eq!(folder.run(&format!("report {form} old")).out, written);
        folder.run(&command).assert_fails(1, "--force");
    }
    folder.write("checks", r#"{"schema_version": 1, "kind": "device"}"#);
    folder
        .run("report svg checks --out none.svg")
        .assert_fails(1, "nothing to chart");
    assert!(!folder.path("none.svg").exists());
}

#[test]
fn completions_know_the_flags() {
    let script = Folder::new().run("completions bash").out;
    assert_contains(&script, &["--readout"]);
}
