//! Measures the mean KL divergence of quantized models from their 16-bit source with an f32 KV
//! cache. It takes the same positions as `llama-perplexity --kl-divergence -c 512`.
//!
//! The arguments are the source, a text's file, and the quantized models. In place of a model,
//! `quantize=q8` or `kv=q8` means the source with that setting.

use std::ops::Range;

use furcate_core::{Forest, Model, Prompt, Read, Result, Token};
use furcate_engine::{Engine, EngineOptions, KeyValueType};

const CHUNK_TOKENS: usize = 512;

/// The first half of a chunk is only context, and its last token has nothing to predict.
const MEASURED_ROWS: Range<usize> = CHUNK_TOKENS / 2..CHUNK_TOKENS - 1;

/// The log-probabilities of the whole vocabulary at each measured row, one row after another.
fn log_probs(engine: &Engine, chunk: &[Token]) -> Result<Vec<f32>> {
    let model = engine.model();
    let mut forest = Forest::new();
    let root = forest.root(model.empty_state());
    let node = forest.extend(root, chunk);
    let vocabulary = Read::LogProbs((0..model.info().vocab_size as Token).collect());
    let reads = Vec::from_iter(MEASURED_ROWS.map(|row| forest.read(node, row, vocabulary.clone())));

    let output = model.forward(forest)?;
    let mut values = Vec::new();
    for read in reads {
        values.extend(&output.reading(read).values);
    }
    Ok(values)
}

/// The KL divergence of `found` from `expected`, summed over their rows.
fn divergence(expected: &[f32], found: &[f32]) -> f64 {
    let term = |(log_p, log_q): (&f32, &f32)| f64::from(log_p.exp() * (log_p - log_q));
    expected.iter().zip(found).map(term).sum()
}

fn open_variant(source: &str, variant: &str) -> Result<Engine> {
    let mut options = EngineOptions::default();
    match variant.split_once('=') {
        Some(("quantize", format)) => options.load.quantize = Some(format.parse()?),
        Some(("kv", kv_type)) => options.load.key_values = kv_type.parse()?,
        _ => return Engine::open(variant, &options),
    }
    Engine::open(source, &options)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [source, text_path, variants @ ..] = &arguments[..] else {
        return Err("name a model, a text and quantized models".into());
    };
    let mut options = EngineOptions::default();
    options.load.key_values = KeyValueType::F32;
    let reference = Engine::open(source, &options)?;

    let text = Prompt::markup(&std::fs::read_to_string(text_path)?);
    let tokens = reference.checkpoint().tokenizer().encode(&text)?;
    let (chunks, _remainder) = tokens.as_chunks::<CHUNK_TOKENS>();
    let mut expected = Vec::new();
    for chunk in chunks {
        expected.push(log_probs(&reference, chunk)?);
    }

    for variant in variants {
        let engine = open_variant(source, variant)?;
        let mut total = 0.0;
        for (chunk, expected) in chunks.iter().zip(&expected) {
            total += divergence(expected, &log_probs(&engine, chunk)?);
        }
        let rows = chunks.len() * MEASURED_ROWS.len();
        println!("{variant}: {:.6}", total / rows as f64);
    }
    Ok(())
}
