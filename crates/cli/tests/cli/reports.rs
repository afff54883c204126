use crate::{Folder, repository};

#[test]
fn reports_are_shown_charted_and_compared() {
    let (folder, old) = (
        Folder::new(),
        std::fs::read_to_string(repository("tests/fixtures/reports/v1/native.json")).unwrap(),
    );
    let utf16: Vec<u8> =
        format!("\u{feff}{old}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    folder.write("old", &old).write("same", utf16).write("cut", &old[..500]);
    folder.write("new", old.replacen(r#""exact": true"#, r#""exact": false"#, 1));
    let shown = folder.run("report show old").out;
    assert!(shown.contains("b_batched") && shown == folder.run("report show same").out);
    folder.run("report show cut").assert_fails(1, "cut: the report is cut off");
    assert_eq!(folder.run("report compare old same").status, 0);
    folder.run("report compare old new").assert_fails(1, "new lost parity");
    folder.run("report html old new --out old --force").assert_fails(1, "is an input");
    assert_eq!(folder.run("report html old new --out page").status, 0);
    assert_eq!(folder.read("page").matches("<svg").count(), 2);
}

#[test]
fn completions_know_the_flags() {
    assert!(Folder::new().run("completions bash").out.contains("--readout"));
}

#[cfg(all(unix, target_arch = "x86_64"))]
#[test]
fn peers_are_taken_at_their_best_and_one_without_vector_code_is_flagged() {
    use std::os::unix::fs::PermissionsExt;

    let folder = Folder::new();
    let script = r#"#!/bin/sh
case "$*" in *"-fa on"*) rate=7;; *) rate=5;; esac
echo "{\"n_prompt\": 256, \"avg_ts\": $rate, \"speed_pp\": 9, \"speed_tg\": 3, \"build_number\": 42}"
"#;
    for name in ["llama-bench", "llama-batched-bench"] {
        std::fs::set_permissions(
            folder.write(name, script).path(name),
            PermissionsExt::from_mode(0o755),
        )
        .unwrap();
    }
    folder.run("bench peers --llama .").assert_fails(1, "name one (--gguf)");
    folder
        .run("bench peers --llama nowhere --gguf a.gguf")
        .assert_fails(1, "cannot run nowhere/llama-bench");
    let table = folder.run("bench peers --llama . --gguf a.gguf --samples 1 --context 40").out;
    let wanted = [
        " 7.0 ",
        "prompt of 40",
        "one stream at 40",
        "one stream at 10",
        "works alone",
        "build 42",
        "no vector code",
    ];
    assert!(wanted.iter().all(|text| table.contains(text)), "{table}");
    assert_eq!(folder.run("report show bench-peers.json").out, table);
}
