//! Several adapters on one model, and several models on one device.

use std::path::Path;

use furcate_core::random::Stream;
use furcate_engine::{
    Device, EmbedRequest, Engine, EngineOptions, GenerateOptions, GenerateRequest, Heads, Lineup,
    NamedEngine, Speculate, Stepper,
};
use tempfile::TempDir;

use crate::support::*;

const NAMES: [&str; 3] = ["all", "attention", "experts"];

/// Adapters of three ranks, on different modules. Only some fixtures have separate experts.
fn adapters(model: &str) -> [TempDir; 3] {
    [
        random_adapter(model, 0, |_| true),
        random_adapter(model, 1, |name| name.contains("self_attn")),
        random_adapter(model, 2, |name| {
            name.contains("experts.1") || name.contains("o_proj")
        }),
    ]
}

fn open_with_adapters(
    model: &str,
    adapters: &[TempDir],
    change: impl FnOnce(&mut EngineOptions),
) -> Engine {
    open_with(model, |options| {
        for (name, folder) in NAMES.into_iter().zip(adapters) {
            options
                .load
                .named_adapters
                .insert(name.into(), folder.path().into());
        }
        change(options);
    })
}

pub fn assert_adapters_share_passes(model: &str, device: Device) {
    let adapters = adapters(model);
    let requests = &random_requests()[..3];
    let on_device = |options: &mut EngineOptions| options.load.device = device;
    let alone = |adapter: Option<&Path>| {
        let engine = open_with(model, |options| {
            on_device(options);
            options.load.adapter = adapter.map(Path::to_owned);
        });
        generate_plainly(&engine, requests)
    };
    let mut expected = vec![alone(None)];
    expected.extend(adapters.iter().map(|folder| alone(Some(folder.path()))));
    assert!(
        expected[1..].iter().all(|other| *other != expected[0]),
        "{model}"
    );

    let engine = with_pass_tokens(&open_with_adapters(model, &adapters, on_device), 37);
    let mut stepper = engine.stepper(&speculating(Speculate::Forced, 2));
    let mut handles = vec![stepper.handle().clone()];
    for name in NAMES {
        let adapted = engine.with_adapter(name).unwrap();
        handles.push(adapted.sharing_passes(stepper.handle()).unwrap());
    }
    // In the second round, every adapter's states of these very prompts are in the cache.
    for round in 0..2 {
        let passes_before = stepper.usage().passes;
        let tickets = Vec::from_iter(
            handles
                .iter()
                .map(|handle| handle.submit_all(requests.to_vec())),
        );
        stepper.run_until_idle();
        let mut generated_tokens = 0;
        for (tickets, expected) in tickets.into_iter().zip(&expected) {
            let found = tickets
                .into_iter()
                .map(|ticket| without_counters(ticket.unwrap().wait().unwrap()));
            assert_eq!(&Vec::from_iter(found), expected, "{model}, round {round}");
            generated_tokens += expected
                .iter()
                .map(|completion| completion.tokens.len())
                .max()
                .unwrap();
        }
        assert!(
            round == 0 || stepper.usage().passes - passes_before < generated_tokens,
            "{model}"
        );
    }
}

#[test]
fn adapters_share_passes_and_each_gets_the_bits_that_it_gets_alone() {
    for model in ["qwen3", "qwen3-moe", "qwen3.5", "qwen4", TRAINED] {
        assert_adapters_share_passes(model, Device::Cpu);
    }
}

#[test]
fn an_adapter_finds_only_its_own_states_on_disk() {
    let adapters = adapters("qwen3.5");
    let folder = TempDir::new().unwrap();
    let mut random = Stream::new(0);
    let prompt = Vec::from_iter((0..600).map(|_| random.below(SHARED_VOCAB_SIZE) as u32));
    let request = GenerateRequest::prompt(prompt).with_max_tokens(3);
    let run = |name: &str| {
        let base = open_with_adapters("qwen3.5", &adapters, |options| {
            options.cache_dir = Some(folder.path().into())
        });
        let engine = base.with_adapter(name).unwrap();
        let completion = complete(&engine, request.clone()).unwrap();
        engine.flush_cache();
        (without_counters(completion), engine.cache_stats().loads)
    };
    let (first, _) = run("all");
    assert_eq!(run("attention").1, 0);
    assert_eq!(run("all"), (first, 1));
}

fn open_two(change: impl FnOnce(&mut EngineOptions)) -> Vec<NamedEngine> {
    let mut lineup = Lineup::default();
    lineup.add_model(None, path_text(&fixture("qwen3")));
    lineup.add_model(None, path_text(&fixture("retrieval/embedder")));
    lineup.open(&options(change)).unwrap()
}

fn steppers(served: &[NamedEngine]) -> [Stepper; 2] {
    [0, 1].map(|index| {
        served[index]
            .engine
            .stepper(&speculating(Speculate::Off, 1))
    })
}

fn endless(seed: u64) -> GenerateRequest {
    let mut request = GenerateRequest::prompt(vec![seed as u32; 100]).with_max_tokens(20);
    request.stop.ignore_end_tokens = true;
    request
}

#[test]
fn models_share_one_budget_and_a_busy_one_does_not_keep_it() {
    let served = open_two(|_| {});
    let info = served[0].engine.checkpoint().info();
    // There is room for two generations, or for one and the text.
    let memory_bytes = info.state_bytes(330);
    let served = open_two(|options| options.limits.memory_bytes = memory_bytes);
    let [mut chat, mut embedder] = steppers(&served);
    let generations = chat.handle().submit_all((0..30).map(endless));
    chat.step();

    let text = EmbedRequest::new("7".repeat(150));
    let mut embedding = embedder.submit(text.clone()).unwrap();
    embedder.step();
    assert_eq!(embedder.usage().tokens, 0, "the memory is the chat model's");
    while !embedding.is_done() {
        chat.step();
        embedder.step();
    }
    assert!(
        chat.handle().stats().in_flight >= 26,
        "the text waited for too many"
    );
    chat.run_until_idle();

    assert_eq!(
        embedding.wait(),
        open("retrieval/embedder").embed(&[text]).remove(0)
    );
    let found = generations
        .into_iter()
        .take(3)
        .map(|ticket| without_counters(ticket.unwrap().wait().unwrap()));
    assert_eq!(
        Vec::from_iter(found),
        generate_plainly(&open("qwen3"), &[0, 1, 2].map(endless))
    );
}

#[test]
fn a_models_passes_are_short_while_another_has_work() {
    let served = open_two(|options| options.limits.mixed_pass_tokens = 20);
    let [mut chat, mut embedder] = steppers(&served);
    let _text = embedder
        .submit(EmbedRequest::new("7".repeat(1500)))
        .unwrap();
    embedder.step();
    assert_eq!(embedder.usage().tokens, 512);
    let generation = chat.submit(endless(1)).unwrap();
    chat.step();
    embedder.step();
    assert_eq!(embedder.usage().tokens, 512 + 20);
    drop(generation);
    chat.step();
    embedder.step();
    assert_eq!(embedder.usage().tokens, 512 + 20 + 512);
}

#[test]
fn models_on_their_own_threads_get_their_own_bits() {
    let served = open_two(|_| {});
    let texts = Vec::from_iter((1..20).map(|count| EmbedRequest::new("lamp ".repeat(count))));
    let requests = random_requests();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            assert_eq!(
                served[1].engine.embed(&texts),
                open("retrieval/embedder").embed(&texts)
            )
        });
        let found = generate(&served[0].engine, &requests, &GenerateOptions::default());
        assert_eq!(found, generate_plainly(&open("qwen3"), &requests));
    });
}

#[test]
fn adapters_and_heads_find_their_models() {
    let heads =
        Heads::from_bytes(&std::fs::read(fixture("heads/v1.safetensors")).unwrap()).unwrap();
    let mut lineup = Lineup::default();
    for model in ["retrieval/embedder", "qwen2", "qwen3.5"] {
        lineup.add_model(None, path_text(&fixture(model)));
    }
    lineup.add_adapter(Some("hybrid-lora"), fixture("qwen3.5-lora"));
    lineup.add_adapter(Some("dense-lora"), fixture("qwen2-lora"));
    lineup.add_heads(Some("topics"), heads);
    let served = lineup.open(&options(|_| {})).unwrap();
    let parents = Vec::from_iter(
        served[3..]
            .iter()
            .map(|named| (&named.name[..], named.parent.as_deref().unwrap())),
    );
    assert_eq!(
        parents,
        [
            ("dense-lora", "qwen2"),
            ("hybrid-lora", "qwen3.5"),
            ("topics", "qwen3.5")
        ]
    );
    let fingerprint = |engine: &Engine| engine.checkpoint().fingerprint().unwrap();
    assert_eq!(
        fingerprint(&served[4].engine),
        fingerprint(&open_with_lora())
    );
    assert_fails_with(
        served[0].engine.sharing_passes(served[1].engine.handle()),
        "the same weights",
    );

    lineup.add_adapter(Some("qwen2"), fixture("qwen2-lora"));
    assert_fails_with(
        lineup.open(&options(|_| {})),
        "two would be served as \"qwen2\"",
    );
}
