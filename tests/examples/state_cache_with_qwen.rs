//! Uses: furcate-decide furcate-model-qwen
//!
//! The arguments are a model and a request's file.

use furcate_core::json::Json;
use furcate_decide::{DecideOptions, Decider, Request, furcate_core};
use furcate_model_qwen::{Checkpoint, LoadOptions};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let argument = |index| std::env::args().nth(index).unwrap_or_default();
    let checkpoint = Checkpoint::open(&argument(1), &LoadOptions::default())?;
    let decider = Decider::for_model(
        &checkpoint.info(),
        checkpoint.tokenizer().clone(),
        checkpoint.chat_template(),
        &DecideOptions::default(),
    )?;
    let request = Request::from_json(&Json::parse(&std::fs::read_to_string(argument(2))?)?)?;
    for answer in decider.decide(&checkpoint.load()?, &request)?.answers {
        println!("{}: {}", answer.question.id, answer.best());
    }
    Ok(())
}
