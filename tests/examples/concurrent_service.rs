//! Uses: furcate-engine tokio
//!
//! Answers questions from async handlers, which share the forward passes of one engine.

use furcate_engine::{Engine, Handle, Question, Request, Result};

/// A handler of your service. If its future is dropped, its work is cancelled.
async fn route(handle: Handle, message: &str) -> Result<String> {
    let team = Question::choice("team", "Who should handle this?", ["returns", "sales"]);
    let reply = handle.submit(Request::new(message, [team]))?.await?;
    let answer = reply.answer("team").expect("it was asked");
    let percent = 100.0 * answer.probability();
    Ok(format!("{} ({percent:.0}%): {message}", answer.best()))
}

#[tokio::main]
async fn main() -> Result<()> {
    let engine = Engine::load("random:tiny-qwen3")?; // or "Qwen/Qwen3-4B"
    let messages = [
        "The lamp arrived in pieces.",
        "Do you sell sofas?",
        "I want my money back.",
    ];

    // Whatever is submitted at the same time shares forward passes.
    let calls = messages.map(|message| tokio::spawn(route(engine.handle().clone(), message)));
    for call in calls {
        println!("{}", call.await.expect("the handler does not panic")?);
    }
    Ok(())
}
