//! No strategy, batch size, pad token or neighbour changes a bit.

use furcate_core::random::Stream;
use furcate_engine::{
    Completion, Engine, Finish, GenerateOptions, GenerateRequest, Schedule, ScoreRequest, Strategy,
};

use crate::support::*;

/// Indices below `count`, permuted, with some left out and some repeated.
fn shuffled(random: &mut Stream, count: usize) -> Vec<usize> {
    (0..1 + random.below(2 * count))
        .map(|_| random.below(count))
        .collect()
}

pub fn varied(engine: &Engine, random: &mut Stream) -> Engine {
    engine.with_limits(|limits| {
        (limits.batch_size, limits.pass_tokens) = (1 + random.below(9), 1 + random.below(120));
        limits.pad_token = random.below(357) as u32;
    })
}

#[test]
fn scores_are_the_same_in_any_batch() {
    let mut random = Stream::new(0);
    let requests = (0..6).map(|index| {
        let (context, start) = (random.tokens(index * 9, 357), random.tokens(index % 3, 357));
        ScoreRequest::new(
            context,
            [1, 4, 9].map(|len| [start.clone(), random.tokens(len, 357)].concat()),
        )
    });
    let requests: Vec<_> = requests.collect();
    for engine in FAMILIES.map(open) {
        let alone: Vec<_> = requests
            .chunks(1)
            .flat_map(|one| engine.score(one, Strategy::Serial).results)
            .collect();
        assert!(alone.iter().all(Result::is_ok));
        for strategy in [Strategy::Padded, Strategy::Shared].repeat(4) {
            let order = shuffled(&mut random, requests.len());
            let batch: Vec<_> = order.iter().map(|&index| requests[index].clone()).collect();
            let expected: Vec<_> = order.iter().map(|&index| alone[index].clone()).collect();
            assert_eq!(
                varied(&engine, &mut random).score(&batch, strategy).results,
                expected,
                "{strategy}"
            );
        }
    }
}

/// Greedy and sampled prompts of several lengths.
pub fn generation_requests() -> Vec<GenerateRequest> {
    let requests = (0..6).map(|index| {
        let mut request =
            GenerateRequest::prompt(Stream::new(index).tokens(1 + 11 * index as usize, 357));
        request.stop.max_tokens = 14 - index as usize;
        if index % 2 == 1 {
            let sampling = &mut request.sampling;
            (sampling.temperature, sampling.seed, sampling.top_p) = (0.9, Some(index), 0.95);
            (sampling.repetition_penalty, sampling.frequency_penalty) = (1.2, 0.1);
        }
        request
    });
    requests.collect()
}

/// The results, without the counters that the exactness contract leaves out.
pub fn generate(
    engine: &Engine,
    requests: &[GenerateRequest],
    options: &GenerateOptions,
) -> Vec<Completion> {
    let mut results: Vec<_> = engine
        .generate(requests, options)
        .into_iter()
        .map(Result::unwrap)
        .collect();
    results
        .iter_mut()
        .for_each(|completion| (completion.cached_tokens, completion.speculation) = (0, None));
    results
}

pub fn scheduled(schedule: Schedule) -> GenerateOptions {
    let mut options = GenerateOptions::default();
    options.schedule = schedule;
    options
}

#[test]
fn generation_is_the_same_in_any_batch() {
    let (mut random, requests) = (Stream::new(0), generation_requests());
    for engine in FAMILIES.map(open) {
        let alone = generate(
            &engine.without_cache(),
            &requests,
            &scheduled(Schedule::Serial),
        );
        for schedule in [Schedule::Padded, Schedule::Continuous].repeat(3) {
            let order = shuffled(&mut random, requests.len());
            let batch: Vec<_> = order.iter().map(|&index| requests[index].clone()).collect();
            let expected: Vec<_> = order.iter().map(|&index| alone[index].clone()).collect();
            assert_eq!(
                generate(&varied(&engine, &mut random), &batch, &scheduled(schedule)),
                expected,
                "{schedule}"
            );
        }
    }
}

#[test]
fn generated_log_probabilities_are_the_models_own() {
    let (engine, prompt) = (open("qwen3.5"), vec![5, 6, 7]);
    let mut requests = vec![generation_requests().remove(1); 2];
    requests
        .iter_mut()
        .for_each(|request| request.start = GenerateRequest::prompt(prompt.clone()).start);
    requests[1].sampling.seed = Some(2);
    let outputs = generate(&engine, &requests, &GenerateOptions::default());
    assert_ne!(outputs[0].tokens, outputs[1].tokens);
    for output in outputs {
        assert_eq!(
            output.log_probs,
            following(&engine, &[prompt.clone(), output.tokens].concat())[2..]
        );
    }
}

#[test]
fn every_ending_is_counted_and_left_out_of_the_text() {
    let engine = open("qwen3");
    let run = |change: &dyn Fn(&mut GenerateRequest)| {
        let mut request = GenerateRequest::prompt("The lamp").with_seed(0);
        (request.stop.max_tokens, request.sampling.temperature) = (30, 1.0);
        change(&mut request);
        let mut ticket = engine.submit(request).unwrap();
        let (mut text, mut tokens) = (String::new(), Vec::new());
        while let Some(piece) = ticket.wait_for_piece() {
            text += &piece.text;
            tokens.extend(piece.tokens);
        }
        let done = ticket.wait().unwrap();
        assert_eq!(
            (&text, &tokens, tokens.len()),
            (&done.text, &done.tokens, done.completion_tokens)
        );
        done
    };
    let decode = |tokens: &[u32]| engine.checkpoint().tokenizer().decode(tokens).unwrap();
    let whole = run(&|request| request.stop.ignore_end_tokens = true);
    assert_eq!(
        (whole.finish, whole.tokens.len(), &whole.text),
        (Finish::Length, 30, &decode(&whole.tokens))
    );

    let is_new_word = |&at: &usize| {
        let word = decode(&whole.tokens[at..=at]);
        word.len() > 1 && word.is_ascii() && !decode(&whole.tokens[..at]).contains(&word[1..])
    };
    let at = (3..30).find(is_new_word).unwrap();
    let (before, word) = (decode(&whole.tokens[..at]), decode(&whole.tokens[at..=at]));
    let by_token = run(&|request| request.stop.end_tokens.push(whole.tokens[at]));
    assert_eq!(
        (by_token.finish, &by_token.tokens[..], &by_token.text),
        (Finish::Stop, &whole.tokens[..=at], &before)
    );
    let by_string = run(&|request| request.stop.strings.push(word[1..].to_owned()));
    assert_eq!(
        (by_string.finish, by_string.tokens, by_string.text),
        (Finish::Stop, by_token.tokens, before + &word[..1])
    );

    let at_the_end = run(&|request| request.start = GenerateRequest::prompt(vec![9; 2046]).start);
    assert_eq!(
        (at_the_end.finish, at_the_end.tokens.len()),
        (Finish::Length, 3)
    );
}
