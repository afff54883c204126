//! A server on a free loopback port, and a client for it that uses plain sockets.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::time::{Duration, Instant};

use furcate_engine::{Engine, Handle};
use furcate_server::{Models, ServeOptions, Server};
use serde_json::{Value, json};

/// How long a test waits for the server. It is generous, because the machine may be busy.
const TIMEOUT: Duration = Duration::from_secs(60);

pub struct TestServer(Server);

impl TestServer {
    pub fn start(engine: &Engine, change: impl FnOnce(&mut ServeOptions)) -> Self {
        let mut options = ServeOptions::default();
        change(&mut options);
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        Self(Server::start(engine, listener, &options).unwrap())
    }

    pub fn start_with(handle: &Handle, change: impl FnOnce(&mut ServeOptions)) -> Self {
        let mut options = ServeOptions::default();
        change(&mut options);
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        Self(Server::start_with(handle, listener, &options).unwrap())
    }

    pub fn start_models(models: &Models, change: impl FnOnce(&mut ServeOptions)) -> Self {
        let mut options = ServeOptions::default();
        change(&mut options);
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        Self(Server::start_models(models, listener, &options).unwrap())
    }

    pub fn address(&self) -> SocketAddr {
        self.0.address()
    }

    pub fn stop(self) {
        self.0.stop();
    }

    /// See [`send`].
    pub fn send(&self, head: &str, body: impl AsRef<[u8]>) -> TcpStream {
        send(self.address(), head, body)
    }

    /// Sends a request, and waits for its response.
    pub fn call(&self, head: &str, body: impl AsRef<[u8]>) -> Response {
        Response::read(self.send(head, body))
    }

    pub fn post_json(&self, route: &str, body: &Value) -> Value {
        let response = self.call(&format!("POST {route}"), body.to_string());
        serde_json::from_str(&response.body).unwrap()
    }

    /// The value of the Prometheus metric `furcate_{name}`.
    pub fn metric(&self, name: &str) -> usize {
        let page = self.call("GET /metrics", "").body;
        let prefix = format!("furcate_{name} ");
        let value = page.lines().find_map(|line| line.strip_prefix(&prefix));
        value.unwrap().parse().unwrap()
    }

    #[track_caller]
    pub fn wait_for_metric(&self, name: &str, is_reached: impl Fn(usize) -> bool) {
        let start = Instant::now();
        loop {
            let value = self.metric(name);
            if is_reached(value) {
                return;
            }
            assert!(start.elapsed() < TIMEOUT, "{name} stays at {value}");
        }
    }
}

/// Sends a request, and leaves its response unread. The first line of `head` is the method and the
/// route, and any others are headers.
pub fn send(address: SocketAddr, head: &str, body: impl AsRef<[u8]>) -> TcpStream {
    let body = body.as_ref();
    let (first_line, headers) = head.split_once('\n').unwrap_or((head, "Accept: */*"));
    let length = body.len();
    // With HTTP/1.0 a response is never chunked, and ends when the socket closes.
    let head = format!("{first_line} HTTP/1.0\n{headers}\nContent-Length: {length}\n\n");
    let head = head.replace('\n', "\r\n");
    let mut stream = TcpStream::connect(address).unwrap();
    stream.write_all(&[head.as_bytes(), body].concat()).unwrap();
    stream
}

pub struct Response {
    pub status: u16,
    pub headers: String,
    pub body: String,
}

impl Response {
    pub fn read(mut stream: TcpStream) -> Self {
        let mut text = String::new();
        stream.read_to_string(&mut text).unwrap();
        let (headers, body) = text.split_once("\r\n\r\n").unwrap();
        let status = headers.split(' ').nth(1).unwrap();
        Self {
            status: status.parse().unwrap(),
            headers: headers.to_owned(),
            body: body.to_owned(),
        }
    }
}

/// A body for `/v1/systemone`, with one question about `text`.
pub fn question_about(text: &str) -> Value {
    let question = json!({"type": "noul", "instructions": "Is it broken?"});
    json!({"state": text, "questions": {"q": question}})
}
