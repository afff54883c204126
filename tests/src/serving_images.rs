//! Images in each of the server's formats.

use furcate_engine::{Chat, GenerateRequest, Message, Question, Request};
use serde_json::{Value, json};

use crate::images::{decide, picture};
use crate::support::http::TestServer;
use crate::support::*;

const MODEL: &str = "vision/qwen3.5";

/// The same chat in each format: its route, its body, and where the reply has its text.
fn chats(url: &str, is_from_tool: bool) -> [(&'static str, Value, &'static str); 3] {
    let source = match url.split_once("base64,") {
        Some((_, data)) => json!({"type": "base64", "media_type": "image/png", "data": data}),
        None => json!({"type": "url", "url": url}),
    };
    let chat = json!([{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": "What?"}]);
    let responses =
        json!([{"type": "input_image", "image_url": url}, {"type": "input_text", "text": "What?"}]);
    let messages = json!([{"type": "image", "source": source}, {"type": "text", "text": "What?"}]);
    let [chat, responses, messages] = if is_from_tool {
        let result = json!({"type": "tool_result", "tool_use_id": "1", "content": messages});
        [
            json!({"role": "tool", "tool_call_id": "1", "content": chat}),
            json!({"type": "function_call_output", "call_id": "1", "output": responses}),
            json!({"role": "user", "content": [result]}),
        ]
    } else {
        [chat, responses, messages].map(|content| json!({"role": "user", "content": content}))
    };
    [
        (
            "/v1/chat/completions",
            json!({"messages": [chat], "max_tokens": 8, "temperature": 0}),
            "/choices/0/message/content",
        ),
        (
            "/v1/responses",
            json!({"input": [responses], "max_output_tokens": 8, "temperature": 0}),
            "/output/0/content/0/text",
        ),
        (
            "/v1/messages",
            json!({"messages": [messages], "max_tokens": 8, "temperature": 0}),
            "/content/0/text",
        ),
    ]
}

#[test]
fn every_chat_format_shows_the_model_a_users_image_and_a_tools() {
    let engine = open(MODEL);
    let server = TestServer::start(&engine, |_| {});
    let mut replies = Vec::new();
    for (name, role) in [
        ("wide.png", "user"),
        ("wide-other.png", "user"),
        ("wide.png", "tool"),
    ] {
        let chat = Chat::new([Message::new(role, "What?").with_images(&[picture(name)])]);
        let expected = complete(&engine, GenerateRequest::chat(chat).with_max_tokens(8)).unwrap();
        for (route, body, text) in chats(&picture(name).to_data_url().unwrap(), role == "tool") {
            let reply = server.post_json(route, &body);
            assert_eq!(
                reply.pointer(text).unwrap(),
                &json!(expected.text),
                "{route} {role}"
            );
        }
        replies.push(expected.text);
    }
    assert_ne!(replies[0], replies[1]);
}

#[test]
fn a_stored_response_keeps_its_image() {
    let engine = open(MODEL).without_cache();
    let server = TestServer::start(&engine, |_| {});
    // No other test has these bytes, and so none keeps the image.
    let bytes = [&picture("tall.png").bytes().unwrap()[..], b"stored"].concat();
    let url = furcate_engine::Image::from_bytes(bytes)
        .unwrap()
        .to_data_url()
        .unwrap();
    let [_, (route, body, _), _] = chats(&url, false);
    let first = server.post_json(route, &body);
    let next =
        json!({"previous_response_id": first["id"], "input": "And?", "max_output_tokens": 2});
    let second = server.post_json(route, &next);
    assert!(second["usage"]["input_tokens"].as_u64() > first["usage"]["input_tokens"].as_u64());
}

#[test]
fn no_url_is_followed_and_a_text_model_ignores_only_a_tools_image() {
    let data_url = picture("tall.png").to_data_url().unwrap();
    let path = fixture("vision/pictures/tall.png");
    let mut messages = Vec::new();
    for (model, url) in [
        (MODEL, "http://127.0.0.1:1/tall.png"),
        (MODEL, &format!("file://{}", path.display())),
        ("qwen3", &data_url),
    ] {
        let server = TestServer::start(&open(model), |_| {});
        for (route, body, _) in chats(url, false) {
            let response = server.call(&format!("POST {route}"), body.to_string());
            let error: Value = serde_json::from_str(&response.body).unwrap();
            messages.push(format!("{} {}", response.status, error["error"]["message"]));
        }
    }
    insta::assert_snapshot!(messages.join("\n"));

    let server = TestServer::start(&open("qwen3"), |_| {});
    for (route, body, _) in chats(&data_url, true) {
        server.post_json(route, &body);
    }
}

#[test]
fn every_form_of_a_decision_gives_the_librarys_answer() {
    let engine = open(MODEL);
    let server = TestServer::start(&engine, |_| {});
    let image = picture("wide.png");
    let request = Request::new("A lamp", [Question::noul("q", "Red?")])
        .with_images(std::slice::from_ref(&image));
    let expected = json!(decide(&engine, &request).unwrap().answers[0].probabilities[0]);
    let url = image.to_data_url().unwrap();
    let questions = json!({"q": {"type": "noul", "instructions": "Red?"}});
    let with_asset = |asset: Value| json!({"state": "<1>A lamp", "questions": questions, "assets": {"<1>": asset}});

    let inline = with_asset(
        json!({"type": "image", "format": "png", "data_base64": image.to_base64().unwrap()}),
    );
    let listed = json!({"state": "A lamp", "questions": questions, "images": [url]});
    for body in [inline, listed] {
        assert_eq!(
            server.post_json("/v1/systemone", &body)["answers"]["q"]["noul"],
            expected
        );
    }

    let part =
        |name: &str| format!("--Edge\r\nContent-Disposition: form-data; name=\"{name}\"\r\n\r\n");
    let json = with_asset(json!({"type": "image", "part": "first"}));
    let start = format!("{}{json}\r\n{}", part("request"), part("first"));
    let body = [
        start.as_bytes(),
        &image.bytes().unwrap(),
        b"\r\n--Edge--\r\n",
    ]
    .concat();
    let head = "POST /v1/systemone\nContent-Type: multipart/form-data; boundary=Edge";
    let reply: Value = serde_json::from_str(&server.call(head, &body).body).unwrap();
    assert_eq!(reply["answers"]["q"]["noul"], expected, "{reply}");
    assert_eq!(server.call(head, &body[..body.len() - 99]).status, 422);

    let parts = json!([{"type": "input_image", "image_url": url}, {"type": "input_text", "text": "A lamp"}]);
    let body = json!({
        "input": [{"role": "user", "content": parts}],
        "questions": [{"type": "predicate", "instructions": "Red?"}],
    });
    assert_eq!(
        server.post_json("/v1/decisions", &body)["answers"][0]["probability"],
        expected
    );
}

#[test]
fn an_asset_may_stand_in_a_question_and_never_shows_in_the_reply() {
    let server = TestServer::start(&open(MODEL), |_| {});
    let ask = |name: &str, levels: Value| {
        let asset = json!({"type": "image", "data_base64": picture(name).to_base64().unwrap()});
        let questions =
            json!({"q": {"type": "score", "instructions": "Which?", "criteria": levels}});
        let body = json!({"state": "A lamp", "questions": questions, "assets": {"PIC": asset}});
        server.call("POST /v1/systemone", body.to_string()).body
    };
    let [first, other] =
        ["wide.png", "wide-other.png"].map(|name| ask(name, json!(["like PIC", "no"])));
    assert!(
        first.contains(r#""legend":{"0":"like PIC","1":"no"}"#),
        "{first}"
    );
    assert_ne!(first, other);
    assert!(ask("wide.png", json!(["yes", "no"])).contains("stands nowhere"));
}
