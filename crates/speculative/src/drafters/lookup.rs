//! Prompt lookup: drafts by finding the end of the text earlier in the same text.

use furcate_core::{FIRST_IMAGE_TOKEN, Result, State, Token};

use crate::drafter::{DraftRequest, Drafter, Guess};

/// A match that is longer than this is no better evidence.
const MAX_MATCH: usize = 32;
/// A match of this length has a confidence of one half.
const EVEN_ODDS_MATCH: usize = 3;

/// Guesses that the text goes on as it did when it last ended like this. It needs no weights, and
/// pays where the output quotes the prompt or itself.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct LookupDrafter;

impl<S: State> Drafter<S> for LookupDrafter {
    fn name(&self) -> &str {
        "lookup"
    }

    fn draft(&self, requests: &mut [DraftRequest<'_, S>]) -> Result<()> {
        for request in requests {
            for node in &mut request.nodes {
                let text = [request.tokens, node.path].concat();
                node.guesses.extend(look_up(&text));
            }
        }
        Ok(())
    }
}

/// The token that followed the longest earlier match of the text's end. Of equal matches, the
/// latest wins.
fn look_up(text: &[Token]) -> Option<Guess> {
    let (last, earlier) = text.split_last()?;
    let (length, end) = earlier
        .iter()
        .zip(1..)
        .filter(|(token, _)| *token == last)
        .filter(|&(_, end)| text[end] < FIRST_IMAGE_TOKEN)
        .map(|(_, end)| (common_suffix_length(&text[..end], text), end))
        .max()?;
    let confidence = length as f32 / (length + EVEN_ODDS_MATCH) as f32;
    Some(Guess::new(text[end], confidence))
}

fn common_suffix_length(left: &[Token], right: &[Token]) -> usize {
    let pairs = left.iter().rev().zip(right.iter().rev());
    pairs.take(MAX_MATCH).take_while(|(a, b)| a == b).count()
}

#[test]
fn the_longest_match_wins_then_the_latest() {
    let guess = |tokens: &[Token]| look_up(tokens).map(|guess| guess.token);
    assert_eq!(guess(&[1, 2, 3, 4, 5, 2, 6, 1, 2]), Some(3));
    assert_eq!(guess(&[2, 3, 2, 4, 5, 6, 2]), Some(4));
    assert_eq!(guess(&[1, 2, 3]), None);
    assert_eq!(guess(&[1]), None);
    assert_eq!(guess(&[1, FIRST_IMAGE_TOKEN, 1]), None);
}
