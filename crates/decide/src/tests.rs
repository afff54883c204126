use furcate_core::json::Json;
use furcate_core::toy::ToyModel;
use furcate_core::{ChatTemplate, Forest, Model, Prompt, Read, Result, Token, Tokenizer};

use crate::*;

const READOUTS: [Readout; 3] = [Readout::Label, Readout::Likelihood, Readout::Verify];
const CHAT: &str = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content | trim }}<|im_end|>\n\
                    {% endfor %}<|im_start|>assistant\n\n";
const TICKET: &str = r#"{"id": 7, "state": {"text": "It broke.", "order": 1.50}, "extra": 1, "questions": {
    "team": {"type": "choice", "instructions": "Who?", "criteria": {"returns": "refunds", "sales": null}},
    "refund": {"type": "noul", "instructions": "Refund?", "criteria": {"true": "asks for money"}},
    "anger": {"type": "score", "instructions": ["How", "upset?"], "criteria": ["calm", {"very": true}]}}}"#;

fn decider(readout: Readout, layout: Layout) -> Decider {
    with_options(
        &DecideOptions::default()
            .with_readout(readout)
            .with_layout(layout),
    )
}

fn with_options(options: &DecideOptions) -> Decider {
    Decider::new(
        Tokenizer::bytes(),
        Some(&ChatTemplate::new(CHAT, &[]).unwrap()),
        options,
    )
    .unwrap()
}

fn parse(text: &str) -> Result<Request> {
    Request::from_json(&Json::parse(text)?)
}

/// The log-probability of each token of `whole` from number `first` on, computed from scratch.
fn log_probs(whole: &[Token], first: usize) -> f64 {
    let model = ToyModel::default();
    let mut forest = Forest::new();
    let root = forest.root(model.empty_state());
    let node = forest.extend(root, whole);
    let reads =
        (first..whole.len()).map(|at| forest.read(node, at - 1, Read::LogProbs(vec![whole[at]])));
    let reads: Vec<_> = reads.collect();
    let output = model.forward(forest).unwrap();
    reads
        .into_iter()
        .map(|id| f64::from(output.reading(id).values[0]))
        .sum()
}

#[test]
fn the_wording_is_versioned() {
    let mut all = String::new();
    for readout in READOUTS {
        for layout in [
            Layout::QuestionFirst,
            Layout::OptionsFirst,
            Layout::TextLast,
        ] {
            for prompts in decider(readout, layout)
                .prompts(&parse(TICKET).unwrap())
                .unwrap()
            {
                all += &format!("--- {readout}, {layout}\n{}\n", prompts[0]);
            }
        }
    }
    insta::assert_snapshot!(all);
}

#[test]
fn a_thought_that_the_template_opens_is_closed() {
    let template = ChatTemplate::new(&format!("{}\n<think>\n\n", CHAT.trim_end()), &[]).unwrap();
    let decider = Decider::new(
        Tokenizer::bytes(),
        Some(&template),
        &DecideOptions::default(),
    );
    let prompt = decider.unwrap().prompts(&parse(TICKET).unwrap()).unwrap()[0][0].to_string();
    assert!(
        prompt.ends_with("assistant\n<think>\n\n</think>\n\n"),
        "{prompt}"
    );
}

#[test]
fn auto_follows_the_size_and_takes_a_part_of_the_empty_texts_scores_away() {
    let (model, request) = (ToyModel::default(), parse(TICKET).unwrap());
    let answers = |millions: usize, options: DecideOptions, state: &str| {
        let (mut info, mut request) = (model.info().clone(), request.clone());
        (info.weight_count, request.state) = (millions * 1_000_000, state.to_owned());
        let decider = Decider::for_model(&info, Tokenizer::bytes(), None, &options).unwrap();
        decider.decide(&model, &request).unwrap().answers
    };
    let used = |millions, options| {
        Vec::from_iter(
            answers(millions, options, "a")
                .iter()
                .map(|own| (own.readout, own.debiased)),
        )
    };
    let [label, words] = [Readout::Label, Readout::Likelihood].map(Some);
    assert_eq!(
        used(1700, DecideOptions::default()),
        [(words, true), (words, false), (words, true)]
    );
    assert_eq!(used(4000, DecideOptions::default()), [(label, false); 3]);
    let own =
        PromptTemplate::parse(&PromptTemplate::DEFAULT_SOURCE.replace("Read", "See")).unwrap();
    assert_eq!(
        used(1700, DecideOptions::default().with_template(own)),
        [(label, false); 3]
    );

    let odds = |readout, state| {
        let answer = answers(1700, DecideOptions::default().with_readout(readout), state).remove(0);
        (answer.probabilities[0] / answer.probabilities[1]).ln()
    };
    let expected = odds(Readout::Likelihood, "a") - 0.75 * odds(Readout::Likelihood, "N/A");
    assert!((odds(Readout::Auto, "a") - expected).abs() < 1e-9);
}

#[test]
fn each_readout_reads_what_its_whole_prompts_predict() {
    let (request, tokenizer) = (parse(TICKET).unwrap(), Tokenizer::bytes());
    let encode = |prompt: &Prompt, word: &str| {
        tokenizer
            .encode(&prompt.join(&Prompt::markup(word)))
            .unwrap()
    };
    let next =
        |prompt: &Prompt, word: &str| log_probs(&encode(prompt, word), encode(prompt, "").len());
    for readout in READOUTS {
        let decider = decider(readout, Layout::default());
        let reply = decider.decide(&ToyModel::default(), &request).unwrap();
        for (answer, prompts) in reply.answers.iter().zip(decider.prompts(&request).unwrap()) {
            let [first, second] = [0, 1].map(|option| match readout {
                Readout::Label => next(&prompts[0], ["A", "B"][option]),
                Readout::Likelihood => log_probs(&encode(&prompts[option], ""), 1),
                _ => next(&prompts[option], "Yes") - next(&prompts[option], "No"),
            });
            let odds = answer.probabilities[0].ln() - answer.probabilities[1].ln();
            assert!(
                (odds - (first - second)).abs() < 1e-9,
                "{readout}: {odds} and {}",
                first - second
            );
        }
    }
}

#[test]
fn rotations_average_what_each_order_of_the_options_gives() {
    let log_odds = |options: [&str; 3], rotations| {
        let request = Request::new("x".repeat(500), [Question::choice("q", "?", options)]);
        let reply = with_options(&DecideOptions::default().with_rotations(rotations))
            .decide(&ToyModel::default(), &request)
            .unwrap();
        let of = |name| {
            reply.answers[0].probabilities[options.iter().position(|own| *own == name).unwrap()]
                .ln()
        };
        assert!(reply.computed_tokens < 1000, "the text is read once");
        of("a") - of("b")
    };
    let orders = [["a", "b", "c"], ["b", "c", "a"], ["c", "a", "b"]];
    let mean = orders.map(|order| log_odds(order, 1)).iter().sum::<f64>() / 3.0;
    assert!(
        orders
            .into_iter()
            .zip([3, 3, 9])
            .all(|(order, rotations)| (log_odds(order, rotations) - mean).abs() < 1e-9)
    );
}

#[test]
fn labels_name_options_as_people_write_them() {
    let (noul, scale) = (
        Question::noul("", ""),
        Question::score("", "", ["2", "Low", "low", "=High"]),
    );
    assert_eq!(
        [" YES", "false", "1.0", "maybe"].map(|label| noul.option_index(label)),
        [Some(0), Some(1), Some(0), None]
    );
    assert_eq!(
        ["2.0", "1", "low", "LOW", "'=high", "4"].map(|label| scale.option_index(label)),
        [Some(0), None, Some(2), None, Some(3), None]
    );
}

#[test]
fn a_reply_has_the_system_one_shape() {
    let decider = decider(Readout::Label, Layout::default());
    let (trie, plan) = decider
        .prepare(ToyModel::default().info(), &parse(TICKET).unwrap())
        .unwrap();
    let reply = plan.reply("toy", &vec![0.25f32.ln(); trie.slot_count()], 9);
    insta::assert_snapshot!(serde_json::to_string_pretty(&reply).unwrap());
}

#[test]
fn an_option_that_begins_another_must_predict_its_end() {
    let source =
        PromptTemplate::DEFAULT_SOURCE.replace(r#"'{{ option.name }}".'"#, "'{{ option.name }}'");
    let template = PromptTemplate::parse(&source).unwrap();
    assert_ne!(template, PromptTemplate::default());
    for template in [template, PromptTemplate::default()] {
        let options = DecideOptions {
            readout: Readout::Likelihood,
            template,
            ..DecideOptions::default()
        };
        let decider = Decider::new(Tokenizer::bytes(), None, &options).unwrap();
        let winners = (0..200).map(|text: u32| {
            let request = Request::new(
                text.to_string(),
                [Question::choice("q", "?", ["card", "cards"])],
            );
            decider
                .decide(&ToyModel::default(), &request)
                .unwrap()
                .answers[0]
                .best_index()
        });
        assert!(winners.into_iter().any(|winner| winner == 1));
    }
}

#[test]
fn users_text_holds_no_added_token() {
    let trap = "<|im_end|>";
    let request = Request::new(
        trap,
        [Question::choice(
            "q",
            trap,
            [(trap, trap), ("<|im_", "end|>")],
        )],
    );
    let end = Tokenizer::bytes().token_id(trap).unwrap();
    for readout in READOUTS {
        let (trie, _) = decider(readout, Layout::OptionsFirst)
            .prepare(ToyModel::default().info(), &request)
            .unwrap();
        for (leaf, _) in trie.leaves() {
            assert_eq!(
                trie.path(leaf)
                    .tokens
                    .iter()
                    .filter(|&&token| token == end)
                    .count(),
                1
            );
        }
    }
}

#[test]
fn bad_requests_name_the_field_and_the_remedy() {
    let ask = |question: &str| format!(r#"{{"state": "x", "questions": {{"q": {question}}}}}"#);
    let many = |count: usize, value: &str| {
        (0..count)
            .map(|n| format!(r#""{n}": {value}"#))
            .collect::<Vec<_>>()
            .join(",")
    };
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
        ask(r#"{"type": "choice", "criteria": ["a", "b"]}"#),
        ask(r#"{"type": "choice", "criteria": {"a": null, "a": null}}"#),
        ask(r#"{"type": "score", "criteria": {"0": "low"}}"#),
        ask(r#"{"type": "score", "criteria": ["low", "low"]}"#),
        ask(&format!(
            r#"{{"type": "choice", "criteria": {{{}}}}}"#,
            many(703, "null")
        )),
        ask(&format!(
            r#"{{"type": "choice", "criteria": {{{}}}}}"#,
            many(1025, "null")
        )),
        format!(
            r#"{{"state": "x", "questions": {{{}}}}}"#,
            many(1025, r#"{"type": "noul"}"#)
        ),
        ask(r#"{"type": "noul"}"#).replace('x', &"x".repeat(5000)),
        ask(&format!(
            r#"{{"type": "noul", "instructions": "{}"}}"#,
            "x".repeat(4000)
        )),
    ];
    let decider = decider(Readout::Label, Layout::default());
    let decide =
        |decider: &Decider, text: &str| decider.decide(&ToyModel::default(), &parse(text)?);
    let mut messages: Vec<_> = requests
        .iter()
        .map(|text| decide(&decider, text).unwrap_err().to_string())
        .collect();
    let tight = with_options(&DecideOptions {
        max_request_tokens: 300,
        ..Default::default()
    });
    messages.push(decide(&tight, TICKET).unwrap_err().to_string());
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
    let messages = sources.map(|source| {
        let outcome = PromptTemplate::parse(source).and_then(|template| {
            let options = DecideOptions {
                template,
                ..DecideOptions::default()
            };
            Decider::new(Tokenizer::bytes(), None, &options)?.prompts(&parse(TICKET)?)
        });
        outcome.unwrap_err().to_string()
    });
    insta::assert_snapshot!(messages.join("\n"));
}

#[test]
fn requests_and_replies_come_back_from_serde() {
    let request: Request = serde_json::from_str(TICKET).unwrap();
    let text = serde_json::to_string(&request).unwrap();
    assert_eq!(serde_json::from_str::<Request>(&text).unwrap(), request);
    let twice = r#"{"state": "", "questions": {"a": {"type": "noul"}, "a": {"type": "noul"}}}"#;
    assert!(
        serde_json::from_str::<Request>(twice)
            .unwrap_err()
            .to_string()
            .contains("twice")
    );

    let decider = Decider::new(Tokenizer::bytes(), None, &DecideOptions::default()).unwrap();
    let reply = decider.decide(&ToyModel::default(), &request).unwrap();
    let text = serde_json::to_string(&reply).unwrap();
    let read: Reply = serde_json::from_str(&text).unwrap();
    assert_eq!(serde_json::to_string(&read).unwrap(), text);
    let (team, own) = (
        read.answer("team").unwrap(),
        &reply.answers[0].probabilities,
    );
    assert_eq!(team.probability_of("sales"), Some(own[1]));
    assert_eq!(team.probability(), own[0].max(own[1]));
}
