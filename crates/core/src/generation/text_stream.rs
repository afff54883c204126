//! Incremental detokenization, with stop strings.

use furcate_forest::{Result, Token};

use crate::text::Tokenizer;

/// What the tokenizer writes for bytes that are not a whole character, yet or ever.
const INCOMPLETE: char = char::REPLACEMENT_CHARACTER;

/// Turns tokens into text, holding back half a character and what may become a stop string.
#[derive(Debug)]
pub(super) struct TextStream {
    tokenizer: Tokenizer,
    stop_strings: Vec<String>,
    /// The tokens since the last whole character, after one token of context. A token's spelling
    /// can depend on whether there is one before it.
    window: Vec<Token>,
    /// How many bytes of the window's text are context, or are in `text` already.
    window_bytes_used: usize,
    text: String,
    is_closed: bool,
    /// Stop strings are not looked for before this byte of `text`.
    stop_search_start: usize,
    /// While this is set, new text cannot be part of a stop string.
    pub ignores_stops: bool,
    pub met_stop_string: Option<String>,
}

impl TextStream {
    /// A stream of the text that follows the token `previous`.
    pub fn new(tokenizer: Tokenizer, stop_strings: Vec<String>, previous: Token) -> Result<Self> {
        let mut stream = Self {
            tokenizer,
            stop_strings,
            window: Vec::new(),
            window_bytes_used: 0,
            text: String::new(),
            is_closed: false,
            stop_search_start: 0,
            ignores_stops: false,
            met_stop_string: None,
        };
        stream.restart_window(previous)?;
        Ok(stream)
    }

    /// Adds a token, and says whether it completed a stop string.
    pub fn push(&mut self, token: Token) -> Result<bool> {
        self.window.push(token);
        let decoded = self.tokenizer.decode(&self.window)?;
        let complete = decoded.trim_end_matches(INCOMPLETE);
        self.append(complete);
        if complete.len() == decoded.len() {
            self.restart_window(token)?;
        }
        Ok(self.is_closed)
    }

    /// Releases what was held back, and says whether a stop string ended the text.
    pub fn close(&mut self) -> Result<bool> {
        if !self.is_closed {
            let decoded = self.tokenizer.decode(&self.window)?;
            self.append(&decoded);
        }
        let met_stop_string = self.is_closed;
        self.is_closed = true;
        Ok(met_stop_string)
    }

    /// All the text so far, including what may yet become a stop string.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The text that no later token can change.
    pub fn settled(&self) -> &str {
        if self.is_closed {
            return &self.text;
        }
        for start in self.earliest_stop_start()..self.text.len() {
            if let Some((before, tail)) = self.text.split_at_checked(start)
                && self.stop_strings.iter().any(|stop| stop.starts_with(tail))
            {
                return before;
            }
        }
        &self.text
    }

    fn restart_window(&mut self, context: Token) -> Result<()> {
        let decoded = self.tokenizer.decode(&[context])?;
        self.window.clear();
        self.window_bytes_used = 0;
        // Part of a character cannot serve as context.
        if !decoded.ends_with(INCOMPLETE) {
            self.window.push(context);
            self.window_bytes_used = decoded.len();
        }
        Ok(())
    }

    /// Appends what is new in the window's text, and closes the stream at a stop string.
    fn append(&mut self, window_text: &str) {
        let Some(new_text) = window_text.get(self.window_bytes_used..) else {
            return;
        };
        let search_start = self.text.floor_char_boundary(self.earliest_stop_start());
        self.window_bytes_used = window_text.len();
        self.text.push_str(new_text);
        if self.ignores_stops {
            self.stop_search_start = self.text.len();
            return;
        }
        let tail = &self.text[search_start..];
        let matches = self
            .stop_strings
            .iter()
            .filter_map(|stop| Some((tail.find(stop)?, stop)));
        if let Some((offset, stop)) = matches.min() {
            self.met_stop_string = Some(stop.clone());
            self.text.truncate(search_start + offset);
            self.is_closed = true;
        }
    }

    /// The earliest byte at which a stop string could start that goes past the end of the text.
    fn earliest_stop_start(&self) -> usize {
        let longest = self.stop_strings.iter().map(String::len).max().unwrap_or(0);
        let within_reach = self.text.len().saturating_sub(longest);
        within_reach.max(self.stop_search_start)
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::text::Prompt;

    #[test]
    fn streamed_text_is_always_a_start_of_the_final_text() {
        let tokenizer = Tokenizer::bytes();
        let config = ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            ..Default::default()
        };
        proptest!(config, |(text in "[ABé🦀\u{fffd}]{0,12}", stops in vec("[ABé🦀]{2,3}", 0..2))| {
            let end = stops.first().and_then(|stop| text.find(stop));
            let expected = &text[..end.unwrap_or(text.len())];
            let mut stream = TextStream::new(tokenizer.clone(), stops, 0).unwrap();
            for token in tokenizer.encode(&Prompt::markup(&text)).unwrap() {
                let has_stopped = stream.push(token).unwrap();
                let settled = stream.settled();
                prop_assert!(expected.starts_with(settled), "{settled:?} leaked");
                if has_stopped {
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
        let stops = vec!["abc".into(), "xy".into()];
        let mut stream = TextStream::new(tokenizer.clone(), stops, 0).unwrap();
        let mut settled = Vec::new();
        for token in tokenizer.encode(&Prompt::markup("éabdx")).unwrap() {
            stream.push(token).unwrap();
            settled.push(stream.settled().to_owned());
        }
        assert_eq!(settled, ["", "é", "é", "é", "éabd", "éabd"]);
    }
}
