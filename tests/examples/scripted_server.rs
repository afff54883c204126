//! Serves a model that writes the replies on its command line. `tests/clients` runs agents on it.
//!
//! `CHAT_TEMPLATE` may name a template's file, `CONTEXT_LENGTH` a limit, and `API_KEY` a key.

#[path = "../src/support/scripted.rs"]
mod scripted;

use std::env;
use std::net::TcpListener;

use furcate_engine::EngineOptions;
use furcate_server::{ServeOptions, Server};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let replies: Vec<String> = env::args().skip(1).collect();
    let mut script = scripted::Script::new(&Vec::from_iter(replies.iter().map(String::as_str)));
    if let Ok(path) = env::var("CHAT_TEMPLATE") {
        script.template = std::fs::read_to_string(path)?;
    }
    if let Ok(tokens) = env::var("CONTEXT_LENGTH") {
        script.context_length = tokens.parse()?;
    }
    let mut engine_options = EngineOptions::default();
    engine_options.on_warning(|warning| eprintln!("warning: {warning}"));
    let mut options = ServeOptions::default();
    options.api_key = env::var("API_KEY").ok();
    options.on_request(|served| eprintln!("{} {}", served.status, served.route));

    let engine = script.engine(&engine_options);
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let server = Server::start_with(engine.handle(), listener, &options)?;
    eprintln!("listening on http://{}", server.address());
    loop {
        std::thread::park();
    }
}
