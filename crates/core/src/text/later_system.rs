//! System messages in mid-conversation, for templates that refuse, drop or move them.
//!
//! Such a message must be rendered where it stands. Moving it to the front would change the start
//! of the prompt, and lose the prefix cache. So the template gets it as a marked message of the
//! assistant's, whose header is then rewritten. A user's message would not do, because Qwen's
//! templates drop all reasoning before the last of those.

use serde_json::{Value, json};

/// How a turn starts in ChatML, which all of Qwen's templates write.
const TURN_START: &str = "<|im_start|>";

/// Replaces each system message after the first of another role.
pub(super) fn disguise(messages: &mut [Value], template_source: &str, marker: &str) {
    let is_system = |message: &&mut Value| message["role"] == "system";
    for message in messages.iter_mut().skip_while(is_system).filter(is_system) {
        let content = message["content"].as_str().unwrap_or_default().trim();
        *message = if template_source.contains(TURN_START) {
            let content = format!("{marker}{content}");
            json!({"role": "assistant", "content": content, "reasoning_content": ""})
        } else {
            // How this template would write a system's header is unknown.
            json!({"role": "user", "content": content})
        };
    }
}

/// Gives each turn that holds the marker a system's header.
pub(super) fn restore(rendered: &str, marker: &str) -> String {
    let mut restored = String::with_capacity(rendered.len());
    let mut rest = rendered;
    while let Some((before, after)) = rest.split_once(marker) {
        let turn_start = before.rfind(TURN_START).unwrap_or(before.len());
        restored += &before[..turn_start];
        restored += TURN_START;
        restored += "system\n";
        rest = after;
    }
    restored + rest
}
