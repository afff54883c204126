//! Tests that speculation changes no result, whatever a drafter guesses.

use std::sync::{Arc, LazyLock, Mutex};

use furcate_core::toy::{ToyModel, ToyState};
use furcate_core::{
    Completion, Decoding, Error, Forest, Model, Read, Result, Sampling, Speculation, StopRules,
    Token, Tokenizer, run,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const PROMPT: [Token; 3] = [33, 34, 35];
static TOKENIZER: LazyLock<Tokenizer> = LazyLock::new(Tokenizer::bytes);

/// Where an oracle is about to guess.
#[derive(Clone, Copy)]
struct Place {
    /// In the round's chain of guesses.
    depth: usize,
    /// In the output.
    position: usize,
}

/// Knows the output. `spoil` gives the bits to flip in the right token, or 0 to guess right.
struct Oracle<F> {
    output: Vec<Token>,
    spoil: F,
}

impl<F: Fn(Place) -> Token + Send + Sync> Drafter<ToyState> for Oracle<F> {
    fn name(&self) -> &str {
        "oracle"
    }

    fn draft(&self, requests: &mut [DraftRequest<'_, ToyState>]) -> Result<()> {
        for request in requests {
            for node in &mut request.nodes {
                let depth = node.path.len();
                let position = request.tokens.len() - PROMPT.len() + depth;
                let right = self.output.get(position).copied().unwrap_or(0);
                let token = right ^ (self.spoil)(Place { depth, position });
                node.guesses.push(Guess::new(token, 0.9));
            }
        }
        Ok(())
    }
}

/// A drafter that is just a function of one request.
struct FnDrafter<F>(F);

fn drafter_from(
    draft: impl Fn(&mut DraftRequest<'_, ToyState>) -> Result<()> + Send + Sync + 'static,
) -> impl Drafter<ToyState> + 'static {
    FnDrafter(draft)
}

impl<F> Drafter<ToyState> for FnDrafter<F>
where
    F: Fn(&mut DraftRequest<'_, ToyState>) -> Result<()> + Send + Sync,
{
    fn name(&self) -> &str {
        "custom"
    }

    fn draft(&self, requests: &mut [DraftRequest<'_, ToyState>]) -> Result<()> {
        requests.iter_mut().try_for_each(&self.0)
    }
}

fn forced_tree(depth: usize, branches: usize) -> SpeculateOptions {
    SpeculateOptions {
        policy: Speculate::Forced,
        depth: Some(depth),
        branches: Some(branches),
    }
}

fn forced_chain(depth: usize) -> SpeculateOptions {
    forced_tree(depth, 1)
}

#[derive(Clone)]
struct Case {
    model: ToyModel,
    sampling: Sampling,
    stop: StopRules,
}

struct Run {
    counters: Speculation,
    passes: usize,
}

impl Case {
    fn new(max_tokens: usize) -> Self {
        let mut stop = StopRules::default();
        stop.max_tokens = max_tokens;
        let mut sampling = Sampling::default();
        sampling.seed = Some(0);
        Self {
            model: ToyModel::new(64, 999),
            sampling,
            stop,
        }
    }

    fn decoding(&self) -> Decoding<ToyState> {
        let sampling = self.sampling.clone();
        let stop = self.stop.clone();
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

    /// Runs with speculation, and checks that the result is that of plain decoding.
    fn check(&self, speculator: &Speculator<ToyState>) -> Run {
        let mut job = speculator.job(self.decoding());
        let passes = run(&self.model, &mut job, 64).unwrap().passes;
        let mut completion = job.completion().unwrap();
        let counters = completion.speculation.take().unwrap();
        assert_eq!(completion, self.plain());
        let streamed = job.take_piece();
        assert_eq!(streamed.text, completion.text);
        assert_eq!(streamed.tokens, completion.tokens);
        // Each token comes from a pass or from an accepted guess. Only a last token that was itself
        // a guess is counted as both.
        assert!((0..=1).contains(&(passes + counters.accepted - completion.completion_tokens)));
        Run { counters, passes }
    }

    fn with_oracle(
        &self,
        options: &SpeculateOptions,
        spoil: impl Fn(Place) -> Token + Send + Sync + 'static,
    ) -> Speculator<ToyState> {
        // The oracle also knows what would come after a stop.
        let mut unstopped = self.clone();
        unstopped.stop = Self::new(99).stop;
        let output = unstopped.plain().tokens;
        Speculator::new(&self.model, Oracle { output, spoil }, options)
    }
}

#[test]
fn a_rejection_at_any_index_of_any_depth_changes_nothing() {
    for depth in 0..=8 {
        for rejected in 0..=depth {
            let case = Case::new(1 + 4 * (rejected + 1));
            let spoil = move |place: Place| Token::from(place.depth == rejected);
            let Run { counters, passes } =
                case.check(&case.with_oracle(&forced_chain(depth), spoil));
            assert_eq!(passes, 5, "{depth}, {rejected}");
            assert_eq!(counters.accepted, 4 * rejected, "{depth}, {rejected}");
            if rejected == depth {
                assert_eq!(counters.rounds, 4 * depth.min(1));
                assert_eq!(counters.drafted, 4 * depth);
            }
        }
    }
}

#[test]
fn an_end_at_any_offset_of_a_round_leaks_nothing() {
    let output = Case::new(24).plain().tokens;
    for offset in 0..20 {
        let by_length = Case::new(offset + 1);
        let mut by_token = Case::new(99);
        by_token.stop.end_tokens = vec![output[offset]];
        let mut by_string = Case::new(99);
        by_string.stop.strings = vec![TOKENIZER.decode(&output[offset..offset + 2]).unwrap()];
        let mut by_context = Case::new(99);
        by_context.model = ToyModel::new(64, PROMPT.len() + offset);
        for case in [by_length, by_token, by_string, by_context] {
            assert!(case.plain().completion_tokens <= offset + 2);
            case.check(&case.with_oracle(&forced_chain(5), |_| 0));
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn sampling_with_penalties_and_any_drafter_changes_nothing(
        seed: u64,
        wrong_positions: u64,
        depth in 0..9usize,
        policy in prop_oneof![Just(Speculate::Forced), Just(Speculate::Adaptive)],
        // The second makes a guess that is outside the vocabulary.
        flipped_bits in prop_oneof![Just(1), Just(1 << 20)],
    ) {
        let mut case = Case::new(40);
        case.sampling.temperature = 0.9;
        case.sampling.seed = Some(seed);
        case.sampling.top_p = 0.9;
        case.sampling.repetition_penalty = 1.3;
        case.sampling.frequency_penalty = 0.5;
        let options = SpeculateOptions { policy, depth: Some(depth), branches: None };
        let spoil = move |place: Place| {
            let is_wrong = wrong_positions >> place.position & 3 == 0;
            if is_wrong { flipped_bits } else { 0 }
        };
        case.check(&case.with_oracle(&options, spoil));
        case.check(&Speculator::new(&case.model, LookupDrafter, &options));
    }
}

#[test]
fn a_drafter_that_is_never_right_is_noticed() {
    let case = Case::new(30);
    for is_wrong in [true, false] {
        let speculator = case.with_oracle(&forced_chain(1), move |_| Token::from(is_wrong));
        case.check(&speculator);
        assert_eq!(speculator.is_rarely_right(), is_wrong);
    }
}

#[test]
fn a_drafter_that_fails_or_panics_is_dropped_with_one_warning() {
    type Fault = fn(&mut DraftRequest<'_, ToyState>) -> Result<()>;
    let faults: [(Fault, &str); 3] = [
        (|_| Err(Error::input("no")), "no"),
        (|_| std::panic::resume_unwind(Box::new(())), "it panicked"),
        (
            |request| {
                request.nodes.clear();
                Ok(())
            },
            "it added or removed a node",
        ),
    ];
    for (fault, cause) in faults {
        let case = Case::new(9);
        let oracle = case.with_oracle(&forced_chain(3), |_| 0);
        let speculator = oracle.with_drafter(drafter_from(fault));
        assert_eq!(case.check(&speculator).counters.accepted, 6);
        let warning = format!("the drafter custom is dropped: {cause}");
        assert_eq!(speculator.take_warnings(), [warning]);
    }
}

#[test]
fn round_memory_lasts_for_a_round_and_job_memory_for_the_job() {
    let log = Arc::new(Mutex::new(Vec::new()));
    let shared_log = log.clone();
    let step_counter = drafter_from(move |request| {
        let steps_in_round = request.round_memory.get_or_default::<usize>();
        *steps_in_round += 1;
        let mut steps_in_job = request.job_memory.take::<usize>().unwrap_or_default();
        *steps_in_job += 1;
        shared_log
            .lock()
            .unwrap()
            .push((*steps_in_round, *steps_in_job));
        request.job_memory.set(steps_in_job);
        request.nodes[0].guesses.push(Guess::new(0, 0.5));
        Ok(())
    });
    let case = Case::new(20);
    case.check(&Speculator::new(
        &case.model,
        step_counter,
        &forced_chain(2),
    ));
    assert_eq!(log.lock().unwrap()[..4], [(1, 1), (2, 2), (1, 3), (2, 4)]);
}

#[test]
fn a_model_that_drafts_for_itself_is_always_right_whatever_the_draw() {
    let greedy = Case::new(41);
    let mut filtered = Case::new(41);
    filtered.sampling.temperature = 0.8;
    filtered.sampling.top_k = 9;
    filtered.sampling.top_p = 0.9;
    filtered.sampling.frequency_penalty = 0.7;
    let mut scaled = Case::new(41);
    scaled.sampling.temperature = 0.8;
    scaled.sampling.repetition_penalty = 1.4;
    for case in [greedy, filtered, scaled] {
        for new_drafter in [ModelDrafter::new, ModelDrafter::sharing_states] {
            let drafter = new_drafter(case.model.clone());
            let run = case.check(&Speculator::new(&case.model, drafter, &forced_chain(4)));
            assert_eq!(run.counters.drafted, 32);
            assert_eq!(run.counters.accepted, 32);
            assert_eq!(run.passes, 9);
        }
    }
}

#[test]
fn a_right_guess_on_any_branch_is_accepted() {
    let mut case = Case::new(60);
    case.sampling.temperature = 9.0;
    case.sampling.top_k = 3;
    let passes = |branches| {
        // The drafter ignores the sampling noise, so the right token is any of its three likeliest.
        let model = case.model.clone();
        let likeliest = drafter_from(move |request| {
            for node in &mut request.nodes {
                let mut forest = Forest::new();
                let root = forest.root(model.empty_state());
                let end = forest.extend(root, &[request.tokens, node.path].concat());
                let read = forest.read_last(end, Read::TopK(node.max_guesses));
                for &token in &model.forward(forest)?.reading(read).tokens {
                    node.guesses.push(Guess::new(token, 0.3));
                }
            }
            Ok(())
        });
        let speculator = Speculator::new(&case.model, likeliest, &forced_tree(1, branches));
        case.check(&speculator).passes
    };
    assert!(passes(1) > 40);
    assert_eq!(passes(3), 31);
}

#[test]
fn a_draft_model_stops_at_its_context_and_pauses_without_memory() {
    let case = Case::new(30);
    let short_context = ModelDrafter::new(ToyModel::new(64, 12));
    let speculator = Speculator::new(&case.model, short_context, &forced_tree(4, 2));
    assert!((1..12).contains(&case.check(&speculator).counters.accepted));
    assert!(speculator.take_warnings().is_empty());

    let drafter = ModelDrafter::new(case.model.clone());
    let speculator = Speculator::new(&case.model, drafter, &forced_chain(4)).with_memory_bytes(1);
    assert_eq!(case.check(&speculator).counters.drafted, 0);
    assert_eq!(speculator.take_warnings().len(), 1);
}
