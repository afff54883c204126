//! The text of a generation, as its guide and its stream see it.

use furcate_forest::{Result, Token};

use super::completion::Finish;
use super::guide::Guide;
use super::parts::{PartLengths, Parts};
use super::text_stream::TextStream;

/// The generated text, and the guide that constrains it and splits it into parts.
pub(super) struct OutputText {
    stream: TextStream,
    pub guide: Option<Box<dyn Guide>>,
    /// What [`take_new`](Self::take_new) has returned so far.
    streamed_bytes: usize,
    streamed_parts: PartLengths,
}

impl OutputText {
    pub fn new(stream: TextStream) -> Self {
        Self {
            stream,
            guide: None,
            streamed_bytes: 0,
            streamed_parts: PartLengths::default(),
        }
    }

    /// Adds a token that is not an end token, and says whether it completed a stop string.
    pub fn push(&mut self, token: Token) -> Result<bool> {
        if let Some(guide) = &mut self.guide {
            let was_reasoning = guide.is_reasoning();
            guide.push(token)?;
            self.stream.ignores_stops = was_reasoning || guide.is_reasoning();
        }
        self.stream.push(token)
    }

    /// Releases the text that was held back, and says whether a stop string ended it.
    pub fn close(&mut self) -> Result<bool> {
        self.stream.close()
    }

    /// The stop string that ended the text, if one did.
    pub fn stop_string(&self) -> Option<&str> {
        self.stream.met_stop_string.as_deref()
    }

    /// Shows the guide the text so far.
    pub fn update_guide(&mut self, finish: Option<Finish>) {
        if let Some(guide) = &mut self.guide {
            guide.read(self.stream.text(), self.stream.settled().len(), finish);
        }
    }

    /// The text that no later token can change.
    pub fn settled(&self) -> &str {
        self.stream.settled()
    }

    /// The text and the parts that have been settled since the last call.
    pub fn take_new(&mut self) -> (String, Parts) {
        let settled = self.stream.settled();
        let text = settled[self.streamed_bytes..].to_owned();
        self.streamed_bytes = settled.len();

        let Some(guide) = &self.guide else {
            let parts = Parts {
                content: text.clone(),
                ..Parts::default()
            };
            return (text, parts);
        };
        let parts = guide.parts();
        let new_parts = parts.after(self.streamed_parts);
        self.streamed_parts = parts.lengths();
        (text, new_parts)
    }
}
