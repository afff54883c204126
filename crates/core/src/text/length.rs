//! Refuses texts that are far too long, before any time goes into tokenizing them.

use furcate_forest::{Error, ErrorDetail, ModelInfo, Result};

use super::tokenizer::Tokenizer;

/// Refuses a text that is far past the model's context, without tokenizing all of it.
pub fn check_text_length(text: &str, tokenizer: &Tokenizer, model: &ModelInfo) -> Result<()> {
    let max_tokens = model.context_length;
    if !tokenizer.is_far_longer(text, max_tokens) {
        return Ok(());
    }
    let message = format!(
        "the text is far longer than the model's context length of {max_tokens} tokens; \
         shorten it, or use a model with a longer context"
    );
    Err(Error::limit(message).with_detail(ErrorDetail::ContextLength { max_tokens }))
}
