//! Requests to generate, and ways to run them whose results can be compared bit for bit.

use furcate_core::Result;
use furcate_core::random::Stream;
use furcate_engine::{
    Completion, Engine, GenerateOptions, GenerateRequest, Speculate, Speculation,
};

use super::engines::SHARED_VOCAB_SIZE;
use super::passes::unwrap_all;

/// Greedy and sampled requests, with random prompts of several lengths.
pub fn random_requests() -> Vec<GenerateRequest> {
    let mut requests = Vec::new();
    for index in 0..6 {
        let seed = index as u64;
        let prompt = Stream::new(seed).tokens(1 + 11 * index, SHARED_VOCAB_SIZE);
        let mut request = GenerateRequest::prompt(prompt).with_max_tokens(14 - index);
        if index % 2 == 1 {
            request = request
                .with_temperature(0.9)
                .with_top_p(0.95)
                .with_seed(seed);
            request.sampling.repetition_penalty = 1.2;
            request.sampling.frequency_penalty = 0.1;
        }
        requests.push(request);
    }
    requests
}

/// Greedy and sampled sentences of the grammar that the trained fixture knows.
pub fn sentences() -> Vec<GenerateRequest> {
    let request = |start: &str, temperature: f32, seed: u64| {
        GenerateRequest::prompt(start)
            .with_max_tokens(30 + seed as usize)
            .with_temperature(temperature)
            .with_seed(seed)
    };
    vec![
        request("The", 0.0, 0),
        request("That lamp is right at noon. One", 1.0, 1),
        request("One reply", 0.0, 2),
        request("The text arrived today. That", 1.0, 3).with_stop("is the"),
    ]
}

/// The same model, with a random batch size, token budget and pad token.
pub fn with_random_limits(engine: &Engine, random: &mut Stream) -> Engine {
    engine.with_limits(|limits| {
        limits.batch_size = 1 + random.below(9);
        limits.pass_tokens = 1 + random.below(120);
        limits.pad_token = random.below(SHARED_VOCAB_SIZE) as u32;
    })
}

pub fn speculating(policy: Speculate, depth: usize) -> GenerateOptions {
    let mut options = GenerateOptions::default();
    options.speculation.policy = policy;
    options.speculation.depth = Some(depth);
    options
}

/// Removes the counters that the exactness contract leaves out.
pub fn without_counters(mut completion: Completion) -> Completion {
    completion.cached_tokens = 0;
    completion.speculation = None;
    completion
}

/// The completions, [without their counters](without_counters).
pub fn generate(
    engine: &Engine,
    requests: &[GenerateRequest],
    options: &GenerateOptions,
) -> Vec<Completion> {
    let completions = unwrap_all(engine.generate(requests, options));
    completions.into_iter().map(without_counters).collect()
}

/// As [`generate`], with no prefix cache and no speculation. Every speed-up must give these bits.
pub fn generate_plainly(engine: &Engine, requests: &[GenerateRequest]) -> Vec<Completion> {
    let options = speculating(Speculate::Off, 0);
    generate(&engine.without_cache(), requests, &options)
}

/// Runs one request with the default options.
pub fn complete(engine: &Engine, request: GenerateRequest) -> Result<Completion> {
    engine.submit(request)?.wait()
}

/// Runs the requests, and returns each one's counts of drafted and accepted tokens.
pub fn speculation_counters(
    engine: &Engine,
    requests: &[GenerateRequest],
    options: &GenerateOptions,
) -> Vec<Speculation> {
    let completions = unwrap_all(engine.generate(requests, options)).into_iter();
    completions
        .map(|completion| completion.speculation.unwrap())
        .collect()
}

pub fn total_accepted(counters: &[Speculation]) -> usize {
    counters.iter().map(|counts| counts.accepted).sum()
}
