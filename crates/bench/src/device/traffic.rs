//! Counts what one forward pass asks of a GPU: launches, synchronisations and copies.

use furcate_core::{Forest, GpuUsage, Model, Read, Result};
use furcate_engine::Engine;
use furcate_report::device::Traffic;

use super::families::random_tokens;

/// The forest of a pass.
#[derive(Clone, Copy)]
pub(super) struct PassShape {
    /// What the report calls it.
    name: &'static str,
    requests: u64,
    branches_per_request: u64,
    tokens_per_branch: usize,
}

impl PassShape {
    pub const ONE_TOKEN: Self = Self {
        name: "1 token",
        requests: 1,
        branches_per_request: 1,
        tokens_per_branch: 1,
    };
    pub const ONE_BRANCH: Self = Self {
        name: "5 tokens",
        requests: 1,
        branches_per_request: 1,
        tokens_per_branch: 5,
    };
    pub const MANY_BRANCHES: Self = Self {
        name: "16 branches of 5",
        requests: 4,
        branches_per_request: 4,
        tokens_per_branch: 5,
    };
}

/// `None` on the CPU.
pub(super) fn count(
    engine: &Engine,
    model_name: &str,
    shape: PassShape,
) -> Result<Option<Traffic>> {
    // The first pass grows the memory pools, so only the second is counted.
    let before = run_pass(engine, shape)?;
    let after = run_pass(engine, shape)?;
    let (Some(before), Some(after)) = (before, after) else {
        return Ok(None);
    };
    let mut traffic = Traffic::default();
    traffic.model = model_name.to_owned();
    traffic.pass = shape.name.to_owned();
    traffic.launches = after.launches - before.launches;
    traffic.synchronisations = after.synchronisations - before.synchronisations;
    traffic.uploaded_bytes = after.uploaded_bytes - before.uploaded_bytes;
    traffic.downloaded_bytes = after.downloaded_bytes - before.downloaded_bytes;
    Ok(Some(traffic))
}

/// Returns the GPU's counters after the pass.
fn run_pass(engine: &Engine, shape: PassShape) -> Result<Option<GpuUsage>> {
    let model = engine.model();
    let mut forest = Forest::new();
    for _ in 0..shape.requests {
        let root = forest.root(model.empty_state());
        for branch in 0..shape.branches_per_request {
            let end = forest.extend(root, &random_tokens(branch, shape.tokens_per_branch));
            forest.read_last(end, Read::TopK(1));
            forest.keep(end);
        }
    }
    let _output = model.forward(forest)?;
    Ok(model.gpu_usage())
}
