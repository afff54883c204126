//! Measures the time that a grammar adds to a token: finding its mask, and sampling under it.
//!
//! The argument is a `tokenizer.json`.

use std::hint::black_box;
use std::time::{Duration, Instant};

use furcate_core::toy::{ToyModel, ToyState};
use furcate_core::{Decoding, Guide, Prompt, Sampling, StopRules, Tokenizer};
use furcate_structured::{Constraint, Guides, Structure};
use serde_json::json;

/// An output that the schema allows.
const OUTPUT: &str = concat!(
    r#"{"name": "Maria Keller", "born": "1988-02-29", "age": 38, "#,
    r#""tags": ["lamps", "repeat buyer"], "#,
    r#""note": "She wants the parcel left with a neighbour, because she works until late."}"#,
);

fn schema() -> Structure {
    let properties = json!({
        "name": {"type": "string"},
        "born": {"type": "string", "format": "date"},
        "age": {"type": "integer", "minimum": 0},
        "tags": {"type": "array", "items": {"type": "string", "maxLength": 20}},
        "note": {"type": "string"},
    });
    let schema = json!({"type": "object", "properties": properties});
    let mut structure = Structure::default();
    structure.constraint = Some(Constraint::JsonSchema(schema));
    structure
}

/// The mean time that `decoding` takes to pick its first token from `logits`.
fn time_pick(decoding: &Decoding<ToyState>, logits: &[f32]) -> Duration {
    const RUNS: u32 = 100;
    let draw = decoding.draw(&[]);
    let start = Instant::now();
    for _ in 0..RUNS {
        black_box(draw.pick(logits));
    }
    start.elapsed() / RUNS
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path = std::env::args().nth(1).ok_or("name a tokenizer.json")?;
    let tokenizer = Tokenizer::from_json(&std::fs::read_to_string(path)?)?;
    let vocab_size = tokenizer.vocab_size();
    let end_tokens = Vec::from_iter(tokenizer.token_id("<|im_end|>"));
    let guides = Guides::new(tokenizer.clone(), vocab_size, end_tokens);
    let schema = schema();
    let tokens = tokenizer.encode(&Prompt::markup(OUTPUT))?;

    for request in ["first", "second"] {
        let start = Instant::now();
        let mut guide = guides.for_prompt(&schema)?;
        let to_start = start.elapsed();

        let start = Instant::now();
        for &token in &tokens {
            guide.push(token)?;
        }
        let per_mask = start.elapsed() / tokens.len() as u32;
        println!(
            "The {request} request takes {to_start:.1?} to start, and {per_mask:.1?} for a mask."
        );
    }

    let context_length = 99;
    let model = ToyModel::new(vocab_size, context_length);
    let new_decoding = || {
        let prompt = vec![1];
        Decoding::new(
            &model,
            tokenizer.clone(),
            prompt,
            Sampling::default(),
            StopRules::default(),
        )
    };
    let guided = new_decoding()?.with_guide(guides.for_prompt(&schema)?);
    let logits = Vec::from_iter((0..vocab_size).map(|token| (token % 97) as f32));
    let free = time_pick(&new_decoding()?, &logits);
    let masked = time_pick(&guided, &logits);
    println!("On one thread, a pick takes {masked:.1?} under a mask, and {free:.1?} without.");
    Ok(())
}
