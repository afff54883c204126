//! Decides, by the forced or the adaptive policy, where a round drafts and what it verifies.

use furcate_core::State;

use crate::options::Speculate;
use crate::policy::{Candidate, Prices, RoundSummary};
use crate::round::{NodeId, Round};
use crate::sequence::{Draft, Sequence};
use crate::shared::Shared;
use crate::tree::ROOT;

/// What the next forward pass holds beside the sequences that are drafted for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum OtherWork {
    None,
    FillsThePass,
}

/// Gives each sequence its draft for the next pass.
pub(crate) fn draft_round<S: State>(
    shared: &Shared<S>,
    sequences: &mut [&mut Sequence<S>],
    other_work: OtherWork,
) {
    if sequences.is_empty() {
        return;
    }
    // A prefill chunk leaves no spare rows in the pass, and would spoil its timing.
    let has_prefill = sequences.iter().any(|sequence| sequence.is_in_prefill());
    let has_spare_rows = other_work == OtherWork::None && !has_prefill;
    match shared.policy {
        Speculate::Forced => draft_forced(Round::new(shared, &mut shared.stats(), sequences)),
        Speculate::Adaptive if has_spare_rows => {
            draft_adaptive(Round::new(shared, &mut shared.stats(), sequences));
        }
        Speculate::Adaptive | Speculate::Off => {
            for sequence in sequences {
                sequence.draft = Some(Draft::default());
            }
        }
    }
}

/// Grows each tree level by level to its depth, and verifies the likeliest nodes of each level.
fn draft_forced<S: State>(mut round: Round<S>) {
    let mut level: Vec<NodeId> = round.roots().collect();
    while !level.is_empty() {
        for drafter in 0..round.shared.drafters.len() {
            let mut nodes = level.clone();
            nodes.retain(|&id| round.may_ask(drafter, id));
            round.ask(drafter, nodes);
        }
        let mut next_level = Vec::new();
        for parents in level.chunk_by(|a, b| a.sequence == b.sequence) {
            let sequence = parents[0].sequence;
            let mut children = Vec::new();
            for parent in parents {
                let nodes = round.drafts[sequence].tree.children(parent.node);
                children.extend(nodes.map(|node| NodeId { sequence, node }));
            }
            round.sort_likeliest_first(&mut children);
            children.truncate(round.shared.max_branches);
            next_level.extend(children);
        }
        verify(&mut round, &next_level);
        level = next_level;
    }
    round.finish();
}

/// Asks the cheapest drafter whose step pays, until none does. Then it verifies the likeliest
/// guesses that pay for their rows.
fn draft_adaptive<S: State>(mut round: Round<S>) {
    let sequences = round.sequences.len();
    let step_seconds = |&drafter: &usize| {
        round.stats.drafters[drafter]
            .step_timings
            .seconds(sequences)
    };
    let mut cheapest_first: Vec<usize> = (0..round.shared.drafters.len()).collect();
    cheapest_first.sort_by(|a, b| step_seconds(a).total_cmp(&step_seconds(b)));

    while let Some(prices) = Prices::new(&round.stats.pass_timings, &round.stats.speedup, sequences)
    {
        let mut guesses = round.likeliest_nodes(|id| id.node != ROOT);
        let probabilities = guesses.iter().map(|&id| round.node(id).reach_probability);
        let count = prices.guesses_to_verify(probabilities);
        guesses.truncate(count);
        let tokens_per_row = prices.tokens_per_row(count);

        let next_step = cheapest_first.iter().find_map(|&drafter| {
            let nodes = nodes_worth_asking(&round, drafter, &prices, tokens_per_row);
            (!nodes.is_empty()).then_some((drafter, nodes))
        });
        if let Some((drafter, nodes)) = next_step {
            round.ask(drafter, nodes);
        } else {
            verify(&mut round, &guesses);
            record_speedup(&mut round, &guesses);
            break;
        }
    }

    verify_forced_tokens(&mut round);
    let guesses: usize = round.drafts.iter().map(|draft| draft.to_verify.len()).sum();
    round.drafts[0].timed_rows = Some(sequences + guesses);
    round.finish();
}

/// The nodes at which a step of `drafter` pays, or else the roots if a probe is due.
fn nodes_worth_asking<S: State>(
    round: &Round<S>,
    drafter: usize,
    prices: &Prices,
    tokens_per_row: f64,
) -> Vec<NodeId> {
    let stats = &round.stats.drafters[drafter];
    let costs = prices.step_costs(&stats.step_timings, stats.steps_taken, tokens_per_row);
    let mut nodes = round.likeliest_nodes(|id| {
        let pays_for_its_row = id.node == ROOT || round.node(id).reach_probability > tokens_per_row;
        pays_for_its_row && round.may_ask(drafter, id)
    });
    let count = costs.nodes_to_draft(nodes.iter().map(|&id| candidate(round, drafter, id)));
    if count > 0 {
        nodes.truncate(count);
        return nodes;
    }
    nodes.retain(|id| id.node == ROOT);
    if !costs.should_probe(round.step_rows(drafter, &nodes), stats.probe_budget_seconds) {
        nodes.clear();
    }
    nodes
}

fn candidate<S: State>(round: &Round<S>, drafter: usize, id: NodeId) -> Candidate {
    let sequence = &round.sequences[id.sequence];
    let node = round.node(id);
    Candidate {
        reach_probability: node.reach_probability,
        coverage: node.coverage,
        acceptance_rate: sequence.drafters[drafter].acceptance.rate(),
        catch_up_tokens: round.catch_up_tokens(drafter, id),
        tokens_left: sequence.decoding.remaining_tokens(),
    }
}

fn verify<S: State>(round: &mut Round<S>, nodes: &[NodeId]) {
    for id in nodes {
        round.drafts[id.sequence].to_verify.push(id.node);
    }
}

/// A token that a guide forces needs a row now or later, so leaving it out never pays.
fn verify_forced_tokens<S: State>(round: &mut Round<S>) {
    for draft in &mut round.drafts {
        for (index, node) in draft.tree.nodes.iter().enumerate() {
            let is_certain = index != ROOT && node.forced_tokens == node.path.len();
            if is_certain && !draft.to_verify.contains(&index) {
                draft.to_verify.push(index);
            }
        }
    }
}

fn record_speedup<S: State>(round: &mut Round<S>, verified: &[NodeId]) {
    let probabilities = verified.iter().map(|&id| round.node(id).reach_probability);
    let summary = RoundSummary {
        sequences: round.sequences.len(),
        guesses: verified.len(),
        expected_accepted: probabilities.sum(),
        drafting_seconds: round.drafting_seconds,
    };
    round
        .stats
        .speedup
        .record(&round.stats.pass_timings, &summary);
}
