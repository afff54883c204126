//! The benchmarks on a tiny model. Times and the machine are replaced, and counters are kept.

use furcate_bench::{
    BatchingOptions, DecodeOptions, LatencyOptions, MtpOptions, NativeOptions, Progress,
};
use furcate_report::batching::BatchingReport;
use furcate_report::decode::DecodeReport;
use furcate_report::native::{Arm, NativeReport};
use furcate_report::{Document, Machine, Report, Run};

use crate::support::*;

fn steady(run: &mut Run) {
    (run.model, run.furcate, run.measured_at, run.machine) =
        ("tiny".into(), "0".into(), 0, Machine::default());
    (run.machine.cpu, run.machine.instruction_set) = ("CPU".into(), "SIMD".into());
    assert!(
        run.activation_precision
            .replace("PRECISION".into())
            .unwrap()
            .ends_with("+int8")
    );
    assert!(run.key_values.take().unwrap().ends_with("16"));
    run.half_key_values = false;
}

/// Hashes of bits depend on the processor's default precision.
fn redact(hash: &mut Option<String>) {
    assert_eq!(hash.replace("[hash]".into()).unwrap().len(), 16);
}

#[test]
fn native() {
    let mut options = NativeOptions::default();
    (options.text_tokens, options.options, options.questions) = (40, vec![3], vec![5, 1]);
    let mut cells = Vec::new();
    let mut report = furcate_bench::native(&open("qwen3.5"), &options, &mut |progress| {
        if let Progress::Partial(report) = progress {
            let partial: NativeReport = serde_json::from_str(&report.to_json()).unwrap();
            cells.push((partial.run.complete, partial.native[&40][&3].native.len()));
        }
        Ok(())
    })
    .unwrap();
    assert_eq!(cells, [(false, 1), (false, 2)]);
    assert!(report.is_exact());

    steady(&mut report.run);
    let cell = report.native.get_mut(&40).unwrap().get_mut(&3).unwrap();
    assert_eq!(cell.native[1].answers_sha, cell.b_batched[1].answers_sha);
    let measured = std::mem::take(cell);
    (cell.state_tokens, cell.suffix_tokens) = (measured.state_tokens, measured.suffix_tokens);
    for &arm in Arm::ALL {
        for mut timing in measured.timings(arm).iter().cloned() {
            assert!(timing.t_queries_samples_ms.iter().all(|&time| time > 0.0));
            timing.t_state_samples_ms.fill(40.0);
            timing
                .t_queries_samples_ms
                .fill(timing.computed_tokens.unwrap() as f64);
            timing.peak_mem_mb = Some(10.0 * timing.m as f64);
            redact(&mut timing.answers_sha);
            cell.push(arm, timing);
        }
    }
    insta::assert_snapshot!("native_json", report.to_json());
    insta::assert_snapshot!("native_table", report.to_text());
    report
        .native
        .get_mut(&40)
        .unwrap()
        .get_mut(&3)
        .unwrap()
        .per_candidate[1]
        .exact = Some(false);
    assert!(!report.is_exact());
}

fn batching_report(name: &str) -> BatchingReport {
    let mut options = BatchingOptions::default();
    (
        options.samples,
        options.choice_batch_sizes,
        options.generation_batch_sizes,
    ) = (1, vec![4], vec![4]);
    furcate_bench::batching(&open(name), &options, &mut |_| Ok(())).unwrap()
}

#[test]
fn batching() {
    assert!(FAMILIES.map(batching_report).iter().all(Report::is_exact));
    let mut report = batching_report("qwen3.5");
    steady(&mut report.run);
    let results = &mut report.data.reports[0];
    (results.model, results.measured_at) = ("tiny".into(), 0);
    for row in &mut results.comparisons {
        row.set_samples(
            vec![row.serial_tokens.unwrap() as f64],
            vec![row.batched_tokens.unwrap() as f64],
        );
        row.peak_mem_mb = None;
    }
    insta::assert_snapshot!("batching_json", report.to_json());
    insta::assert_snapshot!("batching_table", report.to_text());
}

#[test]
fn decode() {
    let mut options = DecodeOptions::default();
    (options.max_tokens, options.waves) = (5, vec![3]);
    let mut report: DecodeReport =
        furcate_bench::decode(&open("qwen3.5"), &options, &mut |_| Ok(())).unwrap();
    assert!(report.is_exact());
    let mut drifted = report.clone();
    drifted.requests[0].output_sha = Some("other".into());
    assert!(!drifted.is_exact());

    steady(&mut report.run);
    for request in &mut report.requests {
        assert!(0.0 < request.ttft_s && request.ttft_s < request.total_s);
        request.set_times(0.5, 2.5);
        request.combined_decode_tps = request.combined_decode_tps.map(|_| 6.0);
        (request.drafted_tokens, request.accepted_tokens) = (None, None);
        redact(&mut request.output_sha);
    }
    insta::assert_snapshot!("decode_table", report.to_text());
    report.requests.truncate(5);
    insta::assert_snapshot!("decode_json", report.to_json());
}

#[test]
fn mtp() {
    let mut options = MtpOptions::default();
    (options.max_tokens, options.verified_tokens, options.samples) = (12, 18, 1);
    let mut report = furcate_bench::mtp(&open("qwen3.5-mtp"), &options, &mut |_| Ok(())).unwrap();
    assert!(report.is_exact() && report.draft_step_seconds.is_some());
    steady(&mut report.run);
    report.draft_step_seconds = Some(0.25);
    for row in report.verification.values_mut().flatten() {
        (row.verification_seconds, row.verified_tokens_per_second) = (18.0, 1.0);
    }
    for run in &mut report.generation_runs {
        run.report.model = "tiny".into();
        let scenario = &mut run.report.scenarios[0];
        let mut variants = scenario.variants.clone();
        for variant in &mut variants {
            let drafts = &mut variant.acceleration;
            assert!(variant.name != "useless" || drafts.accepted_draft_tokens == Some(0));
            if variant.policy == "adaptive" {
                (drafts.rounds, drafts.drafted_tokens) = (None, None);
                (drafts.accepted_draft_tokens, drafts.acceptance_rate) = (None, None);
            }
            let passes = variant.generated_tokens - drafts.accepted_draft_tokens.unwrap_or(0);
            variant.set_times(1.0, passes as f64);
            variant.output_sha256 = "[hash]".into();
        }
        scenario.set_variants(variants);
    }
    insta::assert_snapshot!("mtp_table", report.to_text());
    report.generation_runs.truncate(1);
    insta::assert_snapshot!("mtp_json", report.to_json());

    let scenario = &mut report.generation_runs[0].report.scenarios[0];
    scenario.variants[2].output_sha256.clear();
    scenario.set_variants(scenario.variants.clone());
    assert!(!report.is_exact());
}

#[test]
fn latency() {
    let mut options = LatencyOptions::default();
    (options.text_tokens, options.questions) = (vec![8, 200], vec![2]);
    let mut report = furcate_bench::latency(&open("qwen3.5"), &options, &mut |_| Ok(())).unwrap();
    assert!(report.is_exact());
    steady(&mut report.run);
    for row in &mut report.cpu {
        assert!(0.0 < row.median_ms && Some(row.median_ms) < row.wall_median_ms);
        (row.median_ms, row.hardware, row.model) = (
            row.computed_tokens.unwrap() as f64,
            "CPU".into(),
            "tiny".into(),
        );
        (row.wall_median_ms, row.samples_ms, row.wall_samples_ms) = (
            Some(row.median_ms + 1.0),
            vec![row.median_ms; 2],
            Vec::new(),
        );
    }
    insta::assert_snapshot!("latency_table", report.to_text());
    report.cpu.truncate(1);
    insta::assert_snapshot!("latency_json", report.to_json());
}

#[test]
fn two_runs_have_one_snapshot_which_keeps_hashes_and_counters() {
    let snapshots = |threads| {
        let engine = open_with("qwen3.5-mtp", |options| {
            options.load.threads = Some(threads)
        });
        let (mut native, mut decode, mut mtp) = (
            NativeOptions::default(),
            DecodeOptions::default(),
            MtpOptions::default(),
        );
        (
            native.text_tokens,
            decode.max_tokens,
            decode.waves,
            decode.samples,
        ) = (9, 12, vec![2], 1);
        (mtp.max_tokens, mtp.verified_tokens, mtp.samples) = (8, 8, 1);
        let reports: [&dyn Report; 4] = [
            &furcate_bench::native(&engine, &native, &mut |_| Ok(())).unwrap(),
            &furcate_bench::decode(&engine, &decode, &mut |_| Ok(())).unwrap(),
            &furcate_bench::mtp(&engine, &mtp, &mut |_| Ok(())).unwrap(),
            &batching_report("qwen3"),
        ];
        reports.map(|report| {
            let read = Document::parse(&report.to_json()).unwrap();
            assert_eq!(
                (read.to_json(), read.to_text()),
                (report.to_json(), report.to_text())
            );
            read.to_snapshot()
        })
    };
    let first = snapshots(1);
    assert_eq!(first, snapshots(2));
    for kept in [
        "answers_sha",
        "computed_tokens",
        "output_sha",
        "outputSHA256",
        "acceptedDraftTokens",
        "batched_tokens",
        "choice_repeats",
    ] {
        let is_kept = |line: &str| {
            line.contains(kept) && !line.contains("[varies]") && !line.contains("null")
        };
        assert!(first.concat().lines().any(is_kept), "{kept}");
    }
}
