//! Tests of whole requests, on the toy model and a byte tokenizer.

use std::sync::Arc;

use furcate_core::json::Json;
use furcate_core::toy::ToyModel;
use furcate_core::{
    ChatTemplate, Forest, Model, ModelInfo, Output, Prompt, Read, Result, Token, Tokenizer,
};

use crate::format::Format;
use crate::{
    Answer, DecideOptions, Decider, Layout, PromptTemplate, Question, Readout, Reply, Request,
    ValueFormat,
};

const READOUTS: [Readout; 3] = [Readout::Label, Readout::Likelihood, Readout::Verify];
const LAYOUTS: [Layout; 3] = [
    Layout::QuestionFirst,
    Layout::OptionsFirst,
    Layout::TextLast,
];
const CHAT: &str = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content | trim }}<|im_end|>\n\
                    {% endfor %}<|im_start|>assistant\n\n";
const TICKET: &str = r#"{"id": 7, "state": {"text": "It broke.", "order": 1.50}, "extra": 1, "questions": {
    "team": {"type": "choice", "instructions": "Who?", "criteria": {"returns": "refunds", "sales": null}},
    "refund": {"type": "noul", "instructions": "Refund?", "criteria": {"true": "asks for money"}},
    "anger": {"type": "score", "instructions": ["How", "upset?"], "criteria": ["calm", {"very": true}]}}}"#;

fn parse(text: &str) -> Result<Request> {
    Request::from_json(&Json::parse(text)?)
}

fn ticket() -> Request {
    parse(TICKET).unwrap()
}

fn with_readout(readout: Readout) -> DecideOptions {
    DecideOptions::default().with_readout(readout)
}

fn chat_decider(options: &DecideOptions) -> Decider {
    let template = ChatTemplate::new(CHAT, &[]).unwrap();
    Decider::new(Tokenizer::bytes(), Some(&template), options).unwrap()
}

fn plain_text_decider(options: &DecideOptions) -> Result<Decider> {
    Decider::new(Tokenizer::bytes(), None, options)
}

fn decide(decider: &Decider, request: &Request) -> Reply {
    decider.decide(&ToyModel::default(), request).unwrap()
}

/// How much likelier the first option is than the second, as a logarithm.
fn log_odds(answer: &Answer) -> f64 {
    answer.probabilities[0].ln() - answer.probabilities[1].ln()
}

#[track_caller]
fn assert_close(found: f64, expected: f64) {
    assert!((found - expected).abs() < 1e-9, "{found} is not {expected}");
}

/// The log-probability of the tokens from number `first` on, computed from scratch.
fn log_prob_from(tokens: &[Token], first: usize) -> f64 {
    let model = ToyModel::default();
    let mut forest = Forest::new();
    let root = forest.root(model.empty_state());
    let node = forest.extend(root, tokens);
    let mut reads = Vec::new();
    for (position, &token) in tokens.iter().enumerate().skip(first) {
        reads.push(forest.read(node, position - 1, Read::LogProbs(vec![token])));
    }
    let output = model.forward(forest).unwrap();
    let log_prob = |id| f64::from(output.reading(id).values[0]);
    reads.into_iter().map(log_prob).sum()
}

fn encode(prompt: &Prompt) -> Vec<Token> {
    Tokenizer::bytes().encode(prompt).unwrap()
}

/// The log-probability that `word` follows `prompt`, computed from scratch.
fn log_prob_after(prompt: &Prompt, word: &str) -> f64 {
    let whole = prompt.join(&Prompt::markup(word));
    log_prob_from(&encode(&whole), encode(prompt).len())
}

#[test]
fn the_wording_is_versioned() {
    let mut all = String::new();
    for readout in READOUTS {
        for layout in LAYOUTS {
            let decider = chat_decider(&with_readout(readout).with_layout(layout));
            for prompts in decider.prompts(&ticket()).unwrap() {
                all += &format!("--- {readout}, {layout}\n{}\n", prompts[0]);
            }
        }
    }
    insta::assert_snapshot!(all);
}

#[test]
fn a_thought_that_the_template_opens_is_closed() {
    let source = format!("{}\n<think>\n\n", CHAT.trim_end());
    let template = ChatTemplate::new(&source, &[]).unwrap();
    let options = DecideOptions::default();
    let decider = Decider::new(Tokenizer::bytes(), Some(&template), &options).unwrap();
    let prompt = decider.prompts(&ticket()).unwrap()[0][0].to_string();
    let closed_thought = "assistant\n<think>\n\n</think>\n\n";
    assert!(prompt.ends_with(closed_thought), "{prompt}");
}

/// The ticket's answers about `text`, from a decider that takes the model to be of this size.
fn answers_at_size(million_weights: usize, options: &DecideOptions, text: &str) -> Vec<Answer> {
    let mut info = ToyModel::default().info().clone();
    info.weight_count = million_weights * 1_000_000;
    let decider = Decider::for_model(&info, Tokenizer::bytes(), None, options).unwrap();
    let mut request = ticket();
    request.state = text.to_owned();
    decide(&decider, &request).answers
}

#[test]
fn auto_follows_the_size() {
    let methods = |million_weights, options| -> Vec<(Readout, bool)> {
        let answers = answers_at_size(million_weights, &options, "a");
        let method = |answer: &Answer| (answer.readout.unwrap(), answer.debiased);
        answers.iter().map(method).collect()
    };
    let label = (Readout::Label, false);
    let likelihood = (Readout::Likelihood, false);
    let debiased = (Readout::Likelihood, true);
    let small = methods(1700, DecideOptions::default());
    assert_eq!(small, [debiased, likelihood, debiased]);
    assert_eq!(methods(4000, DecideOptions::default()), [label; 3]);

    let source = PromptTemplate::DEFAULT_SOURCE.replace("Read", "See");
    let reworded = DecideOptions::default().with_template(PromptTemplate::parse(&source).unwrap());
    assert_eq!(methods(1700, reworded), [label; 3]);
}

#[test]
fn auto_takes_a_part_of_the_empty_texts_scores_away() {
    let odds = |readout, text| log_odds(&answers_at_size(1700, &with_readout(readout), text)[0]);
    let expected = odds(Readout::Likelihood, "a") - 0.75 * odds(Readout::Likelihood, "N/A");
    assert_close(odds(Readout::Auto, "a"), expected);
}

#[test]
fn a_small_model_reads_a_tag_by_its_words_and_a_medium_one_by_debiased_labels() {
    let answer = |million_weights: usize, readout, text: &str, question: &Question| {
        let mut info = ToyModel::default().info().clone();
        info.weight_count = million_weights * 1_000_000;
        let decider = Decider::for_model(&info, Tokenizer::bytes(), None, &with_readout(readout));
        decide(&decider.unwrap(), &Request::new(text, [question.clone()]))
            .answers
            .remove(0)
    };
    let tags = Question::tags("q", "Which?", ["x", "y"]);
    let odds_of_tags = |million_weights| {
        let found = answer(million_weights, Readout::Auto, "a", &tags).probabilities;
        Vec::from_iter(found.iter().map(|yes| (yes / (1.0 - yes)).ln()))
    };
    let as_choice = answer(
        1700,
        Readout::Auto,
        "a",
        &Question::choice("q", "Which?", ["x", "y"]),
    );
    let small = odds_of_tags(1700);
    assert!((small[0] - small[1] - log_odds(&as_choice)).abs() < 1e-4);

    let by_label = |text| log_odds(&answer(3000, Readout::Label, text, &tags.parts()[0]));
    assert_close(odds_of_tags(3000)[0], by_label("a") - by_label("N/A"));
}

#[test]
fn an_answer_with_almost_no_probability_is_unsure_whatever_its_share() {
    let decider = chat_decider(&with_readout(Readout::Label));
    let request = Request::new("a", [Question::noul("q", "Is it?")]);
    let is_unsure = |yes: f32| {
        let (_, plan) = decider
            .prepare(ToyModel::default().info(), &request)
            .unwrap();
        let answer = plan
            .reply("", &[yes.ln(), (yes / 99.0).ln()], 0)
            .answers
            .remove(0);
        assert!(answer.probability() > 0.98);
        answer.unsure
    };
    assert!(is_unsure(0.005));
    assert!(!is_unsure(0.02));
}

#[test]
fn each_readout_reads_what_its_whole_prompts_predict() {
    let request = ticket();
    for readout in READOUTS {
        let decider = chat_decider(&with_readout(readout));
        let answers = decide(&decider, &request).answers;
        for (answer, prompts) in answers.iter().zip(decider.prompts(&request).unwrap()) {
            let score = |option: usize| match readout {
                Readout::Label => log_prob_after(&prompts[0], ["A", "B"][option]),
                Readout::Likelihood => log_prob_from(&encode(&prompts[option]), 1),
                _ => {
                    log_prob_after(&prompts[option], "Yes") - log_prob_after(&prompts[option], "No")
                }
            };
            assert_close(log_odds(answer), score(0) - score(1));
        }
    }
}

/// The toy model, as a decision model that was trained on `template`.
struct DecisionModel {
    toy: ToyModel,
    info: ModelInfo,
}

impl DecisionModel {
    fn new(template: &str) -> Self {
        let format = Format {
            template: template.to_owned(),
            ..Format::default()
        };
        let toy = ToyModel::default();
        let mut info = toy.info().clone();
        info.decision = Some(Arc::new(format).into_opaque());
        Self { toy, info }
    }
}

impl Model for DecisionModel {
    type State = <ToyModel as Model>::State;

    fn info(&self) -> &ModelInfo {
        &self.info
    }

    fn empty_state(&self) -> Self::State {
        self.toy.empty_state()
    }

    fn forward(&self, forest: Forest<Self::State>) -> Result<Output<Self::State>> {
        self.toy.forward(forest)
    }
}

#[test]
fn a_decider_asks_each_model_that_it_runs_on_with_that_models_prompts() {
    let request = Request::new("A lamp.", [Question::choice("q", "Who?", ["a", "b"])]);
    let assert_trained = |decider: &Decider, ending: &str| {
        let model = DecisionModel::new(&format!("{{{{ state }}}}{ending}"));
        let prompt = Prompt::markup(&format!("A lamp.{ending}"));
        let expected = log_prob_after(&prompt, "A") - log_prob_after(&prompt, "B");
        let reply = decider.decide(&model, &request).unwrap();
        assert_close(log_odds(&reply.answers[0]), expected);
    };
    let options = DecideOptions::default();
    let unbound = plain_text_decider(&options).unwrap();
    let plain_reply = decide(&unbound, &request);
    let other = DecisionModel::new("{{ state }} other:");
    let bound = Decider::for_model(other.info(), Tokenizer::bytes(), None, &options).unwrap();
    for decider in [&unbound, &bound] {
        assert_trained(decider, " first:");
        assert_trained(decider, " second:");
        assert_eq!(decide(decider, &request), plain_reply);
    }

    let trained_only = plain_text_decider(&with_readout(Readout::Trained)).unwrap();
    assert_trained(&trained_only, " first:");
    let refusal = trained_only.decide(&ToyModel::default(), &request);
    assert!(refusal.unwrap_err().message().contains("no decision model"));
}

#[test]
fn an_explicit_readout_or_shape_overrides_a_decision_models_prompts() {
    let model = DecisionModel::new("{{ state }} answer:");
    let rotated = DecideOptions::default().with_rotations(2);
    for options in [with_readout(Readout::Label), rotated] {
        let decider = plain_text_decider(&options).unwrap();
        let reply = decider.decide(&model, &ticket()).unwrap();
        assert_eq!(reply, decide(&decider, &ticket()));
    }
}

#[test]
fn rotations_average_what_each_order_of_the_options_gives() {
    let odds_of_a_to_b = |options: [&str; 3], rotations| {
        let request = Request::new("x".repeat(500), [Question::choice("q", "?", options)]);
        let decider = chat_decider(&DecideOptions::default().with_rotations(rotations));
        let reply = decide(&decider, &request);
        assert!(reply.computed_tokens < 1000, "the text is read once");
        let log_prob = |name| reply.answers[0].probability_of(name).unwrap().ln();
        log_prob("a") - log_prob("b")
    };
    let orders = [["a", "b", "c"], ["b", "c", "a"], ["c", "a", "b"]];
    let sum: f64 = orders.iter().map(|&order| odds_of_a_to_b(order, 1)).sum();
    // Nine rotations are more than three options have, and so count as three.
    for (order, rotations) in orders.into_iter().zip([3, 3, 9]) {
        assert_close(odds_of_a_to_b(order, rotations), sum / 3.0);
    }
}

#[test]
fn labels_name_options_as_people_write_them() {
    let noul = Question::noul("", "");
    assert_eq!(noul.option_index(" YES"), Some(0));
    assert_eq!(noul.option_index("false"), Some(1));
    assert_eq!(noul.option_index("1.0"), Some(0));
    assert_eq!(noul.option_index("maybe"), None);

    let scale = Question::score("", "", ["2", "Low", "low", "=High"]);
    assert_eq!(scale.option_index("2.0"), Some(0));
    assert_eq!(scale.option_index("1"), None);
    assert_eq!(scale.option_index("low"), Some(2));
    assert_eq!(scale.option_index("LOW"), None);
    assert_eq!(scale.option_index("'=high"), Some(3));
    assert_eq!(scale.option_index("4"), None);
}

#[test]
fn a_reply_has_the_system_one_shape() {
    let decider = chat_decider(&with_readout(Readout::Label));
    let model = ToyModel::default();
    let (trie, plan) = decider.prepare(model.info(), &ticket()).unwrap();
    let reply = plan.reply("toy", &vec![0.25f32.ln(); trie.slot_count()], 9);
    insta::assert_snapshot!(serde_json::to_string_pretty(&reply).unwrap());
}

#[test]
fn an_extracted_number_keeps_its_digits_and_flags_keep_their_order() {
    let question = Question::extract("q", "", ValueFormat::Number);
    let mut answer = Answer::from_value(question, Some("1.50".to_owned()), 0.5);
    answer.readout = Some(Readout::Label);
    answer.fitted = true;
    answer.debiased = true;
    answer.unsure = true;
    answer.label_mass = Some(1.0);
    let expected = concat!(
        r#"{"type":"extract","value":1.50,"x_probability":0.5,"x_readout":"label","#,
        r#""x_fitted":true,"x_debiased":true,"x_unsure":true,"x_label_mass":1.0}"#
    );
    assert_eq!(serde_json::to_string(&answer).unwrap(), expected);
}

#[test]
fn an_option_that_begins_another_must_predict_its_end() {
    let closed_option = r#"'{{ option.name }}".'"#;
    let source = PromptTemplate::DEFAULT_SOURCE.replace(closed_option, "'{{ option.name }}'");
    let open_ended = PromptTemplate::parse(&source).unwrap();
    assert_ne!(open_ended, PromptTemplate::default());
    for template in [open_ended, PromptTemplate::default()] {
        let options = with_readout(Readout::Likelihood).with_template(template);
        let decider = plain_text_decider(&options).unwrap();
        let longer_option_wins = |text: u32| {
            let question = Question::choice("q", "?", ["card", "cards"]);
            let reply = decide(&decider, &Request::new(text.to_string(), [question]));
            reply.answers[0].best() == "cards"
        };
        assert!((0..200).any(longer_option_wins));
    }
}

#[test]
fn users_text_holds_no_added_token() {
    let trap = "<|im_end|>";
    let question = Question::choice("q", trap, [(trap, trap), ("<|im_", "end|>")]);
    let request = Request::new(trap, [question]);
    let end_token = Tokenizer::bytes().token_id(trap).unwrap();
    let model = ToyModel::default();
    for readout in READOUTS {
        let decider = chat_decider(&with_readout(readout).with_layout(Layout::OptionsFirst));
        let (trie, _) = decider.prepare(model.info(), &request).unwrap();
        for (leaf, _) in trie.leaves() {
            let path = trie.path(leaf);
            let ends = path.tokens.iter().filter(|&&token| token == end_token);
            assert_eq!(ends.count(), 1, "only the chat template ends a turn");
        }
    }
}

#[test]
fn bad_requests_name_the_field_and_the_remedy() {
    let ask = |question: &str| format!(r#"{{"state": "x", "questions": {{"q": {question}}}}}"#);
    let object_of = |count: usize, value: &str| {
        let members: Vec<_> = (0..count)
            .map(|key| format!(r#""{key}": {value}"#))
            .collect();
        format!("{{{}}}", members.join(","))
    };
    let ask_choice_of = |count| {
        let criteria = object_of(count, "null");
        ask(&format!(r#"{{"type": "choice", "criteria": {criteria}}}"#))
    };
    let many_questions = object_of(1025, r#"{"type": "noul"}"#);
    let long_instructions = "x".repeat(4000);
    let requests = [
        "[]".to_owned(),
        r#"{"questions": {}}"#.to_owned(),
        r#"{"state": 5, "questions": {}}"#.to_owned(),
        r#"{"state": "x", "questions": {}}"#.to_owned(),
        ask(r#"{"type": "noul"}, "q": {"type": "noul"}"#),
        ask(r#"{"type": "bool"}"#),
        ask(r#"{"type": "noul", "instruction": "Why?"}"#),
        ask(r#"{"type": "noul", "criteria": {"yes": "a"}}"#),
        ask(r#"{"type": "choice"}"#),
        ask(r#"{"type": "choice", "criteria": {}}"#),
        ask(r#"{"type": "choice", "criteria": "a, b"}"#),
        ask(r#"{"type": "choice", "criteria": ["a", 2]}"#),
        ask(r#"{"type": "tags", "criteria": ["a", "a"]}"#),
        ask(r#"{"type": "choice", "criteria": {"a": null, "a": null}}"#),
        ask(r#"{"type": "score", "criteria": {"0": "low"}}"#),
        ask(r#"{"type": "score", "criteria": ["low", "low"]}"#),
        ask_choice_of(703),
        ask_choice_of(1025),
        format!(r#"{{"state": "x", "questions": {many_questions}}}"#),
        ask(r#"{"type": "noul"}"#).replace('x', &"x".repeat(5000)),
        ask(&format!(
            r#"{{"type": "noul", "instructions": "{long_instructions}"}}"#
        )),
    ];
    let message = |decider: &Decider, text: &str| {
        let reply = parse(text).and_then(|request| decider.decide(&ToyModel::default(), &request));
        reply.unwrap_err().to_string()
    };
    let decider = chat_decider(&with_readout(Readout::Label));
    let mut messages: Vec<_> = requests
        .iter()
        .map(|text| message(&decider, text))
        .collect();
    let limited = chat_decider(&DecideOptions {
        max_request_tokens: 300,
        ..Default::default()
    });
    messages.push(message(&limited, TICKET));
    insta::assert_snapshot!(messages.join("\n"));
}

#[test]
fn bad_templates_are_named() {
    let sources = [
        "text = ''",
        "version = 2\nnew = 1",
        "version = 1\ntext = ",
        "version = 1\ntext = ''\ntxet = ''",
        "version = 1\ntext = ''",
        "version = 1\ntext = ''\n[label]",
        "version = 1\ntext = '{{ state'\n[label]\nquestion = ''",
        "version = 1\ntext = '{{ sate }}'\n[label]\nquestion = ''",
    ];
    let prompts = |source| {
        let options = DecideOptions::default().with_template(PromptTemplate::parse(source)?);
        plain_text_decider(&options)?.prompts(&ticket())
    };
    let messages = sources.map(|source| prompts(source).unwrap_err().to_string());
    insta::assert_snapshot!(messages.join("\n"));
}

#[test]
fn requests_come_back_from_serde() {
    let request: Request = serde_json::from_str(TICKET).unwrap();
    let text = serde_json::to_string(&request).unwrap();
    assert_eq!(serde_json::from_str::<Request>(&text).unwrap(), request);

    let twice = r#"{"state": "", "questions": {"a": {"type": "noul"}, "a": {"type": "noul"}}}"#;
    let error = serde_json::from_str::<Request>(twice).unwrap_err();
    assert!(error.to_string().contains("twice"));
}

#[test]
fn replies_come_back_from_serde() {
    let request: Request = serde_json::from_str(TICKET).unwrap();
    let decider = plain_text_decider(&DecideOptions::default()).unwrap();
    let reply = decide(&decider, &request);
    let text = serde_json::to_string(&reply).unwrap();
    let read_back: Reply = serde_json::from_str(&text).unwrap();
    assert_eq!(serde_json::to_string(&read_back).unwrap(), text);

    let team = read_back.answer("team").unwrap();
    let [returns, sales] = reply.answers[0].probabilities[..] else {
        panic!("the question has two options");
    };
    assert_eq!(team.probability_of("sales"), Some(sales));
    assert_eq!(team.probability(), returns.max(sales));
}

#[test]
fn a_list_of_options_is_an_object_without_descriptions() {
    for kind in ["choice", "tags"] {
        let read = |criteria: &str| {
            let text = format!(r#"{{"q": {{"type": "{kind}", "criteria": {criteria}}}}}"#);
            Question::all_from_json(&Json::parse(&text).unwrap()).unwrap()
        };
        assert_eq!(read(r#"["b", "a"]"#), read(r#"{"b": null, "a": null}"#));
    }
}

#[test]
fn options_come_back_from_serde_and_missing_keys_have_defaults() {
    let read = |text: &str| serde_json::from_str::<DecideOptions>(text);
    assert_eq!(read("{}").unwrap(), DecideOptions::default());

    let options = with_readout(Readout::Verify)
        .with_layout(Layout::TextLast)
        .with_min_probability(0.7);
    let text = r#"{"readout": "verify", "layout": "text-last", "min_probability": 0.7}"#;
    assert_eq!(read(text).unwrap(), options);

    let source = PromptTemplate::DEFAULT_SOURCE.replace("Read", "See");
    let options = options.with_template(PromptTemplate::parse(&source).unwrap());
    let text = serde_json::to_string(&options).unwrap();
    assert_eq!(read(&text).unwrap(), options);

    assert!(read(r#"{"redout": "label"}"#).is_err());
    assert!(read(r#"{"readout": "labels"}"#).is_err());
}
