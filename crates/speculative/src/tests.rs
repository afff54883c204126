use std::sync::LazyLock;

use furcate_core::toy::{ToyModel, ToyState};
use furcate_core::{
    Completion, Decoding, Error, Forest, Model, Read, Result, Sampling, Speculation, StopRules,
    Token, Tokenizer, run,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::steps::{Ask, Steps, chains};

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
            let places = (request.tokens.len() - PROMPT.len()..)
                .enumerate()
                .take(request.depth);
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
        Self {
            model: ToyModel::new(64, 999),
            sampling: Sampling::default(),
            stop,
        }
    }

    fn decoding(&self) -> Decoding<ToyState> {
        let (sampling, stop) = (self.sampling.clone(), self.stop.clone());
        Decoding::new(
            &self.model,
            TOKENIZER.clone(),
            PROMPT.into(),
            sampling,
            stop,
        )
        .unwrap()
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
        let output = Self {
            stop: Self::new(99).stop,
            ..self.clone()
        }
        .plain()
        .tokens;
        let options = SpeculateOptions {
            policy,
            depth: Some(depth),
            branches: None,
        };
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
            assert_eq!(
                (passes, counters.accepted),
                (5, 4 * rejected),
                "{depth}, {rejected}"
            );
            if rejected == depth {
                assert_eq!(
                    (counters.rounds, counters.drafted),
                    (4 * depth.min(1), 4 * depth)
                );
            }
        }
    }
}

#[test]
fn an_end_at_any_offset_of_a_round_leaks_nothing() {
    let output = Case::new(24).plain();
    for at in 0..20 {
        let mut cases = [
            Case::new(at + 1),
            Case::new(99),
            Case::new(99),
            Case::new(99),
        ];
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
        let options = SpeculateOptions { policy, depth: Some(depth), branches: None };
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
fn a_drafter_that_fails_or_panics_is_dropped_with_one_warning() {
    struct Broken(bool);
    impl Drafter<ToyState> for Broken {
        fn name(&self) -> &str {
            "broken"
        }

        fn draft(&self, _: &[DraftRequest<'_, ToyState>]) -> Result<Vec<Vec<Guess>>> {
            if self.0 {
                std::panic::resume_unwind(Box::new(()))
            } else {
                Err(Error::input("no"))
            }
        }
    }
    for (panics, cause) in [(false, "no"), (true, "it panicked")] {
        let case = Case::new(9);
        let speculator = case.speculator((Speculate::Forced, 3), |_, _| None);
        let speculator = speculator.with_drafter(Broken(panics));
        assert_eq!(case.check(&speculator).0.accepted, 6);
        assert_eq!(
            speculator.take_warnings(),
            [format!("the drafter broken is dropped: {cause}")]
        );
    }
}

fn forced(depth: usize, branches: usize) -> SpeculateOptions {
    SpeculateOptions {
        policy: Speculate::Forced,
        depth: Some(depth),
        branches: Some(branches),
    }
}

#[test]
fn a_model_that_drafts_for_itself_is_always_right_whatever_the_draw() {
    let mut cases = [(); 3].map(|()| Case::new(41));
    (cases[1].sampling.temperature, cases[1].sampling.top_k) = (0.8, 9);
    (cases[1].sampling.top_p, cases[1].sampling.frequency_penalty) = (0.9, 0.7);
    (
        cases[2].sampling.temperature,
        cases[2].sampling.repetition_penalty,
    ) = (0.8, 1.4);
    for case in cases {
        for drafter in [ModelDrafter::new, ModelDrafter::sharing_states] {
            let speculator =
                Speculator::new(&case.model, drafter(case.model.clone()), &forced(4, 1));
            let (counters, passes) = case.check(&speculator);
            assert_eq!((counters.drafted, counters.accepted, passes), (32, 32, 9));
        }
    }
}

#[test]
fn a_right_guess_on_any_branch_is_accepted() {
    // It ignores the draw, so the right token is anywhere among its few likeliest.
    let mut case = Case::new(60);
    (case.sampling.temperature, case.sampling.top_k) = (9.0, 3);
    struct Greedy(ToyModel);
    impl Steps<ToyState> for &Greedy {
        fn step(&mut self, asks: &mut [Ask<'_, ToyState>]) -> Result<Vec<Vec<Vec<Guess>>>> {
            let guesses = asks[0].paths.iter().map(|path| {
                let mut forest = Forest::new();
                let root = forest.root(Model::empty_state(&self.0));
                let end = forest.extend(root, &[asks[0].decoding.tokens(), path].concat());
                let read = forest.read_last(end, Read::TopK(asks[0].branches));
                let output = Model::forward(&self.0, forest)?;
                Ok(output
                    .reading(read)
                    .tokens
                    .iter()
                    .map(|&token| Guess::new(token, 0.3))
                    .collect())
            });
            Ok(vec![guesses.collect::<Result<_>>()?])
        }
    }
    impl Drafter<ToyState> for Greedy {
        fn name(&self) -> &str {
            "greedy"
        }

        fn draft(&self, requests: &[DraftRequest<'_, ToyState>]) -> Result<Vec<Vec<Guess>>> {
            chains(&mut [&mut &*self], requests)
        }

        fn steps(&self) -> Option<Box<dyn Steps<ToyState> + '_>> {
            Some(Box::new(self))
        }
    }
    let passes = |options| {
        case.check(&Speculator::new(
            &case.model,
            Greedy(case.model.clone()),
            &options,
        ))
        .1
    };
    assert!(passes(forced(1, 1)) > 40);
    assert_eq!(passes(forced(1, 3)), 31);
}

#[test]
fn a_draft_model_stops_at_its_context_and_pauses_without_memory() {
    let case = Case::new(30);
    let short = Speculator::new(
        &case.model,
        ModelDrafter::new(ToyModel::new(64, 12)),
        &forced(4, 2),
    );
    assert!((1..12).contains(&case.check(&short).0.accepted) && short.take_warnings().is_empty());

    let drafter = ModelDrafter::new(case.model.clone());
    let cramped = Speculator::new(&case.model, drafter, &forced(4, 1)).with_memory_bytes(1);
    assert_eq!(
        (
            case.check(&cramped).0.drafted,
            cramped.take_warnings().len()
        ),
        (0, 1)
    );
}
