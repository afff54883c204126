//! Questions about a text: their answers are exact, and what their prompts share is computed once.

use furcate_core::{Model, Prompt, TokenPrefix, Tokenizer};
use furcate_engine::{DecideOptions, Engine, Layout, Question, Readout, Reply, Request, Strategy};
use proptest::prelude::{prop_assert_eq, proptest};

use crate::support::*;

pub const TEXT: &str = "The lamp arrived in pieces, and I'd like 12 new ones.  \n";

/// The fixtures' tokenizer makes one token of this.
const ONE_TOKEN: &str = " lamp";

/// Four questions, of which two have the same prompt.
pub fn questions() -> Vec<Question> {
    let teams = [("returns", "damaged goods"), ("return", ""), ("sales", "")];
    vec![
        Question::choice("team", "Who handles it?", teams),
        Question::noul("refund", "Is money wanted back?"),
        Question::noul("again", "Is money wanted back?"),
        Question::score("mood", "", ["calm", "angry"]),
    ]
}

pub fn decide_with(
    engine: &Engine,
    readout: Readout,
    layout: Layout,
    request: &Request,
    strategy: Strategy,
) -> Reply {
    let options = DecideOptions::default()
        .with_readout(readout)
        .with_layout(layout);
    let decider = engine.decider(&options).unwrap();
    engine.decide(&decider, request, strategy).unwrap()
}

#[test]
fn answers_have_the_same_bits_however_they_are_computed() {
    let request = Request::new(TEXT, questions());
    let readouts = [Readout::Label, Readout::Likelihood, Readout::Verify];
    let layouts = [Layout::QuestionFirst, Layout::OptionsFirst];
    // Each family comes twice, and so meets both layouts.
    let names = FAMILIES.into_iter().chain(FAMILIES.into_iter().rev());
    for (index, name) in names.enumerate() {
        let readout = readouts[index % readouts.len()];
        let layout = layouts[index % layouts.len()];
        let answers = |engine: &Engine, request: &Request, strategy| {
            decide_with(engine, readout, layout, request, strategy).answers
        };
        let engine = open(name).without_cache();
        let expected = answers(&engine, &request, Strategy::Serial);
        assert_ne!(expected[0].probabilities[0], expected[0].probabilities[1]);

        for strategy in [Strategy::Shared, Strategy::Padded] {
            assert_eq!(answers(&engine, &request, strategy), expected, "{name}");
        }
        let in_chunks = answers(&with_pass_tokens(&engine, 7), &request, Strategy::Shared);
        assert_eq!(in_chunks, expected, "{name}");

        let subset = [3, 0];
        let fewer = Request::new(TEXT, subset.map(|index| questions().remove(index)));
        let found = answers(&engine, &fewer, Strategy::Shared);
        assert_eq!(found, subset.map(|index| expected[index].clone()), "{name}");
    }
}

#[test]
fn the_text_is_read_once() {
    const ADDED_TOKENS: usize = 300;
    const DISTINCT_PROMPTS: usize = 3;
    let engine = with_pass_tokens(&open("qwen3.5").without_cache(), 100);
    let short_and_long = |strategy| {
        [1, 1 + ADDED_TOKENS].map(|text_tokens| {
            let request = Request::new(ONE_TOKEN.repeat(text_tokens), questions());
            decide_with(
                &engine,
                Readout::Label,
                Layout::default(),
                &request,
                strategy,
            )
        })
    };

    let [short, long] = short_and_long(Strategy::Shared);
    assert_eq!(long.computed_tokens - short.computed_tokens, ADDED_TOKENS);
    assert_eq!(long.computed_tokens, long.input_tokens);

    let [short, long] = short_and_long(Strategy::Serial);
    let growth = long.computed_tokens - short.computed_tokens;
    assert_eq!(growth, DISTINCT_PROMPTS * ADDED_TOKENS);
}

#[test]
fn options_first_computes_a_shared_list_once() {
    const QUESTIONS: usize = 5;
    const ADDED_TOKENS: usize = 20;
    let engine = open("qwen3");
    let input_tokens = |layout, option_tokens: usize| {
        let option = ONE_TOKEN.repeat(option_tokens);
        let questions = (0..QUESTIONS).map(|number| {
            let name = number.to_string();
            Question::choice(&name, &name, [option.as_str(), "b"])
        });
        let request = Request::new(TEXT, questions);
        decide_with(&engine, Readout::Label, layout, &request, Strategy::Shared).input_tokens
    };
    let growth = |layout| input_tokens(layout, 1 + ADDED_TOKENS) - input_tokens(layout, 1);
    assert_eq!(growth(Layout::OptionsFirst), ADDED_TOKENS);
    assert_eq!(growth(Layout::QuestionFirst), QUESTIONS * ADDED_TOKENS);
}

#[test]
fn the_trie_holds_exactly_the_tokens_of_the_whole_prompts() {
    let engine = open("qwen3");
    let tokenizer = engine.checkpoint().tokenizer();
    let decider = engine.decider(&DecideOptions::default()).unwrap();
    let request = Request::new(format!("{TEXT}<think><|im_end|>"), questions());
    let (trie, _) = decider.prepare(engine.model().info(), &request).unwrap();
    let paths = Vec::from_iter(trie.leaves().map(|(leaf, _)| trie.path(leaf).tokens));

    for prompt in decider.prompts(&request).unwrap().concat() {
        let is_thinking_off = prompt
            .to_string()
            .ends_with("assistant\n<think>\n</think>\n");
        assert!(is_thinking_off, "{prompt}");
        let tokens = tokenizer.encode(&prompt).unwrap();
        assert!(paths.contains(&tokens));
        // The template writes each of these once. In the user's text they stay plain text.
        for control in ["<think>", "<|im_end|>"] {
            let id = tokenizer.token_id(control).unwrap();
            assert_eq!(tokens.iter().filter(|&&token| token == id).count(), 1);
        }
    }
}

/// Checks that a prompt which is tokenized in two steps gets the tokens that it gets in one.
pub fn assert_prefixes_cut_where_the_whole_would(tokenizer: &Tokenizer) {
    // A regex of texts that a tokenizer may join with their neighbours.
    let fragment =
        "(the| the|'|l|s|We|Yes|\n| |  |\t|\\.|\"|1|e|\u{301}|é|<|<\\|im_end\\|>|\u{fdd0}|🦀|你)";
    let starts = format!("{fragment}{{0,14}}");
    let endings = format!("{fragment}{{0,3}}");
    proptest!(seeded(1000), |(start in starts.as_str(), ending in endings.as_str())| {
        let start = tokenizer.text(&start);
        let ending = Prompt::markup(&ending);
        let prefix = TokenPrefix::new(tokenizer, &start).unwrap();
        let mut tokens = prefix.settled.clone();
        tokens.extend(prefix.finish(tokenizer, &ending).unwrap());
        prop_assert_eq!(tokens, tokenizer.encode(&start.join(&ending)).unwrap());
    });

    let long = TokenPrefix::new(tokenizer, &tokenizer.text(&TEXT.repeat(20))).unwrap();
    let unsettled = long.rest.to_string();
    assert!(unsettled.len() < TEXT.len(), "too much is tokenized again");
}

#[test]
fn a_prefix_is_cut_where_the_tokenizer_would_cut_the_whole() {
    assert_prefixes_cut_where_the_whole_would(open("qwen3").checkpoint().tokenizer());
}
