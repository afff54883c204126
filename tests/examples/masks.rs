//! The time that a grammar adds to a token: finding its mask, and picking under it. The argument is
//! a `tokenizer.json`.

use std::time::Instant;

use furcate_core::{Decoding, Guide, Prompt, Sampling, StopRules, Tokenizer, toy::ToyModel};
use furcate_structured::{Constraint, Guides, Structure};
use serde_json::json;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path = std::env::args().nth(1).ok_or("name a tokenizer.json")?;
    let tokenizer = Tokenizer::from_json(&std::fs::read_to_string(path)?)?;
    let (size, ends) = (
        tokenizer.vocab_size(),
        Vec::from_iter(tokenizer.token_id("<|im_end|>")),
    );
    let properties = json!({
        "name": {"type": "string"}, "born": {"type": "string", "format": "date"}, "age": {"type": "integer", "minimum": 0},
        "tags": {"type": "array", "items": {"type": "string", "maxLength": 20}}, "note": {"type": "string"},
    });
    let text = r#"{"name": "Maria Keller", "born": "1988-02-29", "age": 38, "tags": ["lamps", "repeat buyer"], "note": "She wants the parcel left with a neighbour, because she works until late."}"#;
    let (guides, tokens) = (
        Guides::new(tokenizer.clone(), size, ends),
        tokenizer.encode(&Prompt::markup(text))?,
    );
    let mut structure = Structure::default();
    structure.constraint = Some(Constraint::JsonSchema(
        json!({"type": "object", "properties": properties}),
    ));
    let logits = Vec::from_iter((0..size).map(|at| (at % 97) as f32));
    for request in ["first", "second"] {
        let start = Instant::now();
        let mut guide = guides.for_prompt(&structure)?;
        let (compiling, start) = (start.elapsed(), Instant::now());
        tokens.iter().try_for_each(|&token| guide.push(token))?;
        let masks = start.elapsed() / tokens.len() as u32;
        println!(
            "The {request} request takes {compiling:.1?} to start, and {masks:.1?} for a mask."
        );
    }
    let job = || {
        Decoding::new(
            &ToyModel::new(size, 99),
            tokenizer.clone(),
            vec![1],
            Sampling::default(),
            StopRules::default(),
        )
    };
    let guided = job()?.with_guide(guides.for_prompt(&structure)?);
    let [free, masked] = [job()?.draw(&[]), guided.draw(&[])].map(|draw| {
        let start = Instant::now();
        (0..100).for_each(|_| _ = std::hint::black_box(draw.pick(&logits)));
        start.elapsed() / 100
    });
    println!("On one thread, a pick takes {masked:.1?} under a mask, and {free:.1?} without.");
    Ok(())
}
