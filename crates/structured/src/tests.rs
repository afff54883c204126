//! Tests of masks and splitting, with a tokenizer of bytes and five tags.

mod calls;

use std::sync::LazyLock;

use furcate_core::toy::ToyModel;
use furcate_core::{
    Chat, ChatTemplate, Completion, Decoding, Finish, Forest, Guide, Job, Message, Model, Parts,
    Prompt, Result, Sampling, StopRules, Token, Tokenizer,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::*;

/// A chat template that asks for calls in JSON.
const JSON: &str = "<think><tool_call>{{ tools }}<|im_end|>";
/// One that asks for tagged calls, and opens the reasoning itself.
const TAGGED: &str = "<tool_call><function=<|im_end|><think>\n";
const ADDED_TOKENS: [&str; 5] = [
    "<|im_end|>",
    "<think>",
    "</think>",
    "<tool_call>",
    "</tool_call>",
];
/// The first of the added tokens, which follow the bytes.
const END_TOKEN: Token = 256;
/// Padded, as a model's vocabulary is.
const VOCAB_SIZE: usize = 264;

static TOKENIZER: LazyLock<Tokenizer> = LazyLock::new(|| {
    let bytes = Tokenizer::bytes();
    let mut vocab = serde_json::Map::new();
    for id in 0..END_TOKEN {
        vocab.insert(bytes.spelling(id).unwrap(), id.into());
    }
    let mut added_tokens = Vec::new();
    for (content, id) in ADDED_TOKENS.into_iter().zip(END_TOKEN..) {
        added_tokens.push(json!({
            "id": id, "content": content, "special": false, "normalized": false,
            "single_word": false, "lstrip": false, "rstrip": false,
        }));
    }
    let byte_level = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false});
    let file = json!({
        "added_tokens": added_tokens,
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": vocab, "merges": []},
    });
    Tokenizer::from_json(&file.to_string()).unwrap()
});
static GUIDES: LazyLock<Guides> =
    LazyLock::new(|| Guides::new(TOKENIZER.clone(), VOCAB_SIZE, vec![END_TOKEN]));

#[derive(PartialEq)]
enum Strictness {
    Strict,
    Loose,
}
use Strictness::{Loose, Strict};

fn tools(strictness: Strictness) -> Vec<Value> {
    let properties = json!({
        "city": {"type": "string"},
        "days": {"type": "integer", "minimum": 1, "maximum": 9},
        "unit": {"anyOf": [{"$ref": "#/$defs/unit"}, {"type": "null"}]},
        "code": {"type": "string", "pattern": "^[0-9]{2}$"},
        "exact": {"type": "boolean"},
    });
    let parameters = json!({"type": "object", "properties": properties, "required": ["days", "code"],
        "additionalProperties": false, "$defs": {"unit": {"enum": ["C", "1"]}}});
    let weather =
        json!({"name": "weather", "parameters": parameters, "strict": strictness == Strict});
    vec![
        json!({"type": "function", "function": weather}),
        json!({"name": "now"}),
    ]
}

fn guide(template: &str, settings: &Value) -> Result<ReplyGuide> {
    let json = furcate_core::json::Json::parse(&settings.to_string())?;
    let chat = Chat::new([Message::new("user", "a")]).with_settings(&json)?;
    let template = ChatTemplate::new(template, &[])?;
    let prompt = TOKENIZER.encode(&template.render(&TOKENIZER, &chat)?)?;
    GUIDES.for_chat(
        &Structure::default().with_settings(&json)?,
        &chat,
        &template,
        &prompt,
    )
}

/// Feeds a whole reply to a guide. Returns its parts, and whether the guide allowed all of it.
fn split(mut guide: ReplyGuide, output: &Prompt, finish: Finish) -> (Parts, bool) {
    let allows =
        |guide: &ReplyGuide, token| guide.allowed(&[]).is_none_or(|set| set.contains(token));
    let tokens = TOKENIZER.encode(output).unwrap();
    let mut is_allowed = true;
    for (index, &token) in tokens.iter().enumerate() {
        is_allowed &= allows(&guide, token);
        if guide.push(token).is_err() {
            return (Parts::default(), false);
        }
        let text = TOKENIZER.decode(&tokens[..=index]).unwrap();
        let is_last = index + 1 == tokens.len();
        guide.read(&text, text.len(), is_last.then_some(finish));
    }
    is_allowed &= allows(&guide, END_TOKEN);
    (guide.parts().clone(), is_allowed)
}

fn is_allowed(settings: &Value, output: &str) -> bool {
    let guide = guide(JSON, settings).unwrap();
    let (_, is_allowed) = split(guide, &Prompt::markup(output), Finish::Stop);
    is_allowed
}

#[test]
fn replies_are_taken_apart() {
    let call = "<tool_call>\n{\"name\": \"weather\", \"arguments\": {\"days\": 12345678901234567890123}}\n</tool_call>";
    let tagged = "a\n</think>\n\n<tool_call>\n<function=weather>\n<parameter=city>\n007\n\n</parameter>\n<parameter=days>\n3\n</parameter>\n\
        <parameter=unit>\n1\n</parameter>\n<parameter=code>\n12\n</parameter>\n<parameter=exact>\nTrue\n</parameter>\n</function>\n</tool_call>";
    let markup = Prompt::markup;
    let cases = [
        (JSON, markup("\nplain\n"), Finish::Stop),
        (
            JSON,
            markup("<think>\nhm\n\nso\n</think>\n\nyes </think><think>"),
            Finish::Stop,
        ),
        (JSON, markup("<think>\ncut sh"), Finish::Length),
        (
            JSON,
            markup(&format!("Wait.\n{call}\n{call}\nDone.")),
            Finish::Stop,
        ),
        (JSON, markup("<tool_call>{\"name\": \"now\"}"), Finish::Stop),
        (
            JSON,
            markup("a\n<tool_call>{\"name\": \"now\""),
            Finish::Length,
        ),
        (
            JSON,
            markup("<tool_call>{\"name\": \"other\"}</tool_call>"),
            Finish::Stop,
        ),
        (
            JSON,
            markup("<think>")
                .join(&TOKENIZER.text("</think>"))
                .join(&markup("</think>"))
                .join(&TOKENIZER.text(call)),
            Finish::Stop,
        ),
        (TAGGED, markup(tagged), Finish::Stop),
    ];
    let lines = cases.map(|(template, output, finish)| {
        let (parts, _) = split(
            guide(template, &json!({"tools": tools(Loose)})).unwrap(),
            &output,
            finish,
        );
        let calls = Vec::from_iter(
            parts
                .tool_calls
                .iter()
                .map(|call| format!("{}{}", call.name, call.arguments)),
        );
        format!(
            "{:?} | {:?} | {}",
            parts.reasoning_content,
            parts.content,
            calls.join(" ")
        )
    });
    insta::assert_snapshot!(lines.join("\n"));
}

#[test]
fn the_choice_of_tools_is_enforced() {
    let call = |arguments: &str| {
        format!("<tool_call>\n{{\"name\": \"weather\", \"arguments\": {arguments}}}\n</tool_call>")
    };
    let good = call(r#"{"days": 3, "code": "12"}"#);
    let bad = call("{}");
    let outputs = [
        "Hello.".to_owned(),
        good.clone(),
        bad,
        format!("{good}\n{good}"),
        format!("<think>a</think>\n{good}"),
        "{}".to_owned(),
    ];
    let named = |name| json!({"type": "function", "function": {"name": name}});
    // Each digit says whether the output at its place is allowed.
    let cases = [
        (json!({}), Loose, "111111"),
        (json!({}), Strict, "110111"),
        (json!({"tool_choice": "none"}), Loose, "100001"),
        (json!({"tool_choice": "required"}), Loose, "010110"),
        (json!({"tool_choice": named("weather")}), Loose, "010010"),
        (json!({"tool_choice": named("now")}), Loose, "000000"),
        (json!({"parallel_tool_calls": false}), Loose, "111011"),
        (
            json!({"response_format": {"type": "json_object"}}),
            Strict,
            "010111",
        ),
        (json!({"reasoning_budget": 0}), Loose, "111101"),
    ];
    for (mut settings, strictness, expected) in cases {
        settings["tools"] = tools(strictness).into();
        let mut found = String::new();
        for output in &outputs {
            found.push(if is_allowed(&settings, output) {
                '1'
            } else {
                '0'
            });
        }
        assert_eq!(found, expected, "{settings}");
    }
}

/// A random model's reply, which is streamed every `stride` passes.
fn generate(
    guide: ReplyGuide,
    seed: u64,
    stride: usize,
    change: impl FnOnce(&mut Sampling, &mut StopRules),
) -> Completion {
    let model = ToyModel::new(VOCAB_SIZE, 999);
    let mut sampling = Sampling::default();
    sampling.temperature = 2.0;
    sampling.seed = Some(seed);
    let mut stop = StopRules::default();
    stop.max_tokens = 400;
    stop.end_tokens = vec![END_TOKEN];
    change(&mut sampling, &mut stop);
    let mut job = Decoding::new(&model, TOKENIZER.clone(), vec![1], sampling, stop)
        .unwrap()
        .with_guide(guide);
    let mut streamed = Parts::default();
    for pass in 0.. {
        let mut forest = Forest::new();
        job.plan(&mut forest, 9);
        job.absorb(&mut model.forward(forest).unwrap()).unwrap();
        if pass % stride == 0 || job.is_done() {
            let parts = job.take_piece().parts;
            streamed.reasoning_content += &parts.reasoning_content;
            streamed.content += &parts.content;
            streamed.tool_calls.extend(parts.tool_calls);
        }
        if job.is_done() {
            break;
        }
    }
    let completion = job.completion().unwrap();
    assert_eq!(streamed, completion.parts());
    completion
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn pieces_join_to_the_whole_and_no_text_is_lost(seed: u64, stride in 1..5usize, stop in "[a>\n]{2,3}") {
        let settings = json!({"tools": tools(Loose)});
        let done = generate(guide(JSON, &settings).unwrap(), seed, stride, |sampling, rules| {
            let likely = TOKENIZER.encode(&Prompt::markup("<think></think><tool_call></tool_call>\na>é")).unwrap();
            sampling.logit_bias = likely.into_iter().map(|token| (token, 30.0)).collect();
            rules.max_tokens = 30;
            rules.strings = vec![stop.clone()];
        });
        let bare = |text: &str| text.replace("<think>", "").replace("</think>", "").replace('\n', "");
        let Parts { reasoning_content: reasoning, content, .. } = done.parts();
        prop_assert_eq!(bare(&reasoning) + &bare(&content), bare(&done.text));
        prop_assert!(!content.contains(&stop));
    }

    #[test]
    fn a_required_call_has_the_types_of_its_schema(seed: u64, is_tagged: bool) {
        let mut tools = tools(Strict);
        tools[0]["function"]["parameters"]["properties"]["city"] = json!({"type": "string", "maxLength": 3});
        let choice = json!({"type": "function", "name": "weather"});
        let settings = json!({"tools": tools, "tool_choice": choice, "reasoning_budget": 5});
        let template = if is_tagged { TAGGED } else { JSON };
        let done = generate(guide(template, &settings).unwrap(), seed, 2, |_, _| {});
        let [call] = &done.tool_calls[..] else { panic!("{done:?}") };
        let arguments: Value = serde_json::from_str(&call.arguments).unwrap();
        prop_assert!((1..=9).contains(&arguments["days"].as_u64().unwrap()));
        prop_assert_eq!(arguments["code"].as_str().unwrap().len(), 2);
        prop_assert!([json!("C"), json!("1"), Value::Null].contains(&arguments["unit"]));
        prop_assert_eq!(done.content.unwrap(), "");
        prop_assert_eq!(done.finish, Finish::Stop);
    }

    #[test]
    fn a_choice_is_one_of_the_list_after_any_reasoning(seed: u64) {
        let choices = ["a", "ab", "\"é\"\\", "<think>"];
        let settings = json!({"choices": choices, "reasoning_budget": 3});
        let done = generate(guide(TAGGED, &settings).unwrap(), seed, 1, |_, _| {});
        prop_assert!(choices.contains(&&done.parts().content[..]), "{done:?}");
    }
}

#[test]
fn a_tagged_string_ends_at_its_tag() {
    let output = "</think><tool_call>\n<function=weather>\n<parameter=city>\na </parameter>\n<b>\n</parameter>\n<parameter=days>\n3\n</parameter>\n\
        <parameter=code>\n12\n</parameter>\n</function>\n</tool_call>";
    let (parts, is_allowed) = split(
        guide(TAGGED, &json!({"tools": tools(Strict)})).unwrap(),
        &Prompt::markup(output),
        Finish::Stop,
    );
    assert!(is_allowed);
    assert_eq!(
        parts.tool_calls[0].arguments,
        r#"{"city":"a </parameter>\n<b>","days":3,"code":"12"}"#
    );
}

#[test]
fn stop_strings_do_not_apply_to_reasoning() {
    let done = generate(
        guide(TAGGED, &json!({"reasoning_budget": 4})).unwrap(),
        1,
        1,
        |sampling, stop| {
            sampling
                .logit_bias
                .insert(TOKENIZER.token_id("a").unwrap(), 100.0);
            stop.strings = vec!["aa".into(), "k>".into()];
        },
    );
    assert_eq!(done.text, "aaaa</think>");
    assert_eq!(done.finish, Finish::Stop);
}

#[test]
fn what_cannot_be_enforced_is_refused_by_name() {
    let reference_chain = |count: usize| {
        let mut definitions = serde_json::Map::new();
        for index in 0..count {
            let next = json!({"$ref": format!("#/$defs/{}", index + 1)});
            definitions.insert(index.to_string(), next);
        }
        definitions.insert(count.to_string(), json!({"type": "null"}));
        with_schema(json!({"$ref": "#/$defs/0", "$defs": definitions}))
    };
    assert!(guide(JSON, &reference_chain(1000)).is_ok());

    let deep = (0..40).fold(json!({}), |inner, _| json!({"anyOf": [inner]}));
    let error = crate::schema::to_rule(&deep, &mut Default::default()).unwrap_err();
    assert!(error.to_string().contains("64 levels"));

    let cases = [
        with_schema(json!({"not": {}})),
        with_schema(json!({"type": "string", "pattern": "(a"})),
        with_schema(json!({"not": {"$ref": "file:///schema.json"}})),
        with_schema(json!({"type": "integer", "minimum": 2, "maximum": 1})),
        with_schema(json!({"$ref": "#/nowhere"})),
        with_schema(json!({"x-guidance": {"lenient": true}})),
        with_schema(json!({"const": "a".repeat(300_000)})),
        reference_chain(2000),
        json!({"regex": "(a"}),
        json!({"regex": "a", "choices": ["a"]}),
        json!({"choices": []}),
        json!({"response_format": {"type": "yaml"}}),
        json!({"tool_choice": "required"}),
        json!({"tools": [{"type": "web_search"}]}),
        json!({"tools": [{"name": "a"}, {"name": "a"}]}),
    ];
    insta::assert_snapshot!(
        cases
            .map(|settings| guide(JSON, &settings).unwrap_err().to_string())
            .join("\n")
    );
}

fn with_schema(schema: Value) -> Value {
    json!({"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}})
}

fn optional_properties(count: usize) -> Value {
    let properties = (0..count).map(|index| (format!("p{index}"), json!({"type": "integer"})));
    let properties = serde_json::Map::from_iter(properties);
    with_schema(json!({"type": "object", "properties": properties, "additionalProperties": false}))
}

#[test]
fn a_grammar_that_would_take_too_much_is_refused_in_our_own_words() {
    let many =
        |count: u32, items: Value| json!({"type": "array", "minItems": count, "items": items});
    let settings = [
        json!({"regex": "a?".repeat(50_000)}),
        json!({"regex": "((a{100}){100}){1000}"}),
        json!({"regex": "b|(a{1000}){1000}"}),
        json!({"regex": r"\w".repeat(5_000)}),
        with_schema(json!({"type": "string", "pattern": "(a|)".repeat(5_000)})),
        with_schema(many(1000, many(1000, json!({"const": 1})))),
        with_schema(
            json!({"properties": {"a": {"$ref": "#/$defs/a"}}, "$defs": {"a": {"minLength": 1e9}}}),
        ),
        optional_properties(1001),
    ];
    let errors = settings.map(|settings| guide(JSON, &settings).unwrap_err().to_string());
    insta::assert_snapshot!(errors.join("\n"));
}

#[test]
fn the_most_optional_properties_can_be_written() {
    let output = r#"{"p0": 1, "p1": 2, "p500": 3, "p999": 4}"#;
    assert!(is_allowed(&optional_properties(1000), output));
}

#[test]
fn a_schema_may_hold_itself_but_not_require_itself() {
    let list = |next: Value| {
        let node = json!({"type": "object", "properties": {"next": next}, "required": ["next"]});
        with_schema(json!({"$ref": "#/$defs/node", "$defs": {"node": node}}))
    };
    let node = json!({"$ref": "#/$defs/node"});
    let nullable = list(json!({"anyOf": [node, {"type": "null"}]}));
    assert!(is_allowed(&nullable, r#"{"next": {"next": null}}"#));
    assert!(is_allowed(
        &list(json!({"type": "array", "items": node})),
        r#"{"next": []}"#
    ));
    for next in [json!({"type": "array", "minItems": 1, "items": node}), node] {
        let error = guide(JSON, &list(next)).unwrap_err().to_string();
        assert!(
            error.contains("#/$defs/node, because it nests without end"),
            "{error}"
        );
    }
}

#[test]
fn an_extracted_string_is_whole_words() {
    let text = "Please delete Tesco's order 包裹 of 12.50.";
    let cases = [
        ("delete Tesco", true),
        ("包", true),
        ("12.50", true),
        ("dele", false),
        ("lease", false),
        ("12", false),
    ];
    for (value, is_whole) in cases {
        let guide = GUIDES.for_value(&[], text).unwrap();
        let tokens = TOKENIZER
            .encode(&Prompt::markup(&format!("{value}\".")))
            .unwrap();
        let allows = |index: usize| {
            guide
                .allowed(&tokens[..index])
                .is_some_and(|set| set.contains(tokens[index]))
        };
        assert_eq!((0..tokens.len()).all(allows), is_whole, "{value}");
    }
}
