//! Calls as models really write them, read back whole and streamed.

use furcate_core::CallEvent;
use proptest::collection::vec;
use proptest::sample::{select, subsequence};

use super::*;

/// What a guide made of a reply.
#[derive(Debug)]
struct Reply {
    parts: Parts,
    /// Whether its masks allowed every token.
    is_allowed: bool,
    violation: Option<String>,
    /// The arguments that had been streamed before the reply's last token.
    early_arguments: String,
}

impl Reply {
    fn calls(&self) -> Vec<String> {
        let calls = self.parts.tool_calls.iter();
        calls
            .map(|call| format!("{}{}", call.name, call.arguments))
            .collect()
    }
}

/// Feeds a reply to a guide byte by byte, and checks that its stream says what its result does.
fn read(template: &str, settings: &Value, output: &str, finish: Finish) -> Reply {
    let mut guide = guide(template, settings).unwrap();
    let tokens = TOKENIZER.encode(&Prompt::markup(output)).unwrap();
    let mut is_allowed = true;
    let mut bytes = Vec::new();
    let mut early_arguments = String::new();
    for &token in &tokens {
        early_arguments = streamed_calls(guide.parts()).unfinished;
        is_allowed &= guide.allowed(&[]).is_none_or(|set| set.contains(token));
        if !is_allowed {
            break;
        }
        guide.push(token).unwrap();
        bytes.extend(TOKENIZER.token_bytes(token));
        if let Ok(text) = str::from_utf8(&bytes) {
            guide.read(text, text.len(), None);
        }
    }
    let text = String::from_utf8_lossy(&bytes);
    guide.read(&text, text.len(), Some(finish));

    let parts = guide.parts().clone();
    assert_eq!(
        streamed_calls(&parts).finished,
        parts.tool_calls,
        "{output:?}"
    );
    Reply {
        parts,
        is_allowed,
        violation: guide.violation().map(str::to_owned),
        early_arguments,
    }
}

#[derive(Default)]
struct StreamedCalls {
    finished: Vec<furcate_core::ToolCall>,
    unfinished: String,
}

fn streamed_calls(parts: &Parts) -> StreamedCalls {
    let mut calls = StreamedCalls::default();
    let mut open = None;
    for event in &parts.call_events {
        match event {
            CallEvent::Start { id, name } => {
                assert!(open.is_none());
                open = Some(furcate_core::ToolCall::new(id, name, ""));
            }
            CallEvent::Arguments(text) => open.as_mut().unwrap().arguments += text,
            CallEvent::End => calls.finished.push(open.take().unwrap()),
            _ => calls.unfinished = open.take().unwrap().arguments,
        }
    }
    if let Some(call) = open {
        calls.unfinished = call.arguments;
    }
    // No client can take a call that has not ended for a whole one.
    assert!(serde_json::from_str::<Value>(&calls.unfinished).is_err());
    calls
}

/// A tool with a parameter of each type.
fn settings(is_strict: bool) -> Value {
    let properties = json!({
        "text": {"type": "string"},
        "bounded": {"type": "string", "minLength": 1},
        "note": {"anyOf": [{"type": "string"}, {"type": "null"}]},
        "count": {"type": "integer"},
        "ratio": {"type": "number"},
        "flag": {"type": "boolean"},
        "list": {"type": "array", "items": {"type": "string"}},
    });
    let parameters = json!({"type": "object", "properties": properties});
    let function = json!({"name": "f", "parameters": parameters, "strict": is_strict});
    json!({"tools": [function, {"name": "g"}]})
}

#[derive(Clone, Debug)]
struct Argument {
    name: &'static str,
    /// As a tagged call has it.
    bare: String,
    json: String,
    closing: &'static str,
}

const CLOSED: &str = "\n</parameter>\n";
const CLOSED_ON_ITS_LINE: &str = "</parameter>\n";
const UNCLOSED: &str = "\n";

const PLAIN_PIECES: [&str; 18] = [
    "a",
    "é🦀",
    " ",
    "\n",
    "\t",
    "\r",
    "\"",
    "\\",
    "007",
    "1.50",
    "true",
    "{\"a\": [1]}",
    "<",
    "</p>",
    "<parameter",
    "&amp;",
    "```",
    "</think>",
];
const MARKUP_PIECES: [&str; 8] = [
    "</parameter>",
    "\n</parameter>\n",
    "<parameter=other>",
    "\n<parameter=other>\nx\n</parameter>\n",
    "</function>",
    "<function=g>",
    "<tool_call>",
    "</tool_call>",
];

fn arguments(
    pieces: Vec<&'static str>,
    closings: Vec<&'static str>,
) -> impl Strategy<Value = Vec<Argument>> {
    let string = move |name| {
        let text = vec(select(pieces.clone()), 0..6).prop_map(|pieces| pieces.concat());
        let fits = move |text: &String| name != "bounded" || !text.is_empty();
        text.prop_filter("its minimum", fits)
            .prop_map(move |text| (name, text.clone(), json!(text).to_string()))
            .boxed()
    };
    let other = |name, regex: &'static str| {
        regex
            .prop_map(move |text| (name, text.clone(), text))
            .boxed()
    };
    let values = vec![
        string("text"),
        string("bounded"),
        string("note"),
        other("count", "-?[1-9][0-9]{0,25}"),
        other("ratio", r"[0-9]\.[0-9]{1,20}0"),
        other("flag", "true|false"),
        other("list", r#"\[("[a<]", )?"\\n"\]"#),
    ];
    let all = (values, vec(select(closings), 7)).prop_map(|(values, closings)| {
        let to_argument = |((name, bare, json), mut closing): ((_, String, _), _)| {
            // On its line, the tag would take the value's last line break for its own.
            if closing == CLOSED_ON_ITS_LINE && bare.ends_with('\n') {
                closing = CLOSED;
            }
            Argument {
                name,
                bare,
                json,
                closing,
            }
        };
        Vec::from_iter(values.into_iter().zip(closings).map(to_argument))
    });
    all.prop_flat_map(|all| subsequence(all, 0..=7))
        .prop_shuffle()
}

fn tagged(arguments: &[Argument]) -> String {
    let mut call = "<function=f>\n".to_owned();
    for Argument {
        name,
        bare,
        closing,
        ..
    } in arguments
    {
        call += &format!("<parameter={name}>\n{bare}{closing}");
    }
    call + "</function>\n"
}

fn object(arguments: &[Argument], separator: &str) -> String {
    let members = arguments
        .iter()
        .map(|argument| format!("\"{}\":{separator}{}", argument.name, argument.json));
    format!(
        "{{{}}}",
        Vec::from_iter(members).join(&format!(",{separator}"))
    )
}

/// What comes before and after a call.
const FRAMES: [(&str, &str); 5] = [
    ("hm</think>\n\n<tool_call>\n", "</tool_call>"),
    ("hm</think>\n\n<tool_call>\n", ""),
    ("hm</think>\n\n", "</tool_call>"),
    ("hm</think>\n\n", ""),
    ("hm\n<tool_call>\n", "</tool_call>\n"),
];

fn without_thought_tag() -> Vec<&'static str> {
    Vec::from_iter(
        PLAIN_PIECES
            .into_iter()
            .filter(|&piece| piece != "</think>"),
    )
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn tagged_arguments_come_back_in_every_form(
        arguments in arguments(without_thought_tag(), vec![CLOSED, CLOSED_ON_ITS_LINE, UNCLOSED]),
        (before, after) in select(FRAMES.to_vec()),
    ) {
        let output = format!("{before}{}{after}", tagged(&arguments));
        let reply = read(TAGGED, &settings(false), &output, Finish::Stop);
        prop_assert_eq!(reply.calls(), [format!("f{}", object(&arguments, ""))]);
        prop_assert_eq!(reply.parts.reasoning_content, "hm");
        prop_assert_eq!(reply.parts.content, "");
    }

    #[test]
    fn json_arguments_come_back_as_they_were_written(
        arguments in arguments([&PLAIN_PIECES[..], &MARKUP_PIECES].concat(), vec![CLOSED]),
        ending in select(vec!["}\n</tool_call>", "}", "\n</tool_call>", "}}\n</tool_call>"]),
    ) {
        let object = object(&arguments, " ");
        let output = format!("<tool_call>\n{{\"name\": \"f\", \"arguments\": {object}{ending}");
        let reply = read(JSON, &settings(false), &output, Finish::Stop);
        prop_assert_eq!(reply.calls(), [format!("f{object}")]);
    }

    #[test]
    fn markup_in_a_value_never_gives_other_arguments(
        arguments in arguments([&PLAIN_PIECES[..], &MARKUP_PIECES].concat(), vec![CLOSED]),
    ) {
        // These are the very text of other arguments, which no reader could tell apart.
        let ends_itself = |argument: &Argument| argument.bare.split("</parameter>").skip(1).any(|rest| {
            ["<parameter=", "</function>", "<tool_call>", "</tool_call>"].iter().any(|tag| rest.trim_start().starts_with(tag))
        });
        let starts_next_call = |argument: &Argument| argument.bare.contains("</function>") && argument.bare.contains("<tool_call>");
        prop_assume!(!arguments.iter().any(|argument| ends_itself(argument) || starts_next_call(argument)));
        let output = format!("</think><tool_call>\n{}</tool_call>", tagged(&arguments));
        let calls = read(TAGGED, &settings(false), &output, Finish::Stop).calls();
        prop_assert!(calls.is_empty() || calls == [format!("f{}", object(&arguments, ""))], "{calls:?}");
    }

    #[test]
    fn a_call_that_is_cut_off_is_only_text(
        arguments in arguments(without_thought_tag(), vec![CLOSED, UNCLOSED]),
        cut: prop::sample::Index,
        finish in select(vec![Finish::Length, Finish::Stop]),
    ) {
        let call = tagged(&arguments);
        let start = &call[..call.floor_char_boundary(cut.index(call.len() - "\n".len()))];
        let reply = read(TAGGED, &settings(false), &format!("</think><tool_call>\n{start}"), finish);
        prop_assert!(reply.calls().is_empty());
        prop_assert_eq!(reply.parts.content, format!("<tool_call>\n{start}"));
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 48, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn a_grammar_allows_any_order_and_each_closing(
        mut arguments in arguments([&PLAIN_PIECES[..], &["x</tool_call>x"]].concat(), vec![CLOSED, CLOSED_ON_ITS_LINE, UNCLOSED]),
    ) {
        // After a value that is no text, the grammar writes the closing tag itself.
        for argument in &mut arguments {
            if argument.bare == argument.json && argument.closing == UNCLOSED {
                argument.closing = CLOSED;
            }
        }
        let output = format!("</think><tool_call>\n{}</tool_call>", tagged(&arguments));
        let reply = read(TAGGED, &settings(true), &output, Finish::Stop);
        prop_assert!(reply.is_allowed);
        prop_assert_eq!(reply.calls(), [format!("f{}", object(&arguments, ""))]);
    }
}

fn call_with(parameters: &str) -> String {
    format!("<tool_call>\n<function=f>\n{parameters}</function>\n</tool_call>")
}

fn with_text(value: &str) -> String {
    call_with(&format!("<parameter=text>\n{value}\n</parameter>\n"))
}

#[test]
fn odd_replies_are_read_as_they_were_meant() {
    let call = with_text("a");
    let bare = "<function=f>\n<parameter=text>\na\n</parameter>\n</function>";
    let after_thought = [
        call_with("<parameter=text>\n</parameter>\n<parameter=count>3</parameter>\n"),
        call_with("<parameter=note>\nNone\n</parameter>\n<parameter=text>\nnull\n</parameter>\n"),
        call_with("<parameter=flag>\n True \n</parameter>\n<parameter=new>\n1.10\n</parameter>\n"),
        with_text(&call),
        with_text("let tag = \"</tool_call>\";"),
        with_text("a\n</parameter>"),
        with_text("a\n<parameter=unknown>\nb"),
        with_text("a\n</parameter>\n<parameter=text>\nb"),
        call_with("<parameter=text>a<parameter=count>5</parameter>"),
        call_with("<parameter=text>\na\n</text>\n"),
        call_with("<parameter=\"text\">\na\n</parameter>\n"),
        r#"<tool_call>{"name": "f", "arguments": {"text": "a", "text": "b"}}</tool_call>"#
            .to_owned(),
        format!("Use ``` fences.\n{bare}"),
        format!("So:{bare}\n{bare}\nDone."),
        format!("<tool_call>\n{bare}\n<function=g>\n</function>\n</tool_call>"),
        format!("<tool_call>\n{bare}\n{call}"),
        "<tool_call>\n<function=f>\n<parameter=text>\na\n</parameter>\n</tool_call>".to_owned(),
        format!("Like this:\n```\n{bare}\n```"),
        "Write <function=f> or <tool_call> first, <function=h>\n</function>".to_owned(),
    ];
    let in_thought = [
        format!("Maybe\n{call}\nor not.\n{call}\n{call}"),
        format!("Maybe\n{call}\n</think>\n\nNo."),
        format!("Maybe\n{call}\nor not."),
    ];
    let outputs = after_thought
        .map(|text| format!("</think>{text}"))
        .into_iter()
        .chain(in_thought);
    let lines = outputs.map(|output| {
        let reply = read(TAGGED, &settings(false), &output, Finish::Stop);
        let Parts {
            reasoning_content,
            content,
            ..
        } = &reply.parts;
        format!(
            "{output:?}\n  {reasoning_content:?} | {content:?} | {}",
            reply.calls().join(" ")
        )
    });
    insta::assert_snapshot!(Vec::from_iter(lines).join("\n"));
}

#[test]
fn a_string_streams_before_its_end() {
    let tagged = "</think><tool_call>\n<function=f>\n<parameter=count>\n3\n</parameter>\n<parameter=text>\na \"b\"\nc.";
    let reply = read(TAGGED, &settings(false), tagged, Finish::Length);
    assert_eq!(reply.early_arguments, r#"{"count":3,"text":"a \"b\"\nc"#);

    let json = "<tool_call>\n{\"name\": \"f\", \"arguments\": {\"text\": \"a\nb.";
    let reply = read(JSON, &settings(false), json, Finish::Length);
    assert_eq!(reply.early_arguments, r#"{"text": "a\nb"#);
}

#[test]
fn a_call_that_no_grammar_saw_must_still_follow_the_request() {
    let bare = "</think><function=f>\n<parameter=count>\nmany\n</parameter>\n</function>\n";
    let strict = read(TAGGED, &settings(true), bare, Finish::Stop);
    assert!(strict.calls().is_empty());
    assert!(strict.violation.unwrap().contains("at /count"));

    for (name, value, call_count) in [
        ("parallel_tool_calls", json!(true), 2),
        ("parallel_tool_calls", json!(false), 1),
        ("tool_choice", json!("none"), 0),
    ] {
        let mut settings = settings(false);
        settings[name] = value;
        let twice = format!("{bare}<function=g>\n</function>");
        assert_eq!(
            read(TAGGED, &settings, &twice, Finish::Stop).calls().len(),
            call_count
        );
    }
}

#[test]
fn a_grammar_wants_each_required_parameter_once() {
    let mut settings = settings(true);
    let parameters = &mut settings["tools"][0]["parameters"];
    parameters["required"] = json!(["flag", "day"]);
    parameters["properties"]["day"] = json!({"type": "string", "format": "date"});
    let flag = "<parameter=flag>\nTrue\n</parameter>\n";
    let day = |date| format!("<parameter=day>\n{date}\n</parameter>\n");
    let cases = [
        (day("2024-02-29") + flag, true),
        (flag.to_owned() + &day("2024-02-29"), true),
        (day("2023-02-29") + flag, false),
        (flag.to_owned(), false),
        (day("2024-02-29") + flag + flag, false),
    ];
    for (parameters, is_allowed) in cases {
        let output = format!("</think>{}", call_with(&parameters));
        assert_eq!(
            read(TAGGED, &settings, &output, Finish::Stop).is_allowed,
            is_allowed,
            "{output}"
        );
    }
}

#[test]
fn what_a_grammar_cannot_enforce_is_checked_at_the_end() {
    let decimal = r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$";
    let by_colour = json!({"type": "object", "propertyNames": {"enum": ["red"]}});
    // A schema, an output that meets it, one that does not, and whether the grammar allows that.
    let cases = [
        (
            json!({"type": "array", "uniqueItems": true}),
            "[1, 2]",
            "[1, 1]",
            true,
        ),
        (
            json!({"type": "string", "pattern": "^(?!ab)[a-z]+$"}),
            r#""ba""#,
            r#""ab""#,
            true,
        ),
        (
            json!({"type": "string", "pattern": r"^(a|b)\1$"}),
            r#""aa""#,
            r#""ab""#,
            true,
        ),
        (
            json!({"oneOf": [{"type": "integer"}, {"minimum": 2}]}),
            "1",
            "3",
            true,
        ),
        (
            json!({"propertyNames": {"maxLength": 1}}),
            r#"{"a": 1}"#,
            r#"{"ab": 1}"#,
            true,
        ),
        (
            json!({"type": "string", "pattern": decimal}),
            r#""-1.5""#,
            r#""-.""#,
            false,
        ),
        (by_colour, r#"{"red": 1}"#, r#"{"blue": 1}"#, false),
        (
            json!({"type": "string", "format": "path"}),
            r#""any thing""#,
            "1",
            false,
        ),
    ];
    for (schema, good, bad, grammar_allows_bad) in cases {
        let settings = with_schema(schema);
        let reply = read(JSON, &settings, good, Finish::Stop);
        assert!(
            reply.is_allowed && reply.violation.is_none(),
            "{settings} {reply:?}"
        );
        let reply = read(JSON, &settings, bad, Finish::Stop);
        assert_eq!(reply.is_allowed, grammar_allows_bad, "{settings}");
        assert!(
            reply.violation.is_some() || !grammar_allows_bad,
            "{settings}"
        );
    }
}

#[test]
fn a_check_that_would_take_for_ever_is_given_up() {
    const LEVELS: usize = 60;
    let mut definitions = serde_json::Map::new();
    for level in 0..LEVELS {
        let next = json!({"$ref": format!("#/$defs/{}", level + 1)});
        definitions.insert(
            level.to_string(),
            json!({"anyOf": [next, {"allOf": [next], "title": "a", "minimum": 0}]}),
        );
    }
    definitions.insert(LEVELS.to_string(), json!({"type": "string"}));
    let schema =
        json!({"type": "integer", "if": true, "then": {"$ref": "#/$defs/0"}, "$defs": definitions});
    let reply = read(JSON, &with_schema(schema), "1", Finish::Stop);
    assert!(reply.violation.unwrap().contains("too complex"));
}
