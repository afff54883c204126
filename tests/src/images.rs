//! Images: their arithmetic against transformers, their exactness, and the files that people save.

use std::fs;

use furcate_core::image::{ImageLayout, Tile};
use furcate_core::{Input, Model, Tokenizer};
use furcate_engine::{
    Chat, Completion, Engine, Example, GenerateRequest, Image, Message, Question, Reply, Request,
    Speculate, ValueFormat,
};
use furcate_vision::{Filter, Markup, Pixels, Processor, Settings, Tiling};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::*;

const MODELS: [&str; 6] = [
    "qwen3-vl",
    "qwen3-vl-moe",
    "qwen3.5",
    "qwen4",
    "qwen4-moe",
    "smolvlm",
];

pub fn picture(name: &str) -> Image {
    Image::open(fixture(&format!("vision/pictures/{name}"))).unwrap()
}

pub fn decide(engine: &Engine, request: &Request) -> furcate_core::Result<Reply> {
    engine.submit(request.clone())?.wait()
}

fn asking(content: String) -> GenerateRequest {
    let chat = Chat::new([Message::new("user", content)]);
    let mut request = GenerateRequest::chat(chat).with_max_tokens(12);
    request.stop.ignore_end_tokens = true;
    request
}

fn about(name: &str, words: &str) -> GenerateRequest {
    let image = picture(name);
    asking(image.mark() + words)
}

/// What the fixtures' references answer.
fn about_two_pictures() -> GenerateRequest {
    let images = [picture("wide.png"), picture("tall.png")];
    let [wide, tall] = images.each_ref().map(Image::mark);
    asking(format!(
        "{wide}Is that right?{tall}The lamp arrived in pieces."
    ))
}

#[track_caller]
fn assert_is_expected(found: &Completion, expected: &Value, what: &str) {
    assert_eq!(
        json!(found.prompt_tokens),
        expected["prompt_tokens"],
        "{what}"
    );
    assert_eq!(json!(found.tokens), expected["tokens"], "{what}");
    assert_close(&found.log_probs, &numbers(&expected["log_probs"]), what);
}

#[track_caller]
pub fn assert_matches_transformers(engine: &Engine, name: &str) {
    let expected = read_json(fixture(&format!("vision/{name}/expected.json")));
    let found = complete(engine, about_two_pictures()).unwrap();
    assert_is_expected(&found, &expected, name);
}

#[test]
fn every_family_matches_transformers() {
    for name in MODELS {
        assert_matches_transformers(&open_in_f32(format!("vision/{name}"), |_| {}), name);
    }
    assert_matches_transformers(&open_in_f32("vision/qwen3.5-mlx", |_| {}), "qwen3.5");
}

#[test]
fn an_mmproj_file_gives_the_results_of_the_folder_that_it_was_made_from() {
    for name in ["qwen3-vl", "qwen3.5"] {
        // An mmproj file has no limits on pixels. The smallest of the published ones is far above these.
        let limited =
            |path: String| open_in_f32(path, |options| options.load.max_image_tokens = Some(30));
        let folder = copy_fixture(&format!("vision/{name}"));
        let settings = folder.path().join("preprocessor_config.json");
        set_json_field(&settings, "min_pixels", &json!(65_536));
        set_json_field(&settings, "max_pixels", &json!(1 << 24));
        let [from_folder, from_gguf] = [
            limited(path_text(folder.path()).to_owned()),
            limited(format!("vision/{name}-gguf/model.gguf")),
        ]
        .map(|engine| complete(&engine, about_two_pictures()).unwrap());
        assert_eq!(from_gguf.tokens, from_folder.tokens, "{name}");
        assert_close(&from_gguf.log_probs, &from_folder.log_probs, name);
    }
}

#[test]
fn another_models_mmproj_file_is_not_taken() {
    let folder = TempDir::new().unwrap();
    let copy = |from: &str, to: &str| fs::copy(fixture(from), folder.path().join(to)).unwrap();
    copy("vision/qwen3.5-gguf/model.gguf", "first.gguf");
    copy("vision/qwen3-vl-gguf/model.gguf", "second.gguf");
    copy("vision/qwen3-vl-gguf/mmproj-model.gguf", "mmproj.gguf");
    let ask = |model: &str| complete(&open(folder.path().join(model)), about("tall.png", "?"));
    assert_fails_with(ask("first.gguf"), "none for this one lies beside it");
    ask("second.gguf").unwrap();
    let named = open_with(folder.path().join("first.gguf"), |options| {
        options.load.mmproj = Some(fixture("vision/qwen3.5-gguf/mmproj-model.gguf"));
    });
    complete(&named, about("tall.png", "?")).unwrap();
}

#[test]
#[ignore = "it downloads SmolVLM-256M-Instruct"]
fn smolvlm_matches_transformers_on_real_weights() {
    let options = options(|options| {
        options.load.precision = furcate_engine::Precision::F32;
        // This gives the 1,024 pixels of the reference.
        options.load.max_image_tokens = Some(320);
    });
    let engine = Engine::open("HuggingFaceTB/SmolVLM-256M-Instruct", &options).unwrap();
    let parcel = Image::open(fixture("../../examples/parcel.png")).unwrap();
    let found = complete(&engine, asking(parcel.mark() + "Describe the picture.")).unwrap();
    assert_is_expected(
        &found,
        &read_json(fixture("vision/smolvlm-256m.json")),
        "SmolVLM",
    );
}

/// Two of them differ only in the pixels of an image. The others share an image, but not its place.
fn mixed_requests() -> Vec<GenerateRequest> {
    let mut penalized = about_two_pictures().with_temperature(0.9).with_seed(1);
    penalized.sampling.repetition_penalty = 1.2;
    let wide = picture("wide.png");
    vec![
        about("wide.png", "What is it?"),
        about("wide-other.png", "What is it?"),
        about("wide.png", "Is that right?").with_max_tokens(90),
        asking(format!("See {0} and {0}", wide.mark())).with_max_tokens(70),
        asking("No picture".to_owned()),
        penalized,
    ]
}

/// Each request is cut into chunks that end within its images, and the second round starts from the cache.
pub fn assert_matches_when_batched(engine: &Engine) {
    let requests = mixed_requests();
    let alone = |request: &GenerateRequest| {
        generate_plainly(engine, std::slice::from_ref(request)).remove(0)
    };
    let expected = Vec::from_iter(requests.iter().map(alone));
    assert_ne!(expected[0].log_probs, expected[1].log_probs);
    for pass_tokens in [13, 50] {
        let engine = with_pass_tokens(engine, pass_tokens);
        let found = generate(&engine, &requests, &speculating(Speculate::Forced, 3));
        assert_eq!(found, expected);
    }
}

#[test]
fn batches_chunks_drafts_and_the_cache_change_no_bit() {
    for name in MODELS {
        assert_matches_when_batched(&open(format!("vision/{name}")));
    }
    for drafter in ["self", "mtp"] {
        let options = options(|options| {
            options.load.set_drafter(drafter);
            options.load.max_image_tokens = Some(12);
        });
        assert_matches_when_batched(&Engine::open("random:tiny-qwen3.5", &options).unwrap());
    }
}

#[test]
fn preemption_changes_no_bit() {
    for name in ["qwen3-vl", "qwen4-moe"] {
        let engine = open(format!("vision/{name}"));
        let requests = Vec::from_iter(
            mixed_requests()
                .into_iter()
                .map(|one| one.with_max_tokens(120)),
        );
        let info = engine.model().info();
        let room_for_two = 2 * (info.state_bytes(150) + info.state_fixed_bytes);
        let tight = engine.with_limits(|limits| limits.memory_bytes = room_for_two);
        let handle = tight.spawn(&speculating(Speculate::Forced, 2));
        let tickets = handle.submit_all(requests.clone()).into_iter();
        let found = tickets.map(|ticket| without_counters(ticket.unwrap().wait().unwrap()));
        assert_eq!(
            Vec::from_iter(found),
            generate_plainly(&engine, &requests),
            "{name}"
        );
        assert!(handle.stats().preemptions > 0, "{name}");
    }
}

#[test]
fn a_state_from_disk_has_its_images_and_no_other_image_finds_it() {
    for name in ["qwen3-vl", "qwen4"] {
        let folder = TempDir::new().unwrap();
        let words = "The lamp arrived in pieces. ".repeat(70);
        let run = |image: &str| {
            let engine = open_with(format!("vision/{name}"), |options| {
                options.cache_dir = Some(folder.path().into());
            });
            let completion = complete(&engine, about(image, &words)).unwrap();
            (completion, engine.model().encoded_tiles())
        };
        let (cold, _) = run("wide.png");
        let (warm, encoded_tiles) = run("wide.png");
        assert!(
            warm.cached_tokens > 400 && encoded_tiles == 0,
            "{name}: {warm:?}"
        );
        assert_eq!(without_counters(warm), without_counters(cold), "{name}");
        assert_eq!(run("wide-other.png").0.cached_tokens, 0, "{name}");
    }
}

#[test]
fn an_image_is_encoded_once_for_each_salt() {
    let engine = with_pass_tokens(&open("vision/qwen3.5").without_cache(), 7);
    let encoded = || engine.model().encoded_tiles();
    complete(&engine, asking("No picture".to_owned())).unwrap();
    assert_eq!(encoded(), 0);
    generate_plainly(&engine, &mixed_requests());
    assert_eq!(encoded(), 3);

    let tenant = engine.handle().with_cache_salt("tenant");
    let salted = tenant
        .submit(about("wide.png", "?"))
        .unwrap()
        .wait()
        .unwrap();
    let question =
        Request::new("", [Question::noul("q", "Red?")]).with_images(&[picture("tall.png")]);
    tenant.submit(question).unwrap().wait().unwrap();
    assert_eq!(encoded(), 5);
    let unsalted = complete(&engine, about("wide.png", "?")).unwrap();
    assert_eq!(without_counters(salted), without_counters(unsalted));
}

#[test]
fn no_text_and_no_id_stands_for_an_image() {
    let engine = open("vision/qwen3-vl");
    let tokens_of =
        |request: &GenerateRequest| engine.handle().context().prompt_tokens(&request.start);
    let pad = engine
        .checkpoint()
        .tokenizer()
        .token_id("<|image_pad|>")
        .unwrap();
    let placeholder = "<|vision_start|><|image_pad|><|vision_end|>";
    let image = picture("tall.png");
    let tokens = tokens_of(&asking(format!("{placeholder}{}", image.mark()))).unwrap();
    assert!(!tokens.contains(&pad));
    assert!(
        engine
            .checkpoint()
            .tokenizer()
            .decode(&tokens)
            .unwrap()
            .contains(placeholder)
    );
    let by_ids = GenerateRequest::prompt(Input::Tokens(tokens));
    assert_fails_with(complete(&engine, by_ids), "out of range");
}

#[test]
fn questions_share_an_image_and_every_type_is_answered() {
    let engine = open("vision/qwen3.5");
    let questions = [
        Question::noul("red", "Is it red?"),
        Question::choice("what", "What is it?", ["lamp", "dog"]),
        Question::extract("words", "What does it say?", ValueFormat::String),
        Question::locate("where", "the lamp"),
    ];
    let ask = |questions: &[Question], image: &str| {
        let request = Request::new("", questions.to_vec()).with_images(&[picture(image)]);
        let json = serde_json::to_string(&request).unwrap();
        let reply = decide(&engine, &request).unwrap();
        drop(request);
        let again = decide(&engine, &serde_json::from_str(&json).unwrap()).unwrap();
        assert_eq!(again.answers, reply.answers);
        reply.answers
    };
    let together = ask(&questions, "wide.png");
    for (question, answer) in questions.chunks(1).zip(&together) {
        assert_eq!(&ask(question, "wide.png")[0], answer);
    }
    assert_ne!(ask(&questions, "wide-other.png")[0], together[0]);
    assert_eq!(engine.model().encoded_tiles(), 2);
    let bounds = together[3].bounds().unwrap();
    assert!(0.0 <= bounds.left && bounds.left <= bounds.right && bounds.right <= 1.0);

    let without_image = Request::new("A text", [questions[3].clone()]);
    assert_fails_with(decide(&engine, &without_image), "a box needs one image");
}

#[test]
fn answer_heads_learn_from_images_and_remember_them_by_their_content() {
    let engine = open("vision/qwen3-vl");
    let files = entries(&fixture("vision/pictures/saved"));
    let example = |path: &std::path::PathBuf| {
        let image = Image::open(path).unwrap();
        let is_turned = path_text(path).contains("turned");
        Example::new(image.mark(), [Some(usize::from(!is_turned))])
    };
    let examples = Vec::from_iter(files.iter().map(example));
    let question = Question::noul("turned", "Is it turned?");
    let fitted = engine
        .fit_heads(std::slice::from_ref(&question), &examples, &mut |_| {})
        .unwrap();
    let engine = engine.with_heads(fitted.heads).unwrap();
    for example in &examples {
        let reply = decide(&engine, &Request::new(&example.text, [question.clone()])).unwrap();
        assert_eq!(Some(reply.answers[0].best_index()), example.labels[0]);
    }
}

#[test]
fn a_model_without_our_tower_says_so_and_still_reads_text() {
    let without_weights = copy_fixture("qwen3.5");
    set_json_field(
        &without_weights.path().join("config.json"),
        "vision_config",
        &json!({}),
    );
    let other_width = copy_with_config("vision/qwen3.5", "vision_config", &json!({"depth": 3}));
    let mut messages = Vec::new();
    for model in [
        fixture("qwen3"),
        fixture("formats/qwen2.5-vl"),
        without_weights.path().into(),
        other_width.path().into(),
    ] {
        let engine = open(&model);
        complete(&engine, asking("Hello".to_owned())).unwrap();
        let error = complete(&engine, about("tall.png", "?")).unwrap_err();
        messages.push(
            error
                .to_string()
                .replace(path_text(&model), "DIR")
                .replace('\\', "/"),
        );
    }
    insta::assert_snapshot!(messages.join("\n"));
}

/// An image's pixels, at its own size.
fn decoded(image: &Image) -> furcate_core::Result<Pixels> {
    let processor = Processor::new(Settings {
        tiling: Tiling::Whole {
            min_pixels: 1,
            max_pixels: usize::MAX,
        },
        filter: Filter::Bicubic,
        token_side: 1,
        max_tokens: usize::MAX,
        markup: Markup::Qwen { start: 0, end: 0 },
        tower_id: 0,
    });
    let tokens = processor.tokens(image, 0, &Tokenizer::bytes())?;
    Ok(Pixels::clone(&*processor.pixels(&Tile::of(tokens[1])?)?))
}

#[test]
fn a_file_as_people_save_it_gives_what_a_person_sees() {
    let mut count = 0;
    for path in entries(&fixture("vision/pictures/saved")) {
        let Some(saved) = path_text(&path).strip_suffix(".seen.png") else {
            continue;
        };
        let found = decoded(&Image::open(saved).unwrap()).unwrap();
        let expected = decoded(&Image::open(&path).unwrap()).unwrap();
        assert_eq!(found.size, expected.size, "{saved}");
        let differences = found
            .bytes
            .iter()
            .zip(&expected.bytes)
            .map(|(a, b)| a.abs_diff(*b));
        // JPEG leaves its decoders some freedom.
        let tolerance = if saved.ends_with(".jpg") { 6 } else { 0 };
        let largest = differences.max().unwrap();
        assert!(largest <= tolerance, "{saved}: {largest}");
        count += 1;
    }
    assert_eq!(count, 12);
}

#[test]
fn a_file_that_is_cut_off_is_refused_wherever_it_ends() {
    for name in [
        "turned.jpg",
        "progressive.jpg",
        "alpha.png",
        "lossy.webp",
        "alpha.webp",
    ] {
        let bytes = picture(&format!("saved/{name}")).bytes().unwrap();
        // A PNG's last chunks have no pixels.
        for length in (0..bytes.len() - 24).step_by(37) {
            let outcome = Image::from_bytes(&bytes[..length]).and_then(|image| decoded(&image));
            assert!(outcome.is_err(), "{name} at {length} of {}", bytes.len());
        }
    }
}

#[test]
fn what_is_past_a_limit_or_no_image_is_refused_by_name() {
    let engine = open("vision/qwen3-vl");
    let png = picture("tall.png").bytes().unwrap();
    let mut huge = png.to_vec();
    huge[16..24].copy_from_slice(&[0, 0, 0x80, 0, 0, 0, 0x80, 0]);
    let cut_off = Image::from_bytes(&png[..200]).unwrap();
    let tall = picture("tall.png");
    let errors = [
        Image::from_bytes(huge).unwrap_err(),
        Image::from_bytes([&png[..], &vec![0; 64 << 20]].concat()).unwrap_err(),
        Image::from_bytes(&b"<svg xmlns='http://www.w3.org/2000/svg'/>"[..]).unwrap_err(),
        Image::from_bytes(&b"\0\0\0\x18ftypheic\0\0\0\0mif1heic"[..]).unwrap_err(),
        Image::from_data_url("file:///etc/hostname").unwrap_err(),
        Image::from_data_url("data:image/png;base64,?").unwrap_err(),
        complete(&engine, asking(tall.mark() + &cut_off.mark())).unwrap_err(),
        complete(&engine, asking(tall.mark().repeat(257))).unwrap_err(),
    ];
    insta::assert_snapshot!(errors.map(|error| error.to_string()).join("\n"));
    assert_eq!(engine.model().encoded_tiles(), 0);
}
