use furcate_core::{Result, State, Token};

use crate::steps::{Ask, Steps, chains};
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
        chains(&mut [&mut Self], requests)
    }

    fn steps(&self) -> Option<Box<dyn Steps<S> + '_>> {
        Some(Box::new(Self))
    }
}

impl<S: State> Steps<S> for LookupDrafter {
    fn step(&mut self, asks: &mut [Ask<'_, S>]) -> Result<Vec<Vec<Vec<Guess>>>> {
        let answers = asks.iter().map(|ask| {
            let texts = ask
                .paths
                .iter()
                .map(|path| [ask.decoding.tokens(), path].concat());
            texts.map(|text| Vec::from_iter(look_up(&text))).collect()
        });
        Ok(answers.collect())
    }
}

fn look_up(tokens: &[Token]) -> Option<Guess> {
    let matched = |end: usize| {
        let pairs = tokens[..end].iter().rev().zip(tokens.iter().rev());
        pairs
            .take(LONGEST_MATCH)
            .take_while(|(a, b)| a == b)
            .count()
    };
    let (last, earlier) = tokens.split_last()?;
    let ends = earlier.iter().zip(1..).filter(|(token, _)| *token == last);
    let (length, end) = ends.map(|(_, end)| (matched(end), end)).max()?;
    Some(Guess::new(tokens[end], length as f32 / (length + 3) as f32))
}

#[test]
fn the_longest_match_wins_then_the_latest() {
    let guess = |tokens: &[Token]| look_up(tokens).map(|guess| guess.token);
    assert_eq!(guess(&[1, 2, 3, 4, 5, 2, 6, 1, 2]), Some(3));
    assert_eq!(guess(&[2, 3, 2, 4, 5, 6, 2]), Some(4));
    assert_eq!([guess(&[1, 2, 3]), guess(&[1])], [None; 2]);
}
