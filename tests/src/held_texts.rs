//! Texts that are held, saved and loaded.

use std::fs;
use std::path::Path;

use furcate_core::{Model, Result};
use furcate_engine::{
    DecideOptions, Engine, HeldText, Layout, Precision, Question, Request, Strategy,
};
use furcate_state_cache::SavedText;
use tempfile::TempDir;

use crate::support::*;

fn text_of(word: &str) -> String {
    format!("The {word} is broken, café. ").repeat(12)
}

fn hold(engine: &Engine, text: &str) -> Result<HeldText> {
    engine.hold_text(&engine.decider(&DecideOptions::default())?, text)
}

fn load(engine: &Engine, path: &Path) -> Result<HeldText> {
    engine.load_text(&engine.decider(&DecideOptions::default())?, path)
}

/// Questions about the text get the bits of a cold run, and do not read it again.
#[track_caller]
fn assert_is_not_read_again(engine: &Engine, held: &HeldText) {
    let questions = vec![
        Question::noul("broken", "Is it broken?"),
        Question::choice("what", "What is it?", ["lamp", "door"]),
    ];
    let request = Request::new(held.text(), questions);
    let cold = decide(&engine.without_cache(), &request, Strategy::Shared).unwrap();
    let reply = decide(engine, &request, Strategy::Shared).unwrap();
    assert_eq!(reply.answers, cold.answers);
    assert!(reply.computed_tokens + held.tokens().len() <= cold.computed_tokens);
}

#[test]
fn a_held_text_outlasts_any_others_and_goes_when_it_is_let_go() {
    for name in ["qwen3", "qwen3.5"] {
        let engine = open_with(name, |options| options.cache_bytes = Some(1000));
        let held = hold(&engine, &text_of("lamp")).unwrap();
        assert_eq!(held.computed_tokens(), held.tokens().len());
        let again = hold(&engine, held.text()).unwrap();
        assert_eq!(again.computed_tokens(), 0);
        drop(again);
        drop(hold(&engine, &text_of("door")).unwrap());
        engine.clear_cache();
        assert_is_not_read_again(&engine, &held);
        drop(held);
        assert_eq!(engine.cache_stats().bytes, 0);
    }
}

#[test]
fn a_saved_text_is_loaded_by_the_same_model_and_computed_by_any_other() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("lamp.state");
    for name in FAMILIES {
        hold(&open(name), &text_of("lamp"))
            .unwrap()
            .save(&path)
            .unwrap();
        let engine = open(name);
        let loaded = load(&engine, &path).unwrap();
        assert_eq!(
            (loaded.text(), loaded.computed_tokens()),
            (&*text_of("lamp"), 0),
            "{name}"
        );
        assert_is_not_read_again(&engine, &loaded);
    }
    let other_precision = open_with("qwen4-moe", |options| {
        options.load.precision = Precision::F32
    });
    for engine in [other_precision, open("llama")] {
        let loaded = load(&engine, &path).unwrap();
        assert_eq!(loaded.computed_tokens(), loaded.tokens().len());
        assert_is_not_read_again(&engine, &loaded);
    }
}

#[test]
fn a_text_that_was_saved_in_version_1_opens() {
    let path = fixture("saved-text-v1.state");
    let engine = open("qwen3");
    let loaded = load(&engine, &path).unwrap();
    assert_eq!(loaded.text(), "The lamp is broken, café.");
    assert_eq!(SavedText::open(&path).unwrap().tokens(), loaded.tokens());
    assert_is_not_read_again(&engine, &loaded);
}

#[test]
fn a_damaged_state_is_computed_again_and_a_damaged_text_is_refused() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("lamp.state");
    hold(&open("qwen3.5"), &text_of("lamp"))
        .unwrap()
        .save(&path)
        .unwrap();
    let engine = open("qwen3.5");
    edit_file(&path, |bytes| bytes.truncate(bytes.len() - 100));
    let loaded = load(&engine, &path).unwrap();
    assert_eq!(loaded.computed_tokens(), loaded.tokens().len());
    assert_is_not_read_again(&engine, &loaded);

    edit_file(&path, |bytes| bytes[30] ^= 1);
    assert_fails_with(
        load(&engine, &path),
        "lamp.state: this saved text is damaged",
    );
    edit_file(&path, |bytes| bytes[8] = 2);
    assert_fails_with(load(&engine, &path), "version 2, and needs a later furcate");

    fs::write(&path, "my notes").unwrap();
    assert_fails_with(load(&engine, &path), "no text that furcate saved");
    assert_fails_with(loaded.save(&path), "is no saved text");
    assert_eq!(fs::read_to_string(&path).unwrap(), "my notes");
}

#[test]
fn what_cannot_be_held_is_refused() {
    let engine = open("qwen3");
    assert_fails_with(hold(&engine.without_cache(), "lamp"), "turned off");

    let mut text_last = DecideOptions::default();
    text_last.layout = Layout::TextLast;
    let decider = engine.decider(&text_last).unwrap();
    assert_fails_with(engine.hold_text(&decider, "lamp"), "another layout");

    let first = hold(&engine, &text_of("lamp")).unwrap();
    let memory_bytes = engine.model().info().state_bytes(first.tokens().len()) * 3 / 2;
    let small = engine.with_limits(|limits| limits.memory_bytes = memory_bytes);
    assert_fails_with(hold(&small, &text_of("door")), "let go of others");
}
