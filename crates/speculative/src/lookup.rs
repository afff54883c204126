use furcate_core::{Result, State, Token};

use crate::{DraftRequest, Drafter, Guess};

/// A longer match than this says no more.
const LONGEST_MATCH: usize = 32;

/// Guesses that the text goes on as it did when it last ended like this. It needs no head, and
/// pays where the output quotes the prompt or itself.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct LookupDrafter;

impl<S: State> Drafter<S> for LookupDrafter {
    fn name(&self) -> &str {
        "lookup"
    }

    fn draft(&self, requests: &[DraftRequest<'_, S>]) -> Result<Vec<Vec<Guess>>> {
        Ok(requests.iter().map(|request| look_up(request.tokens, request.depth)).collect())
    }
}

pub(crate) fn look_up(tokens: &[Token], depth: usize) -> Vec<Guess> {
    let matched = |end: usize| {
        let pairs = tokens[..end].iter().rev().zip(tokens.iter().rev());
        pairs.take(LONGEST_MATCH).take_while(|(a, b)| a == b).count()
    };
    let best = (1..tokens.len()).map(|end| (matched(end), end)).max();
    let Some((length, end)) = best.filter(|&(length, _)| length > 0) else { return Vec::new() };
    // Copying past the end of the text copies the guesses themselves.
    let guesses = tokens[end..].iter().cycle().zip(length..length + depth);
    guesses.map(|(&token, length)| Guess::new(token, length as f32 / (length + 3) as f32)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_match_wins_then_the_latest() {
        let guesses = |tokens: &[Token]| -> Vec<Token> {
            look_up(tokens, 3).iter().map(|guess| guess.token).collect()
        };
        assert_eq!(guesses(&[1, 2, 3, 4, 5, 2, 6, 1, 2]), [3, 4, 5]);
        assert_eq!(guesses(&[2, 3, 2, 4, 5, 6, 2]), [4, 5, 6]);
        assert_eq!(guesses(&[7, 1, 2, 1]), [2, 1, 2]);
        assert!(guesses(&[1, 2, 3]).is_empty() && guesses(&[1]).is_empty());
    }
}
