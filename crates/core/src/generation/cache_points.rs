//! Chooses the prompt lengths at which a generation offers its state to the prefix cache.
//!
//! A recurrent state cannot be cut back. A later prompt can therefore reuse only a state that was
//! saved at or before the point where it forks from this one.

use furcate_forest::Token;

/// A scored prompt also saves states this many tokens before a fork. Two choices may start alike,
/// and the cache must still serve a third that does not.
const TOKENS_BEFORE_FORK: [usize; 2] = [4, 32];
/// A recurrent model also saves states this many tokens before the end of a long prompt.
const TOKENS_BEFORE_END: [usize; 2] = [48, 256];
/// It saves them at these eighths of the prompt too, so that any fork has a state nearby.
const EIGHTHS_OF_PROMPT: [usize; 4] = [1, 2, 4, 6];
/// Such an extra state is worth its memory only if it spares at least this many tokens.
const MIN_SPACING: usize = 96;
/// The same for a state within a reply.
pub(super) const MIN_SPACING_IN_REPLY: usize = 48;

/// What decides where one prompt's states are saved.
pub(super) struct CachePolicy<'a> {
    /// The prompt without its last token, which is always computed.
    pub prefix: &'a [Token],
    /// The length at which the prompt forks from what the cache has.
    pub fork: usize,
    pub end_tokens: &'a [Token],
    pub is_prompt_scored: bool,
    pub has_recurrent_state: bool,
}

impl CachePolicy<'_> {
    /// The lengths, in no particular order.
    pub fn cache_points(&self) -> Vec<usize> {
        let mut points = vec![self.fork, self.prefix.len()];

        // Other chats share the first message, and this chat's next turn shares the last.
        let ends_message = |token: &Token| self.end_tokens.contains(token);
        if let Some(first) = self.prefix.iter().position(ends_message) {
            points.push(first + 1);
        }
        if let Some(last) = self.prefix.iter().rposition(ends_message) {
            points.push(last + 1);
        }

        if self.is_prompt_scored {
            points.extend(TOKENS_BEFORE_FORK.map(|distance| self.fork.saturating_sub(distance)));
        }
        if self.has_recurrent_state {
            self.add_spaced_points(&mut points);
        }
        points
    }

    fn add_spaced_points(&self, points: &mut Vec<usize>) {
        let len = self.prefix.len();
        let near_end = TOKENS_BEFORE_END.map(|distance| len.saturating_sub(distance));
        let throughout = EIGHTHS_OF_PROMPT.map(|eighths| len * eighths / 8);
        for candidate in near_end.into_iter().chain(throughout) {
            let earlier = points.iter().copied().filter(|&point| point <= candidate);
            let previous = earlier.fold(self.fork, usize::max);
            if candidate >= previous + MIN_SPACING {
                points.push(candidate);
            }
        }
    }
}
