//! Breaks a text that arrives in pieces into lines, between its words.

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// It holds a word back until its end shows whether it fits.
pub struct WordWrap {
    width: usize,
    column: usize,
    /// The spaces before `word`, which a line's end replaces.
    spaces: String,
    word: String,
}

impl WordWrap {
    pub fn new(width: usize) -> Self {
        Self {
            width,
            column: 0,
            spaces: String::new(),
            word: String::new(),
        }
    }

    /// What can be printed now.
    pub fn push(&mut self, piece: &str) -> String {
        let mut ready = String::new();
        for character in piece.chars() {
            if character.is_whitespace() && !self.word.is_empty() {
                ready += &self.finish();
            }
            if character == '\n' {
                ready.push('\n');
                self.spaces.clear();
                self.column = 0;
            } else if character.is_whitespace() {
                self.spaces.push(character);
            } else {
                self.word.push(character);
                // Chinese and Japanese have wide characters and no spaces, and may break anywhere.
                if character.width() == Some(2) || self.word.width() >= self.width {
                    ready += &self.finish();
                }
            }
        }
        ready
    }

    /// What was held back.
    pub fn finish(&mut self) -> String {
        let spaces = std::mem::take(&mut self.spaces);
        let word = std::mem::take(&mut self.word);
        let end = self.column + spaces.width() + word.width();
        if end > self.width && self.column > 0 {
            self.column = word.width();
            return format!("\n{word}");
        }
        self.column = end;
        spaces + &word
    }
}

#[test]
fn lines_break_between_words_wherever_the_pieces_do() {
    let text = "The lamp arrived in pieces.\n  if x:\n灯到货时已经碎了 unpronounceable";
    let expected = "The lamp\narrived in\npieces.\n  if x:\n灯到货时已\n经碎了\nunpronounc\neable";
    for piece_length in 1..9 {
        let mut wrap = WordWrap::new(10);
        let characters = Vec::from_iter(text.chars());
        let pieces = characters.chunks(piece_length).map(String::from_iter);
        let wrapped = String::from_iter(pieces.map(|piece| wrap.push(&piece)));
        assert_eq!(wrapped + &wrap.finish(), expected);
    }
}
