use furcate_core::{Model, Prompt, TokenPrefix, Tokenizer};
use furcate_engine::{DecideOptions, Engine, Layout, Question, Readout, Reply, Request, Strategy};
use proptest::prelude::{prop_assert_eq, proptest};

use crate::support::*;

pub const TEXT: &str = "The lamp arrived in pieces, and I'd like 12 new ones.  \n";

pub fn questions() -> Vec<Question> {
    vec![
        Question::choice(
            "team",
            "Who handles it?",
            [("returns", "damaged goods"), ("return", ""), ("sales", "")],
        ),
        Question::noul("refund", "Is money wanted back?"),
        Question::noul("again", "Is money wanted back?"),
        Question::score("mood", "", ["calm", "angry"]),
    ]
}

pub fn decide(
    engine: &Engine,
    readout: Readout,
    layout: Layout,
    request: &Request,
    strategy: Strategy,
) -> Reply {
    let mut options = DecideOptions::default();
    (options.readout, options.layout) = (readout, layout);
    engine
        .decide(&engine.decider(&options).unwrap(), request, strategy)
        .unwrap()
}

#[test]
fn answers_have_the_same_bits_however_they_are_computed() {
    let request = Request::new(TEXT, questions());
    let settings = [Readout::Label, Readout::Likelihood, Readout::Verify]
        .into_iter()
        .cycle();
    let settings = settings.zip(
        [Layout::QuestionFirst, Layout::OptionsFirst]
            .into_iter()
            .cycle(),
    );
    for (name, (readout, layout)) in FAMILIES
        .into_iter()
        .chain(FAMILIES.into_iter().rev())
        .zip(settings)
    {
        let engine = open(name).without_cache();
        let answers = |engine: &Engine, request: &Request, strategy| {
            decide(engine, readout, layout, request, strategy).answers
        };
        let expected = answers(&engine, &request, Strategy::Serial);
        assert!(expected[0].probabilities[0] != expected[0].probabilities[1]);
        assert_eq!(
            answers(&engine, &request, Strategy::Shared),
            expected,
            "{name}"
        );
        assert_eq!(
            answers(&engine, &request, Strategy::Padded),
            expected,
            "{name}"
        );
        let in_chunks = engine.with_limits(|limits| limits.pass_tokens = 7);
        assert_eq!(
            answers(&in_chunks, &request, Strategy::Shared),
            expected,
            "{name}"
        );

        let others = Request::new(TEXT, [3, 0].map(|index| questions()[index].clone()));
        assert_eq!(
            answers(&engine, &others, Strategy::Shared),
            [3, 0].map(|index| expected[index].clone()),
            "{name}"
        );
    }
}

#[test]
fn the_text_is_read_once() {
    let engine = open("qwen3.5")
        .without_cache()
        .with_limits(|limits| limits.pass_tokens = 100);
    let computed = |repeats: usize, strategy| {
        let request = Request::new(" lamp".repeat(repeats), questions());
        let reply = decide(
            &engine,
            Readout::Label,
            Layout::default(),
            &request,
            strategy,
        );
        (reply.computed_tokens, reply.input_tokens)
    };
    // " lamp" is one token, and two of the four questions are the same.
    let [short, long] = [1, 301].map(|repeats| computed(repeats, Strategy::Shared));
    assert_eq!((long.0 - short.0, long.0), (300, long.1));
    assert_eq!(
        computed(301, Strategy::Serial).0 - computed(1, Strategy::Serial).0,
        3 * 300
    );
}

#[test]
fn options_first_computes_a_shared_list_once() {
    let engine = open("qwen3");
    let tokens = |layout, count: usize, repeats: usize| {
        let long = " lamp".repeat(repeats);
        let asked =
            (0..count).map(|n| Question::choice(&n.to_string(), &n.to_string(), [&long[..], "b"]));
        decide(
            &engine,
            Readout::Label,
            layout,
            &Request::new(TEXT, asked),
            Strategy::Shared,
        )
        .input_tokens
    };
    let growth = |layout| tokens(layout, 5, 21) - tokens(layout, 5, 1);
    assert_eq!(
        [Layout::OptionsFirst, Layout::QuestionFirst].map(growth),
        [20, 5 * 20]
    );
}

#[test]
fn the_trie_holds_exactly_the_tokens_of_the_whole_prompts() {
    let engine = open("qwen3");
    let (decider, tokenizer) = (
        engine.decider(&DecideOptions::default()).unwrap(),
        engine.checkpoint().tokenizer(),
    );
    let request = Request::new(format!("{TEXT}<think><|im_end|>"), questions());
    let (trie, _) = decider.prepare(engine.model().info(), &request).unwrap();
    let paths: Vec<_> = trie
        .leaves()
        .map(|(leaf, _)| trie.path(leaf).tokens)
        .collect();
    for prompt in decider.prompts(&request).unwrap().concat() {
        assert!(
            prompt
                .to_string()
                .ends_with("assistant\n<think>\n</think>\n"),
            "thinking is off"
        );
        let tokens = tokenizer.encode(&prompt).unwrap();
        assert!(paths.contains(&tokens));
        for added in ["<think>", "<|im_end|>"].map(|token| tokenizer.token_id(token).unwrap()) {
            assert_eq!(tokens.iter().filter(|&&token| token == added).count(), 1);
        }
    }
}

pub fn assert_prefixes_cut_where_the_whole_would(tokenizer: &Tokenizer) {
    let piece =
        "(the| the|'|l|s|We|Yes|\n| |  |\t|\\.|\"|1|e|\u{301}|é|<|<\\|im_end\\|>|\u{fdd0}|🦀|你)";
    let (starts, endings) = (format!("{piece}{{0,14}}"), format!("{piece}{{0,3}}"));
    proptest!(seeded(1000), |(start in starts.as_str(), ending in endings.as_str())| {
        let (start, ending) = (tokenizer.text(&start), Prompt::markup(&ending));
        let prefix = TokenPrefix::new(tokenizer, &start).unwrap();
        let tokens = [prefix.settled.clone(), prefix.finish(tokenizer, &ending).unwrap()].concat();
        prop_assert_eq!(tokens, tokenizer.encode(&start.join(&ending)).unwrap());
    });
    let long = TokenPrefix::new(tokenizer, &tokenizer.text(&TEXT.repeat(20))).unwrap();
    assert!(
        long.rest.to_string().len() < TEXT.len(),
        "little is left to tokenize again"
    );
}

#[test]
fn a_prefix_is_cut_where_the_tokenizer_would_cut_the_whole() {
    assert_prefixes_cut_where_the_whole_would(open("qwen3").checkpoint().tokenizer());
}
