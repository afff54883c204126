//! What coding agents send, in all three chat formats, to a model that writes from a script.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use furcate_engine::EngineOptions;
use furcate_server::ServeOptions;
use serde_json::{Value, json};

use crate::support::http::TestServer;
use crate::support::scripted::{Script, VOCAB_SIZE};
use crate::support::*;

const CHAT: &str = "/v1/chat/completions";
const RESPONSES: &str = "/v1/responses";
const MESSAGES: &str = "/v1/messages";

const CALL: &str = "<tool_call>\n<function=search>\n<parameter=query>\n\"red\" lamps\n</parameter>\n\
                    </function>\n</tool_call>";
const ARGUMENTS: &str = r#"{"query":"\"red\" lamps"}"#;

fn serve_script(script: &Script, change: impl FnOnce(&mut ServeOptions)) -> TestServer {
    TestServer::start_with(script.engine(&EngineOptions::default()).handle(), change)
}

fn serve(replies: &[&str]) -> TestServer {
    serve_script(&Script::new(replies), |_| {})
}

fn after_thought(text: &str) -> String {
    format!("Hm.\n</think>\n\n{text}")
}

fn schema() -> Value {
    json!({"type": "object", "properties": {"query": {"type": "string"}}})
}

/// The same request, with one tool and with thinking, in the format of `route`.
fn request(route: &str, text: &str) -> Value {
    let messages = json!([{"role": "user", "content": text}]);
    let function = json!({"name": "search", "parameters": schema()});
    match route {
        CHAT => {
            json!({"messages": messages, "tools": [{"type": "function", "function": function}]})
        }
        RESPONSES => json!({
            "input": messages,
            "tools": [{"type": "function", "name": "search", "parameters": schema()}],
        }),
        _ => json!({
            "messages": messages,
            "tools": [{"name": "search", "input_schema": schema()}],
            "thinking": {"type": "adaptive"},
        }),
    }
}

fn with(mut request: Value, more: Value) -> Value {
    let Value::Object(more) = more else {
        panic!("members are added");
    };
    request.as_object_mut().unwrap().extend(more);
    request
}

/// The data of each event of the streamed reply.
fn stream(server: &TestServer, route: &str, request: Value) -> Vec<Value> {
    let body = with(request, json!({"stream": true})).to_string();
    let response = server.call(&format!("POST {route}"), body);
    assert_eq!(response.status, 200, "{}", response.body);
    let data = response
        .body
        .lines()
        .filter_map(|line| line.strip_prefix("data: "));
    data.filter_map(|data| serde_json::from_str(data).ok())
        .collect()
}

/// The pieces in which a stream gives the arguments of its calls.
fn argument_deltas(events: &[Value]) -> Vec<&str> {
    let deltas = events
        .iter()
        .filter_map(|event| match event["type"].as_str() {
            Some("response.function_call_arguments.delta") => event["delta"].as_str(),
            Some(_) => event["delta"]["partial_json"].as_str(),
            None => event["choices"][0]["delta"]["tool_calls"][0]["function"]["arguments"].as_str(),
        });
    deltas.collect()
}

/// Each event's type, without repeats.
fn outline(events: &[Value]) -> String {
    let mut names = Vec::from_iter(events.iter().map(|event| {
        let detail = event["delta"]["type"]
            .as_str()
            .or(event["item"]["type"].as_str());
        format!(
            "{} {}",
            event["type"].as_str().unwrap(),
            detail.unwrap_or_default()
        )
    }));
    names.dedup();
    Vec::from_iter(names.iter().map(|name| name.trim_end())).join("\n")
}

fn count_tokens(server: &TestServer, route: &str, request: &Value) -> u64 {
    let name = if route == MESSAGES {
        "count_tokens"
    } else {
        "input_tokens"
    };
    let reply = server.post_json(&format!("{route}/{name}"), request);
    reply["input_tokens"]
        .as_u64()
        .unwrap_or_else(|| panic!("{reply}"))
}

#[test]
fn all_formats_give_one_prompt_and_one_call_whole_and_streamed() {
    let server = serve(&[&after_thought(&format!("Wait.\n\n{CALL}"))]);
    let ask = |route| server.post_json(route, &request(route, "Lamps?"));
    let (chat, response, message) = (ask(CHAT), ask(RESPONSES), ask(MESSAGES));
    assert_eq!(
        chat["choices"][0]["message"]["tool_calls"][0]["function"]["arguments"],
        ARGUMENTS
    );
    assert_eq!(response["output"][2]["arguments"], ARGUMENTS);
    assert_eq!(message["content"][0]["thinking"], "Hm.");
    assert_eq!(message["content"][1]["text"], "Wait.");
    assert_eq!(message["content"][2]["input"].to_string(), ARGUMENTS);
    assert_eq!(message["stop_reason"], "tool_use");

    // All but the last token came from the cache, so the prompts are the same.
    let prompt_tokens = chat["usage"]["prompt_tokens"].as_u64().unwrap();
    assert_eq!(
        response["usage"]["input_tokens_details"]["cached_tokens"],
        prompt_tokens - 1
    );
    assert_eq!(
        message["usage"]["cache_read_input_tokens"],
        prompt_tokens - 1
    );
    assert_eq!(message["usage"]["input_tokens"], 1);

    let mut outlines = Vec::new();
    for route in [CHAT, RESPONSES, MESSAGES] {
        let events = stream(&server, route, request(route, "Lamps?"));
        let deltas = argument_deltas(&events);
        assert_eq!(deltas.concat(), ARGUMENTS);
        assert!(deltas.len() > 3, "{deltas:?}");
        if route != CHAT {
            outlines.push(outline(&events));
            assert_eq!(
                count_tokens(&server, route, &request(route, "Lamps?")),
                prompt_tokens
            );
        }
    }
    insta::assert_snapshot!(outlines.join("\n\n"));
}

#[test]
fn a_stream_never_finishes_a_call_that_is_cut_off_or_unreadable() {
    let repeats_itself = CALL.replace(
        "</function>",
        "<parameter=query>\nb\n</parameter>\n</function>",
    );
    let server = serve(&[&after_thought(&repeats_itself)]);
    for route in [CHAT, RESPONSES, MESSAGES] {
        let failed = stream(&server, route, request(route, "a"));
        assert!(
            failed
                .last()
                .unwrap()
                .to_string()
                .contains("cannot be read"),
            "{failed:?}"
        );
        let cut = stream(
            &server,
            route,
            with(request(route, "a"), json!({"max_tokens": 50})),
        );
        for events in [failed, cut] {
            let arguments = argument_deltas(&events).concat();
            assert!(arguments.starts_with(r#"{"query":"\"red"#), "{arguments}");
            assert!(serde_json::from_str::<Value>(&arguments).is_err());
            let is_done_call = |event: &Value| {
                event["type"] == "response.output_item.done"
                    && event["item"]["type"] == "function_call"
            };
            assert!(!events.iter().any(is_done_call));
        }
    }
    let whole = server.post_json(CHAT, &request(CHAT, "a"));
    assert_eq!(whole["choices"][0]["message"]["content"], repeats_itself);
}

#[test]
fn namespaces_and_custom_tools_come_back_as_they_were_offered() {
    let patch = "*** Begin\n+ \"a\" \\\n";
    let custom = format!(
        "<tool_call>\n<function=patch>\n<parameter=input>\n{patch}\n</parameter>\n</function>\n</tool_call>"
    );
    let qualified = CALL.replace("search", "shop__search");
    let server = serve(&[
        &after_thought(&[qualified, CALL.to_owned(), custom].join("\n")),
        "</think>Done.",
    ]);
    let function = json!({"type": "function", "name": "search", "parameters": schema()});
    let tools = json!([
        function,
        {"type": "namespace", "name": "shop", "tools": [function]},
        {"type": "custom", "name": "patch"},
        {"type": "web_search"},
    ]);
    let events = stream(&server, RESPONSES, json!({"input": "a", "tools": tools}));
    let first = &events.last().unwrap()["response"];
    let [_, in_shop, plain, custom] = &first["output"].as_array().unwrap()[..] else {
        panic!("{first}");
    };
    assert_eq!(
        [&in_shop["namespace"], &in_shop["name"]],
        ["shop", "search"]
    );
    assert!(plain.get("namespace").is_none());
    assert_eq!(
        [&custom["type"], &custom["input"]],
        ["custom_tool_call", patch]
    );
    let deltas = events
        .iter()
        .filter(|event| event["type"] == "response.custom_tool_call_input.delta");
    assert_eq!(
        String::from_iter(deltas.map(|event| event["delta"].as_str().unwrap())),
        patch
    );

    // Sent back whole, by reference or not at all, they make the same prompt.
    let result =
        json!({"type": "custom_tool_call_output", "call_id": custom["call_id"], "output": "ok"});
    let items = first["output"].as_array().unwrap();
    let references = Vec::from_iter(
        items
            .iter()
            .map(|item| json!({"type": "item_reference", "id": item["id"]})),
    );
    let around = |items: &[Value]| {
        [
            &[json!({"role": "user", "content": "a"})],
            items,
            std::slice::from_ref(&result),
        ]
        .concat()
    };
    let [whole, by_reference, chained] = [
        json!({"tools": tools, "input": around(items)}),
        json!({"tools": tools, "input": around(&references)}),
        json!({"tools": tools, "input": [result], "previous_response_id": first["id"]}),
    ]
    .map(|request| server.post_json(RESPONSES, &request));
    assert_eq!(whole["output"][0]["content"][0]["text"], "Done.");
    let prompt_tokens = whole["usage"]["input_tokens"].as_u64().unwrap();
    for reply in [by_reference, chained] {
        assert_eq!(reply["usage"]["input_tokens"], prompt_tokens);
        assert_eq!(
            reply["usage"]["input_tokens_details"]["cached_tokens"],
            prompt_tokens - 1
        );
    }
}

#[test]
fn a_call_that_comes_back_respelt_is_computed_again_only_near_its_end() {
    let long_call = CALL.replace("lamps", &"lamps ".repeat(200)).replace(
        "</function>",
        "<parameter=limit>\n1.50\n</parameter>\n</function>",
    );
    let server = serve(&[&after_thought(&long_call)]);
    let mut request = request(CHAT, "a");
    let first = server.post_json(CHAT, &request);
    let result = json!({"role": "tool", "content": "ok"});
    let messages = request["messages"].as_array_mut().unwrap();
    messages.extend([first["choices"][0]["message"].clone(), result]);

    let second = server.post_json(CHAT, &request);
    let cached = second["usage"]["prompt_tokens_details"]["cached_tokens"]
        .as_u64()
        .unwrap();
    let computed_again = first["usage"]["total_tokens"].as_u64().unwrap() - cached;
    assert!((10..=64).contains(&computed_again), "{computed_again}");
}

#[test]
fn a_history_may_hold_a_cut_call_an_image_and_a_failure() {
    let server = serve(&["a"]);
    let user = json!({"role": "user", "content": "a"});
    let through_responses = |arguments: &str, output: Value| {
        let call =
            json!({"type": "function_call", "call_id": "1", "name": "f", "arguments": arguments});
        let result = json!({"type": "function_call_output", "call_id": "1", "output": output});
        count_tokens(
            &server,
            RESPONSES,
            &json!({"input": [user, call, result], "thinking": false}),
        )
    };
    let through_messages = |content: Value, is_error: bool| {
        let call = json!({"type": "tool_use", "id": "1", "name": "f", "input": {}});
        let result = json!({"type": "tool_result", "tool_use_id": "1", "content": content, "is_error": is_error});
        let messages = json!([user, {"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]);
        count_tokens(&server, MESSAGES, &json!({"messages": messages}))
    };
    let plain = through_responses("{}", json!("b"));
    assert_eq!(through_messages(json!("b"), false), plain);
    assert_eq!(
        through_messages(json!("b"), true),
        through_responses("{}", json!("Error: b"))
    );
    assert!(through_responses(r#"{"path": "a"#, json!("b")) > plain);
    let with_image = through_responses("{}", json!([{"type": "input_image"}]));
    assert!(with_image > plain);
    assert_eq!(
        through_messages(json!([{"type": "image"}]), false),
        with_image
    );
}

#[test]
fn the_store_is_bounded_and_keeps_only_what_it_may() {
    let script = Script::new(&["</think>Yes."]);
    let server = serve_script(&script, |options| options.stored_bytes = 10_000);
    let create = |store: bool| {
        server.post_json(
            RESPONSES,
            &json!({"input": "a".repeat(1000), "store": store}),
        )
    };
    let is_kept = |response: &Value| {
        let request = json!({"input": "b", "previous_response_id": response["id"], "store": false});
        server.post_json(RESPONSES, &request)["error"].is_null()
    };
    assert!(!is_kept(&create(false)));
    let (in_use, idle) = (create(true), create(true));
    for _ in 0..10 {
        assert!(is_kept(&in_use));
        create(true);
    }
    assert!(!is_kept(&idle));
}

#[test]
fn an_unknown_parameter_is_named_once_and_other_spellings_are_taken() {
    let warnings = Arc::new(Mutex::new(Vec::new()));
    let mut options = EngineOptions::default();
    let log = warnings.clone();
    options.on_warning(move |warning| log.lock().unwrap().push(warning.to_owned()));
    let engine = Script::new(&["abcdef"]).engine(&options);
    let server = TestServer::start_with(engine.handle(), |_| {});
    let message = |more: Value| {
        server.post_json(CHAT, &with(request(CHAT, "a"), more))["choices"][0]["message"].take()
    };

    let harmless =
        json!({"client_metadata": {"a": 1}, "user": "u", "typical_p": 1.0, "repeat_penalty": 1.1});
    for _ in 0..2 {
        assert_eq!(message(harmless.clone())["reasoning_content"], "abcdef");
    }
    let named = r#"the parameter "client_metadata" is not implemented, and is ignored"#;
    assert_eq!(*warnings.lock().unwrap(), [named]);

    let cases = [
        (
            json!({"enable_thinking": false, "num_predict": -2, "thinking_budget": -1}),
            "abcdef",
        ),
        (json!({"think": false, "n_predict": 2}), "ab"),
        (
            json!({"thinking": {"type": "disabled"}, "max_new_tokens": 2, "max_tokens": 3}),
            "abc",
        ),
        (
            json!({"reasoning": {"effort": "none"}, "stop_sequences": ["e"]}),
            "abcd",
        ),
        (
            json!({"think": false, "structured_outputs": {"choice": ["a"]}}),
            "a",
        ),
    ];
    for (more, content) in cases {
        assert_eq!(message(more.clone())["content"], content, "{more}");
    }
}

#[test]
fn anthropics_own_conventions_hold() {
    let server = serve_script(&Script::new(&["abcdef"]), |options| {
        options.api_key = Some("sesame".into())
    });
    let post = |key: &str, request: Value| {
        let head = format!("POST {MESSAGES}?beta=true\nx-api-key: {key}");
        serde_json::from_str::<Value>(&server.call(&head, request.to_string()).body).unwrap()
    };
    let user = json!({"role": "user", "content": "a"});
    let refused = post("wrong", json!({"messages": [user]}));
    assert_eq!(
        [&refused["type"], &refused["error"]["type"]],
        ["error", "authentication_error"]
    );

    let stopped = post(
        "sesame",
        json!({"messages": [user], "stop_sequences": ["x", "de"]}),
    );
    assert_eq!(stopped["content"], json!([{"type": "text", "text": "abc"}]));
    assert_eq!(
        [&stopped["stop_reason"], &stopped["stop_sequence"]],
        ["stop_sequence", "de"]
    );

    let prefilled =
        json!({"messages": [user, {"role": "assistant", "content": "abc"}], "max_tokens": 2});
    let continued = post("sesame", prefilled);
    assert_eq!(
        [&continued["content"][0]["text"], &continued["stop_reason"]],
        ["de", "max_tokens"]
    );

    let [_, second] = ["1", "2"].map(|conversation| {
        let billing = format!("x-anthropic-billing-header: cch={conversation};");
        let system =
            json!([{"type": "text", "text": billing}, {"type": "text", "text": "Be brief."}]);
        post("sesame", json!({"system": system, "messages": [user]}))
    });
    assert_eq!(second["usage"]["input_tokens"], 1);
}

#[test]
fn max_tokens_is_a_ceiling_and_an_overflow_has_the_words_that_clients_know() {
    let mut script = Script::new(&[&"a".repeat(9000)]);
    let roomy = serve_script(&script, |_| {});
    let unlimited = roomy.post_json(CHAT, &request(CHAT, "a"));
    assert_eq!(unlimited["choices"][0]["finish_reason"], "stop");

    // A token takes four bytes, and a pass holds two rows of logits.
    let memory_bytes = 4 * (500 + 2 * VOCAB_SIZE);
    let engine = script.engine(&EngineOptions::default().with_memory_bytes(memory_bytes));
    let short_of_memory = TestServer::start_with(engine.handle(), |_| {});
    let reply = short_of_memory.post_json(
        CHAT,
        &with(request(CHAT, "a"), json!({"max_tokens": 64_000})),
    );
    assert_eq!(reply["usage"]["total_tokens"], 500, "{reply}");
    assert_eq!(reply["choices"][0]["finish_reason"], "length");

    script.context_length = 600;
    let short_of_context = serve_script(&script, |_| {});
    let mut transcript = String::new();
    for (server, length) in [
        (&short_of_memory, 700),
        (&short_of_context, 700),
        (&short_of_context, 1 << 20),
    ] {
        for route in [CHAT, RESPONSES, MESSAGES] {
            let body = request(route, &"a".repeat(length)).to_string();
            let response = server.call(&format!("POST {route}"), body);
            transcript += &format!("{} {}\n", response.status, response.body);
        }
    }
    insta::assert_snapshot!(transcript);
}

#[test]
fn an_output_that_breaks_its_schema_is_an_error() {
    let server = serve(&["[1, 1]"]);
    let schema = json!({"type": "array", "uniqueItems": true});
    let request = with(
        request(CHAT, "a"),
        json!({"think": false, "guided_json": schema}),
    );
    let whole = server.call(&format!("POST {CHAT}"), request.to_string());
    assert_eq!(whole.status, 422);
    assert!(whole.body.contains("non-unique"), "{}", whole.body);
    let events = stream(&server, CHAT, request);
    assert_eq!(events.last().unwrap()["error"]["code"], "invalid_output");
}

#[test]
fn a_silent_stream_sends_events() {
    let mut script = Script::new(&["a"]);
    script.delay = Duration::from_millis(100);
    let server = serve_script(&script, |options| {
        options.max_silence = Duration::from_millis(5)
    });
    for route in [CHAT, RESPONSES, MESSAGES] {
        let events = stream(&server, route, request(route, route));
        let says_nothing = |event: &&Value| {
            let kind = &event["type"];
            kind == "ping"
                || kind == "response.in_progress"
                || event["choices"][0]["delta"] == json!({"content": ""})
        };
        assert!(events.iter().filter(says_nothing).count() > 1, "{events:?}");
    }
}

#[test]
fn a_chat_samples_as_its_checkpoint_says() {
    let folder = copy_fixture("qwen3");
    let config = json!({"do_sample": true, "temperature": 0.5, "top_p": 0.25});
    std::fs::write(
        folder.path().join("generation_config.json"),
        config.to_string(),
    )
    .unwrap();
    let engine = open(folder.path());
    let sampling = |more: Value, change: fn(&mut ServeOptions)| {
        let request = with(json!({"input": "a", "max_output_tokens": 1}), more);
        let reply = TestServer::start(&engine, change).post_json(RESPONSES, &request);
        ["temperature", "top_p"].map(|name| reply[name].as_f64().unwrap())
    };
    assert_eq!(sampling(json!({}), |_| {}), [0.5, 0.25]);
    assert_eq!(sampling(json!({"temperature": 2}), |_| {}), [2.0, 0.25]);
    assert_eq!(
        sampling(json!({}), |options| options.checkpoint_sampling = false),
        [1.0, 1.0]
    );
    assert_eq!(
        sampling(json!({}), |options| options.sampling.temperature = 0.0),
        [0.0, 1.0]
    );
}
