//! States kept between requests. Every result must equal a cold run's, bit for bit.

use furcate_core::random::Stream;
use furcate_core::{Cursor, Forest, Job, Model, Token, Trie, TrieJob};
use furcate_engine::{
    Chat, Engine, GenerateOptions, GenerateRequest, Layout, Message, Readout, Request, Strategy,
};
use furcate_state_cache::StateCache;

use crate::decide::{TEXT, decide, questions};
use crate::support::*;

/// A text that is marked as worth keeping, and branches below it.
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

/// Returns how many tokens were computed.
#[track_caller]
fn assert_equals_cold(engine: &Engine, trie: Trie) -> usize {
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
        // The shortest end inside the convolution's window.
        for length in [1, 2, 3, 4, 7, 32, 45] {
            engine.clear_cache();
            let text = tokens(0, length);
            assert_equals_cold(&engine, trie(&text, &[vec![1, 2]]));
            let ragged = [tokens(1, 2), tokens(2, 3), tokens(3, 40)];
            assert_eq!(
                assert_equals_cold(&engine, trie(&text, &ragged)),
                1 + 2 + 39
            );
        }
    }
}

#[test]
fn a_b_a_and_a_repeat_equal_a_cold_a_under_any_budget() {
    let [a, b] = [0, 1].map(|seed| trie(&tokens(seed, 50), &[tokens(2, 5), tokens(3, 9)]));
    for name in FAMILIES {
        let roomy = open(name);
        let computed =
            |engine: &Engine| [&a, &b, &a, &a].map(|trie| assert_equals_cold(engine, trie.clone()));
        assert_eq!(computed(&roomy), [62, 62, 12, 12], "{name}");
        let both = roomy.cache_stats();
        assert_eq!(
            (both.hits, both.reused_tokens, both.states, both.evictions),
            (2, 100, 2, 0)
        );

        let tight = open_with(name, |options| options.cache_bytes = Some(both.bytes - 1));
        assert_eq!(computed(&tight), [62, 62, 62, 12], "{name}");
        assert_eq!(
            (tight.cache_stats().evictions, tight.cache_stats().bytes),
            (2, both.bytes / 2)
        );
        assert_eq!(
            computed(&open_with(name, |options| options.cache_bytes = Some(100))),
            [62; 4]
        );
    }
}

#[test]
fn a_state_is_kept_where_two_requests_fork() {
    let texts = [1, 2, 3].map(|seed| [tokens(0, 70), tokens(seed, 10)].concat());
    let computed = |name| {
        let engine = open(name);
        texts
            .each_ref()
            .map(|text| assert_equals_cold(&engine, trie(text, &[vec![1, 2]])))
    };
    // A recurrent state cannot be cut back, so the fork serves only from the third request on.
    assert_eq!(
        ["qwen3", "qwen3.5"].map(computed),
        [[81, 11, 11], [81, 81, 11]]
    );
}

#[test]
fn states_that_share_a_text_count_its_memory_once() {
    let engine = open("qwen3");
    let bytes = [1, 2].map(|seed| {
        assert_equals_cold(
            &engine,
            trie(&[tokens(0, 640), tokens(seed, 5)].concat(), &[vec![1, 2]]),
        );
        engine.cache_stats().bytes
    });
    assert!(bytes[1] < bytes[0] * 11 / 10, "{bytes:?}");
}

#[test]
fn a_second_request_about_a_text_computes_only_its_questions() {
    for engine in ["qwen3", "qwen3.5"].map(open) {
        let ask = |engine: &Engine, text: &str, index: usize| {
            let request = Request::new(text, [questions()[index].clone()]);
            decide(
                engine,
                Readout::Label,
                Layout::default(),
                &request,
                Strategy::Shared,
            )
        };
        let computed = [1, 9].map(|repeats| {
            let text = TEXT.repeat(repeats);
            ask(&engine, &text, 0);
            let second = ask(&engine, &text, 1);
            assert_eq!(
                second.answers,
                ask(&engine.without_cache(), &text, 1).answers
            );
            second.computed_tokens
        });
        assert_eq!(computed[0], computed[1]);
    }
}

#[test]
fn a_chats_next_turn_computes_only_what_changed() {
    for engine in ["qwen3", "qwen3.5"].map(open) {
        let reply = |engine: &Engine, messages: &[Message]| {
            let mut request = GenerateRequest::chat(Chat::new(messages.to_vec()));
            request.stop.max_tokens = 4;
            engine
                .generate(&[request], &GenerateOptions::default())
                .remove(0)
                .unwrap()
        };
        let turns = [
            ("system", TEXT),
            ("user", TEXT),
            ("assistant", "No."),
            ("user", "Why?"),
        ];
        let turns = turns.map(|(role, text)| Message::new(role, text));
        let first = reply(&engine, &turns[..2]);
        // The template drops the opening of the last reply, so the tokens do not simply go on.
        let opening = furcate_core::Input::from("\n<|im_start|>assistant\n<think>\n");
        let unchanged = first.prompt_tokens
            - opening
                .encode(engine.checkpoint().tokenizer())
                .unwrap()
                .len();
        let (mut warm, mut cold) = (
            reply(&engine, &turns),
            reply(&engine.without_cache(), &turns),
        );
        assert!(std::mem::take(&mut warm.cached_tokens) >= unchanged);
        (warm.speculation, cold.speculation) = (None, None);
        assert_eq!(warm, cold);
    }
}

#[test]
fn a_cancelled_request_is_taken_up_where_it_stopped() {
    let engine = open("qwen3.5").with_limits(|limits| limits.pass_tokens = 30);
    let mut request = GenerateRequest::prompt(tokens(0, 100));
    request.stop.max_tokens = 3;
    let mut stepper = engine.stepper(&GenerateOptions::default());
    let mut ticket = stepper.submit(request.clone()).unwrap();
    stepper.step();
    stepper.step();
    assert!(ticket.try_piece().is_none() && !ticket.is_done());
    drop(ticket);
    stepper.step();
    assert!(stepper.is_idle());
    let retried = stepper.run_all([request.clone()]).remove(0).unwrap();
    let cold = engine
        .without_cache()
        .generate(&[request], &GenerateOptions::default())
        .remove(0)
        .unwrap();
    assert_eq!(
        (retried.cached_tokens, retried.log_probs),
        (60, cold.log_probs)
    );

    let (model, store) = (
        engine.model(),
        std::sync::Arc::new(StateCache::new(usize::MAX)),
    );
    let job = || {
        TrieJob::new(model, trie(&tokens(0, 100), &[vec![1, 2]]))
            .unwrap()
            .with_store(store.clone())
    };
    let (mut first, mut second, mut forest) = (job(), job(), Forest::new());
    first.plan(&mut forest, 30);
    first.absorb(&mut model.forward(forest).unwrap()).unwrap();
    first.cancel();
    assert_eq!(
        furcate_core::run(model, &mut second, 30).unwrap().tokens,
        101 - 30
    );
}
