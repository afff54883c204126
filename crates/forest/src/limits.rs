//! The default limits on passes and requests, and the errors for exceeding them.

use crate::error::{Error, ErrorDetail, Result};

/// The default token budget of a pass. A pass of this size runs at full speed, and its
/// activations stay small.
pub const DEFAULT_PASS_TOKENS: usize = 512;

/// The default limit on the tokens of one request, counting shared ones once.
pub const DEFAULT_MAX_REQUEST_TOKENS: usize = 1 << 20;

const BYTES_PER_MB: usize = 1_000_000;

/// Refuses a request of more than `max_tokens` tokens.
pub fn check_request_tokens(tokens: usize, max_tokens: usize) -> Result<()> {
    if tokens <= max_tokens {
        return Ok(());
    }
    let message =
        format!("the request has more than {max_tokens} tokens; split it, or raise the limit");
    Err(Error::limit(message).with_detail(ErrorDetail::RequestTokens { max_tokens }))
}

/// Refuses a request whose states need more than the memory budget.
pub fn check_request_bytes(needed_bytes: usize, budget_bytes: usize) -> Result<()> {
    if needed_bytes <= budget_bytes {
        return Ok(());
    }
    let message = format!(
        "the request needs {} MB, and the memory budget is {} MB; shorten it, or raise the budget",
        needed_bytes.div_ceil(BYTES_PER_MB),
        budget_bytes / BYTES_PER_MB
    );
    let detail = ErrorDetail::Memory {
        needed_bytes,
        budget_bytes,
    };
    Err(Error::limit(message).with_detail(detail))
}
