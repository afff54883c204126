//! Generation with and without speculation, and what verifying costs.

mod drafters;
pub(crate) mod race;

use std::sync::{Arc, Mutex, PoisonError};

use furcate_core::{Completion, DraftModel, Error, Model, Result};
use furcate_engine::{
    Engine, GenerateOptions, GenerateRequest, Generator, HeadDrafter, Input, LookupDrafter,
    Speculate, Start,
};
use furcate_report::median;
use furcate_report::mtp::{GenerationRun, MtpReport, Scenario, Variant, Verification};

use self::drafters::{Replay, Timed};
use self::race::{Finished, race};
use crate::measure::{Pace, check_counts, output_bits, sha256};
use crate::{Observer, Progress, machine, workloads};

const ARM_ORDER: &str = "The variants of a prompt take turns, pass by pass, without kept states.";
const VARIANTS: [(&str, &str); 6] = [
    ("baseline", "disabled"),
    ("adaptive", "adaptive"),
    ("forced", "forced"),
    ("useless", "adaptive"),
    ("head", "adaptive"),
    ("lookup", "adaptive"),
];

/// The grid of [`mtp`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct MtpOptions {
    /// Named requests, instead of the built-in ones. They run greedily.
    pub prompts: Vec<(String, GenerateRequest)>,
    /// The most tokens to generate for each prompt. An end token stops it sooner.
    pub max_tokens: usize,
    /// The depth of `forced`, and the ceiling of `adaptive`.
    pub depth: Option<usize>,
    /// The same for the guesses at one place.
    pub branches: Option<usize>,
    /// The widths of the verifier.
    pub widths: Vec<usize>,
    /// The tokens that the verifier replays.
    pub verified_tokens: usize,
    /// The trials of each.
    pub samples: usize,
}

impl Default for MtpOptions {
    fn default() -> Self {
        Self {
            prompts: Vec::new(),
            max_tokens: 96,
            depth: None,
            branches: None,
            widths: vec![1, 4, 8, 9],
            verified_tokens: 72,
            samples: 2,
        }
    }
}

impl MtpOptions {
    /// The published run's grid.
    pub fn full() -> Self {
        Self {
            max_tokens: 256,
            verified_tokens: 128,
            samples: 3,
            ..Self::default()
        }
    }
}

/// Times the verifier at each width and, unless the weights are random, each policy on each
/// prompt. It drafts with what the engine has loaded.
pub fn mtp(engine: &Engine, options: &MtpOptions, observer: Observer) -> Result<MtpReport> {
    check_counts("max_tokens", &[options.max_tokens])?;
    check_counts("widths", &options.widths)?;
    check_counts("verified_tokens", &[options.verified_tokens])?;
    check_counts("samples", &[options.samples])?;
    let engine = &engine.without_cache();
    let prompts = prompts(engine, options);
    let leads_with_head = engine.model().has_head() && engine.model_drafter().is_none();
    let histories = if leads_with_head {
        &[true, false][..]
    } else {
        &[true]
    };

    let mut report = MtpReport::default();
    report.run = machine::describe(engine, "mtp");
    report.drafter = engine
        .generator(&speculating(Speculate::Forced, None))
        .drafter()
        .to_owned();
    report.prompts = prompts
        .iter()
        .map(|(name, request)| (name.clone(), text(request)))
        .collect();
    report.protocol.arm_order = ARM_ORDER.to_owned();
    (report.protocol.decode_tokens, report.protocol.trials) = (options.max_tokens, options.samples);
    let protocol = &mut report.verification_protocol;
    (protocol.prompt, protocol.widths) = (workloads::CODE.to_owned(), options.widths.clone());
    (protocol.tokens, protocol.trials) = (options.verified_tokens, options.samples);

    let variants_of_a_trial = if leads_with_head {
        9
    } else {
        4 + 2 * engine.model_drafter().iter().count()
    };
    let runs = prompts.len() * (1 + options.samples * variants_of_a_trial);
    let replays = 1 + options.samples * options.widths.len();
    let steps = runs * options.max_tokens + (replays / 2 + 1) * options.verified_tokens;
    observer(Progress::Estimate(
        Pace::measure(engine)?.estimate(80 * (runs + replays), steps),
    ))?;

    let request = workloads::request(engine, workloads::CODE, options.verified_tokens + 1);
    let known = plain(engine, &request)?;
    for trial in 0..options.samples {
        let widths = verify(engine, &request, &known, &options.widths, trial)?;
        report
            .verification
            .entry("verifier".into())
            .or_default()
            .extend(widths);
        machine::note_gpu(engine, &mut report.run);
        observer(Progress::Partial(&report))?;
    }
    report.draft_step_seconds = draft_step_seconds(engine)?;

    for (name, request) in &prompts {
        let known = plain(engine, request)?;
        if known.is_repetitive() {
            report.repetitive_prompts.push(name.clone());
            continue;
        }
        for (&history, trial) in histories
            .iter()
            .flat_map(|on| std::iter::repeat(on).zip(0..options.samples))
        {
            let mut scenario = Scenario::default();
            scenario.set_variants(variants(engine, request, &known, options, history)?);
            scenario.context_size = engine.model().info().context_length;
            (scenario.prompt_characters, scenario.requested_decode_tokens) =
                (text(request).chars().count(), options.max_tokens);
            let mut run = GenerationRun::default();
            let arm = if history { "candidate" } else { "legacy" };
            run.name = format!("{}-{name}-{arm}-{trial}", report.drafter);
            (run.report.model, run.report.scenarios) = (report.run.model.clone(), vec![scenario]);
            report.generation_runs.push(run);
            machine::note_gpu(engine, &mut report.run);
            observer(Progress::Partial(&report))?;
        }
    }
    report.run.complete = true;
    Ok(report)
}

/// Random weights get none, because their acceptance would mean nothing.
fn prompts(engine: &Engine, options: &MtpOptions) -> Vec<(String, GenerateRequest)> {
    let built_in = workloads::SPECULATION
        .map(|(name, text)| (name.to_owned(), workloads::request(engine, text, 1)));
    let prompts = if options.prompts.is_empty() {
        &built_in[..]
    } else {
        &options.prompts
    };
    let prompts = prompts
        .iter()
        .filter(|_| !engine.checkpoint().is_random())
        .map(|(name, given)| {
            // End tokens count. Past its end a model only repeats itself, which would flatter any drafter.
            let mut request = GenerateRequest::prompt("");
            (request.start, request.stop.max_tokens) = (given.start.clone(), options.max_tokens);
            (name.clone(), request)
        });
    prompts.collect()
}

fn text(request: &GenerateRequest) -> String {
    match &request.start {
        Start::Prompt(Input::Text(text)) => text.clone(),
        Start::Chat(chat) => chat
            .messages
            .last()
            .map(|last| last.content.clone())
            .unwrap_or_default(),
        _ => String::new(),
    }
}

pub(crate) fn speculating(policy: Speculate, depth: Option<usize>) -> GenerateOptions {
    let mut options = GenerateOptions::default();
    (options.speculation.policy, options.speculation.depth) = (policy, depth);
    options
}

fn plain(engine: &Engine, request: &GenerateRequest) -> Result<Completion> {
    let options = speculating(Speculate::Off, None);
    let known = engine
        .generate(std::slice::from_ref(request), &options)
        .remove(0)?;
    match known.tokens.len() {
        1 => Err(Error::input(
            "the output ends with its first token, which leaves nothing to time",
        )),
        _ => Ok(known),
    }
}

pub(crate) fn replaying(
    engine: &Engine,
    known: &Completion,
    right: bool,
    options: &GenerateOptions,
) -> Generator {
    let (prompt_tokens, output) = (known.prompt_tokens, known.tokens.clone());
    engine.generator_with(
        Replay {
            prompt_tokens,
            output,
            right,
        },
        options,
    )
}

fn verify(
    engine: &Engine,
    request: &GenerateRequest,
    known: &Completion,
    widths: &[usize],
    trial: usize,
) -> Result<Vec<Verification>> {
    let forced = |width: &usize| speculating(Speculate::Forced, Some(width - 1));
    let generators = widths
        .iter()
        .map(|width| replaying(engine, known, true, &forced(width)));
    let rows = race(&mut Vec::from_iter(generators), request)?
        .into_iter()
        .zip(widths)
        .map(|(run, &width)| {
            let mut row = Verification::default();
            (row.width, row.trial, row.verified_tokens) =
                (width, trial, run.completion.tokens.len() - 1);
            (row.verification_passes, row.verification_seconds) =
                (run.decode_passes, run.decode_seconds);
            row.verified_tokens_per_second = row.verified_tokens as f64 / run.decode_seconds;
            row.greedy_output_parity = output_bits(&run.completion) == output_bits(known);
            row
        });
    Ok(rows.collect())
}

fn draft_step_seconds(engine: &Engine) -> Result<Option<f64>> {
    let Ok(head) = HeadDrafter::new(engine.model().clone()) else {
        return Ok(None);
    };
    let steps = Arc::new(Mutex::new(Vec::new()));
    let generator = engine.generator_with(
        Timed(head, steps.clone()),
        &speculating(Speculate::Forced, None),
    );
    race(
        &mut [generator],
        &workloads::request(engine, workloads::CODE, 16),
    )?;
    Ok(Some(median(
        &steps.lock().unwrap_or_else(PoisonError::into_inner),
    )))
}

fn variants(
    engine: &Engine,
    request: &GenerateRequest,
    known: &Completion,
    options: &MtpOptions,
    history: bool,
) -> Result<Vec<Variant>> {
    let [off, adaptive, forced] =
        [Speculate::Off, Speculate::Adaptive, Speculate::Forced].map(|policy| {
            let mut own = speculating(policy, options.depth);
            own.speculation.branches = options.branches;
            own
        });
    let (plain, useless) = (
        engine.generator(&off),
        replaying(engine, known, false, &adaptive),
    );
    let usual = vec![
        plain,
        engine.generator(&adaptive),
        engine.generator(&forced),
        useless,
    ];
    let with_members = |usual: Vec<Generator>, first| {
        let lookup = engine.generator_with(LookupDrafter::default(), &adaptive);
        usual.into_iter().chain([first, lookup]).collect()
    };
    let mut generators = match (
        engine.model_drafter(),
        HeadDrafter::new(engine.model().clone()),
    ) {
        (Some(model), _) => with_members(usual, engine.generator_with(model.clone(), &adaptive)),
        (None, Err(_)) => usual,
        (None, Ok(head)) if history => with_members(usual, engine.generator_with(head, &adaptive)),
        (None, Ok(head)) => {
            let head = head.without_history();
            vec![
                engine.generator(&off),
                engine.generator_with(head.clone().with_lookup(), &adaptive),
                engine.generator_with(head, &forced),
            ]
        }
    };
    let runs = race(&mut generators, request)?.into_iter().zip(VARIANTS);
    Ok(runs
        .map(|(run, names)| variant(run, names, history))
        .collect())
}

fn variant(run: Finished, (name, policy): (&str, &str), history: bool) -> Variant {
    let (mut variant, completion) = (Variant::default(), &run.completion);
    let name = if name == "head" && run.drafter != "mtp" {
        &run.drafter
    } else {
        name
    };
    (variant.name, variant.policy) = (name.to_owned(), policy.to_owned());
    (variant.prompt_tokens, variant.generated_tokens) =
        (completion.prompt_tokens, completion.completion_tokens);
    variant.output_sha256 = sha256(output_bits(completion));
    variant.set_times(run.prefill_seconds, run.decode_seconds);

    let drafts = &mut variant.acceleration;
    drafts.route = completion
        .speculation
        .map_or("plain", |_| "speculative")
        .to_owned();
    if let Some(counters) = completion.speculation {
        let rows = if history {
            completion.prompt_tokens - 1
        } else {
            0
        };
        drafts.draft_history_tokens = run.drafter.starts_with("mtp").then_some(rows);
        (drafts.draft_model, drafts.rounds) = (Some(run.drafter), Some(counters.rounds));
        (drafts.drafted_tokens, drafts.accepted_draft_tokens) =
            (Some(counters.drafted), Some(counters.accepted));
        drafts.acceptance_rate =
            (counters.drafted > 0).then(|| counters.accepted as f64 / counters.drafted as f64);
    }
    variant
}
