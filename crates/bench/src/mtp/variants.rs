//! The ways of speculating that are raced on one prompt.

use std::sync::Arc;

use furcate_core::{Completion, DraftModel, Result};
use furcate_engine::{
    Engine, GenerateOptions, GenerateRequest, HeadDrafter, LookupDrafter, Speculate, Stepper,
};
use furcate_report::mtp::Variant;

use super::options::MtpOptions;
use crate::drafters::{Replay, SharedDrafter, with_policy};
use crate::measure::{output_bits, sha256};
use crate::race::{RaceResult, race};

/// Whether an MTP head attends to the whole sequence.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum HeadHistory {
    /// As the engine runs it. A model without a head is raced only so.
    Kept,
    Dropped,
}

impl HeadHistory {
    /// Both are raced if the head is the engine's first drafter.
    pub fn of(engine: &Engine) -> &'static [Self] {
        if engine.model().has_head() && engine.model_drafter().is_none() {
            &[Self::Kept, Self::Dropped]
        } else {
            &[Self::Kept]
        }
    }

    /// Its name in a run's name.
    pub fn arm(self) -> &'static str {
        match self {
            Self::Kept => "candidate",
            Self::Dropped => "legacy",
        }
    }
}

/// One way of speculating.
pub(super) struct Contender {
    /// `None` if it goes by its drafter's name.
    name: Option<&'static str>,
    policy: Speculate,
    drafters: Drafters,
}

enum Drafters {
    /// Those that the engine has loaded.
    Loaded,
    AlwaysWrong,
    Given(Vec<SharedDrafter>),
}

/// The baseline comes first.
pub(super) fn contenders(engine: &Engine, history: HeadHistory) -> Vec<Contender> {
    let named = |name, policy, drafters| Contender {
        name: Some(name),
        policy,
        drafters,
    };
    let lookup = || -> SharedDrafter { Arc::new(LookupDrafter::default()) };
    let head = HeadDrafter::new(engine.model().clone()).ok();
    let baseline = named("baseline", Speculate::Off, Drafters::Loaded);

    if history == HeadHistory::Dropped
        && let Some(head) = head
    {
        let head: SharedDrafter = Arc::new(head.without_history());
        return vec![
            baseline,
            named(
                "adaptive",
                Speculate::Adaptive,
                Drafters::Given(vec![head.clone(), lookup()]),
            ),
            named("forced", Speculate::Forced, Drafters::Given(vec![head])),
        ];
    }
    let mut contenders = vec![
        baseline,
        named("adaptive", Speculate::Adaptive, Drafters::Loaded),
        named("forced", Speculate::Forced, Drafters::Loaded),
        named("useless", Speculate::Adaptive, Drafters::AlwaysWrong),
    ];
    // Where lookup helps another drafter, each of the two also runs alone.
    let alone = |name, drafter| Contender {
        name,
        policy: Speculate::Adaptive,
        drafters: Drafters::Given(vec![drafter]),
    };
    if let Some(model) = engine.model_drafter() {
        contenders.push(alone(None, Arc::new(model.clone())));
    } else if let Some(head) = head {
        contenders.push(alone(Some("head"), Arc::new(head)));
    } else {
        return contenders;
    }
    contenders.push(alone(Some("lookup"), lookup()));
    contenders
}

/// Races every contender on `request`, whose output without speculation is `known`.
pub(super) fn race_variants(
    engine: &Engine,
    request: &GenerateRequest,
    known: &Completion,
    options: &MtpOptions,
    history: HeadHistory,
) -> Result<Vec<Variant>> {
    let contenders = contenders(engine, history);
    let mut steppers = Vec::new();
    for contender in &contenders {
        let mut generate = with_policy(contender.policy);
        generate.speculation.depth = options.depth;
        generate.speculation.branches = options.branches;
        steppers.push(contender.stepper(engine, known, &generate));
    }
    let results = race(&mut steppers, request)?;
    let pairs = contenders.iter().zip(results);
    Ok(pairs
        .map(|(contender, result)| contender.variant(result, history))
        .collect())
}

impl Contender {
    fn stepper(&self, engine: &Engine, known: &Completion, options: &GenerateOptions) -> Stepper {
        let drafters = match &self.drafters {
            Drafters::Loaded => return engine.stepper(options),
            Drafters::AlwaysWrong => vec![Replay::always_wrong(known)],
            Drafters::Given(drafters) => drafters.clone(),
        };
        engine.with_drafters(drafters).stepper(options)
    }

    fn variant(&self, result: RaceResult, history: HeadHistory) -> Variant {
        let RaceResult {
            drafter,
            completion,
            times,
        } = result;
        let mut variant = Variant::default();
        variant.name = self.name.unwrap_or(&drafter).to_owned();
        variant.policy = match self.policy {
            Speculate::Off => "disabled".to_owned(),
            policy => policy.to_string(),
        };
        variant.prompt_tokens = completion.prompt_tokens;
        variant.generated_tokens = completion.completion_tokens;
        variant.output_sha256 = sha256(&output_bits(&completion));
        variant.set_times(times.prefill_seconds, times.decode_seconds);

        let drafting = &mut variant.acceleration;
        let Some(counters) = completion.speculation else {
            drafting.route = "plain".to_owned();
            return variant;
        };
        drafting.route = "speculative".to_owned();
        if drafter.starts_with("mtp") {
            drafting.draft_history_tokens = Some(match history {
                HeadHistory::Kept => completion.prompt_tokens - 1,
                HeadHistory::Dropped => 0,
            });
        }
        drafting.draft_model = Some(drafter);
        drafting.rounds = Some(counters.rounds);
        drafting.drafted_tokens = Some(counters.drafted);
        drafting.accepted_draft_tokens = Some(counters.accepted);
        if counters.drafted > 0 {
            drafting.acceptance_rate = Some(counters.accepted as f64 / counters.drafted as f64);
        }
        variant
    }
}
