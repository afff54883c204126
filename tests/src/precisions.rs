//! The exactness contract for each precision and weight form, on any number of threads.

use furcate_core::random::Stream;
use furcate_core::{Token, conformance};
use furcate_engine::{Engine, EngineOptions, KeyValueType, Precision, Quantize};

use crate::quantized::FILES;
use crate::support::*;

/// Every precision must keep its bits, and they must be `distinct` different ones.
fn assert_exact(model: &str, change: impl Fn(&mut EngineOptions), distinct: usize) {
    let tokens = Stream::new(0).tokens(40, 256);
    let mut results = [Precision::F32, Precision::F32Int8, Precision::Int16Int8]
        .map(|precision| {
            let results = [1, 2, 3, 64].map(|threads| {
                let options = options(|options| {
                    (options.load.precision, options.load.threads) = (precision, Some(threads));
                    change(options);
                });
                let engine = Engine::open(model, &options).unwrap();
                conformance::check(engine.model(), threads as u64).unwrap_or_else(|error| {
                    panic!("{model}, {precision}, {threads} threads: {error}")
                });
                // The last token has a pass to itself, as in decoding.
                following(&engine.with_limits(|limits| limits.pass_tokens = 19), &tokens)
            });
            assert!(results.iter().all(|found| *found == results[0]), "{model}, {precision}");
            results
        })
        .to_vec();
    results.dedup();
    assert_eq!(results.len(), distinct, "{model}");
}

#[test]
fn float_weights_conform_on_any_threads() {
    for name in ["qwen2", "qwen3.5-moe"] {
        assert_exact(fixture(name).to_str().unwrap(), |_| {}, 2);
    }
    let half = |options: &mut EngineOptions| options.load.key_values = KeyValueType::F16;
    assert_exact(fixture("gguf/BF16.gguf").to_str().unwrap(), half, 2);
}

#[test]
fn quantized_files_conform_on_any_threads() {
    for name in FILES {
        assert_exact(fixture(name).to_str().unwrap(), |_| {}, 2);
    }
}

#[test]
fn weights_quantized_while_loading_conform_on_any_threads() {
    for form in [Quantize::Q8, Quantize::Q4] {
        // Routers and gates stay 16-bit, so all three precisions differ.
        assert_exact("random:tiny-qwen3.5-moe", |options| options.load.quantize = Some(form), 3);
    }
}

#[test]
fn int16_stays_near_the_reference_of_every_family() {
    for name in FAMILIES {
        let engine = open_with(name, |options| options.load.precision = Precision::Int16Int8);
        let expected = read_json(fixture(name).join("expected.json"));
        let tokens: Vec<Token> = list(&expected["tokens"]);
        let error = mean_gap(&following(&engine, &tokens), &list(&expected["next"]));
        assert!(error <= 1.5e-3, "{name}: {error}");
    }
}
