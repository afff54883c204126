//! A tiny model that writes what it is told to, for tests of what is made of its text.

use std::sync::Arc;
use std::time::Duration;

use furcate_core::step::{StepAdapter, StepModel};
use furcate_core::{AnyModel, ChatTemplate, ModelInfo, Prompt, Result, Token, Tokenizer};
use furcate_engine::{Engine, EngineOptions};
use serde_json::json;

/// It asks for tagged calls, and is as strict as Qwen3.5's about system messages and effort.
pub const TEMPLATE: &str = include_str!("../../fixtures/agent_template.jinja");

const BYTE_TOKENS: Token = 256;
const ADDED_TOKENS: [&str; 7] = [
    "<|im_end|>",
    "<|im_start|>",
    "<think>",
    "</think>",
    "<tool_call>",
    "</tool_call>",
    "<tool_response>",
];
const END_TOKEN: Token = BYTE_TOKENS;
pub const VOCAB_SIZE: usize = BYTE_TOKENS as usize + ADDED_TOKENS.len();
/// The logit of the scripted token. All others have zero.
const CERTAIN: f32 = 100.0;

/// What the model writes in its turn.
#[derive(Clone)]
pub struct Script {
    /// The first is for a chat without results of tools, the next for one result, and so on. The
    /// last is repeated.
    pub replies: Vec<String>,
    pub template: String,
    pub context_length: usize,
    /// How long each step takes.
    pub delay: Duration,
}

impl Script {
    pub fn new(replies: &[&str]) -> Self {
        Self {
            replies: replies.iter().map(|&reply| reply.to_owned()).collect(),
            template: TEMPLATE.to_owned(),
            context_length: 1 << 18,
            delay: Duration::ZERO,
        }
    }

    pub fn engine(&self, options: &EngineOptions) -> Engine<AnyModel> {
        let tokenizer = tokenizer();
        let encode = |text: &str| tokenizer.encode(&Prompt::markup(text)).unwrap();
        let model = ScriptedModel {
            replies: self.replies.iter().map(|reply| encode(reply)).collect(),
            thinking_start: encode("<|im_start|>assistant\n<think>\n"),
            no_thought: encode("\n</think>\n\n"),
            tool_response: encode("<tool_response>")[0],
            script: self.clone(),
        };
        Engine::new(StepAdapter::new(model), tokenizer, options)
            .with_end_tokens([END_TOKEN])
            .with_chat_template(ChatTemplate::new(&self.template, &[]).unwrap())
    }
}

/// One token for each byte, and Qwen's tags.
fn tokenizer() -> Tokenizer {
    let bytes = Tokenizer::bytes();
    let vocab = serde_json::Map::from_iter(
        (0..BYTE_TOKENS).map(|id| (bytes.spelling(id).unwrap(), id.into())),
    );
    let added_tokens = ADDED_TOKENS
        .into_iter()
        .zip(BYTE_TOKENS..)
        .map(|(content, id)| {
            json!({
                "id": id, "content": content, "special": false, "normalized": false,
                "single_word": false, "lstrip": false, "rstrip": false,
            })
        });
    let byte_level = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false});
    let file = json!({
        "added_tokens": Vec::from_iter(added_tokens),
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": vocab, "merges": []},
    });
    Tokenizer::from_json(&file.to_string()).unwrap()
}

struct ScriptedModel {
    script: Script,
    replies: Vec<Vec<Token>>,
    /// How a prompt ends. With thinking off, `no_thought` follows.
    thinking_start: Vec<Token>,
    no_thought: Vec<Token>,
    tool_response: Token,
}

#[derive(Clone, Default)]
struct Memory {
    /// The tokens of the current turn.
    turn: Arc<Vec<Token>>,
    tool_results: usize,
}

impl ScriptedModel {
    fn next_token(&self, memory: &Memory) -> Option<Token> {
        let written = memory.turn.strip_prefix(&self.thinking_start[..])?;
        let written = written
            .strip_prefix(&self.no_thought[..])
            .unwrap_or(written);
        let reply = &self.replies[memory.tool_results.min(self.replies.len() - 1)];
        reply.get(written.len()).copied()
    }
}

impl StepModel for ScriptedModel {
    type Cache = Memory;

    fn info(&self) -> ModelInfo {
        let mut info = ModelInfo::new("scripted", VOCAB_SIZE, self.script.context_length);
        info.state_token_bytes = size_of::<Token>();
        info
    }

    fn empty_cache(&self) -> Memory {
        Memory::default()
    }

    fn step(&self, mut memory: Memory, tokens: &[Token]) -> Result<(Vec<f32>, Memory)> {
        std::thread::sleep(self.script.delay);
        let mut logits = vec![0.0; tokens.len() * VOCAB_SIZE];
        for (&token, row) in tokens.iter().zip(logits.chunks_mut(VOCAB_SIZE)) {
            if token == self.thinking_start[0] {
                memory.turn = Arc::default();
            }
            Arc::make_mut(&mut memory.turn).push(token);
            memory.tool_results += usize::from(token == self.tool_response);
            row[self.next_token(&memory).unwrap_or(END_TOKEN) as usize] = CERTAIN;
        }
        Ok((logits, memory))
    }
}
