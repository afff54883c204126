use std::sync::LazyLock;

use furcate_core::toy::ToyModel;
use furcate_core::{
    Chat, ChatTemplate, Completion, Decoding, Finish, Forest, Guide, Job, Message, Model, Parts,
    Prompt, Result, Sampling, StopRules, Tokenizer,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::*;

const JSON: &str = "<think><tool_call>{{ tools }}<|im_end|>";
const TAGGED: &str = "<tool_call><function=<|im_end|><think>\n";

static TOKENIZER: LazyLock<Tokenizer> = LazyLock::new(|| {
    let bytes = Tokenizer::bytes();
    let vocab =
        serde_json::Map::from_iter((0..256).map(|id| (bytes.spelling(id).unwrap(), id.into())));
    let tags = [
        "<|im_end|>",
        "<think>",
        "</think>",
        "<tool_call>",
        "</tool_call>",
    ]
    .into_iter()
    .zip(256..);
    let added = tags.map(|(content, id)| {
        json!({"id": id, "content": content, "special": false, "normalized": false, "single_word": false, "lstrip": false, "rstrip": false})
    });
    let level = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false});
    let model = json!({"type": "BPE", "vocab": vocab, "merges": []});
    let all = json!({"added_tokens": Vec::from_iter(added), "pre_tokenizer": level, "decoder": level, "model": model});
    Tokenizer::from_json(&all.to_string()).unwrap()
});
static GUIDES: LazyLock<Guides> = LazyLock::new(|| Guides::new(TOKENIZER.clone(), 264, vec![256]));

fn tools(strict: bool) -> Vec<Value> {
    let properties = json!({
        "city": {"type": "string"},
        "days": {"type": "integer", "minimum": 1, "maximum": 9},
        "unit": {"anyOf": [{"$ref": "#/$defs/unit"}, {"type": "null"}]},
        "code": {"type": "string", "pattern": "^[0-9]{2}$"},
        "exact": {"type": "boolean"},
    });
    let parameters = json!({"type": "object", "properties": properties, "required": ["days", "code"],
        "additionalProperties": false, "$defs": {"unit": {"enum": ["C", "1"]}}});
    let weather = json!({"name": "weather", "parameters": parameters, "strict": strict});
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

/// The parts of a text that the model writes whatever is allowed, and whether all was allowed.
fn split(mut guide: ReplyGuide, output: &Prompt, finish: Finish) -> (Parts, bool) {
    let (tokens, mut is_allowed) = (TOKENIZER.encode(output).unwrap(), true);
    for len in 1..=tokens.len() {
        is_allowed &= guide
            .allowed(&[])
            .is_none_or(|set| set.contains(tokens[len - 1]));
        if guide.push(tokens[len - 1]).is_err() {
            return (Parts::default(), false);
        }
        let text = TOKENIZER.decode(&tokens[..len]).unwrap();
        guide.read(&text, text.len(), (len == tokens.len()).then_some(finish));
    }
    (
        guide.parts().clone(),
        is_allowed && guide.allowed(&[]).is_none_or(|set| set.contains(256)),
    )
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
            guide(template, &json!({"tools": tools(false)})).unwrap(),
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
    let (good, bad) = (call(r#"{"days": 3, "code": "12"}"#), call("{}"));
    let outputs = [
        "Hello.".to_owned(),
        good.clone(),
        bad,
        format!("{good}\n{good}"),
        format!("<think>a</think>\n{good}"),
        "{}".to_owned(),
    ];
    let named = |name| json!({"type": "function", "function": {"name": name}});
    let cases = [
        (json!({}), false, "111111"),
        (json!({}), true, "110111"),
        (json!({"tool_choice": "none"}), false, "100001"),
        (json!({"tool_choice": "required"}), false, "010110"),
        (json!({"tool_choice": named("weather")}), false, "010010"),
        (json!({"tool_choice": named("now")}), false, "000000"),
        (json!({"parallel_tool_calls": false}), false, "111011"),
        (
            json!({"response_format": {"type": "json_object"}}),
            true,
            "010111",
        ),
        (json!({"reasoning_budget": 0}), false, "111101"),
    ];
    for (mut settings, strict, expected) in cases {
        settings["tools"] = tools(strict).into();
        let allowed = outputs.iter().map(|output| {
            split(
                guide(JSON, &settings).unwrap(),
                &Prompt::markup(output),
                Finish::Stop,
            )
            .1
        });
        assert_eq!(
            String::from_iter(allowed.map(|own| if own { '1' } else { '0' })),
            expected,
            "{settings}"
        );
    }
}

/// A random model's reply, which is streamed every `stride` passes.
fn generate(
    guide: ReplyGuide,
    seed: u64,
    stride: usize,
    change: impl FnOnce(&mut Sampling, &mut StopRules),
) -> Completion {
    let (model, mut sampling, mut stop) = (
        ToyModel::new(264, 999),
        Sampling::default(),
        StopRules::default(),
    );
    (
        sampling.temperature,
        sampling.seed,
        stop.max_tokens,
        stop.end_tokens,
    ) = (2.0, seed, 400, vec![256]);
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
        let settings = json!({"tools": tools(false)});
        let done = generate(guide(JSON, &settings).unwrap(), seed, stride, |sampling, rules| {
            let likely = TOKENIZER.encode(&Prompt::markup("<think></think><tool_call></tool_call>\na>é")).unwrap();
            sampling.logit_bias = likely.into_iter().map(|token| (token, 30.0)).collect();
            (rules.max_tokens, rules.strings) = (30, vec![stop.clone()]);
        });
        let bare = |text: &str| text.replace("<think>", "").replace("</think>", "").replace('\n', "");
        let Parts { reasoning_content: reasoning, content, .. } = done.parts();
        prop_assert_eq!(bare(&reasoning) + &bare(&content), bare(&done.text));
        prop_assert!(!content.contains(&stop));
    }

    #[test]
    fn a_required_call_has_the_types_of_its_schema(seed: u64, is_tagged: bool) {
        let mut tools = tools(true);
        tools[0]["function"]["parameters"]["properties"]["city"] = json!({"type": "string", "maxLength": 3});
        let choice = json!({"type": "function", "name": "weather"});
        let settings = json!({"tools": tools, "tool_choice": choice, "reasoning_budget": 5});
        let done = generate(guide(if is_tagged { TAGGED } else { JSON }, &settings).unwrap(), seed, 2, |_, _| {});
        let [call] = &done.tool_calls[..] else { panic!("{done:?}") };
        let arguments: Value = serde_json::from_str(&call.arguments).unwrap();
        prop_assert!((1..=9).contains(&arguments["days"].as_u64().unwrap()));
        prop_assert_eq!(arguments["code"].as_str().unwrap().len(), 2);
        prop_assert!([json!("C"), json!("1"), Value::Null].contains(&arguments["unit"]));
        prop_assert_eq!((done.content.unwrap(), done.finish), (String::new(), Finish::Stop));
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
        <parameter=code>\n\"12\"\n</parameter>\n</function>\n</tool_call>";
    let (parts, is_allowed) = split(
        guide(TAGGED, &json!({"tools": tools(true)})).unwrap(),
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
    assert_eq!(
        (&done.text[..], done.finish),
        ("aaaa</think>", Finish::Stop)
    );
}

#[test]
fn what_cannot_be_enforced_is_refused_by_name() {
    let schema = |schema: Value| json!({"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}});
    let deep = (0..40).fold(json!({}), |inner, _| json!({"anyOf": [inner]}));
    let chain = |count: usize| {
        let links = (0..count).map(|nth| {
            (
                nth.to_string(),
                json!({"$ref": format!("#/$defs/{}", nth + 1)}),
            )
        });
        let all =
            serde_json::Map::from_iter(links.chain([(count.to_string(), json!({"type": "null"}))]));
        schema(json!({"$ref": "#/$defs/0", "$defs": all}))
    };
    assert!(guide(JSON, &chain(1000)).is_ok());
    assert!(
        crate::schema::rule(&deep, &mut Default::default())
            .unwrap_err()
            .to_string()
            .contains("64 levels")
    );
    let cases = [
        schema(json!({"type": "array", "uniqueItems": true})),
        schema(json!({"properties": {"a": {"not": {"const": 1}}}})),
        schema(json!({"type": "string", "format": "colour"})),
        schema(json!({"oneOf": [{"type": "integer"}, {"type": "number"}]})),
        schema(json!({"type": "integer", "minimum": 2, "maximum": 1})),
        schema(json!({"$ref": "#/nowhere"})),
        schema(json!({"x-guidance": {"lenient": true}})),
        schema(json!({"const": "a".repeat(300_000)})),
        chain(2000),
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
    let guide = guide(JSON, &optional_properties(1000)).unwrap();
    let output = Prompt::markup(r#"{"p0": 1, "p1": 2, "p500": 3, "p999": 4}"#);
    assert!(split(guide, &output, Finish::Stop).1);
}
