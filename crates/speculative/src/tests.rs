use std::sync::LazyLock;

use furcate_core::toy::{ToyModel, ToyState};
use furcate_core::{
    Completion, Decoding, Error, Result, Sampling, Speculation, StopRules, Token, Tokenizer, run,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const PROMPT: [Token; 3] = [33, 34, 35];
static TOKENIZER: LazyLock<Tokenizer> = LazyLock::new(Tokenizer::bytes);

/// Knows the output, and spoils the guesses at the places that `wrong` picks.
struct Oracle<F> {
    output: Vec<Token>,
    wrong: F,
}

impl<F: Fn(usize, usize) -> Option<Token> + Send + Sync> Drafter<ToyState> for Oracle<F> {
    fn name(&self) -> &str {
        "oracle"
    }

    fn draft(&self, requests: &[DraftRequest<'_, ToyState>]) -> Result<Vec<Vec<Guess>>> {
        let guesses = requests.iter().map(|request| {
            let places = (request.tokens.len() - PROMPT.len()..).enumerate().take(request.depth);
            let guess = |(index, at)| {
                let right: Token = self.output.get(at).copied().unwrap_or(0);
                Guess::new(right ^ (self.wrong)(index, at).unwrap_or(0), 0.9)
            };
            places.map(guess).collect()
        });
        Ok(guesses.collect())
    }
}

#[derive(Clone)]
struct Case {
    model: ToyModel,
    sampling: Sampling,
    stop: StopRules,
}

impl Case {
    fn new(max_tokens: usize) -> Self {
        let mut stop = StopRules::default();
        stop.max_tokens = max_tokens;
        Self { model: ToyModel::new(64, 999), sampling: Sampling::default(), stop }
    }

    fn decoding(&self) -> Decoding<ToyState> {
        let (sampling, stop) = (self.sampling.clone(), self.stop.clone());
        Decoding::new(&self.model, TOKENIZER.clone(), PROMPT.into(), sampling, stop).unwrap()
    }

    fn plain(&self) -> Completion {
        let mut job = self.decoding();
        run(&self.model, &mut job, 64).unwrap();
        job.completion().unwrap()
    }

    /// Checks that speculation changes nothing, and returns its counters and its passes.
    fn check(&self, speculator: &Speculator<ToyState>) -> (Speculation, usize) {
        let mut job = speculator.job(self.decoding());
        let passes = run(&self.model, &mut job, 64).unwrap().passes;
        let (mut found, streamed) = (job.completion().unwrap(), job.take_piece());
        let counters = found.speculation.take().unwrap();
        assert_eq!(found, self.plain());
        assert_eq!((streamed.text, streamed.tokens), (found.text, found.tokens));
        // Only a last token that was itself a guess is counted on both sides.
        assert!((0..=1).contains(&(passes + counters.accepted - found.completion_tokens)));
        (counters, passes)
    }

    fn speculator(
        &self,
        (policy, depth): (Speculate, usize),
        wrong: impl Fn(usize, usize) -> Option<Token> + Send + Sync + 'static,
    ) -> Speculator<ToyState> {
        // It knows what would come after a stop, too.
        let output = Self { stop: Self::new(99).stop, ..self.clone() }.plain().tokens;
        let options = SpeculateOptions { policy, depth: Some(depth) };
        Speculator::new(&self.model, Oracle { output, wrong }, &options)
    }
}

#[test]
fn a_rejection_at_any_index_of_any_depth_changes_nothing() {
    for depth in 0..=8 {
        for rejected in 0..=depth {
            let case = Case::new(1 + 4 * (rejected + 1));
            let wrong = move |index, _| (index == rejected).then_some(1);
            let (counters, passes) =
                case.check(&case.speculator((Speculate::Forced, depth), wrong));
            assert_eq!((passes, counters.accepted), (5, 4 * rejected), "{depth}, {rejected}");
            if rejected == depth {
                assert_eq!((counters.rounds, counters.drafted), (4 * depth.min(1), 4 * depth));
            }
        }
    }
}

#[test]
fn an_end_at_any_offset_of_a_round_leaks_nothing() {
    let output = Case::new(24).plain();
    for at in 0..20 {
        let mut cases = [Case::new(at + 1), Case::new(99), Case::new(99), Case::new(99)];
        cases[1].stop.end_tokens = vec![output.tokens[at]];
        cases[2].stop.strings = vec![TOKENIZER.decode(&output.tokens[at..at + 2]).unwrap()];
        cases[3].model = ToyModel::new(64, PROMPT.len() + at);
        for case in cases {
            assert!(case.plain().completion_tokens <= at + 2);
            case.check(&case.speculator((Speculate::Forced, 5), |_, _| None));
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn sampling_with_penalties_and_any_drafter_changes_nothing(
        (seed, wrong_places) in any::<(u64, u64)>(),
        (depth, forced) in (0..9usize, any::<bool>()),
        // The second makes a guess that is no token.
        spoiler in prop_oneof![Just(1), Just(1 << 20)],
    ) {
        let mut case = Case::new(40);
        (case.sampling.temperature, case.sampling.seed, case.sampling.top_p) = (0.9, seed, 0.9);
        (case.sampling.repetition_penalty, case.sampling.frequency_penalty) = (1.3, 0.5);
        let policy = if forced { Speculate::Forced } else { Speculate::Adaptive };
        let wrong = move |_, at: usize| (wrong_places >> at & 3 == 0).then_some(spoiler);
        case.check(&case.speculator((policy, depth), wrong));
        let options = SpeculateOptions { policy, depth: Some(depth) };
        case.check(&Speculator::new(&case.model, LookupDrafter, &options));
    }
}

#[test]
fn a_drafter_that_is_never_right_is_noticed() {
    let case = Case::new(30);
    let rarely_right = [Some(1), None].map(|spoiler| {
        let speculator = case.speculator((Speculate::Forced, 1), move |_, _| spoiler);
        case.check(&speculator);
        speculator.is_rarely_right()
    });
    assert_eq!(rarely_right, [true, false]);
}

#[test]
fn a_drafters_failure_is_the_jobs() {
    struct Broken;
    impl Drafter<ToyState> for Broken {
        fn name(&self) -> &str {
            "broken"
        }

        fn draft(&self, _: &[DraftRequest<'_, ToyState>]) -> Result<Vec<Vec<Guess>>> {
            Err(Error::input("broken"))
        }
    }
    let (case, options) = (Case::new(9), SpeculateOptions::default());
    let mut job = Speculator::new(&case.model, Broken, &options).job(case.decoding());
    assert_eq!(run(&case.model, &mut job, 64), Err(Error::input("broken")));
}
