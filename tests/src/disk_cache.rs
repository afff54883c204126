//! The prefix cache on disk. A new engine stands for a new process.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use furcate_core::random::Stream;
use furcate_core::{Forest, Model, StateStore, Token, conformance};
use furcate_engine::{
    Completion, DiskOptions, DraftHead, Engine, EngineOptions, GenerateRequest, KeyValueType,
    Precision, Quantize, Question, Request, ScoreRequest, Speculate, Strategy, ValueFormat,
    clear_disk, disk_usage,
};
use furcate_state_cache::StateCache;
use proptest::prelude::*;
use serde_json::json;
use tempfile::TempDir;

use crate::support::http::{TestServer, question_about};
use crate::support::*;

/// Three whole runs, and a part of a block.
const PROMPT_TOKENS: usize = 203;
const KV_TYPES: [KeyValueType; 4] = [
    KeyValueType::F32,
    KeyValueType::F16,
    KeyValueType::Int16,
    KeyValueType::Q8,
];

fn tokens(seed: u64, count: usize) -> Vec<Token> {
    Stream::new(seed).tokens(count, SHARED_VOCAB_SIZE)
}

fn request(prompt: Vec<Token>) -> GenerateRequest {
    let mut request = GenerateRequest::prompt(prompt).with_max_tokens(6);
    request.stop.ignore_end_tokens = true;
    request
}

fn open_on(
    dir: &TempDir,
    model: impl AsRef<Path>,
    change: impl FnOnce(&mut EngineOptions),
) -> Engine {
    open_with(model, |options| {
        options.cache_dir = Some(dir.path().to_owned());
        change(options);
    })
}

/// The same model with an empty memory, which takes less time than opening it again.
fn restarted(engine: &Engine, options: &DiskOptions) -> Engine {
    engine
        .without_cache()
        .with_disk_cache(Some(options))
        .unwrap()
}

/// Generates, waits for the disk, and returns how many tokens a cache spared.
#[track_caller]
fn spared_tokens(engine: &Engine, prompt: &[Token]) -> usize {
    let request = request(prompt.to_vec());
    let completion: Completion = complete(engine, request.clone()).unwrap();
    engine.flush_cache();
    let cached_tokens = completion.cached_tokens;
    assert_eq!(
        [without_counters(completion)],
        *generate_plainly(engine, &[request])
    );
    cached_tokens
}

/// Every file of the cache, sorted.
fn files_in(dir: &Path) -> Vec<PathBuf> {
    let subfolders = entries(&dir.join("states-v1"));
    let mut files = Vec::from_iter(subfolders.iter().flat_map(|folder| entries(folder)));
    files.sort();
    files
}

pub fn assert_a_stored_state_gives_the_bits_of_a_cold_run(
    name: &str,
    change: impl Fn(&mut EngineOptions),
) {
    let dir = TempDir::new().unwrap();
    let prompt = tokens(0, PROMPT_TOKENS);
    let first = open_on(&dir, name, &change);
    assert_eq!(spared_tokens(&first, &prompt), 0, "{name}");
    let second = open_on(&dir, name, &change);
    assert_eq!(spared_tokens(&second, &prompt), PROMPT_TOKENS - 1, "{name}");
    assert_eq!(second.cache_stats().loads, 1, "{name}");
}

/// Two sequences share the block in which they fork, and a file must not have the other's part.
pub fn assert_a_state_reveals_no_later_token(engine: &Engine) {
    let model = engine.model();
    let codec = model.codec().unwrap();
    for len in [69, 70] {
        let [first, second] = [1, 2].map(|seed| {
            let mut forest = Forest::new();
            let root = forest.root(model.empty_state());
            let shared = forest.extend(root, &tokens(0, len));
            let secret = forest.extend(shared, &tokens(seed, 20));
            let kept = forest.keep(shared);
            forest.keep(secret);
            let state = model.forward(forest).unwrap().take_state(kept);
            [codec.write_run(&state, 0..64), codec.write_end(&state, 64)].map(Result::unwrap)
        });
        assert!(first == second, "{}, {len}", model.info().name);
    }
}

#[test]
fn every_family_gives_the_bits_of_a_cold_run() {
    for name in FAMILIES.into_iter().chain([TRAINED]) {
        assert_a_stored_state_gives_the_bits_of_a_cold_run(name, |_| {});
    }
}

#[test]
fn every_type_of_cache_is_read_back_and_reveals_no_later_token() {
    for name in ["qwen2", "qwen4", TRAINED] {
        for (seed, key_values) in (0..).zip(KV_TYPES) {
            let engine = open_with(name, |options| options.load.key_values = key_values);
            conformance::check(engine.model(), seed).unwrap();
            assert_a_state_reveals_no_later_token(&engine);
        }
    }
}

#[test]
fn an_mtp_head_drafts_from_a_stored_history_as_from_a_computed_one() {
    let dir = TempDir::new().unwrap();
    let text = "the red lamp is on the table. ".repeat(30);
    let requests = [GenerateRequest::prompt(text).with_max_tokens(24)];
    let [cold, stored] = [0, 1].map(|loads| {
        let engine = open_on(&dir, TRAINED, |_| {});
        let counters = speculation_counters(&engine, &requests, &speculating(Speculate::Forced, 3));
        assert_eq!(engine.cache_stats().loads, loads);
        counters
    });
    assert!(total_accepted(&cold) > 0);
    assert_eq!(cold, stored);
}

#[test]
fn texts_that_start_alike_share_their_files_and_serve_each_other() {
    let dir = TempDir::new().unwrap();
    let start = tokens(0, 640);
    let [first, second] = [1, 2].map(|seed| [start.clone(), tokens(seed, 30)].concat());
    spared_tokens(&open_on(&dir, "qwen3", |_| {}), &first);
    let before = disk_usage(dir.path()).unwrap();
    assert_eq!(spared_tokens(&open_on(&dir, "qwen3", |_| {}), &second), 640);
    let after = disk_usage(dir.path()).unwrap();
    assert_eq!(after.files - after.states, before.files - before.states);
    assert!(after.states > before.states);
}

#[test]
fn whatever_changes_a_bit_misses_and_a_copy_of_the_model_hits() {
    let dir = TempDir::new().unwrap();
    let prompt = tokens(0, PROMPT_TOKENS);
    let spared_with = |model: &Path, change: &dyn Fn(&mut EngineOptions)| {
        let engine = open_on(&dir, model, |options| {
            options.load.precision = Precision::Int16Int8;
            options.load.key_values = KeyValueType::F16;
            change(options);
        });
        spared_tokens(&engine, &prompt)
    };
    let original = fixture("qwen3.5");
    assert_eq!(spared_with(&original, &|_| {}), 0);
    let changes: [&dyn Fn(&mut EngineOptions); 4] = [
        &|options| options.load.precision = Precision::F32,
        &|options| options.load.key_values = KeyValueType::Int16,
        &|options| options.load.quantize = Some(Quantize::Q8),
        &|options| options.load.adapter = Some(fixture("qwen3.5-lora")),
    ];
    for (index, change) in changes.into_iter().enumerate() {
        assert_eq!(spared_with(&original, change), 0, "change {index}");
    }
    assert_eq!(spared_with(&fixture(TRAINED), &|_| {}), 0);
    let without_head = |options: &mut EngineOptions| options.load.draft_head = DraftHead::Off;
    assert_eq!(spared_with(&fixture(TRAINED), &without_head), 0);

    let copy = copy_fixture("qwen3.5");
    let one_thread = |options: &mut EngineOptions| options.load.threads = Some(1);
    assert_eq!(spared_with(copy.path(), &one_thread), PROMPT_TOKENS - 1);
    edit_tensors(&copy, |name, _, bytes| {
        if name.ends_with("layers.1.mlp.up_proj.weight") {
            bytes[bytes.len() / 2] ^= 1;
        }
    });
    assert_eq!(spared_with(copy.path(), &|_| {}), 0);
}

#[derive(Clone, Copy, Debug)]
enum Damage {
    FlipBit,
    CutShort,
    Delete,
    ReplaceByAnother,
}

proptest! {
    #![proptest_config(seeded(16))]

    #[test]
    fn a_damaged_file_costs_only_time_and_is_written_again(
        name in proptest::sample::select(&["qwen3", "qwen3.5"][..]),
        damage in proptest::sample::select(&[Damage::FlipBit, Damage::CutShort, Damage::Delete, Damage::ReplaceByAnother][..]),
        file: proptest::sample::Index,
        place: proptest::sample::Index,
    ) {
        let dir = TempDir::new().unwrap();
        let options = DiskOptions::new(dir.path());
        let engine = open(name);
        let prompt = tokens(0, PROMPT_TOKENS);
        spared_tokens(&restarted(&engine, &options), &prompt);
        let mut files = files_in(dir.path());
        files.retain(|file| file.extension().unwrap() == "run");
        let victim = files.remove(file.index(files.len()));
        match damage {
            Damage::FlipBit => edit_file(&victim, |bytes| *place.get_mut(bytes) ^= 1),
            Damage::CutShort => edit_file(&victim, |bytes| bytes.truncate(place.index(bytes.len()))),
            Damage::Delete => fs::remove_file(&victim).unwrap(),
            Damage::ReplaceByAnother => _ = fs::copy(place.get(&files), &victim).unwrap(),
        }
        prop_assert!(spared_tokens(&restarted(&engine, &options), &prompt) <= 128);
        prop_assert_eq!(spared_tokens(&restarted(&engine, &options), &prompt), PROMPT_TOKENS - 1);
    }
}

#[test]
fn one_cold_run_restores_a_state_whose_files_are_all_torn() {
    let dir = TempDir::new().unwrap();
    let options = DiskOptions::new(dir.path());
    let engine = open("qwen3.5");
    let spared = || spared_tokens(&restarted(&engine, &options), &tokens(0, PROMPT_TOKENS));
    spared();
    for file in files_in(dir.path()) {
        edit_file(&file, |bytes| bytes.truncate(50));
    }
    assert_eq!([spared(), spared()], [0, PROMPT_TOKENS - 1]);
}

#[test]
fn a_hybrid_loads_a_text_that_has_only_an_extraction() {
    let dir = TempDir::new().unwrap();
    let options = DiskOptions::new(dir.path());
    let engine = open("qwen3.5");
    let question = Question::extract("what", "What is broken?", ValueFormat::default());
    let request = Request::new("The lamp is broken. ".repeat(40), vec![question]);
    let [cold, stored] = [(); 2]
        .map(|()| decide(&restarted(&engine, &options), &request, Strategy::Shared).unwrap());
    assert_eq!(stored.answers, cold.answers);
    assert!(2 * stored.computed_tokens < cold.computed_tokens);
}

#[test]
fn scored_records_still_share_their_long_start() {
    let dir = TempDir::new().unwrap();
    let examples = "The lamp is broken. ".repeat(60);
    let requests = ["a", "b", "c", "d"]
        .map(|last| ScoreRequest::new(format!("{examples}{last}"), [" yes", " no"]));
    let in_one_trie = open("qwen3").score(&requests, Strategy::Shared);
    let apart = open_on(&dir, "qwen3", |_| {}).score(&requests, Strategy::Shared);
    assert_eq!(apart.results, in_one_trie.results);
    assert!(apart.usage.tokens < in_one_trie.usage.tokens + 10);
}

#[test]
fn a_folder_that_cannot_be_used_or_written_gives_one_warning() {
    let dir = TempDir::new().unwrap();
    let warnings_with = |cache_dir: PathBuf| {
        let warnings = Arc::new(Mutex::new(String::new()));
        let observed = warnings.clone();
        let engine = open_with("qwen3.5", |options| {
            options.cache_dir = Some(cache_dir);
            options.on_warning(move |warning| *observed.lock().unwrap() += &format!("{warning}\n"));
        });
        for seed in 0..2 {
            assert_eq!(spared_tokens(&engine, &tokens(seed, PROMPT_TOKENS)), 0);
        }
        let warnings = warnings.lock().unwrap();
        assert_eq!(warnings.lines().count(), 1, "{warnings}");
        warnings.clone()
    };
    fs::write(dir.path().join("file"), "").unwrap();
    assert!(warnings_with(dir.path().join("file")).contains("cannot be used"));

    // Permissions do not stop root. A file in the place of each subfolder stops anyone.
    let states = dir.path().join("states-v1");
    fs::create_dir(&states).unwrap();
    for byte in 0..=u8::MAX {
        fs::write(states.join(format!("{byte:02x}")), "").unwrap();
    }
    assert!(warnings_with(dir.path().to_owned()).contains("could not store"));
}

#[test]
fn the_bound_holds_and_the_text_that_was_used_longest_ago_goes_first() {
    let dir = TempDir::new().unwrap();
    let engine = open("qwen3");
    let text = |seed| tokens(seed, 640);
    spared_tokens(&restarted(&engine, &DiskOptions::new(dir.path())), &text(0));
    let max_bytes = disk_usage(dir.path()).unwrap().bytes * 7 / 2;
    let options = DiskOptions::new(dir.path()).with_max_bytes(max_bytes);
    let spared = |seed| {
        let spared = spared_tokens(&restarted(&engine, &options), &text(seed));
        assert!(disk_usage(dir.path()).unwrap().bytes <= max_bytes);
        spared
    };
    assert_eq!([1, 2, 0, 3, 0, 3].map(spared), [0, 0, 639, 0, 639, 639]);
    // A text loses its end first.
    assert!((64..639).contains(&spared(1)));

    fs::write(dir.path().join("notes.run"), "mine").unwrap();
    assert!(clear_disk(dir.path()).unwrap().bytes > 0);
    assert_eq!(files_in(dir.path()), [] as [PathBuf; 0]);
    assert!(dir.path().join("notes.run").exists());
}

#[test]
fn a_state_is_not_loaded_once_computing_has_proved_faster() {
    let dir = TempDir::new().unwrap();
    let engine = open("qwen3");
    let prompt = tokens(0, PROMPT_TOKENS);
    let cache = StateCache::new(0).with_disk(engine.model().clone(), &DiskOptions::new(dir.path()));
    let cache = cache.unwrap();
    cache.insert(&prompt, &state_after(&engine, &prompt));
    cache.flush();
    assert_eq!(cache.load(&prompt).unwrap().tokens(), prompt);
    for _ in 0..8 {
        cache.note_pass(1_000_000, Duration::from_micros(1));
    }
    assert!(cache.load(&prompt).is_none());
}

#[test]
fn many_stored_texts_in_one_batch_are_loaded_within_a_small_memory() {
    let dir = TempDir::new().unwrap();
    let engine = open("qwen3.5");
    let memory_bytes = 2 * engine.model().info().state_bytes(2000);
    let engine = engine.with_limits(|limits| limits.memory_bytes = memory_bytes);
    let texts = ["lamp ", "a", "b", "door ", "desk ", "c"]
        .map(|word| word.repeat(if word.len() > 1 { 210 } else { 1 }));
    let questions = vec![Question::noul("q", "Is it broken?")];
    let requests = texts
        .clone()
        .map(|text| Request::new(text, questions.clone()));
    let to_score = texts.map(|text| ScoreRequest::new(text, ["yes", "no"]));
    let results = |engine: &Engine| {
        let replies = unwrap_all(decide_all(engine, &requests, Strategy::Shared));
        let answers = Vec::from_iter(replies.into_iter().map(|reply| reply.answers));
        (answers, engine.score(&to_score, Strategy::Shared).results)
    };
    let expected = results(&engine.without_cache());
    let options = DiskOptions::new(dir.path());
    assert_eq!(results(&restarted(&engine, &options)), expected);
    let second = restarted(&engine, &options);
    assert_eq!(results(&second), expected);
    assert!(
        second.cache_stats().loads >= 6,
        "{:?}",
        second.cache_stats()
    );
    assert_eq!(second.cache_stats().bytes, 0);
}

#[test]
fn a_salt_keeps_tenants_apart_in_memory_and_on_another_replica() {
    let dir = TempDir::new().unwrap();
    let text = "lamp ".repeat(100);
    let messages = json!([{"role": "user", "content": text}]);
    let routes = [
        ("/v1/systemone", question_about(&text)),
        ("/v1/completions", json!({"prompt": text, "max_tokens": 1})),
        (
            "/v1/chat/completions",
            json!({"messages": messages, "max_tokens": 1}),
        ),
        (
            "/v1/messages",
            json!({"messages": messages, "max_tokens": 1}),
        ),
        (
            "/v1/responses",
            json!({"input": text, "max_output_tokens": 1}),
        ),
    ];
    let model = open("qwen3");
    for (route, mut body) in routes {
        clear_disk(dir.path()).unwrap();
        let mut reuses_text = |engine: &Engine, salt| {
            let before = engine.cache_stats().reused_tokens;
            body["cache_salt"] = salt;
            TestServer::start(engine, |_| {}).post_json(route, &body);
            engine.flush_cache();
            engine.cache_stats().reused_tokens - before >= 100
        };
        let options = DiskOptions::new(dir.path());
        let salts = [json!("a"), json!("b"), json!(null), json!("a")];
        let in_memory = salts.clone().map(|salt| reuses_text(&model, salt));
        let on_disk = salts.map(|salt| reuses_text(&restarted(&model, &options), salt));
        assert_eq!(
            [in_memory, on_disk],
            [[false, false, false, true]; 2],
            "{route}"
        );
        model.clear_cache();
    }
    let server = TestServer::start(&model, |_| {});
    let refused = server.call(
        "POST /v1/completions",
        r#"{"prompt": "a", "cache_salt": 7}"#,
    );
    assert_eq!(refused.status, 400);
}

#[cfg(unix)]
#[test]
fn only_their_owner_can_read_the_files() {
    use std::os::unix::fs::PermissionsExt;

    let dir = TempDir::new().unwrap();
    let states = dir.path().join("states-v1");
    fs::create_dir(&states).unwrap();
    fs::set_permissions(&states, fs::Permissions::from_mode(0o777)).unwrap();
    let engine = open_on(&dir, "qwen3", |_| {});
    spared_tokens(&engine, &tokens(0, PROMPT_TOKENS));
    let paths = [files_in(dir.path()), entries(&states), vec![states]].concat();
    assert!(paths.len() > 4);
    for path in paths {
        let mode = path.metadata().unwrap().permissions().mode();
        assert_eq!(mode & 0o077, 0, "{}", path.display());
    }
}
