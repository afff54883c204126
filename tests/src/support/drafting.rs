//! Runs an MTP head by hand, to compare its logits with a fixture's reference.

use furcate_core::{AnyState, DraftModel, Forest, Model, Read, Token};
use furcate_engine::Engine;

use super::comparing::assert_close;
use super::files::{fixture, numbers, read_json};

/// How many tokens in a row the references draft.
const DEPTH: usize = 3;

/// For `start_draft`: the head attends to its KV cache, as it does in the engine.
pub const WITH_HISTORY: bool = true;

/// A chunk of prefill that is shorter than the references' prompts.
pub const SHORT_CHUNK: usize = 33;

/// What a fixture's `drafts.json` records.
pub struct ExpectedDrafts {
    pub prompt: Vec<Token>,
    /// The token that the reference drafted at each depth.
    pub guesses: Vec<Token>,
    /// The head's logits at each depth.
    pub logits: Vec<Vec<f32>>,
}

impl ExpectedDrafts {
    pub fn of(name: &str) -> Self {
        let json = read_json(fixture(name).join("drafts.json"));
        let logits = json["logits"].as_array().unwrap();
        Self {
            prompt: numbers(&json["tokens"]),
            guesses: numbers(&json["guesses"]),
            logits: logits.iter().map(numbers).collect(),
        }
    }
}

/// Prefills `tokens` in passes of `chunk_len`. Each pass is a tree, so that the head must follow
/// the right path: the tokens come in spans of three, beside a branch that is not kept.
fn prefill_as_trees(engine: &Engine, tokens: &[Token], chunk_len: usize) -> AnyState {
    let model = engine.model();
    let mut state = model.empty_state();
    for chunk in tokens.chunks(chunk_len) {
        let mut forest = Forest::new();
        let root = forest.root(state);
        let mut node = forest.extend(root, &chunk[..1]);
        forest.keep(node);
        forest.extend(node, &[9, 9]);
        for span in chunk[1..].chunks(3) {
            node = forest.extend(node, span);
        }
        let kept = forest.keep(node);
        state = model.forward(forest).unwrap().take_state(kept);
    }
    state
}

/// The head's logits at each depth, for the prompt and the guesses of the fixture `name`. A shorter
/// sequence shares the steps, and must not disturb them.
pub fn draft_logits(engine: &Engine, name: &str, chunk_len: usize) -> Vec<Vec<f32>> {
    let model = engine.model();
    let expected = ExpectedDrafts::of(name);
    let (&last, prefilled) = expected.prompt.split_last().unwrap();
    let start_draft = |tokens: &[Token]| {
        let state = prefill_as_trees(engine, tokens, chunk_len);
        model.start_draft(&state, tokens, WITH_HISTORY).unwrap()
    };
    let neighbour = &prefilled[..chunk_len.min(5)];
    let mut drafts = vec![start_draft(neighbour), start_draft(prefilled)];

    let mut logits = Vec::new();
    for token in [last].into_iter().chain(expected.guesses).take(DEPTH) {
        let steps = drafts.into_iter().map(|draft| (draft, token, Read::Logits));
        let stepped = model.draft(steps.collect()).unwrap();
        let (next_drafts, mut readings): (_, Vec<_>) = stepped.into_iter().unzip();
        drafts = next_drafts;
        logits.push(readings.pop().unwrap().values);
    }
    logits
}

#[track_caller]
pub fn assert_drafts_match(engine: &Engine, name: &str) {
    let expected = ExpectedDrafts::of(name);
    for (depth, logits) in draft_logits(engine, name, SHORT_CHUNK).iter().enumerate() {
        assert_close(logits, &expected.logits[depth], name);
    }
}
