//! What a completion holds, and the ways in which it ends.

use furcate_core::Token;
use furcate_engine::{Completion, Engine, Finish, GenerateOptions, GenerateRequest};

use crate::support::*;

/// The context length of the `qwen3` fixture.
const CONTEXT_LENGTH: usize = 2048;

#[test]
fn generated_log_probabilities_are_the_models_own() {
    let engine = open("qwen3.5");
    let prompt = vec![5, 6, 7];
    // Its temperature and its penalties must not show in the log-probabilities.
    let mut sampled = random_requests().remove(1);
    sampled.start = GenerateRequest::prompt(prompt.clone()).start;
    let requests = [1, 2].map(|seed| sampled.clone().with_seed(seed));

    let completions = generate(&engine, &requests, &GenerateOptions::default());
    assert_ne!(completions[0].tokens, completions[1].tokens);
    for completion in completions {
        let scored = token_log_probs(&engine, &[prompt.clone(), completion.tokens].concat());
        assert_eq!(completion.log_probs, scored[prompt.len() - 1..]);
    }
}

/// Runs a request, and checks that its streamed pieces add up to its completion.
fn stream(engine: &Engine, request: GenerateRequest) -> Completion {
    let mut ticket = engine.submit(request).unwrap();
    let mut text = String::new();
    let mut tokens = Vec::new();
    while let Some(piece) = ticket.wait_for_piece() {
        text += &piece.text;
        tokens.extend(piece.tokens);
    }
    let completion = ticket.wait().unwrap();
    assert_eq!(text, completion.text);
    assert_eq!(tokens, completion.tokens);
    assert_eq!(tokens.len(), completion.completion_tokens);
    completion
}

#[test]
fn every_ending_is_counted_and_left_out_of_the_text() {
    const MAX_TOKENS: usize = 30;
    let engine = open("qwen3");
    let decode = |tokens: &[Token]| engine.checkpoint().tokenizer().decode(tokens).unwrap();
    let run = |change: &dyn Fn(&mut GenerateRequest)| {
        let mut request = GenerateRequest::prompt("The lamp")
            .with_max_tokens(MAX_TOKENS)
            .with_temperature(1.0)
            .with_seed(0);
        change(&mut request);
        stream(&engine, request)
    };

    let whole = run(&|request| request.stop.ignore_end_tokens = true);
    assert_eq!(whole.finish, Finish::Length);
    assert_eq!(whole.tokens.len(), MAX_TOKENS);
    assert_eq!(whole.text, decode(&whole.tokens));

    // The next two runs stop at the first token whose text has not occurred before it.
    let word_at = |index: usize| decode(&whole.tokens[index..=index]);
    let text_before = |index: usize| decode(&whole.tokens[..index]);
    let is_new_word = |&index: &usize| {
        let word = word_at(index);
        word.len() > 1 && word.is_ascii() && !text_before(index).contains(&word[1..])
    };
    let last = (3..MAX_TOKENS).find(is_new_word).unwrap();

    let by_token = run(&|request| request.stop.end_tokens.push(whole.tokens[last]));
    assert_eq!(by_token.finish, Finish::Stop);
    assert_eq!(by_token.tokens, whole.tokens[..=last]);
    assert_eq!(by_token.text, text_before(last));

    // This stop string starts inside a token.
    let word = word_at(last);
    let by_string = run(&|request| request.stop.strings.push(word[1..].to_owned()));
    assert_eq!(by_string.finish, Finish::Stop);
    assert_eq!(by_string.tokens, by_token.tokens);
    assert_eq!(by_string.text, text_before(last) + &word[..1]);

    // The last token needs no place in the context, because the model never reads it.
    let long_prompt = GenerateRequest::prompt(vec![9; CONTEXT_LENGTH - 2]).start;
    let by_context = run(&|request| request.start = long_prompt.clone());
    assert_eq!(by_context.finish, Finish::Length);
    assert_eq!(by_context.tokens.len(), 3);
}
