//! furcate's own prompts, for a model that was not trained on questions.

mod auto;
mod prompter;
mod reader;

use furcate_core::{ChatTemplate, Cursor, ModelInfo, Prompt, Result, TokenPrefix, Tokenizer, Trie};

use self::auto::{EMPTY_TEXT, Methods};
use self::prompter::Prompter;
pub(crate) use self::reader::PlainReader;
use self::reader::Rotation;
use crate::frame::Frame;
use crate::options::DecideOptions;
use crate::question::Question;
use crate::request::{Request, in_question};
use crate::template::{PromptTemplate, Readout};
use crate::tries::Tries;

/// The index of the trie whose prompts are about the request's text.
pub(crate) const PLAIN_TEXT_TRIE: usize = 0;
/// The index of the trie whose prompts are about the empty text, and measure the model's bias.
pub(crate) const PLAIN_BASELINE_TRIE: usize = 1;

#[derive(Debug)]
pub(crate) struct PlainPrompts {
    tokenizer: Tokenizer,
    frame: Frame,
    methods: Methods,
    /// One for each readout that the methods use.
    prompters: Vec<Prompter>,
    max_rotations: usize,
}

/// A trie that holds a text, to which questions about the text are added.
struct TextTrie<'a> {
    trie: Trie,
    text: &'a str,
    /// The text's tokens. Its last characters stay open, as they may merge with what follows.
    prefix: TokenPrefix,
    /// Where the settled tokens of `prefix` end.
    prefix_end: Cursor,
}

impl PlainPrompts {
    pub fn new(
        info: &ModelInfo,
        tokenizer: &Tokenizer,
        chat_template: Option<&ChatTemplate>,
        options: &DecideOptions,
    ) -> Result<Self> {
        let has_custom_template = options.template != PromptTemplate::default();
        let methods = match options.readout {
            Readout::Auto if has_custom_template => Methods::only(Readout::Label),
            Readout::Auto => Methods::best_for_size(info.weight_count),
            readout => Methods::only(readout),
        };
        let frame = Frame::new(tokenizer, chat_template, &options.template, options.layout)?;
        let mut prompters = Vec::new();
        for readout in methods.readouts() {
            prompters.push(Prompter::new(tokenizer, &frame, readout, options)?);
        }
        Ok(Self {
            tokenizer: tokenizer.clone(),
            frame,
            methods,
            prompters,
            max_rotations: options.rotations,
        })
    }

    fn prompter_for(&self, question: &Question) -> &Prompter {
        let readout = self.methods.for_question(question).readout;
        let mut prompters = self.prompters.iter();
        let prompter = prompters.find(|prompter| prompter.readout == readout);
        prompter.expect("each method has a prompter")
    }

    /// A question's whole prompts.
    pub fn prompts(&self, text: &str, question: &Question) -> Result<Vec<Prompt>> {
        let question = self.methods.as_asked(question);
        let start = self.frame.through_text(&self.tokenizer, text)?;
        let endings = self.prompter_for(question).prompts(question, text)?;
        Ok(endings.iter().map(|ending| start.join(ending)).collect())
    }

    /// The request's tries, and a reader for each of its questions.
    pub fn prepare(
        &self,
        info: &ModelInfo,
        request: &Request,
    ) -> Result<(Tries, Vec<PlainReader>)> {
        let mut about_text = self.text_trie(&request.state)?;
        let text_tail = about_text
            .prefix
            .finish(&self.tokenizer, &Prompt::default())?;
        info.check_length(about_text.trie.depth() + text_tail.len())
            .map_err(|error| error.within("state"))?;

        let mut about_empty_text = None;
        let mut readers = Vec::new();
        for part in &request.questions {
            let question = self.methods.as_asked(part);
            let method = self.methods.for_question(question);
            let add_to = |trie: &mut TextTrie| {
                let rotations = self.add_question(info, trie, question);
                rotations.map_err(|error| in_question(error, question))
            };
            let rotations = add_to(&mut about_text)?;
            let mut baseline = Vec::new();
            if method.bias_share > 0.0 {
                let trie = match &mut about_empty_text {
                    Some(trie) => trie,
                    None => about_empty_text.insert(self.text_trie(EMPTY_TEXT)?),
                };
                baseline = add_to(trie)?;
            }
            readers.push(PlainReader {
                method,
                rotations,
                baseline,
                is_tag_by_name: question.kind != part.kind,
            });
        }
        // The state after the text is the one that later requests can reuse.
        let text_end = about_text.trie.follow(about_text.prefix_end, &text_tail);
        about_text.trie.mark(text_end);

        let mut tries = Tries::default();
        tries[PLAIN_TEXT_TRIE] = about_text.trie;
        if let Some(about_empty_text) = about_empty_text {
            tries[PLAIN_BASELINE_TRIE] = about_empty_text.trie;
        }
        Ok((tries, readers))
    }

    fn text_trie<'a>(&self, text: &'a str) -> Result<TextTrie<'a>> {
        let prompt = self.frame.through_text(&self.tokenizer, text)?;
        let prefix = TokenPrefix::new(&self.tokenizer, &prompt)?;
        let mut trie = Trie::new();
        let opening_end = trie.extend(Cursor::START, &self.frame.opening_tokens);
        let prefix_end = trie.extend(opening_end, &prefix.settled);
        Ok(TextTrie {
            trie,
            text,
            prefix,
            prefix_end,
        })
    }

    /// Adds a question once for each rotation of its options. The rotations are evenly spaced.
    fn add_question(
        &self,
        info: &ModelInfo,
        about: &mut TextTrie,
        question: &Question,
    ) -> Result<Vec<Rotation>> {
        let prompter = self.prompter_for(question);
        let option_count = question.options.len();
        let rotation_count = self.max_rotations.clamp(1, option_count);
        let mut rotations = Vec::new();
        for rotation in 0..rotation_count {
            let shift = rotation * option_count / rotation_count;
            let mut rotated = question.clone();
            rotated.options.rotate_left(shift);
            let slots = prompter.add_to_trie(
                &mut about.trie,
                about.prefix_end,
                &about.prefix.rest,
                &rotated,
                about.text,
            )?;
            info.check_length(about.trie.depth())?;
            rotations.push(Rotation { shift, slots });
        }
        Ok(rotations)
    }
}
