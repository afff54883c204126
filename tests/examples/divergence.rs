//! The mean KL divergence of quantized models from their 16-bit source with an f32 KV cache, over
//! the rows that `llama-perplexity --kl-divergence -c 512` takes. The arguments are the source, a
//! text's file, and the quantized models. `quantize=q8` or `kv=q8` is the source with that setting.

use furcate_core::{Forest, Model, Prompt, Read, Result, Token};
use furcate_engine::{Engine, EngineOptions, KeyValueType};

const CHUNK: usize = 512;

fn log_probs(engine: &Engine, chunk: &[Token]) -> Result<Vec<f32>> {
    let (model, mut forest) = (engine.model(), Forest::new());
    let root = forest.root(model.empty_state());
    let node = forest.extend(root, chunk);
    let all = Read::LogProbs((0..model.info().vocab_size as Token).collect());
    let reads =
        Vec::from_iter((CHUNK / 2..CHUNK - 1).map(|row| forest.read(node, row, all.clone())));
    let output = model.forward(forest)?;
    Ok(reads
        .into_iter()
        .flat_map(|id| output.reading(id).values.clone())
        .collect())
}

fn open_variant(source: &str, name: &str) -> Result<Engine> {
    let mut options = EngineOptions::default();
    match name.split_once('=') {
        Some(("quantize", form)) => options.load.quantize = Some(form.parse()?),
        Some(("kv", kind)) => options.load.key_values = kind.parse()?,
        _ => return Engine::open(name, &options),
    }
    Engine::open(source, &options)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [source, text, quantized @ ..] = &arguments[..] else {
        return Err("name a model, a text and quantized models".into());
    };
    let source_name = source;
    let mut options = EngineOptions::default();
    options.load.key_values = KeyValueType::F32;
    let source = Engine::open(source_name, &options)?;
    let tokens = source
        .checkpoint()
        .tokenizer()
        .encode(&Prompt::markup(&std::fs::read_to_string(text)?))?;
    let expected = tokens
        .chunks_exact(CHUNK)
        .map(|chunk| log_probs(&source, chunk))
        .collect::<Result<Vec<_>>>()?;
    for name in quantized {
        let engine = open_variant(source_name, name)?;
        let mut sum = 0.0;
        for (chunk, expected) in tokens.chunks_exact(CHUNK).zip(&expected) {
            sum += expected
                .iter()
                .zip(log_probs(&engine, chunk)?)
                .map(|(p, q)| f64::from(p.exp() * (p - q)))
                .sum::<f64>();
        }
        println!(
            "{name}: {:.6}",
            sum / (expected.len() * (CHUNK / 2 - 1)) as f64
        );
    }
    Ok(())
}
