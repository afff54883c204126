//! Uses: furcate-engine tokio

use furcate_engine::{
    DecideOptions, Engine, EngineOptions, Question, Reply, Request, Result, Strategy,
};

/// A handler. The engine blocks, so it runs off the executor's threads.
async fn classify(engine: Engine, text: String) -> Result<Reply> {
    let work = move || {
        let request = Request::new(text, [Question::noul("broken", "Is something broken?")]);
        engine.decide(
            &engine.decider(&DecideOptions::default())?,
            &request,
            Strategy::Shared,
        )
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
        assert_eq!(
            call.await.expect("the handler does not panic")?.answers,
            alone.answers
        );
    }
    Ok(())
}
