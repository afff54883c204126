//! Uses: furcate-decide furcate-model-qwen
//!
//! Answers many questions about a text that is read once, with no engine. The arguments are a model
//! and a request's file.

use furcate_core::json::Json;
use furcate_decide::{DecideOptions, Decider, Request, furcate_core};
use furcate_model_qwen::{Checkpoint, LoadOptions};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [model_name, request_path] = &arguments[..] else {
        return Err("name a model and a request's file".into());
    };
    let checkpoint = Checkpoint::open(model_name, &LoadOptions::default())?;
    let decider = Decider::for_model(
        &checkpoint.info(),
        checkpoint.tokenizer().clone(),
        checkpoint.chat_template(),
        &DecideOptions::default(),
    )?;
    let json = Json::parse(&std::fs::read_to_string(request_path)?)?;
    let request = Request::from_json(&json)?;

    let model = checkpoint.load()?;
    for answer in decider.decide(&model, &request)?.answers {
        println!("{}: {}", answer.question.id, answer.best());
    }
    Ok(())
}
