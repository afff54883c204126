//! `score` and `generate`.

use std::io::{BufRead, BufReader, Write};

use crate::harness::{Folder, Outcome, assert_contains, repository_bytes};

#[test]
fn every_strategy_writes_the_same_bytes_in_input_order() {
    let folder = Folder::new();
    for (command, example, strategies) in [
        ("score", "choices", ["serial", "padded", "shared"]),
        (
            "generate --max-tokens 6 --seed 1 --cache-mb 0 --speculate forced",
            "prompts",
            ["serial", "padded", "continuous"],
        ),
    ] {
        folder.write("in", repository_bytes(&format!("examples/{example}.jsonl")));
        let [serial, others @ ..] = strategies
            .map(|name| folder.run(&format!("{command} in --strategy {name} --batch-size 2")));
        let ids: Vec<_> = serial
            .lines()
            .iter()
            .map(|line| line["id"].to_string())
            .collect();
        serial.assert_succeeds();
        let input = folder.read("in");
        assert_eq!(ids.len(), input.lines().count());
        for (record, id) in input.lines().zip(ids) {
            assert_contains(record, &[&id]);
        }
        for other in others {
            assert_eq!(other.out, serial.out);
        }
    }
}

#[test]
fn accuracy_comes_with_its_standard_error() {
    // Equal choices tie, and a tie goes to the first.
    let lines = [0, 0, 0, 1]
        .map(|gold| format!(r#"{{"context": "a", "choices": ["b", "b"], "gold": {gold}}}"#));
    let outcome = Folder::new().write("in", lines.join("\n")).run("score in");
    let summary = "accuracy 75.0% ± 25.0, by length 75.0% ± 25.0, of 4 records";
    assert_contains(&outcome.err, &[summary]);
}

#[test]
fn a_bad_record_fails_alone_with_its_line() {
    let long = format!(r#"{{"id": 4, "prompt": {:?}}}"#, vec![1; 2049]);
    let lines = [
        r#"{"id": 1, "prompt": "a", "context": "a", "choices": ["b"]}"#,
        r#"{"id": 2, "prompt": "a" "b"}"#,
        r#"{"id": 3, "prompt": [1, 357], "context": [357], "choices": ["b"]}"#,
        &long,
        r#"{"id": 5, "prompt": "a", "temperature": -1, "context": "a", "choices": []}"#,
        r#"{"id": 6, "prompt": "a", "top_p": 0, "context": 1}"#,
        r#"{"id": 7, "prompt": "a", "max_tokens": 1.5}"#,
        r#"{"id": 8, "prompt": "a", "stop": [""]}"#,
        r#"{"id": 9, "prompt": ""}"#,
        r#"{"id": 10, "messages": [{"role": "robot", "content": "a"}]}"#,
        r#"{"id": 11}"#,
        r#"{"id": 12345678901234567890123, "messages": [{"role": "user", "content": "a"}]}"#,
    ];
    let folder = Folder::new();
    folder.write("in", lines.join("\n"));
    let generated = folder.run("generate in --max-tokens 2");
    let scored = folder.run("score in --limit 6");
    generated.assert_fails(1, "10 of 12 records failed");
    scored.assert_fails(1, "5 of 6 records failed");
    assert!(generated.out.contains(r#"{"id":12345678901234567890123,"#));
    insta::assert_snapshot!(generated.errors() + "\n" + &scored.errors());
    folder
        .run("generate --prompt a --top-p 2")
        .assert_fails(2, "--top-p: must be above 0 and at most 1");
}

#[test]
fn a_drawn_seed_is_reported_and_repeats_the_output() {
    let folder = Folder::new();
    let run = |flags: &str| {
        let generate = "generate --chat Hello --max-tokens 9 --temperature 1 --speculate off";
        folder.run(&format!("{generate}{flags}")).first_line()
    };
    let drawn = run("");
    assert_eq!(run(&format!(" --seed {}", drawn["seed"])), drawn);
    assert_ne!(run("")["seed"], drawn["seed"]);
    assert!(run(" --thinking off")["prompt_tokens"].as_u64() > drawn["prompt_tokens"].as_u64());
}

#[test]
fn each_result_comes_while_the_pipe_is_open_and_a_closed_one_ends_the_run_quietly() {
    let folder = Folder::new();
    for command in ["score -", "generate - --max-tokens 2"] {
        let mut child = folder.command(command).spawn().unwrap();
        let mut input = child.stdin.take().unwrap();
        let mut output = BufReader::new(child.stdout.take().unwrap()).lines();
        let mut send = |id| {
            writeln!(
                input,
                r#"{{"id": {id}, "prompt": "a", "context": "a", "choices": ["b"]}}"#
            )
            .unwrap()
        };
        for id in 0..2 {
            send(id);
            let result = output.next().unwrap().unwrap();
            assert!(result.starts_with(&format!(r#"{{"id":{id},"#)));
        }
        drop(output);
        send(2);
        let ended = child.wait_with_output().unwrap();
        assert!(
            ended.status.success() && ended.stderr.is_empty(),
            "{ended:?}"
        );
    }
    Outcome::of(&mut folder.command("score -"), "")
        .assert_fails(1, "standard input has no records");
}

#[test]
fn a_misspelt_setting_and_an_output_that_was_cut_off_are_errors() {
    let schema =
        r#"{"type": "json_schema", "json_schema": {"schema": {"const": {"a": "b c d e"}}}}"#;
    let records = [
        r#"{"prompt": "a", "temprature": 1}"#.to_owned(),
        r#"{"prompt": "a", "max_new_tokens": 1}"#.to_owned(),
        r#"{"prompt": "a", "answer": "b", "max_tokens": 1}"#.to_owned(),
        format!(r#"{{"prompt": "a", "response_format": {schema}, "max_tokens": 2}}"#),
        format!(r#"{{"prompt": "a", "response_format": {schema}, "stop": "d"}}"#),
        format!(r#"{{"prompt": "a", "response_format": {schema}, "stop": "}}"}}"#),
        format!(r#"{{"prompt": "a", "response_format": {schema}}}"#),
        r#"{"prompt": "a", "regex": "yes(, no)?", "stop": ","}"#.to_owned(),
        r#"{"prompt": "a", "regex": "[a-z]{1,999}", "max_tokens": 1}"#.to_owned(),
    ];
    let outcome = Folder::new()
        .write("in", records.join("\n"))
        .run("generate in");
    outcome.assert_fails(1, "5 of 9 records failed");
    assert_eq!(
        outcome.lines()[4]["error"]["partial_text"],
        r#"{"a": "b c "#
    );
    insta::assert_snapshot!(outcome.errors());
}

#[test]
fn a_text_far_past_the_context_is_refused_before_it_is_tokenized() {
    let long = "lamp ".repeat(200_000);
    let records = [
        format!(r#"{{"context": "{long}", "choices": ["a"]}}"#),
        format!(r#"{{"context": "a", "choices": ["a", "{long}"]}}"#),
    ];
    let errors = Folder::new()
        .write("in", records.join("\n"))
        .run("score in")
        .errors();
    assert_contains(&errors, &["context: the text is far longer"]);
    assert_contains(&errors, &["choices.1: the text is far longer"]);
}

#[test]
fn a_chat_goes_on_from_its_earlier_turns_until_it_is_cleared() {
    let folder = Folder::new();
    let mut chat = folder.command("chat --verbose --max-tokens 3 --ignore-eos --thinking off");
    let outcome = Outcome::of(&mut chat, "Hello\nAgain\n/clear\nHello\n/exit\nUnheard\n");
    outcome.assert_succeeds();
    let mut prompt_tokens = Vec::new();
    for line in outcome.err.lines() {
        if let Some((count, _)) = line.split_once(" tokens read") {
            prompt_tokens.push(count[1..].parse::<usize>().unwrap());
        }
    }
    let [first, second, after_clearing] = prompt_tokens[..] else {
        panic!("{}", outcome.err);
    };
    assert!(second > first && after_clearing == first, "{}", outcome.err);
    assert_eq!(
        outcome.err.matches("[cut off at the token limit]").count(),
        3
    );
}
