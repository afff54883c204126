//! Uses: furcate-engine tokio
//!
//! Calls the blocking API from many tasks at once, and checks that each gets the answer that it
//! would get alone.

use furcate_engine::{
    DecideOptions, Engine, EngineOptions, Question, Reply, Request, Result, Strategy,
};

/// A handler. `Engine::decide` blocks, so it runs off the executor's threads.
async fn classify(engine: Engine, text: String) -> Result<Reply> {
    let work = move || {
        let request = Request::new(text, [Question::noul("broken", "Is something broken?")]);
        let decider = engine.decider(&DecideOptions::default())?;
        engine.decide(&decider, &request, Strategy::Shared)
    };
    tokio::task::spawn_blocking(work)
        .await
        .expect("the engine does not panic")
}

#[tokio::main]
async fn main() -> Result<()> {
    let engine = Engine::open("random:tiny-qwen3.5", &EngineOptions::default())?;
    let text = |index: usize| format!("Ticket {}", index % 2);
    let calls: Vec<_> = (0..8)
        .map(|index| tokio::spawn(classify(engine.clone(), text(index))))
        .collect();
    for (index, call) in calls.into_iter().enumerate() {
        let alone = classify(engine.without_cache(), text(index)).await?;
        let concurrent = call.await.expect("the handler does not panic")?;
        assert_eq!(concurrent.answers, alone.answers);
    }
    Ok(())
}
