//! The prompts of one readout, for a model that was not trained on questions.

use furcate_core::{
    Cursor, Error, ErrorDetail, Prompt, Result, TextTemplate, Token, TokenPrefix, Tokenizer, Trie,
    check_request_tokens, common_length,
};
use serde_json::{Value, json};

use crate::frame::Frame;
use crate::plan::Slots;
use crate::template::{Ending, Wording, invalid};
use crate::{DecideOptions, Question, Readout};

#[derive(Clone, Debug)]
pub(crate) struct Prompter {
    pub readout: Readout,
    tokenizer: Tokenizer,
    wording: Wording,
    /// From the end of the user's turn to where the answer is read.
    after: Prompt,
    /// The labels, or yes and no, with their tokens.
    words: Vec<(String, Token)>,
    max_request_tokens: usize,
}

/// One question's prompts, after the text.
enum Branches {
    Label(Prompt),
    /// A prompt, and each option's words.
    Likelihood(Prompt, Vec<Prompt>),
    /// A common start, and the rest for each option.
    Verify(Prompt, Vec<Prompt>),
}

impl Prompter {
    pub fn new(
        tokenizer: &Tokenizer,
        frame: &Frame,
        readout: Readout,
        options: &DecideOptions,
    ) -> Result<Self> {
        let wording = options.template.wording(readout, options.layout)?;
        let after = frame.turn.join(&wording.reply);
        Ok(Self {
            readout,
            tokenizer: tokenizer.clone(),
            words: one_token_words(tokenizer, &after, &wording.ending)?,
            wording,
            after,
            max_request_tokens: options.max_request_tokens,
        })
    }

    /// What follows the text: one prompt for `label`, and otherwise one for each option.
    pub fn prompts(&self, question: &Question, state: &str) -> Result<Vec<Prompt>> {
        Ok(match self.branches(question, state)? {
            Branches::Label(prompt) => vec![prompt],
            Branches::Likelihood(start, endings) | Branches::Verify(start, endings) => {
                endings.iter().map(|ending| start.join(ending)).collect()
            }
        })
    }

    /// A message's end is trimmed here, since some chat templates trim it and others do not.
    fn close(&self, message_end: &Prompt) -> Prompt {
        message_end.trim_end().join(&self.after)
    }

    fn branches(&self, question: &Question, state: &str) -> Result<Branches> {
        let labels = if let Ending::Label { .. } = self.wording.ending {
            &self.words[..]
        } else {
            &[]
        };
        if !labels.is_empty() && question.options.len() > labels.len() {
            let (count, most) = (question.options.len(), labels.len());
            let message = format!(
                "there are {count} options, but this model has {most} labels; \
                 use the readout likelihood"
            );
            let detail = ErrorDetail::Settings(&["readout"]);
            return Err(Error::limit(message).with_detail(detail).within("criteria"));
        }
        let mut options = Vec::new();
        for (index, option) in question.options.iter().enumerate() {
            options.push(json!({
                "index": index,
                "label": labels.get(index).map(|(label, _)| label),
                "name": option.name,
                "description": option.description,
            }));
        }
        let render = |template: &TextTemplate, key: &str, value: Value| {
            let variables = json!({
                "type": question.kind.name(),
                "instructions": question.instructions,
                "state": state,
                key: value,
            });
            template.render(&self.tokenizer, &variables)
        };
        let asked = render(&self.wording.question, "options", options.clone().into())?;
        let for_each = |template: &TextTemplate| -> Result<Vec<Prompt>> {
            options
                .iter()
                .map(|option| render(template, "option", option.clone()))
                .collect()
        };
        Ok(match &self.wording.ending {
            Ending::Label { .. } => Branches::Label(self.close(&asked)),
            Ending::Likelihood { option } => {
                Branches::Likelihood(self.close(&asked), for_each(option)?)
            }
            Ending::Verify { proposal, .. } => Branches::Verify(
                asked,
                for_each(proposal)?
                    .iter()
                    .map(|proposal| self.close(proposal))
                    .collect(),
            ),
        })
    }

    /// Adds a question's prompts at `at`, where `rest` of the text is still to be tokenized.
    pub fn add(
        &self,
        trie: &mut Trie,
        at: Cursor,
        rest: &Prompt,
        question: &Question,
        state: &str,
    ) -> Result<Slots> {
        let words = |count: usize| -> Vec<Token> {
            self.words[..count]
                .iter()
                .map(|(_, token)| *token)
                .collect()
        };
        let check_size =
            |trie: &Trie| check_request_tokens(trie.token_count(), self.max_request_tokens);
        let slots = match self.branches(question, state)? {
            Branches::Label(prompt) => {
                let end = trie.extend(at, &self.tokenizer.encode(&rest.join(&prompt))?);
                Slots::Labels(trie.read(end, &words(question.options.len())))
            }
            Branches::Likelihood(prompt, options) => {
                let prefix = TokenPrefix::new(&self.tokenizer, &rest.join(&prompt))?;
                let (common, options) = self.continuations(&prefix, &options)?;
                let end = trie.extend(at, &[prefix.settled, common].concat());
                let options = options.iter().map(|option| {
                    let slots = trie.score(end, option);
                    check_size(trie).map(|()| slots)
                });
                Slots::Words(options.collect::<Result<_>>()?)
            }
            Branches::Verify(start, proposals) => {
                let prefix = TokenPrefix::new(&self.tokenizer, &rest.join(&start))?;
                let asked = trie.extend(at, &prefix.settled);
                let options = proposals.iter().map(|proposal| {
                    let end = trie.extend(asked, &prefix.finish(&self.tokenizer, proposal)?);
                    check_size(trie).map(|()| trie.read(end, &words(2)))
                });
                Slots::Verdicts(options.collect::<Result<_>>()?)
            }
        };
        check_size(trie).map(|()| slots)
    }

    /// The rest of the prompt that every option leaves as it is, and each option's tokens after.
    fn continuations(
        &self,
        prefix: &TokenPrefix,
        options: &[Prompt],
    ) -> Result<(Vec<Token>, Vec<Vec<Token>>)> {
        let mut common = prefix.finish(&self.tokenizer, &Prompt::default())?;
        let options = options
            .iter()
            .map(|option| prefix.finish(&self.tokenizer, option));
        let mut options: Vec<Vec<Token>> = options.collect::<Result<_>>()?;
        options
            .iter()
            .for_each(|option| common.truncate(common_length(&common, option)));

        // An option that begins another would always win, so it must also predict its own end.
        let line_end = self.tokenizer.encode(&Prompt::markup("\n"))?;
        let mut sorted = options.clone();
        sorted.sort_unstable();
        for option in &mut options {
            let next = sorted.get(sorted.partition_point(|other| other <= option));
            if next.is_some_and(|next| next.starts_with(option)) {
                option.extend(&line_end);
            }
            option.drain(..common.len());
        }
        Ok((common, options))
    }
}

/// The words that a readout reads as a single token after `prompt`.
fn one_token_words(
    tokenizer: &Tokenizer,
    prompt: &Prompt,
    ending: &Ending,
) -> Result<Vec<(String, Token)>> {
    let before = tokenizer.encode(prompt)?;
    let token = |word: &Prompt| match tokenizer
        .encode(&prompt.join(word))?
        .strip_prefix(&before[..])
    {
        Some(&[token]) => Ok(Some(token)),
        _ => Ok(None),
    };
    match ending {
        Ending::Label { prefix } => {
            let mut labels = Vec::new();
            for label in letter_codes() {
                labels.extend(
                    token(&prefix.join(&Prompt::markup(&label)))?.map(|token| (label, token)),
                );
            }
            if labels.is_empty() {
                let message = "no label is one token after label.reply; \
                               move a space at its end into label.label_prefix";
                return Err(invalid(message.into()));
            }
            Ok(labels)
        }
        Ending::Likelihood { .. } => Ok(Vec::new()),
        Ending::Verify { yes_no, .. } => {
            let mut words = Vec::new();
            for word in yes_no {
                let text = word.to_string();
                let Some(token) = token(word)? else {
                    return Err(invalid(format!(
                        "{text:?} is not one token for this model; \
                         set verify.yes and verify.no in a template"
                    )));
                };
                words.push((text, token));
            }
            Ok(words)
        }
    }
}

/// A to Z, then AA to ZZ.
pub(crate) fn letter_codes() -> impl Iterator<Item = String> {
    let letters = || ('A'..='Z').map(String::from);
    let pairs = move |first| letters().map(move |second| format!("{first}{second}"));
    letters().chain(letters().flat_map(pairs))
}
