use crate::{Result, Token, Tokenizer};

/// What a decoder writes for bytes that are not a whole character, yet or ever.
const INCOMPLETE: char = '\u{fffd}';

/// Turns tokens into text, holding back half a character and what may become a stop string.
#[derive(Debug)]
pub(super) struct TextStream {
    tokenizer: Tokenizer,
    stops: Vec<String>,
    /// The tokens since the last whole character, after one for context. A token's spelling can
    /// depend on there being one before it.
    window: Vec<Token>,
    /// How much of the window's text is in `text`, or is context.
    used: usize,
    text: String,
    closed: bool,
    /// No stop string starts before this.
    stops_from: usize,
    /// Whether new text is free of stop strings, whatever it holds.
    pub ignores_stops: bool,
}

impl TextStream {
    pub fn new(tokenizer: Tokenizer, stops: Vec<String>, previous: Token) -> Result<Self> {
        let mut stream = Self {
            tokenizer,
            stops,
            window: Vec::new(),
            used: 0,
            text: String::new(),
            closed: false,
            stops_from: 0,
            ignores_stops: false,
        };
        stream.restart(previous)?;
        Ok(stream)
    }

    /// Adds a token, and says whether it completed a stop string.
    pub fn push(&mut self, token: Token) -> Result<bool> {
        self.window.push(token);
        let decoded = self.tokenizer.decode(&self.window)?;
        let whole = decoded.trim_end_matches(INCOMPLETE);
        self.append(whole);
        if whole.len() == decoded.len() {
            self.restart(token)?;
        }
        Ok(self.closed)
    }

    /// Releases what was held back, and says whether a stop string ended the text.
    pub fn close(&mut self) -> Result<bool> {
        if !self.closed {
            self.append(&self.tokenizer.decode(&self.window)?);
        }
        Ok(std::mem::replace(&mut self.closed, true))
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// The text that no later token can change.
    pub fn settled(&self) -> &str {
        let may_become_stop = |&start: &usize| {
            self.text
                .get(start..)
                .is_some_and(|tail| self.stops.iter().any(|stop| stop.starts_with(tail)))
        };
        let held = (self.reach(self.text.len())..self.text.len()).find(may_become_stop);
        &self.text[..held.filter(|_| !self.closed).unwrap_or(self.text.len())]
    }

    fn restart(&mut self, context: Token) -> Result<()> {
        let decoded = self.tokenizer.decode(&[context])?;
        (self.window, self.used) = match decoded.ends_with(INCOMPLETE) {
            true => (Vec::new(), 0),
            false => (vec![context], decoded.len()),
        };
        Ok(())
    }

    fn append(&mut self, window_text: &str) {
        let Some(new) = window_text.get(self.used..) else {
            return;
        };
        let from = self.text.floor_char_boundary(self.reach(self.text.len()));
        self.used = window_text.len();
        self.text.push_str(new);
        if self.ignores_stops {
            self.stops_from = self.text.len();
        } else if let Some(at) = self
            .stops
            .iter()
            .filter_map(|stop| self.text[from..].find(stop))
            .min()
        {
            self.text.truncate(from + at);
            self.closed = true;
        }
    }

    /// The earliest start of a stop string that goes past `end`.
    fn reach(&self, end: usize) -> usize {
        end.saturating_sub(self.stops.iter().map(String::len).max().unwrap_or(0))
            .max(self.stops_from)
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::Prompt;

    #[test]
    fn streamed_text_is_always_a_start_of_the_final_text() {
        let tokenizer = Tokenizer::bytes();
        let config = ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            ..Default::default()
        };
        proptest!(config, |(text in "[ABé🦀\u{fffd}]{0,12}", stop in vec("[ABé🦀]{2,3}", 0..2))| {
            let end = stop.first().and_then(|stop| text.find(stop));
            let expected = &text[..end.unwrap_or(text.len())];
            let mut stream = TextStream::new(tokenizer.clone(), stop, 0).unwrap();
            for token in tokenizer.encode(&Prompt::markup(&text)).unwrap() {
                let stopped = stream.push(token).unwrap();
                prop_assert!(expected.starts_with(stream.settled()), "{:?} leaked", stream.settled());
                if stopped {
                    break;
                }
            }
            prop_assert_eq!(stream.close().unwrap(), end.is_some());
            prop_assert_eq!(stream.settled(), expected);
        });
    }

    #[test]
    fn text_is_held_back_no_longer_than_it_must_be() {
        let tokenizer = Tokenizer::bytes();
        let mut stream =
            TextStream::new(tokenizer.clone(), vec!["abc".into(), "xy".into()], 0).unwrap();
        let tokens = tokenizer.encode(&Prompt::markup("éabdx")).unwrap();
        let settled = tokens.into_iter().map(|token| {
            stream.push(token).unwrap();
            stream.settled().to_owned()
        });
        assert_eq!(
            settled.collect::<Vec<_>>(),
            ["", "é", "é", "é", "éabd", "éabd"]
        );
    }
}
