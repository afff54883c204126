//! Nothing is guessed about an input's bytes.

use encoding_rs::{Encoding, GBK, SHIFT_JIS, WINDOWS_1251, WINDOWS_1252};

use crate::harness::Folder;

const DECIDE: &str = "decide in --ask Why? --json";

#[test]
fn another_encoding_is_read_when_it_is_named_and_refused_with_its_line_when_not() {
    let cases: [(&'static Encoding, &str); 5] = [
        (GBK, "灯坏了。"),
        (SHIFT_JIS, "表が壊れた"),
        (WINDOWS_1251, "Лампа разбита."),
        (WINDOWS_1252, "The “CAFÉ” took £5."),
        (WINDOWS_1252, "CAFÉ’s bill, or café"),
    ];
    for (encoding, text) in cases {
        let folder = Folder::new();
        let table = format!("id;text\n1;plain\n2;{text}\n");
        let refused = folder.write("in", encoding.encode(&table).0).run(DECIDE);
        refused.assert_fails(1, "in: line 3 is not valid UTF-8");
        assert!(refused.err.contains("windows-1252") && refused.err.contains("(--encoding)"));
        let named = folder.run(&format!("{DECIDE} --encoding {}", encoding.name()));
        assert_eq!(named.lines()[1]["text"], text);
        let by_variable = folder.run_with_variable(DECIDE, "FURCATE_ENCODING", encoding.name());
        assert_eq!(by_variable.out, named.out);
        // A byte-order mark overrides the flag.
        folder.write("in", format!("\u{feff}{table}"));
        let marked = folder.run(&format!("{DECIDE} --encoding {}", encoding.name()));
        assert_eq!(marked.out, named.out);
    }
}

#[test]
fn bad_bytes_far_into_any_input_are_found_before_the_work() {
    let folder = Folder::new();
    let records = "{\"text\": \"a\"}\n".repeat(30_000);
    for (start, command) in [
        (&records[..], "score in"),
        (&records, DECIDE),
        (&"text,padding\n".repeat(30_000), DECIDE),
    ] {
        let outcome = folder
            .write("in", [start.as_bytes(), b"\xe9"].concat())
            .run(command);
        outcome.assert_fails(1, "in: line 30001 is not valid UTF-8");
        assert!(outcome.out.is_empty() && outcome.err.contains("(--encoding)"));
    }
    folder
        .run(&format!("{DECIDE} --encoding klingon"))
        .assert_fails(2, "WHATWG label");
}

#[test]
fn a_nul_makes_nothing_utf16() {
    let folder = Folder::new();
    let rows = folder
        .write("in", "i\0d,text\n1,a\0b\n2,c\n")
        .run(DECIDE)
        .lines();
    assert_eq!([&rows[0]["text"], &rows[1]["i\0d"]], ["a\0b", "2"]);
    folder
        .write("in", "t\0e\0x\0t\0\n\0a\0\n\0")
        .run(DECIDE)
        .assert_fails(1, "NUL bytes");
    assert_eq!(
        folder.run(&format!("{DECIDE} --encoding utf-16le")).lines()[0]["text"],
        "a"
    );
}
