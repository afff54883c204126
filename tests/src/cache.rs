//! The prefix cache. Every result must equal a cold run's, bit for bit.

use std::sync::Arc;

use furcate_core::random::Stream;
use furcate_core::{Cursor, Forest, Input, Job, Model, Token, Trie, TrieJob};
use furcate_engine::{
    Chat, Engine, GenerateOptions, GenerateRequest, Layout, Message, Readout, Request, Strategy,
};
use furcate_state_cache::StateCache;

use crate::decide::{TEXT, decide_with, questions};
use crate::support::*;

/// A text whose end is marked as worth caching, and branches to score below it.
fn trie(text: &[Token], branches: &[Vec<Token>]) -> Trie {
    let mut trie = Trie::new();
    let end = trie.extend(Cursor::START, text);
    trie.mark(end);
    for branch in branches {
        let first = trie.extend(end, &branch[..1]);
        trie.score(first, &branch[1..]);
    }
    trie
}

/// A text and one branch, which costs one more token.
fn trie_with_one_branch(text: &[Token]) -> Trie {
    trie(text, &[vec![1, 2]])
}

/// Evaluates `trie` with the cache, checks the result against a cold run, and returns how many
/// tokens were computed.
#[track_caller]
fn computed_tokens(engine: &Engine, trie: Trie) -> usize {
    let cold = engine.evaluate(trie.clone(), Strategy::Serial).unwrap();
    let warm = engine.evaluate(trie, Strategy::Shared).unwrap();
    assert_eq!(warm.values, cold.values, "{}", engine.model().info().name);
    warm.usage.tokens
}

fn tokens(seed: u64, count: usize) -> Vec<Token> {
    Stream::new(seed).tokens(count, 300)
}

#[test]
fn ragged_suffixes_follow_a_cached_prefix_of_any_length() {
    for engine in FAMILIES.map(open) {
        // The shortest prefixes end inside the convolution's window.
        for length in [1, 2, 3, 4, 7, 32, 45] {
            engine.clear_cache();
            let text = tokens(0, length);
            computed_tokens(&engine, trie_with_one_branch(&text));
            let ragged = [tokens(1, 2), tokens(2, 3), tokens(3, 40)];
            // A branch's last token is scored, and never computed.
            assert_eq!(computed_tokens(&engine, trie(&text, &ragged)), 1 + 2 + 39);
        }
    }
}

#[test]
fn a_b_a_and_a_repeat_equal_a_cold_a_under_any_budget() {
    // A hit computes only the branches, and a miss also the text.
    const HIT: usize = 12;
    const MISS: usize = 50 + HIT;
    let [a, b] = [0, 1].map(|seed| trie(&tokens(seed, 50), &[tokens(2, 5), tokens(3, 9)]));
    let run = |engine: &Engine| [&a, &b, &a, &a].map(|trie| computed_tokens(engine, trie.clone()));
    for name in FAMILIES {
        let with_budget = |bytes| open_with(name, |options| options.cache_bytes = Some(bytes));

        let roomy = open(name);
        assert_eq!(run(&roomy), [MISS, MISS, HIT, HIT], "{name}");
        let stats = roomy.cache_stats();
        assert_eq!(stats.hits, 2);
        assert_eq!(stats.reused_tokens, 100);
        assert_eq!(stats.states, 2);
        assert_eq!(stats.evictions, 0);

        let room_for_one = with_budget(stats.bytes - 1);
        assert_eq!(run(&room_for_one), [MISS, MISS, MISS, HIT], "{name}");
        assert_eq!(room_for_one.cache_stats().evictions, 2);
        assert_eq!(room_for_one.cache_stats().bytes, stats.bytes / 2);

        let room_for_none = with_budget(100);
        assert_eq!(run(&room_for_none), [MISS; 4], "{name}");
    }
}

#[test]
fn a_state_is_kept_where_two_requests_fork() {
    let computed = |name: &str| {
        let engine = open(name);
        [1, 2, 3].map(|seed| {
            let text = [tokens(0, 70), tokens(seed, 10)].concat();
            computed_tokens(&engine, trie_with_one_branch(&text))
        })
    };
    assert_eq!(computed("qwen3"), [81, 11, 11]);
    // A recurrent state cannot be cut back, so the fork serves only from the third request on.
    assert_eq!(computed("qwen3.5"), [81, 81, 11]);
}

#[test]
fn states_that_share_a_text_count_its_memory_once() {
    let engine = open("qwen3");
    let [with_one, with_both] = [1, 2].map(|seed| {
        let text = [tokens(0, 640), tokens(seed, 5)].concat();
        computed_tokens(&engine, trie_with_one_branch(&text));
        engine.cache_stats().bytes
    });
    assert!(with_both < with_one * 11 / 10, "{with_both} and {with_one}");
}

#[test]
fn a_second_request_about_a_text_computes_only_its_questions() {
    let ask = |engine: &Engine, text: &str, question: usize| {
        let request = Request::new(text, [questions().remove(question)]);
        decide_with(
            engine,
            Readout::Label,
            Layout::default(),
            &request,
            Strategy::Shared,
        )
    };
    for engine in ["qwen3", "qwen3.5"].map(open) {
        let [after_short_text, after_long_text] = [1, 9].map(|repeats| {
            let text = TEXT.repeat(repeats);
            ask(&engine, &text, 0);
            let warm = ask(&engine, &text, 1);
            let cold = ask(&engine.without_cache(), &text, 1);
            assert_eq!(warm.answers, cold.answers);
            warm.computed_tokens
        });
        assert_eq!(after_short_text, after_long_text);
    }
}

#[test]
fn a_chats_next_turn_computes_only_what_changed() {
    let reply = |engine: &Engine, messages: &[Message]| {
        let request = GenerateRequest::chat(Chat::new(messages.to_vec()));
        complete(engine, request.with_max_tokens(4)).unwrap()
    };
    let messages = [
        Message::new("system", TEXT),
        Message::new("user", TEXT),
        Message::new("assistant", "No."),
        Message::new("user", "Why?"),
    ];
    for engine in ["qwen3", "qwen3.5"].map(open) {
        let first = reply(&engine, &messages[..2]);
        // The template drops the opening of the last reply, so the tokens do not simply go on.
        let opening = Input::from("\n<|im_start|>assistant\n<think>\n");
        let opening = opening.encode(engine.checkpoint().tokenizer()).unwrap();
        let unchanged_tokens = first.prompt_tokens - opening.len();

        let warm = reply(&engine, &messages);
        let cold = reply(&engine.without_cache(), &messages);
        assert!(warm.cached_tokens >= unchanged_tokens);
        assert_eq!(cold.cached_tokens, 0);
        assert_eq!(without_counters(warm), without_counters(cold));
    }
}

#[test]
fn a_cancelled_request_is_taken_up_where_it_stopped() {
    const PASS_TOKENS: usize = 30;
    let engine = with_pass_tokens(&open("qwen3.5"), PASS_TOKENS);
    let request = GenerateRequest::prompt(tokens(0, 100)).with_max_tokens(3);
    let mut stepper = engine.stepper(&GenerateOptions::default());
    let mut ticket = stepper.submit(request.clone()).unwrap();
    stepper.step();
    stepper.step();
    assert!(ticket.try_piece().is_none());
    assert!(!ticket.is_done());

    drop(ticket);
    stepper.step();
    assert!(stepper.is_idle());

    let retried = stepper.run_all([request.clone()]).remove(0).unwrap();
    let cold = complete(&engine.without_cache(), request).unwrap();
    assert_eq!(retried.cached_tokens, 2 * PASS_TOKENS);
    assert_eq!(retried.log_probs, cold.log_probs);
}

#[test]
fn a_cancelled_trie_job_is_taken_up_where_it_stopped() {
    const PASS_TOKENS: usize = 30;
    let engine = open("qwen3.5");
    let model = engine.model();
    let cache = Arc::new(StateCache::new(usize::MAX));
    let new_job = || {
        let job = TrieJob::new(model, trie_with_one_branch(&tokens(0, 100))).unwrap();
        job.with_store(cache.clone())
    };
    let mut cancelled = new_job();
    let mut retried = new_job();

    let mut forest = Forest::new();
    cancelled.plan(&mut forest, PASS_TOKENS);
    cancelled
        .absorb(&mut model.forward(forest).unwrap())
        .unwrap();
    cancelled.cancel();

    let usage = furcate_core::run(model, &mut retried, PASS_TOKENS).unwrap();
    assert_eq!(usage.tokens, 101 - PASS_TOKENS);
}
