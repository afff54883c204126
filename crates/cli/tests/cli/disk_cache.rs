//! `--cache-dir` and `furcate cache`, with real processes that race and are killed.

use std::fs;
use std::time::Instant;

use furcate_core::random::Stream;
use serde_json::{Value, json};

use crate::harness::{Folder, Outcome, assert_contains};

const DECIDE: &str = "decide texts.jsonl --threads 1 --json";
const TEXTS: usize = 6;

fn folder_with_texts() -> Folder {
    let folder = Folder::new();
    let record = |index| {
        let question = json!({"type": "noul", "instructions": "Is it broken?"});
        let text = format!("Lamp {index} is out. ").repeat(30);
        format!("{}\n", json!({"state": text, "questions": {"q": question}}))
    };
    folder.write("texts.jsonl", String::from_iter((0..TEXTS).map(record)));
    folder
}

fn answers(outcome: &Outcome) -> Vec<Value> {
    outcome.assert_succeeds();
    let replies = outcome.lines().into_iter();
    replies.map(|mut reply| reply["answers"].take()).collect()
}

fn computed_tokens(outcome: &Outcome) -> u64 {
    let count = |reply: &Value| reply["usage"]["x_computed_tokens"].as_u64().unwrap();
    outcome.lines().iter().map(count).sum()
}

#[test]
fn a_later_command_loads_the_texts_until_the_cache_is_cleared() {
    let folder = folder_with_texts();
    let cold = folder.run(DECIDE);
    let with_cache = || folder.run_with_variable(DECIDE, "FURCATE_CACHE_DIR", "states");
    let storing = with_cache();
    let loading = with_cache();
    assert_eq!(answers(&storing), answers(&cold));
    assert_eq!(answers(&loading), answers(&cold));
    assert!(2 * computed_tokens(&loading) < computed_tokens(&cold));

    assert_contains(
        &folder.run("cache --cache-dir states").out,
        &["states", "B"],
    );
    assert_contains(
        &folder.run("cache clear --cache-dir states").err,
        &["Deleted"],
    );
    assert_contains(&folder.run("cache show --cache-dir states").out, &[" 0 B"]);
    assert_eq!(computed_tokens(&with_cache()), computed_tokens(&cold));
    folder
        .run("cache --cache-dir stats")
        .assert_fails(1, "no such folder");
}

#[test]
fn by_default_no_state_is_written() {
    let folder = folder_with_texts();
    folder
        .run_with_variable(DECIDE, "FURCATE_CACHE_DIR", "")
        .assert_succeeds();
    assert_eq!(fs::read_dir(folder.path("")).unwrap().count(), 1);
}

#[test]
fn two_writers_that_are_killed_at_random_moments_change_no_answer() {
    const ROUNDS: usize = 6;
    let folder = folder_with_texts();
    let expected = answers(&folder.run(DECIDE));
    let arguments = format!("{DECIDE} --cache-dir states");
    let start = Instant::now();
    folder.run(&arguments).assert_succeeds();
    let duration = start.elapsed();

    let mut random = Stream::new(0);
    for round in 0..ROUNDS {
        folder
            .run("cache clear --cache-dir states")
            .assert_succeeds();
        let mut killed = folder.command(&arguments).spawn().unwrap();
        // This one evicts what the other writes.
        let bounded = format!("{arguments} --cache-disk-mb 1");
        let survivor = std::thread::scope(|scope| {
            let survivor = scope.spawn(|| folder.run(&bounded));
            std::thread::sleep(duration * random.below(100) as u32 / 100);
            killed.kill().unwrap();
            killed.wait().unwrap();
            survivor.join().unwrap()
        });
        assert_eq!(answers(&survivor), expected, "round {round}");
        let later = folder.run(&arguments);
        assert_eq!(answers(&later), expected, "round {round}");
        assert!(!later.err.contains("damaged"), "{}", later.err);
    }
}
