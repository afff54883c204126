//! A decision model's own prompts, as transformers and llama.cpp make them.

mod scores;
mod variables;

use std::sync::Arc;

use furcate_core::decision::{
    Dialect, Format, MarkedPrompt, MarkedTemplate, MarkedTokens, SharedStart,
};
use furcate_core::{
    ChatTemplate, Cursor, Error, ErrorKind, ModelInfo, Prompt, Result, Token, Tokenizer, Trie,
    check_request_tokens, common_length,
};

pub(crate) use self::scores::Scores;
use self::scores::Source;
use self::variables::Asked;
use crate::frame::around_message;
use crate::plan::{TRIES, Tries};
use crate::prompter::letter_codes;
use crate::request::in_question;
use crate::template::invalid;
use crate::{Question, QuestionKind, Request};

/// The most options of a question in llama.cpp's types.
const MOST_OPTIONS: usize = 255;
/// Lev reads a `noul` on a scale of this many ratings.
const RATINGS: usize = 9;
/// Bounds the hidden states that a request reads, in values.
const MOST_HIDDEN_VALUES: usize = 1 << 27;

#[derive(Clone, Debug)]
pub(crate) struct Trained {
    format: Arc<Format>,
    tokenizer: Tokenizer,
    template: MarkedTemplate,
    /// What stands before and after the template's text.
    frame: (Prompt, Prompt),
    /// Whether one prompt holds all the questions, with a mark for each.
    is_joint: bool,
    /// The labels of a type of question that the format has none for.
    usual_labels: Vec<String>,
}

/// One prompt: the indices of the questions that it answers, and whether it reverses their options.
type Variant = (std::ops::Range<usize>, bool);

/// How the prompts of one kind of question start. Some name the kind before the text, and each then
/// needs a trie of its own, because the cache serves only a trunk.
struct Start {
    kind: QuestionKind,
    text: SharedStart,
    trie: usize,
}

/// A trie, with the tokens of its latest prompt and the place after each.
#[derive(Default)]
struct Growing {
    trie: Trie,
    tokens: Vec<Token>,
    cursors: Vec<Cursor>,
}

impl Growing {
    /// Adds a prompt, and returns the place after each of `counts` of its tokens.
    fn add(&mut self, mut tokens: Vec<Token>, counts: &[usize]) -> Vec<Cursor> {
        // What follows the last place cannot change an answer.
        tokens.truncate(counts.iter().copied().max().unwrap_or(0));
        self.cursors.truncate(common_length(&self.tokens, &tokens));
        for token in tokens[self.cursors.len()..].chunks(1) {
            let end = self.cursors.last().copied().unwrap_or(Cursor::START);
            self.cursors.push(self.trie.extend(end, token));
        }
        self.tokens = tokens;
        counts.iter().map(|count| self.cursors[count - 1]).collect()
    }
}

impl Trained {
    pub fn new(
        format: Arc<Format>,
        tokenizer: &Tokenizer,
        chat_template: Option<&ChatTemplate>,
    ) -> Result<Self> {
        let tokens = format
            .special_tokens
            .iter()
            .map(|(name, token)| (&name[..], &token[..]));
        let template = MarkedTemplate::new(&format.template, &Vec::from_iter(tokens))?;
        let frame = match (format.is_message, chat_template) {
            (false, _) => Default::default(),
            (true, Some(chat)) => around_message(tokenizer, chat, None)?,
            (true, None) => {
                return Err(invalid(
                    "it has neither a decision nor a chat template".into(),
                ));
            }
        };
        let is_one_token = |code: &String| one_token(tokenizer, code).is_ok();
        let usual_labels = match format.dialect {
            Dialect::Transformers => letter_codes().take(26).collect(),
            Dialect::OpenJev => ('A'..='Z').chain('a'..='z').map(String::from).collect(),
            Dialect::Kev => vec![String::new(); MOST_OPTIONS],
            _ => letter_codes()
                .filter(is_one_token)
                .take(MOST_OPTIONS)
                .collect(),
        };
        let is_joint = format.dialect == Dialect::Transformers && template.reads("questions");
        Ok(Self {
            format,
            tokenizer: tokenizer.clone(),
            template,
            frame,
            is_joint,
            usual_labels,
        })
    }

    pub fn prompts(&self, request: &Request, question: &Question) -> Result<Vec<Prompt>> {
        let asked = self.asked(request)?;
        let own = self.variants(request).into_iter();
        let own = own.filter(|(range, _)| request.questions[range.clone()].contains(question));
        own.map(|variant| Ok(self.render(&asked, &variant)?.shown()))
            .collect()
    }

    pub fn prepare(
        &self,
        info: &ModelInfo,
        request: &Request,
        max_tokens: usize,
    ) -> Result<(Tries, Vec<Scores>)> {
        let (asked, variants) = (self.asked(request)?, self.variants(request));
        let mut all = Vec::from_iter(request.questions.iter().map(|_| Scores::new(&self.format)));
        let (mut growing, mut starts) = (<[Growing; TRIES]>::default(), Vec::<Start>::new());
        // These prompts list all the questions, and so share more than the text.
        let listing = match (self.format.dialect, &variants[..]) {
            (Dialect::Nimble, [first, second, ..]) => {
                let prompts = [self.render(&asked, first)?, self.render(&asked, second)?];
                Some(SharedStart::of(&self.tokenizer, prompts.each_ref())?)
            }
            _ => None,
        };
        for variant in &variants {
            let questions = &request.questions[variant.0.clone()];
            let within = |error| in_question(error, &questions[0]);
            let prompt = self.render(&asked, variant).map_err(within)?;
            let known = starts.iter().position(|own| own.kind == questions[0].kind);
            let known = known.unwrap_or(starts.len());
            if known == starts.len() {
                starts.push(self.start(request, &questions[0], &prompt, &starts)?);
                let length = starts[known].text.settled.tokens.len();
                info.check_length(length)
                    .map_err(|error| error.within("state"))?;
            }
            let Start { text, trie, .. } = &starts[known];
            let encoded = listing
                .as_ref()
                .unwrap_or(text)
                .encode(&self.tokenizer, &prompt)?;
            info.check_length(encoded.tokens.len()).map_err(within)?;
            let places = self.places(&encoded, questions).map_err(within)?;
            let places = growing[*trie].add(encoded.tokens, &places);
            let tokens = growing.iter().map(|own| own.trie.token_count()).sum();
            check_request_tokens(tokens, max_tokens).map_err(within)?;
            for (nth, question) in questions.iter().enumerate() {
                let source = self.read(&mut growing[*trie].trie, info, question, &places[nth..]);
                let own = &mut all[variant.0.start + nth];
                own.variants
                    .push(source.map_err(|error| in_question(error, question))?);
                own.trie = *trie;
            }
        }
        let mut tries = growing.map(|own| own.trie);
        for Start { text, trie, .. } in starts {
            let text_end = tries[trie].follow(Cursor::START, &text.settled.tokens);
            tries[trie].mark(text_end);
        }
        Ok((tries, all))
    }

    /// What a `prompt` shares with that of another such question is what later requests can reuse.
    fn start(
        &self,
        request: &Request,
        question: &Question,
        prompt: &MarkedPrompt,
        earlier: &[Start],
    ) -> Result<Start> {
        let other = Question {
            id: "\0".into(),
            instructions: "\0".into(),
            ..question.clone()
        };
        let other = Request {
            questions: vec![other],
            ..request.clone()
        };
        let other = self.render(&self.asked(&other)?, &(0..1, false));
        let text = SharedStart::of(&self.tokenizer, [prompt, other.as_ref().unwrap_or(prompt)])?;
        let own = &text.settled.tokens;
        let alike = earlier
            .iter()
            .find(|start| 2 * common_length(&start.text.settled.tokens, own) >= own.len());
        Ok(Start {
            kind: question.kind,
            trie: alike.map_or(earlier.len(), |start| start.trie),
            text,
        })
    }

    fn asked<'a>(&'a self, request: &'a Request) -> Result<Asked<'a>> {
        let labels = request.questions.iter().map(|question| {
            let labels = self.labels(question, question.options.len());
            labels.map_err(|error| in_question(error.within("criteria"), question))
        });
        Ok(Asked::new(
            &self.format,
            request,
            labels.collect::<Result<_>>()?,
        ))
    }

    fn labels(&self, question: &Question, count: usize) -> Result<Vec<String>> {
        let (kind, yes_no) = (question.kind.name(), ["Yes", "No"].map(String::from));
        let is_yes_no = self.format.dialect == Dialect::Transformers && kind == "noul";
        let usual = if is_yes_no {
            &yes_no[..]
        } else {
            &self.usual_labels
        };
        let all = self.format.labels.get(kind).map_or(usual, Vec::as_slice);
        let most = self.format.head.as_ref().and_then(|head| {
            Some(
                head.biases
                    .len()
                    .saturating_sub(*head.first_outputs.get(kind)?),
            )
        });
        match most.unwrap_or(usize::MAX).min(all.len()) {
            most if count > most => Err(Error::limit(format!(
                "there are {count} options, but this model reads at most {most} for a {kind}; \
                 split the question"
            ))),
            _ => Ok(all[..count].to_vec()),
        }
    }

    fn variants(&self, request: &Request) -> Vec<Variant> {
        if self.is_joint {
            return vec![(0..request.questions.len(), false)];
        }
        let both_orders = |question: &Question| {
            self.format.dialect == Dialect::Lev
                && question.kind == QuestionKind::Choice
                && question.options.len() > 1
        };
        let variants = request
            .questions
            .iter()
            .enumerate()
            .flat_map(|(nth, question)| {
                (0..=u8::from(both_orders(question))).map(move |turn| (nth..nth + 1, turn == 1))
            });
        variants.collect()
    }

    fn render(&self, asked: &Asked, (range, is_reversed): &Variant) -> Result<MarkedPrompt> {
        let variables = asked.variables(range.clone(), *is_reversed);
        let prompt = self.template.render(&self.tokenizer, &variables)?;
        Ok(prompt.between(&self.frame.0, &self.frame.1))
    }

    /// The counts of tokens after which something is read: one for each question or, for a pointer
    /// head, the whole prompt and then the end of each option.
    fn places(&self, prompt: &MarkedTokens, questions: &[Question]) -> Result<Vec<usize>> {
        let (mut places, mut wanted) = (vec![prompt.tokens.len()], questions.len());
        if self.format.dialect == Dialect::Kev {
            let end = self.tokenizer.token_id("<|box_end|>");
            let counts = (1..)
                .zip(&prompt.tokens)
                .filter(|(_, token)| Some(**token) == end);
            places.extend(counts.map(|(count, _)| count));
            wanted += questions[0].options.len();
        } else if !prompt.marks.is_empty() {
            places.clone_from(&prompt.marks);
        }
        if places.len() != wanted || places.contains(&0) {
            let message = format!(
                "the decision template must mark {wanted} after a token, and marks {}; \
                 it is probably for a kind of head that furcate does not run",
                places.len()
            );
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        Ok(places)
    }

    fn read(
        &self,
        trie: &mut Trie,
        info: &ModelInfo,
        question: &Question,
        places: &[Cursor],
    ) -> Result<Source> {
        if self.format.head.is_none() {
            let is_rated =
                self.format.dialect == Dialect::Lev && question.kind == QuestionKind::Noul;
            let labels = self.labels(
                question,
                if is_rated {
                    RATINGS
                } else {
                    question.options.len()
                },
            )?;
            let tokens = labels.iter().map(|label| one_token(&self.tokenizer, label));
            return Ok(Source::Labels(
                trie.read(places[0], &tokens.collect::<Result<Vec<_>>>()?),
            ));
        } else if trie.slot_count() > MOST_HIDDEN_VALUES {
            return Err(Error::limit(
                "there are too many options in all; split the request",
            ));
        }
        let last = trie.read_hidden(places[0], info);
        Ok(match self.format.dialect {
            Dialect::Kev => {
                let options = places[1..].iter().map(|&end| trie.read_hidden(end, info));
                Source::Pointer {
                    query: last,
                    keys: options.collect(),
                }
            }
            _ => Source::Outputs(last),
        })
    }
}

fn one_token(tokenizer: &Tokenizer, label: &str) -> Result<Token> {
    match tokenizer.encode(&Prompt::markup(label))?[..] {
        [token] => Ok(token),
        _ => Err(invalid(format!(
            "the decision model's label {label:?} is not one token"
        ))),
    }
}
