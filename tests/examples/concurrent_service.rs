//! Uses: furcate-engine tokio

use furcate_engine::{Engine, Handle, Question, Request, Result};

/// A handler of your service. If its future is dropped, its work is cancelled.
async fn route(handle: Handle, ticket: &str) -> Result<String> {
    let team = Question::choice("team", "Who should handle this?", ["returns", "sales"]);
    let reply = handle.submit(Request::new(ticket, [team]))?.await?;
    let answer = reply.answer("team").expect("it was asked");
    Ok(format!(
        "{} ({:.0}%): {ticket}",
        answer.best(),
        100.0 * answer.probability()
    ))
}

#[tokio::main]
async fn main() -> Result<()> {
    let engine = Engine::load("random:tiny-qwen3")?; // or "Qwen/Qwen3-4B"
    let tickets = [
        "The lamp arrived in pieces.",
        "Do you sell sofas?",
        "I want my money back.",
    ];

    // Whatever is submitted at the same time shares forward passes.
    let calls = tickets.map(|ticket| tokio::spawn(route(engine.handle().clone(), ticket)));
    for call in calls {
        println!("{}", call.await.expect("the handler does not panic")?);
    }
    Ok(())
}
