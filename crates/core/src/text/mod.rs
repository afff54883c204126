//! From text to tokens: the tokenizer, prompts, chats and their templates.

mod byte_vocabulary;
mod chat;
mod chat_template;
mod chat_variables;
mod content;
mod effort;
mod encoding;
mod images;
mod input;
mod jinja;
mod later_system;
mod length;
mod prefix;
mod prompt;
mod template;
mod tokenizer;

pub use chat::{Chat, Message};
pub use chat_template::ChatTemplate;
pub use encoding::decode_text;
pub use input::Input;
pub use length::check_text_length;
pub use prefix::TokenPrefix;
pub use prompt::Prompt;
pub use template::TextTemplate;
pub use tokenizer::Tokenizer;
