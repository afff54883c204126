//! Who may call the server: API keys, CORS, and the checks of `Host` and `Origin`.

use std::net::{SocketAddr, TcpListener};

use furcate_server::{ServeOptions, Server};

use crate::support::http::{Response, TestServer, send};
use crate::support::*;

#[test]
fn a_key_guards_all_but_health_and_only_named_origins_get_cors() {
    let engine = open("qwen3");
    let server = TestServer::start(&engine, |options| {
        options.api_key = Some("sesame".into());
        options.cors_origins = vec!["https://a.example".into()];
    });
    let cases = [
        ("GET /health", 200),
        ("GET /metrics", 401),
        ("GET /v1/models\nAuthorization: Bearer sesam", 401),
        ("GET /v1/models\nAuthorization: bearer sesame", 200),
    ];
    for (head, status) in cases {
        assert_eq!(server.call(head, "").status, status, "{head}");
    }

    let allows = |server: &TestServer, origin: &str| {
        let preflight = "OPTIONS /v1/completions\nAccess-Control-Request-Method: POST";
        let response = server.call(&format!("{preflight}\nOrigin: {origin}"), "");
        response.headers.contains("access-control-allow-origin")
    };
    assert!(allows(&server, "https://a.example"));
    assert!(!allows(&server, "https://b.example"));
    let with_defaults = TestServer::start(&engine, |_| {});
    assert!(!allows(&with_defaults, "https://a.example"));
}

#[test]
fn foreign_pages_and_names_are_refused_and_no_path_is_shown() {
    let server = TestServer::start(&open("qwen3"), |options| {
        options.cors_origins = vec!["https://app.example/".into()];
        options.allowed_hosts = vec!["LLM.example".into()];
    });
    let cases = [
        ("Host: localhost:1", 200),
        ("Host: [::1]:1", 200),
        ("Host: llm.example:443", 200),
        ("Host: rebound.example", 403),
        ("Host: localhost.rebound.example", 403),
        ("Host: localhost:1\nOrigin: http://localhost:1", 200),
        ("Host: localhost:1\nOrigin: https://app.example", 200),
        ("Host: localhost:1\nOrigin: http://localhost:2", 403),
        ("Host: localhost:1\nOrigin: https://other.example", 403),
        ("Host: localhost:1\nOrigin: null", 403),
    ];
    for (headers, status) in cases {
        let head = format!("POST /v1/completions\n{headers}");
        let response = server.call(&head, r#"{"prompt": "a"}"#);
        assert_eq!(response.status, status, "{headers}");
        assert!(!response.body.contains("fixtures"), "{}", response.body);
    }
    let models = server.call("GET /v1/models", "").body;
    assert!(models.contains(r#""id":"qwen3""#), "{models}");
    assert!(!models.contains("fixtures"), "{models}");
}

#[test]
fn on_every_interface_any_name_is_accepted_but_no_foreign_page() {
    let listener = TcpListener::bind("0.0.0.0:0").unwrap();
    let server = Server::start(&open("qwen3"), listener, &ServeOptions::default()).unwrap();
    let address = SocketAddr::from(([127, 0, 0, 1], server.address().port()));
    let status = |headers: &str| {
        let head = format!("GET /v1/models\n{headers}");
        Response::read(send(address, &head, "")).status
    };
    assert_eq!(status("Host: any.example"), 200);
    assert_eq!(status("Host: any.example\nOrigin: http://any.example"), 403);
}
