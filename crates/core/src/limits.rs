use crate::{Error, ErrorDetail, ModelInfo, Result, Tokenizer};

/// A pass of this many tokens runs at full speed, and its activations stay small.
pub const DEFAULT_PASS_TOKENS: usize = 512;

/// The most tokens of one request, counting shared ones once, unless it is set otherwise.
pub const DEFAULT_MAX_REQUEST_TOKENS: usize = 1 << 20;

/// Refuses a request of more than `most` tokens.
pub fn check_request_tokens(tokens: usize, most: usize) -> Result<()> {
    if tokens <= most {
        return Ok(());
    }
    let message = format!("the request has more than {most} tokens; split it, or raise the limit");
    Err(Error::limit(message).with_detail(ErrorDetail::RequestTokens { most }))
}

/// Refuses a request whose states need more than the memory budget.
pub fn check_request_bytes(bytes: usize, budget: usize) -> Result<()> {
    if bytes <= budget {
        return Ok(());
    }
    let message = format!(
        "the request needs {} MB, and the memory budget is {} MB; shorten it, or raise the budget",
        bytes.div_ceil(1_000_000),
        budget / 1_000_000
    );
    let detail = ErrorDetail::Memory {
        needed_bytes: bytes,
        budget_bytes: budget,
    };
    Err(Error::limit(message).with_detail(detail))
}

/// Refuses a text that is far past the model's context, without tokenizing all of it.
pub fn check_text_length(text: &str, tokenizer: &Tokenizer, model: &ModelInfo) -> Result<()> {
    let most = model.context_length;
    if !tokenizer.is_far_longer(text, most) {
        return Ok(());
    }
    let message = format!(
        "the text is far longer than the model's context length of {most} tokens; \
         shorten it, or use a model with a longer context"
    );
    Err(Error::limit(message).with_detail(ErrorDetail::ContextLength { most }))
}
