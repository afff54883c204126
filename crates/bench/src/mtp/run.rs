//! Runs the parts of `bench mtp` in order, and fills in its report.

use furcate_core::{Completion, Error, Model, Result};
use furcate_engine::{Engine, GenerateRequest, Input, Speculate, Start};
use furcate_report::mtp::{GenerationRun, MtpReport, Scenario};

use super::costs::{time_draft_step, time_verification};
use super::options::MtpOptions;
use super::variants::{HeadHistory, contenders, race_variants};
use crate::drafters::with_policy;
use crate::machine;
use crate::measure::{Speed, Work, check_counts};
use crate::progress::{Observer, Progress};
use crate::workloads::{self, NamedRequest};

const ARM_ORDER: &str = "The variants of a prompt take turns, pass by pass, without kept states.";
/// For the estimate only.
const ASSUMED_PROMPT_TOKENS: usize = 80;

/// Times the verifier at each width and, unless the weights are random, each policy on each
/// prompt. It drafts with what the engine has loaded.
pub fn mtp(engine: &Engine, options: &MtpOptions, observer: Observer) -> Result<MtpReport> {
    check_counts("max_tokens", &[options.max_tokens])?;
    check_counts("widths", &options.widths)?;
    check_counts("verified_tokens", &[options.verified_tokens])?;
    check_counts("samples", &[options.samples])?;
    let engine = &engine.without_cache();
    let prompts = prompts(engine, options);
    let mut report = empty_report(engine, options, &prompts);
    let work = work(engine, options, prompts.len());
    observer(Progress::Estimate(Speed::measure(engine)?.estimate(work)))?;

    // The first token comes from the prefill, and is not verified.
    let request = workloads::request(engine, workloads::CODE, 1 + options.verified_tokens);
    let known = generate_plainly(engine, &request)?;
    for trial in 0..options.samples {
        let rows = time_verification(engine, &request, &known, &options.widths, trial)?;
        report
            .verification
            .entry("verifier".into())
            .or_default()
            .extend(rows);
        machine::observe(engine, &mut report.run);
        observer(Progress::Partial(&report))?;
    }
    report.draft_step_seconds = time_draft_step(engine)?;

    for prompt in &prompts {
        time_prompt(engine, options, prompt, &mut report, observer)?;
    }
    report.run.complete = true;
    Ok(report)
}

fn time_prompt(
    engine: &Engine,
    options: &MtpOptions,
    NamedRequest { name, request }: &NamedRequest,
    report: &mut MtpReport,
    observer: Observer,
) -> Result<()> {
    let known = generate_plainly(engine, request)?;
    if known.is_repetitive() {
        report.repetitive_prompts.push(name.clone());
        return Ok(());
    }
    for &history in HeadHistory::of(engine) {
        for trial in 0..options.samples {
            let mut scenario = Scenario::default();
            scenario.set_variants(race_variants(engine, request, &known, options, history)?);
            scenario.context_size = engine.model().info().context_length;
            scenario.prompt_characters = prompt_text(request).chars().count();
            scenario.requested_decode_tokens = options.max_tokens;

            let mut run = GenerationRun::default();
            run.name = format!("{}-{name}-{}-{trial}", report.drafter, history.arm());
            run.report.model = report.run.model.clone();
            run.report.scenarios = vec![scenario];
            report.generation_runs.push(run);
            machine::observe(engine, &mut report.run);
            observer(Progress::Partial(report))?;
        }
    }
    Ok(())
}

/// Random weights get none, because their acceptance rate would mean nothing.
fn prompts(engine: &Engine, options: &MtpOptions) -> Vec<NamedRequest> {
    if engine.checkpoint().is_random() {
        return Vec::new();
    }
    let mut given = options.prompts.clone();
    if given.is_empty() {
        for (name, text) in workloads::SPECULATION {
            given.push((
                name.to_owned(),
                workloads::request(engine, text, options.max_tokens),
            ));
        }
    }
    let mut prompts = Vec::new();
    for (name, GenerateRequest { start, .. }) in given {
        // A new request is greedy, and stops at an end token. Past its end a model only repeats
        // itself, which would flatter any drafter.
        let mut request = GenerateRequest::prompt("").with_max_tokens(options.max_tokens);
        request.start = start;
        prompts.push(NamedRequest { name, request });
    }
    prompts
}

/// The raw prompt, or a chat's last message.
fn prompt_text(request: &GenerateRequest) -> &str {
    match &request.start {
        Start::Prompt(Input::Text(text)) => text,
        Start::Chat(chat) => chat.messages.last().map_or("", |last| &last.content),
        _ => "",
    }
}

fn empty_report(engine: &Engine, options: &MtpOptions, prompts: &[NamedRequest]) -> MtpReport {
    let mut report = MtpReport::default();
    report.run = machine::describe(engine, "mtp");
    // The forced policy uses only the first drafter, so this is that one's name.
    let forced = engine.stepper(&with_policy(Speculate::Forced));
    report.drafter = forced.handle().drafter().to_owned();
    for NamedRequest { name, request } in prompts {
        report
            .prompts
            .insert(name.clone(), prompt_text(request).to_owned());
    }
    report.protocol.arm_order = ARM_ORDER.to_owned();
    report.protocol.decode_tokens = options.max_tokens;
    report.protocol.trials = options.samples;
    let verification = &mut report.verification_protocol;
    verification.prompt = workloads::CODE.to_owned();
    verification.widths = options.widths.clone();
    verification.tokens = options.verified_tokens;
    verification.trials = options.samples;
    report
}

fn work(engine: &Engine, options: &MtpOptions, prompt_count: usize) -> Work {
    let histories = HeadHistory::of(engine).iter();
    let variants: usize = histories
        .map(|&history| contenders(engine, history).len())
        .sum();
    // Each prompt also runs once without speculation, and so does the verifier's.
    let generations = prompt_count * (1 + options.samples * variants);
    let replays = 1 + options.samples * options.widths.len();
    // A wide replay takes fewer steps than it has tokens: about half, over all widths.
    let replay_steps = (replays / 2 + 1) * options.verified_tokens;
    Work {
        tokens: ASSUMED_PROMPT_TOKENS * (generations + replays),
        decode_steps: generations * options.max_tokens + replay_steps,
    }
}

/// The output without speculation.
fn generate_plainly(engine: &Engine, request: &GenerateRequest) -> Result<Completion> {
    let options = with_policy(Speculate::Off);
    let completion = engine
        .generate(std::slice::from_ref(request), &options)
        .remove(0)?;
    if completion.tokens.len() == 1 {
        let message = "the output ends with its first token, which leaves nothing to time";
        return Err(Error::input(message));
    }
    Ok(completion)
}
