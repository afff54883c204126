//! `decide` on requests.

use crate::harness::{Folder, Outcome, repository_text};

const REQUEST: &str = r#"{"id": "é1", "state": "Café’s lamp", "questions": {"q": {"type": "noul", "instructions": "Broken?"}}}"#;

#[test]
fn the_example_gets_the_same_bits_without_reuse_on_other_threads_and_from_a_pipe() {
    let folder = Folder::new();
    let ticket = repository_text("examples/ticket.json");
    folder.write("ticket.json", &ticket);
    let usual = folder.run("decide ticket.json");
    usual.assert_succeeds();
    assert_eq!(
        usual.err.matches("of its probability on any label").count(),
        1,
        "{}",
        usual.err
    );
    let slow = Outcome::of(
        &mut folder.command("decide - --no-reuse --threads 1 --chunk-tokens 17"),
        &ticket,
    );
    let usual = usual.first_line();
    let slow = slow.first_line();
    assert_eq!(usual["answers"], slow["answers"]);
    assert_eq!(
        usual["usage"]["x_computed_tokens"],
        usual["usage"]["input_tokens"]
    );
    assert!(slow["usage"]["x_computed_tokens"].as_u64() > slow["usage"]["input_tokens"].as_u64());
}

#[test]
fn files_give_the_same_result_however_they_were_saved() {
    let folder = Folder::new();
    let run = |bytes: Vec<u8>| {
        folder
            .write("in", bytes)
            .run("decide in --readout likelihood")
            .lines()
    };
    let pretty = format!(
        "{:#}",
        serde_json::from_str::<serde_json::Value>(REQUEST).unwrap()
    )
    .replace('\n', "\r\n");
    let utf16 =
        |text: &str, order: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(order).collect();
    let saved: [Vec<u8>; 4] = [
        format!("\u{feff}\n{pretty}\r\n\r\n").into(),
        format!("[{pretty}]").into(),
        utf16(&format!("\u{feff}{pretty}"), u16::to_le_bytes),
        utf16(&format!("\u{feff}{REQUEST}"), u16::to_be_bytes),
    ];
    let clean = run(REQUEST.into());
    assert_eq!(clean[0]["x_id"], "é1");
    for bytes in saved {
        assert_eq!(run(bytes), clean);
    }
}

#[test]
fn a_second_request_hits_the_cache_unless_there_is_none() {
    let folder = Folder::new();
    folder.write(
        "in",
        format!("{REQUEST}\n{}", REQUEST.replace("Broken", "Lost")),
    );
    let cached = folder.run("decide in");
    let cold = folder.run("decide in --cache-mb 0");
    assert!(cached.err.contains("1 cache hit saved") && !cold.err.contains("cache hit"));
    let cached = cached.lines().remove(1);
    let cold = cold.lines().remove(1);
    assert_eq!(cached["answers"], cold["answers"]);
    assert!(
        cached["usage"]["x_computed_tokens"].as_u64() < cold["usage"]["x_computed_tokens"].as_u64()
    );
}

#[test]
fn a_reply_counts_the_tokens_that_the_cache_had() {
    let folder = Folder::new();
    folder.write("in", format!("{REQUEST}\n{REQUEST}"));
    let counts = |flags: &str, name: &str| {
        let replies = folder.run(&format!("decide in {flags}")).lines();
        [0, 1].map(|index| replies[index]["usage"][name].as_u64().unwrap())
    };
    let [cold, warm] = counts("--readout likelihood", "x_computed_tokens");
    assert!(warm < cold);
    let cached = counts("--readout likelihood", "x_cached_tokens");
    assert_eq!(cached, [0, cold - warm]);
    assert_eq!(counts("--cache-mb 0", "x_cached_tokens"), [0, 0]);
}

#[test]
fn a_template_replaces_the_wording() {
    let folder = Folder::new();
    folder.write("in", REQUEST);
    let built_in = folder.run("decide --show-template").out;
    folder.write("same.toml", built_in.replace('\n', "\r\n"));
    assert_eq!(
        folder.run("decide in --template same.toml").lines(),
        folder.run("decide in --readout label").lines()
    );

    let template = "version = 1\nsystem = 'Be brief.'\ntext = '{{ state }} | '\n\
               [label]\nquestion = '{{ instructions }} {{ options | map(attribute=\"label\") | join(\"/\") }}'\nreply = '>'";
    folder.write("own.toml", template);
    let shown = folder.run("decide in --template own.toml --show-prompt");
    insta::assert_snapshot!(shown.out);
    folder
        .run("decide in --template own.toml --readout verify")
        .assert_fails(1, "own.toml: the template has no [verify]");
}

#[test]
fn a_bad_record_fails_alone() {
    let lines = [
        REQUEST.replace("\"noul\"", "\"choice\""),
        REQUEST[..40].to_owned(),
        String::new(),
        REQUEST.replace("}}}", "}, \"q\": {}}}"),
        REQUEST.replace("lamp", &"x".repeat(3000)),
        REQUEST.to_owned(),
    ];
    let outcome = Folder::new().write("in", lines.join("\n")).run("decide in");
    outcome.assert_fails(1, "4 of 5 records failed");
    insta::assert_snapshot!(outcome.errors());
}

#[test]
fn bad_usage_is_told_from_other_failures() {
    let folder = Folder::new();
    folder.write("in", REQUEST).write("empty", "\n");
    Outcome::of(folder.command("decide in").env_remove("FURCATE_MODEL"), "")
        .assert_fails(2, "--model or FURCATE_MODEL");
    folder
        .run("decide in --readout best")
        .assert_fails(2, "label, likelihood, verify");
    folder
        .run("decide in --device tpu")
        .assert_fails(2, "auto, cpu, cuda");
    folder
        .run("decide in --threads 0")
        .assert_fails(2, "--threads");
    folder
        .run("decide in --device cuda:99")
        .assert_fails(1, "cuda:99 is unavailable");
    folder
        .run("decide missing")
        .assert_fails(1, "cannot read missing");
    folder
        .run("decide empty")
        .assert_fails(1, "empty has no records");
    folder
        .run("decide in --max-request-tokens 10")
        .assert_fails(1, "raise the limit (--max-request-tokens)");
}
