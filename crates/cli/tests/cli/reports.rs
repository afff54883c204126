use crate::{Folder, repository};

#[test]
fn reports_are_shown_charted_and_compared() {
    let (folder, old) = (
        Folder::new(),
        std::fs::read_to_string(repository("tests/fixtures/reports/v1/native.json")).unwrap(),
    );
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
    assert_eq!(folder.run("report compare old same").status, 0);
    folder
        .run("report compare old new")
        .assert_fails(1, "new lost parity");
    folder
        .run("report html old new --out old --force")
        .assert_fails(1, "is an input");
    assert_eq!(folder.run("report html old new --out page").status, 0);
    assert_eq!(folder.read("page").matches("<svg").count(), 2);
}

#[test]
fn completions_know_the_flags() {
    assert!(
        Folder::new()
            .run("completions bash")
            .out
            .contains("--readout")
    );
}
