//! Questions about one text. Their prompts are merged into a trie, whose trunk is the text.

use furcate_core::{
    Chat, ChatTemplate, Cursor, DEFAULT_PASS_TOKENS, Error, ErrorDetail, Message, Model, ModelInfo,
    Prompt, Result, TextTemplate, Token, TokenPrefix, Tokenizer, Trie, TrieJob,
    check_request_tokens, common_length, run,
};
use serde_json::{Value, json};

use crate::plan::Slots;
use crate::request::in_question;
use crate::template::{Ending, Wording, invalid};
use crate::{DecideOptions, Layout, Plan, Question, Reply, Request};

/// Builds the prompts of requests, for one tokenizer and one set of options.
#[derive(Clone, Debug)]
pub struct Decider {
    tokenizer: Tokenizer,
    wording: Wording,
    /// The tokens and the markup before the text.
    opening: Vec<Token>,
    before: Prompt,
    /// From the end of the user's turn to where the answer is read.
    after: Prompt,
    /// The labels, or yes and no, with their tokens.
    words: Vec<(String, Token)>,
    max_request_tokens: usize,
    rotations: usize,
    layout: Layout,
}

/// One question's prompts, after the text.
enum Branches {
    Label(Prompt),
    /// A prompt, and each option's words.
    Likelihood(Prompt, Vec<Prompt>),
    /// A common start, and the rest for each option.
    Verify(Prompt, Vec<Prompt>),
}

impl Decider {
    /// Compiles the options' template. Without a chat template, prompts are plain text.
    pub fn new(
        tokenizer: Tokenizer,
        chat_template: Option<&ChatTemplate>,
        options: &DecideOptions,
    ) -> Result<Self> {
        let wording = options.template.wording(options.readout, options.layout)?;
        let (opening, before, turn) = match chat_template.filter(|_| wording.chat) {
            Some(template) => {
                let mut chat =
                    Chat::new(wording.system.iter().map(|text| Message::new("system", text)));
                chat.thinking = Some(false);
                let (before, after) = template.frame(&tokenizer, &chat)?;
                (Vec::new(), before, after)
            }
            None => {
                let system =
                    wording.system.as_ref().map(|text| tokenizer.text(&format!("{text}\n\n")));
                (
                    tokenizer.opening().to_vec(),
                    system.unwrap_or_default(),
                    wording.plain_turn.clone(),
                )
            }
        };
        let after = turn.join(&wording.reply);
        let words = one_token_words(&tokenizer, &after, &wording.ending)?;
        Ok(Self {
            tokenizer,
            wording,
            opening,
            before,
            after,
            words,
            max_request_tokens: options.max_request_tokens,
            rotations: options.rotations.max(1),
            layout: options.layout,
        })
    }

    /// The order of its prompts' parts.
    pub fn layout(&self) -> Layout {
        self.layout
    }

    /// Answers a request with `model`. To share passes or states with other requests, use
    /// [`prepare`](Self::prepare) instead.
    pub fn decide<M: Model + ?Sized>(&self, model: &M, request: &Request) -> Result<Reply> {
        let (trie, plan) = self.prepare(model.info(), request)?;
        let mut job = TrieJob::new(model, trie)?;
        let usage = run(model, &mut job, DEFAULT_PASS_TOKENS)?;
        Ok(plan.reply(&model.info().name, job.values(), usage.tokens))
    }

    /// Checks and tokenizes a request. Evaluate the trie in any way, and give the plan its values.
    pub fn prepare(&self, info: &ModelInfo, request: &Request) -> Result<(Trie, Plan)> {
        request.check()?;
        let text = TokenPrefix::new(&self.tokenizer, &self.text(request)?)?;
        let rest = text.finish(&self.tokenizer, &Prompt::default())?;
        let text_length = self.opening.len() + text.settled.len() + rest.len();
        info.check_length(text_length).map_err(|error| error.within("state"))?;

        let mut trie = Trie::new();
        let opened = trie.extend(Cursor::START, &self.opening);
        let settled = trie.extend(opened, &text.settled);
        let questions = request.questions.iter().map(|question| {
            let count = question.options.len();
            let rotations = (0..self.rotations.min(count)).map(|turn| {
                let shift = turn * count / self.rotations.min(count);
                let mut rotated = question.clone();
                rotated.options.rotate_left(shift);
                let slots = self.add(&mut trie, settled, &text.rest, &rotated, &request.state)?;
                info.check_length(trie.depth()).map(|()| (shift, slots))
            });
            Ok((
                question.clone(),
                rotations.collect::<Result<_>>().map_err(|error| in_question(error, question))?,
            ))
        });
        let questions = questions.collect::<Result<_>>()?;
        let text_end = trie.follow(settled, &rest);
        trie.mark(text_end);
        let input_tokens = trie.token_count();
        Ok((trie, Plan { id: request.id.clone(), questions, input_tokens }))
    }

    /// Each question's whole prompts, as the model reads them: one for `label`, and otherwise
    /// one for each option.
    pub fn prompts(&self, request: &Request) -> Result<Vec<Vec<Prompt>>> {
        request.check()?;
        let text = self.text(request)?;
        let mut prompts = Vec::new();
        for question in &request.questions {
            let branches = self.branches(question, &request.state);
            prompts.push(match branches.map_err(|error| in_question(error, question))? {
                Branches::Label(prompt) => vec![text.join(&prompt)],
                Branches::Likelihood(start, endings) | Branches::Verify(start, endings) => {
                    endings.iter().map(|ending| text.join(&start).join(ending)).collect()
                }
            });
        }
        Ok(prompts)
    }

    // A message's ends are trimmed here, since some chat templates trim them and others do not.

    fn text(&self, request: &Request) -> Result<Prompt> {
        let text = self.wording.text.render(&self.tokenizer, &json!({"state": request.state}))?;
        Ok(self.before.join(&text.trim_start()))
    }

    fn close(&self, message_end: &Prompt) -> Prompt {
        message_end.trim_end().join(&self.after)
    }

    fn branches(&self, question: &Question, state: &str) -> Result<Branches> {
        let labels =
            if let Ending::Label { .. } = self.wording.ending { &self.words[..] } else { &[] };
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
            options.iter().map(|option| render(template, "option", option.clone())).collect()
        };
        Ok(match &self.wording.ending {
            Ending::Label { .. } => Branches::Label(self.close(&asked)),
            Ending::Likelihood { option } => {
                Branches::Likelihood(self.close(&asked), for_each(option)?)
            }
            Ending::Verify { proposal, .. } => Branches::Verify(
                asked,
                for_each(proposal)?.iter().map(|proposal| self.close(proposal)).collect(),
            ),
        })
    }

    /// Adds a question's prompts at `at`, where `rest` of the text is still to be tokenized.
    fn add(
        &self,
        trie: &mut Trie,
        at: Cursor,
        rest: &Prompt,
        question: &Question,
        state: &str,
    ) -> Result<Slots> {
        let words = |count: usize| -> Vec<Token> {
            self.words[..count].iter().map(|(_, token)| *token).collect()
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
        let options = options.iter().map(|option| prefix.finish(&self.tokenizer, option));
        let mut options: Vec<Vec<Token>> = options.collect::<Result<_>>()?;
        options.iter().for_each(|option| common.truncate(common_length(&common, option)));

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
    let token =
        |word: &Prompt| match tokenizer.encode(&prompt.join(word))?.strip_prefix(&before[..]) {
            Some(&[token]) => Ok(Some(token)),
            _ => Ok(None),
        };
    match ending {
        Ending::Label { prefix } => {
            let letters = || ('A'..='Z').map(String::from);
            let pairs =
                letters().flat_map(|first| letters().map(move |second| format!("{first}{second}")));
            let mut labels = Vec::new();
            for label in letters().chain(pairs) {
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
