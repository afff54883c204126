//! Short ways to run a model: single forward passes, scores and questions.

use furcate_core::{AnyState, Cursor, Forest, Model, Node, Result, Token, Trie};
use furcate_engine::{
    DecideOptions, DecisionBatch, Engine, Reply, Request, ScoreRequest, Scores, Strategy,
};
use futures_lite::future::block_on;

/// A forest that holds `tokens` as one sequence, and the node that does.
pub fn sequence(engine: &Engine, tokens: &[Token]) -> (Forest<AnyState>, Node) {
    let mut forest = Forest::new();
    let root = forest.root(engine.model().empty_state());
    let node = forest.extend(root, tokens);
    (forest, node)
}

/// The state after one forward pass over `tokens`.
pub fn state_after(engine: &Engine, tokens: &[Token]) -> AnyState {
    let (mut forest, node) = sequence(engine, tokens);
    let kept = forest.keep(node);
    engine.model().forward(forest).unwrap().take_state(kept)
}

/// The log-probability of each token after the first.
pub fn token_log_probs(engine: &Engine, tokens: &[Token]) -> Vec<f32> {
    let mut trie = Trie::new();
    let start = trie.extend(Cursor::START, &tokens[..1]);
    trie.score(start, &tokens[1..]);
    engine.evaluate(trie, Strategy::Shared).unwrap().values
}

pub fn score_one(engine: &Engine, request: &ScoreRequest) -> Result<Scores> {
    let mut scored = engine.score(std::slice::from_ref(request), Strategy::Shared);
    scored.results.remove(0)
}

/// Answers one request with the default prompts.
pub fn decide(engine: &Engine, request: &Request, strategy: Strategy) -> Result<Reply> {
    let decider = engine.decider(&DecideOptions::default())?;
    engine.decide(&decider, request, strategy)
}

/// Answers `requests` as one batch, with the default prompts.
pub fn decide_all(engine: &Engine, requests: &[Request], strategy: Strategy) -> Vec<Result<Reply>> {
    let decider = engine.decider(&DecideOptions::default()).unwrap();
    let batch = DecisionBatch::new(decider, requests.to_vec()).with_strategy(strategy);
    block_on(batch.run(engine.handle()))
}

#[track_caller]
pub fn unwrap_all<T>(results: Vec<Result<T>>) -> Vec<T> {
    results.into_iter().collect::<Result<_>>().unwrap()
}
