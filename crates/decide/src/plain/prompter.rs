//! Writes the prompts of one readout, and adds them to a trie.

use furcate_core::{
    Cursor, Error, ErrorDetail, Prompt, Result, TextTemplate, Token, TokenPrefix, Tokenizer, Trie,
    check_request_tokens, common_length,
};
use serde_json::{Value, json};

use super::reader::OptionSlots;
use crate::frame::Frame;
use crate::labels::letter_labels;
use crate::options::DecideOptions;
use crate::question::Question;
use crate::template::{Readout, ReadoutWording, Wording, template_error};

#[derive(Debug)]
pub(super) struct Prompter {
    pub readout: Readout,
    tokenizer: Tokenizer,
    wording: Wording,
    /// The markup from the end of the user's message to where the answer is read.
    reply_start: Prompt,
    answer_tokens: AnswerTokens,
    max_request_tokens: usize,
}

/// The answers that are read as a single token.
#[derive(Debug, Default)]
struct AnswerTokens {
    /// The text of each token for `label`. The other readouts have none.
    labels: Vec<String>,
    /// The labels' tokens for `label`, those of yes and no for `verify`, and none for `likelihood`.
    tokens: Vec<Token>,
}

/// One question's prompts, from the end of the text on.
enum Branches {
    Label(Prompt),
    Likelihood {
        question: Prompt,
        /// The words of each option, whose probability is read.
        options: Vec<Prompt>,
    },
    Verify {
        question: Prompt,
        /// The rest of the prompt for each option, after which yes and no are read.
        proposals: Vec<Prompt>,
    },
}

/// The tokens of a question's options for `likelihood`.
struct OptionTokens {
    /// The end of the prompt, as far as no option changes its tokens.
    common: Vec<Token>,
    /// The tokens of each option after those.
    options: Vec<Vec<Token>>,
}

impl Prompter {
    pub fn new(
        tokenizer: &Tokenizer,
        frame: &Frame,
        readout: Readout,
        options: &DecideOptions,
    ) -> Result<Self> {
        let wording = options.template.wording(readout, options.layout)?;
        let reply_start = frame.turn_change.join(&wording.reply);
        Ok(Self {
            readout,
            tokenizer: tokenizer.clone(),
            answer_tokens: AnswerTokens::new(tokenizer, &reply_start, &wording.readout)?,
            wording,
            reply_start,
            max_request_tokens: options.max_request_tokens,
        })
    }

    /// What follows the text: one prompt for `label`, and otherwise one for each option.
    pub fn prompts(&self, question: &Question, text: &str) -> Result<Vec<Prompt>> {
        let (start, endings) = match self.branches(question, text)? {
            Branches::Label(prompt) => return Ok(vec![prompt]),
            Branches::Likelihood { question, options } => (question, options),
            Branches::Verify {
                question,
                proposals,
            } => (question, proposals),
        };
        Ok(endings.iter().map(|ending| start.join(ending)).collect())
    }

    /// Adds a question's prompts at `cursor`. `text_rest` is the end of the text, which the trie does
    /// not have yet because its tokens depend on what follows.
    pub fn add_to_trie(
        &self,
        trie: &mut Trie,
        cursor: Cursor,
        text_rest: &Prompt,
        question: &Question,
        text: &str,
    ) -> Result<OptionSlots> {
        let option_count = question.options.len();
        let answer_tokens = &self.answer_tokens.tokens;
        let check_size =
            |trie: &Trie| check_request_tokens(trie.token_count(), self.max_request_tokens);
        match self.branches(question, text)? {
            Branches::Label(prompt) => {
                let tokens = self.tokenizer.encode(&text_rest.join(&prompt))?;
                let end = trie.extend(cursor, &tokens);
                check_size(trie)?;
                let slots = trie.read(end, &answer_tokens[..option_count]);
                Ok(OptionSlots::Labels(slots))
            }
            Branches::Likelihood { question, options } => {
                let prefix = TokenPrefix::new(&self.tokenizer, &text_rest.join(&question))?;
                let tokens = self.option_tokens(&prefix, &options)?;
                let question_end = trie.extend(cursor, &[prefix.settled, tokens.common].concat());
                let mut slots = Vec::new();
                for option in &tokens.options {
                    slots.push(trie.score(question_end, option));
                    check_size(trie)?;
                }
                Ok(OptionSlots::Words(slots))
            }
            Branches::Verify {
                question,
                proposals,
            } => {
                let prefix = TokenPrefix::new(&self.tokenizer, &text_rest.join(&question))?;
                let question_end = trie.extend(cursor, &prefix.settled);
                let mut slots = Vec::new();
                for proposal in &proposals {
                    let end = trie.extend(question_end, &prefix.finish(&self.tokenizer, proposal)?);
                    check_size(trie)?;
                    slots.push(trie.read(end, answer_tokens));
                }
                Ok(OptionSlots::YesNo(slots))
            }
        }
    }

    fn branches(&self, question: &Question, text: &str) -> Result<Branches> {
        let options = self.option_variables(question)?;
        let render = |template: &TextTemplate, key: &str, value: Value| {
            let variables = json!({
                "type": question.kind.name(),
                "instructions": question.instructions,
                "state": text,
                key: value,
            });
            template.render(&self.tokenizer, &variables)
        };
        let render_options = |template: &TextTemplate| -> Result<Vec<Prompt>> {
            let render_option = |option: &Value| render(template, "option", option.clone());
            options.iter().map(render_option).collect()
        };
        let question = render(&self.wording.question, "options", options.clone().into())?;
        Ok(match &self.wording.readout {
            ReadoutWording::Label { .. } => Branches::Label(self.end_message(&question)),
            ReadoutWording::Likelihood { option } => Branches::Likelihood {
                question: self.end_message(&question),
                options: render_options(option)?,
            },
            ReadoutWording::Verify { proposal, .. } => {
                let mut proposals = render_options(proposal)?;
                for proposal in &mut proposals {
                    *proposal = self.end_message(proposal);
                }
                Branches::Verify {
                    question,
                    proposals,
                }
            }
        })
    }

    /// What a template is told about each option.
    fn option_variables(&self, question: &Question) -> Result<Vec<Value>> {
        let labels = &self.answer_tokens.labels;
        let option_count = question.options.len();
        let label_count = labels.len();
        if label_count > 0 && option_count > label_count {
            let message = format!(
                "there are {option_count} options, but this model has {label_count} labels; \
                 use the readout likelihood"
            );
            let detail = ErrorDetail::Settings(&["readout"]);
            return Err(Error::limit(message).with_detail(detail).within("criteria"));
        }
        let mut variables = Vec::new();
        for (index, option) in question.options.iter().enumerate() {
            variables.push(json!({
                "index": index,
                "label": labels.get(index),
                "name": option.name,
                "description": option.description,
            }));
        }
        Ok(variables)
    }

    /// A message's end is trimmed here, since some chat templates trim it and others do not.
    fn end_message(&self, message: &Prompt) -> Prompt {
        message.trim_end().join(&self.reply_start)
    }

    fn option_tokens(&self, prefix: &TokenPrefix, options: &[Prompt]) -> Result<OptionTokens> {
        let mut common = prefix.finish(&self.tokenizer, &Prompt::default())?;
        let mut option_tokens = Vec::new();
        for option in options {
            let tokens = prefix.finish(&self.tokenizer, option)?;
            common.truncate(common_length(&common, &tokens));
            option_tokens.push(tokens);
        }

        // An option that begins another would always win, so it must also predict its own end.
        let line_end = self.tokenizer.encode(&Prompt::markup("\n"))?;
        let mut sorted = option_tokens.clone();
        sorted.sort_unstable();
        for tokens in &mut option_tokens {
            let successor = sorted.get(sorted.partition_point(|other| other <= tokens));
            if successor.is_some_and(|successor| successor.starts_with(tokens)) {
                tokens.extend(&line_end);
            }
            tokens.drain(..common.len());
        }
        Ok(OptionTokens {
            common,
            options: option_tokens,
        })
    }
}

impl AnswerTokens {
    /// Finds the token that each answer is when it follows `reply_start`.
    fn new(tokenizer: &Tokenizer, reply_start: &Prompt, wording: &ReadoutWording) -> Result<Self> {
        let start_tokens = tokenizer.encode(reply_start)?;
        let single_token = |answer: &Prompt| -> Result<Option<Token>> {
            let tokens = tokenizer.encode(&reply_start.join(answer))?;
            match tokens.strip_prefix(start_tokens.as_slice()) {
                Some(&[token]) => Ok(Some(token)),
                _ => Ok(None),
            }
        };
        let mut answers = Self::default();
        match wording {
            ReadoutWording::Label { prefix } => {
                for label in letter_labels() {
                    if let Some(token) = single_token(&prefix.join(&Prompt::markup(&label)))? {
                        answers.labels.push(label);
                        answers.tokens.push(token);
                    }
                }
                if answers.labels.is_empty() {
                    return Err(template_error(
                        "no label is one token after label.reply; \
                         move a space at its end into label.label_prefix",
                    ));
                }
            }
            ReadoutWording::Likelihood { .. } => {}
            ReadoutWording::Verify { yes, no, .. } => {
                for word in [yes, no] {
                    let Some(token) = single_token(word)? else {
                        return Err(template_error(format!(
                            "{:?} is not one token for this model; \
                             set verify.yes and verify.no in a template",
                            word.to_string()
                        )));
                    };
                    answers.tokens.push(token);
                }
            }
        }
        Ok(answers)
    }
}
