//! The order in which the engines take their turns, round after round.

use std::time::Duration;

use furcate_core::Result;
use furcate_engine::Engine;
use furcate_report::peers::PeersReport;

use super::entrants::Entrants;
use super::llama_bench::{self, LlamaBench};
use super::peer_run::{PeerRun, RunEnd};
use super::recorder::Recorder;
use super::workload::PeerWorkload::{
    self, Context, EightCallers, EightStreams, OneStream, Prompt, Questions, Width4,
};
use super::workload::{
    DECODE_STEPS, Grid, PROMPT_TOKENS, QUESTION_TOKENS, QUESTIONS, STREAM_PROMPT_TOKENS, STREAMS,
    VERIFY_WIDTH,
};
use super::{furcate, openvino, transformers};
use crate::measure::{Speed, Work};
use crate::progress::{Observer, Progress};

enum Turn {
    Furcate(PeerWorkload),
    Peer(Box<PeerRun>),
}

pub(super) fn run(
    engine: &Engine,
    entrants: &Entrants,
    grid: &Grid,
    rounds: usize,
    report: PeersReport,
    observer: Observer,
) -> Result<PeersReport> {
    let mut turns = turns(entrants, grid);
    let round_time = estimate_round(&Speed::measure(engine)?, &turns, grid);
    observer(Progress::Estimate(round_time.mul_f64(rounds as f64)))?;
    let mut recorder = Recorder {
        engine,
        report,
        observer,
    };
    if let Some(llama) = &entrants.llama
        && llama_bench::lacks_vector_code(&llama.program.join(llama_bench::BENCH))
    {
        recorder.warn(llama_bench::NO_VECTOR_CODE)?;
    }
    for _ in 0..rounds {
        turns = run_round(turns, grid, &mut recorder)?;
    }
    recorder.report.run.complete = true;
    Ok(recorder.report)
}

/// Returns the turns for the next round, which leave out those that failed.
fn run_round(turns: Vec<Turn>, grid: &Grid, recorder: &mut Recorder) -> Result<Vec<Turn>> {
    let mut next_round = Vec::new();
    for mut turn in turns {
        match &mut turn {
            Turn::Furcate(workload) => furcate::time(recorder.engine, *workload, grid, recorder)?,
            Turn::Peer(run) => {
                let peer = run.engine;
                let end = run.run(&mut |measurement| recorder.record_peer(peer, measurement))?;
                if let RunEnd::Failed(reason) = end {
                    recorder.warn(&run.failure_warning(&reason))?;
                    continue;
                }
            }
        }
        next_round.push(turn);
    }
    Ok(next_round)
}

/// furcate and llama.cpp go row by row, which costs no load of a model. A Python peer loads slowly,
/// so it times all its rows in one turn. The long prompt goes last, since it takes the longest.
fn turns(entrants: &Entrants, grid: &Grid) -> Vec<Turn> {
    let peer_turn = |run: PeerRun| Turn::Peer(Box::new(run));
    let furcate_then_llama = |candidates: &[PeerWorkload]| {
        let workloads = grid.among(candidates);
        let mut turns = Vec::from_iter(workloads.iter().copied().map(Turn::Furcate));
        if let Some(llama) = &entrants.llama {
            for file in &llama.models {
                let bench = LlamaBench {
                    folder: llama.program,
                    file,
                    grid,
                };
                turns.extend(bench.runs(&workloads).into_iter().map(peer_turn));
            }
        }
        turns
    };

    let mut turns = furcate_then_llama(&[Prompt, OneStream]);
    for workload in [EightStreams, EightCallers, Width4, Questions] {
        turns.extend(furcate_then_llama(&[workload]));
    }
    if let Some(peer) = &entrants.transformers {
        for model in &peer.models {
            turns.extend(transformers::run(peer.program, model, grid).map(peer_turn));
        }
    }
    if let Some(peer) = &entrants.openvino {
        for model in &peer.models {
            let runs = openvino::runs(peer.program, model, grid);
            turns.extend(runs.into_iter().map(peer_turn));
        }
    }
    turns.extend(furcate_then_llama(&[Context]));
    turns
}

/// Takes every peer to be as fast as furcate, and leaves out their loading.
fn estimate_round(speed: &Speed, turns: &[Turn], grid: &Grid) -> Duration {
    let mut total = Duration::ZERO;
    for turn in turns {
        match turn {
            Turn::Furcate(workload) => total += speed.estimate(work_of(*workload, grid)),
            Turn::Peer(run) => {
                for &workload in &run.workloads {
                    total += speed.estimate(work_of(workload, grid)) * run.settings_count as u32;
                }
            }
        }
    }
    total
}

fn work_of(workload: PeerWorkload, grid: &Grid) -> Work {
    let tokens = match workload {
        // A peer reads it twice, to warm up.
        Prompt => 2 * PROMPT_TOKENS,
        OneStream => 0,
        EightStreams | EightCallers => STREAMS * (STREAM_PROMPT_TOKENS + DECODE_STEPS),
        Width4 => DECODE_STEPS,
        Context => grid.context,
        Questions => PROMPT_TOKENS + QUESTIONS * QUESTION_TOKENS,
    };
    let decode_steps = match workload {
        Prompt | Questions => 0,
        Width4 => DECODE_STEPS / VERIFY_WIDTH,
        OneStream | EightStreams | EightCallers | Context => DECODE_STEPS,
    };
    Work {
        tokens,
        decode_steps,
    }
}
