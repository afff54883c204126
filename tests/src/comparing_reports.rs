//! `compare`: what is a regression, and what is noise or a slow machine.

use furcate_report::native::{Arm, Cell, NativeReport, Timing};
use furcate_report::{Comparison, Verdict, compare};
use proptest::prelude::*;
use serde_json::json;

use crate::reading_reports::{THRESHOLD, stored_text, stored_with};
use crate::support::*;

const TIMINGS: usize = 8;
const STEADY: [f64; 2] = [100.0, 101.0];
const NOISY: [f64; 2] = [95.0, 105.0];

/// A run whose first timing has the samples `first`, and whose others have `others`.
fn run_with(first: &[f64], others: &[f64]) -> NativeReport {
    let mut cell = Cell::default();
    for index in 0..TIMINGS {
        let mut timing = Timing::default();
        timing.m = 1 + index;
        timing.t_queries_samples_ms = if index == 0 { first } else { others }.to_vec();
        cell.push(Arm::Native, timing);
    }
    let mut report: NativeReport = serde_json::from_str(&stored_text("native.json")).unwrap();
    report.native = [(256, [(4, cell)].into())].into();
    report.run.machine.probe_samples_ms = vec![10.0; 4];
    report
}

/// A run in which every timing takes `factor` times as long as `samples`.
fn slowed(samples: [f64; 2], factor: f64) -> NativeReport {
    let samples = samples.map(|time| factor * time);
    run_with(&samples, &samples)
}

fn compared(old: &NativeReport, new: &NativeReport) -> Comparison {
    compare(old, new, THRESHOLD).unwrap()
}

#[test]
fn one_timing_is_told_from_its_noise() {
    let cases = [
        ([103.0, 105.0], Verdict::Same),
        ([120.0, 125.0], Verdict::Slower),
        ([80.0, 82.0], Verdict::Faster),
        ([60.0, 300.0], Verdict::Noise),
    ];
    for (times, verdict) in cases {
        let comparison = compared(&slowed(STEADY, 1.0), &run_with(&times, &STEADY));
        assert_eq!(comparison.changes[0].verdict, verdict);
        assert_eq!(comparison.is_regression(), verdict == Verdict::Slower);
    }
}

#[test]
fn two_samples_that_agree_by_luck_prove_nothing_but_many_do() {
    let verdict = |repeats: usize| {
        let others = NOISY.repeat(repeats);
        let old = run_with(&STEADY.repeat(repeats), &others);
        let new = run_with(&[120.0, 121.0].repeat(repeats), &others);
        compared(&old, &new).changes[0].verdict
    };
    assert_eq!(verdict(1), Verdict::Noise);
    assert_eq!(verdict(10), Verdict::Slower);
}

#[test]
fn a_slowdown_of_every_arm_counts_even_if_each_alone_is_noise() {
    let comparison = compared(&slowed(NOISY, 1.0), &slowed(NOISY, 1.4));
    let mut verdicts = comparison.changes.iter().map(|change| change.verdict);
    assert!(verdicts.all(|verdict| verdict == Verdict::Noise));
    assert!(comparison.is_regression());
    assert!(
        comparison
            .to_string()
            .contains("runs at 0.71x its old speed")
    );
}

#[test]
fn a_slower_machine_excuses_as_much_as_it_lost_and_no_more() {
    let old = slowed(STEADY, 1.0);
    proptest!(seeded(64), |(machine in 1.1..3.0, code in 1.1..3.0, reading in 0..3)| {
        let on_slow_machine = |code: f64| {
            let mut new = slowed(STEADY, machine * code);
            let readings = &mut new.run.machine;
            match reading {
                0 => *readings.multiply_add_gflops.as_mut().unwrap() /= machine,
                1 => *readings.memory_gb_per_s.as_mut().unwrap() /= machine,
                _ => readings.probe_samples_ms.fill(10.0 * machine),
            }
            new
        };
        let same_code = compared(&old, &on_slow_machine(1.0));
        prop_assert!(!same_code.is_regression());
        prop_assert_eq!(same_code.changes[0].verdict, Verdict::Machine);
        // Nor is the code faster when the machine recovers.
        let recovered = compared(&on_slow_machine(1.0), &old);
        prop_assert_eq!(recovered.changes[0].verdict, Verdict::Machine);
        prop_assert!(compared(&old, &on_slow_machine(code)).is_regression());
        prop_assert!(compared(&old, &slowed(STEADY, code)).is_regression());
    });
}

#[test]
fn a_machine_whose_speed_wanders_is_noise() {
    let mut new = slowed(STEADY, 1.2);
    new.run.machine.probe_samples_ms = vec![7.0, 13.0, 7.0, 13.0];
    let comparison = compared(&slowed(STEADY, 1.0), &new);
    assert_eq!(comparison.overall.unwrap().verdict, Verdict::Noise);
}

#[test]
fn fewer_threads_or_narrower_instructions_are_no_slow_machine() {
    let mut new = slowed(STEADY, 2.0);
    *new.run.machine.multiply_add_gflops.as_mut().unwrap() /= 2.0;
    let mut fewer_threads = new.clone();
    fewer_threads.run.threads = 1;
    let mut narrower = new.clone();
    narrower.run.machine.instruction_set = "AVX2".into();
    let old = slowed(STEADY, 1.0);
    assert!(compared(&old, &fewer_threads).is_regression());
    assert!(compared(&old, &narrower).is_regression());
    insta::assert_snapshot!("on_a_slower_machine", compared(&old, &new).to_markdown());
}

#[test]
fn a_comparison_says_why_it_may_mislead() {
    let old = stored_with("native.json", &[]);
    assert!(compare(&old, &stored_with("mtp.json", &[]), THRESHOLD).is_none());
    let changes = [
        ("/model", json!("another")),
        ("/threads", json!(9)),
        (
            "/native/256/4/native/0/t_queries_samples_ms",
            json!([60.0, 300.0]),
        ),
        ("/native/256/4/b_batched/1/exact", json!(false)),
        ("/native/256/4/b_batched/1/answers_sha", json!("0")),
    ];
    let comparison = compare(&old, &stored_with("native.json", &changes), THRESHOLD).unwrap();
    assert!(comparison.is_regression());
    insta::assert_snapshot!(comparison);
}
