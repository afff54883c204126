//! The benchmarks on a tiny model. For the snapshots, whatever depends on the machine is replaced:
//! times by counters or constants, and hashes by a placeholder.

use furcate_bench::{
    BatchingOptions, DecodeOptions, LatencyOptions, MtpOptions, NativeOptions, Progress,
};
use furcate_report::batching::BatchingReport;
use furcate_report::native::{Arm, NativeReport};
use furcate_report::{Document, Machine, Report, Run};

use crate::support::*;

fn redact_run(run: &mut Run) {
    run.model = "tiny".into();
    run.furcate = "0".into();
    run.measured_at = 1_800_000_000;
    assert!(run.machine.probe_samples_ms.len() >= 4);
    assert!(run.machine.probe_samples_ms.iter().all(|&time| time > 0.0));
    run.machine = Machine::default();
    run.machine.cpu = "CPU".into();
    run.machine.instruction_set = "SIMD".into();

    let precision = run.activation_precision.replace("PRECISION".into());
    assert!(precision.unwrap().ends_with("+int8"));
    let kv_type = run.key_values.take();
    assert!(kv_type.unwrap().ends_with("16"));
    run.half_key_values = false;
}

/// Hashes of bits depend on the processor's default precision.
fn redact_hash(hash: &mut Option<String>) {
    let digits = hash.replace("[hash]".into()).unwrap();
    assert_eq!(digits.len(), 16);
}

#[test]
fn native() {
    const TEXT_TOKENS: usize = 70;
    const OPTIONS: usize = 3;
    let mut options = NativeOptions::default();
    options.text_tokens = TEXT_TOKENS;
    options.options = vec![OPTIONS];
    options.questions = vec![5, 1];

    let mut timings_so_far = Vec::new();
    let report = furcate_bench::native(&open("qwen3.5"), &options, &mut |progress| {
        if let Progress::Partial(report) = progress {
            let partial: NativeReport = serde_json::from_str(&report.to_json()).unwrap();
            assert!(!partial.run.complete);
            timings_so_far.push(partial.native[&TEXT_TOKENS][&OPTIONS].native.len());
        }
        Ok(())
    });
    let mut report = report.unwrap();
    assert_eq!(timings_so_far, [1, 2]);
    assert!(report.is_exact());

    redact_run(&mut report.run);
    let cells = report.native.get_mut(&TEXT_TOKENS).unwrap();
    let cell = cells.get_mut(&OPTIONS).unwrap();
    assert_eq!(cell.native[1].answers_sha, cell.b_batched[1].answers_sha);
    // The timings are pushed again, so that the cell derives its figures from the new times.
    let measured = std::mem::take(cell);
    cell.state_tokens = measured.state_tokens;
    cell.suffix_tokens = measured.suffix_tokens;
    for &arm in Arm::ALL {
        for mut timing in measured.timings(arm).iter().cloned() {
            assert!(timing.t_queries_samples_ms.iter().all(|&time| time > 0.0));
            let computed_tokens = timing.computed_tokens.unwrap();
            timing.t_state_samples_ms.fill(40.0);
            timing.t_queries_samples_ms.fill(computed_tokens as f64);
            timing.peak_mem_mb = Some(10.0 * timing.m as f64);
            redact_hash(&mut timing.answers_sha);
            cell.push(arm, timing);
        }
    }
    insta::assert_snapshot!("native_json", report.to_json());
    insta::assert_snapshot!("native_table", report.to_text());

    let cells = report.native.get_mut(&TEXT_TOKENS).unwrap();
    cells.get_mut(&OPTIONS).unwrap().per_candidate[1].exact = Some(false);
    assert!(!report.is_exact());
}

fn batching_report(name: &str) -> BatchingReport {
    let mut options = BatchingOptions::default();
    options.samples = 1;
    options.choice_batch_sizes = vec![4];
    options.generation_batch_sizes = vec![4];
    furcate_bench::batching(&open(name), &options, &mut |_| Ok(())).unwrap()
}

#[test]
fn batching() {
    for name in FAMILIES {
        assert!(batching_report(name).is_exact(), "{name}");
    }
    let mut report = batching_report("qwen3.5");
    redact_run(&mut report.run);
    let results = &mut report.data.reports[0];
    results.model = "tiny".into();
    results.measured_at = 0;
    for comparison in &mut results.comparisons {
        let serial_time = comparison.serial_tokens.unwrap() as f64;
        let batched_time = comparison.batched_tokens.unwrap() as f64;
        comparison.set_samples(vec![serial_time], vec![batched_time]);
        comparison.peak_mem_mb = None;
    }
    insta::assert_snapshot!("batching_json", report.to_json());
    insta::assert_snapshot!("batching_table", report.to_text());
}

#[test]
fn decode() {
    let mut options = DecodeOptions::default();
    options.max_tokens = 5;
    options.waves = vec![3];
    let mut report = furcate_bench::decode(&open("qwen3.5"), &options, &mut |_| Ok(())).unwrap();
    assert!(report.is_exact());
    let mut drifted = report.clone();
    drifted.requests[0].output_sha = Some("other".into());
    assert!(!drifted.is_exact());

    redact_run(&mut report.run);
    for request in &mut report.requests {
        assert!(0.0 < request.ttft_s && request.ttft_s < request.total_s);
        request.set_times(0.5, 2.5);
        if let Some(speed) = &mut request.combined_decode_tps {
            *speed = 6.0;
        }
        request.drafted_tokens = None;
        request.accepted_tokens = None;
        redact_hash(&mut request.output_sha);
    }
    insta::assert_snapshot!("decode_table", report.to_text());
    report.requests.truncate(5);
    insta::assert_snapshot!("decode_json", report.to_json());
}

#[test]
fn mtp() {
    let mut options = MtpOptions::default();
    options.max_tokens = 12;
    options.verified_tokens = 18;
    options.samples = 1;
    let mut report = furcate_bench::mtp(&open(TRAINED), &options, &mut |_| Ok(())).unwrap();
    assert!(report.is_exact());
    assert!(report.draft_step_seconds.is_some());

    redact_run(&mut report.run);
    report.draft_step_seconds = Some(0.25);
    for verification in report.verification.values_mut().flatten() {
        verification.verification_seconds = 18.0;
        verification.verified_tokens_per_second = 1.0;
    }
    for run in &mut report.generation_runs {
        run.report.model = "tiny".into();
        let scenario = &mut run.report.scenarios[0];
        let mut variants = scenario.variants.clone();
        for variant in &mut variants {
            let drafts = &mut variant.acceleration;
            if variant.name == "useless" {
                assert_eq!(drafts.accepted_draft_tokens, Some(0));
            }
            // The adaptive policy goes by measured times, so its counters vary.
            if variant.policy == "adaptive" {
                drafts.rounds = None;
                drafts.drafted_tokens = None;
                drafts.accepted_draft_tokens = None;
                drafts.acceptance_rate = None;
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
    options.text_tokens = vec![8, 200];
    options.questions = vec![2];
    let mut report = furcate_bench::latency(&open("qwen3.5"), &options, &mut |_| Ok(())).unwrap();
    assert!(report.is_exact());

    redact_run(&mut report.run);
    for row in &mut report.cpu {
        assert!(0.0 < row.median_ms && Some(row.median_ms) < row.wall_median_ms);
        row.hardware = "CPU".into();
        row.model = "tiny".into();
        row.median_ms = row.computed_tokens.unwrap() as f64;
        row.samples_ms = vec![row.median_ms; 2];
        row.wall_median_ms = Some(row.median_ms + 1.0);
        row.wall_samples_ms.clear();
    }
    insta::assert_snapshot!("latency_table", report.to_text());
    report.cpu.truncate(1);
    insta::assert_snapshot!("latency_json", report.to_json());
}

/// Runs four benchmarks, checks that their reports can be read back, and returns their snapshots.
fn snapshots_with(threads: usize) -> [String; 4] {
    let engine = open_with(TRAINED, |options| options.load.threads = Some(threads));
    let mut native = NativeOptions::default();
    native.text_tokens = 9;
    let mut decode = DecodeOptions::default();
    decode.max_tokens = 12;
    decode.waves = vec![2];
    decode.samples = 1;
    let mut mtp = MtpOptions::default();
    mtp.max_tokens = 8;
    mtp.verified_tokens = 8;
    mtp.samples = 1;

    let reports: [&dyn Report; 4] = [
        &furcate_bench::native(&engine, &native, &mut |_| Ok(())).unwrap(),
        &furcate_bench::decode(&engine, &decode, &mut |_| Ok(())).unwrap(),
        &furcate_bench::mtp(&engine, &mtp, &mut |_| Ok(())).unwrap(),
        &batching_report("qwen3"),
    ];
    reports.map(|report| {
        let read_back = Document::parse(&report.to_json()).unwrap();
        assert_eq!(read_back.to_json(), report.to_json());
        assert_eq!(read_back.to_text(), report.to_text());
        read_back.to_snapshot()
    })
}

#[test]
fn two_runs_have_one_snapshot_which_keeps_hashes_and_counters() {
    let snapshots = snapshots_with(1);
    assert_eq!(snapshots, snapshots_with(2));
    let fields = [
        "answers_sha",
        "computed_tokens",
        "output_sha",
        "outputSHA256",
        "acceptedDraftTokens",
        "batched_tokens",
        "choice_repeats",
    ];
    for field in fields {
        let has_value = |line: &str| {
            line.contains(field) && !line.contains("[varies]") && !line.contains("null")
        };
        assert!(snapshots.concat().lines().any(has_value), "{field}");
    }
}
