//! Questions about one text. Their prompts are merged into a trie, whose trunk is the text.

use furcate_core::{
    ChatTemplate, Cursor, DEFAULT_PASS_TOKENS, Error, ErrorDetail, ErrorKind, Model, ModelInfo,
    Prompt, Result, TokenPrefix, Tokenizer, Trie, TrieJob, run,
};

use crate::defaults::{EMPTY_TEXT, Methods};
use crate::extraction::{Extraction, Extractor};
use crate::frame::Frame;
use crate::plan::{Readings, Rotations, Tries, Worded};
use crate::prompter::Prompter;
use crate::request::in_question;
use crate::trained::Trained;
use crate::{
    Answer, DecideOptions, Layout, Plan, PromptTemplate, Question, QuestionKind, Readout, Reply,
    Request,
};

/// Builds the prompts of requests, for one tokenizer and one set of options.
#[derive(Clone, Debug)]
pub struct Decider {
    tokenizer: Tokenizer,
    prompts: Prompts,
    extractor: Extractor,
    options: DecideOptions,
}

#[derive(Clone, Debug)]
enum Prompts {
    Plain {
        frame: Frame,
        methods: Methods,
        prompters: Vec<Prompter>,
    },
    Trained(Trained),
}

/// A trie that holds a text, and where the text goes on.
struct Trunk<'a> {
    trie: Trie,
    settled: Cursor,
    text: TokenPrefix,
    state: &'a str,
}

impl Decider {
    /// As [`for_model`](Self::for_model), for a model of which nothing is known, so that
    /// [`Readout::Auto`] is `label`.
    pub fn new(
        tokenizer: Tokenizer,
        chat_template: Option<&ChatTemplate>,
        options: &DecideOptions,
    ) -> Result<Self> {
        Self::for_model(
            &ModelInfo::new("this model", 0, 0),
            tokenizer,
            chat_template,
            options,
        )
    }

    /// Compiles the prompts: a decision model's own, or the options' template. Without a chat
    /// template, those are plain text.
    pub fn for_model(
        info: &ModelInfo,
        tokenizer: Tokenizer,
        chat_template: Option<&ChatTemplate>,
        options: &DecideOptions,
    ) -> Result<Self> {
        let has_own_template = options.template != PromptTemplate::default();
        let is_shaped =
            has_own_template || options.layout != Layout::default() || options.rotations > 1;
        let refuse = |message: String| {
            Err(Error::input(message).with_detail(ErrorDetail::Settings(&["readout"])))
        };
        let prompts = match (options.readout, &info.decision) {
            (Readout::Auto | Readout::Trained, Some(format)) if !is_shaped => {
                Prompts::Trained(Trained::new(format.clone(), &tokenizer, chat_template)?)
            }
            (Readout::Trained, Some(_)) => {
                return refuse("trained prompts take no template, layout or rotations".into());
            }
            (Readout::Trained, None) => {
                return refuse(format!(
                    "{} is no decision model; use another readout",
                    info.name
                ));
            }
            (readout, _) => {
                let methods = match readout {
                    Readout::Auto if has_own_template => Methods::only(Readout::Label),
                    Readout::Auto => Methods::best(info.weight_count),
                    _ => Methods::only(readout),
                };
                let frame =
                    Frame::new(&tokenizer, chat_template, &options.template, options.layout)?;
                let prompter = |readout| Prompter::new(&tokenizer, &frame, readout, options);
                let prompters = methods.readouts().map(prompter).collect::<Result<_>>()?;
                Prompts::Plain {
                    frame,
                    methods,
                    prompters,
                }
            }
        };
        let extractor = Extractor::new(&tokenizer, chat_template, &options.template)?;
        Ok(Self {
            tokenizer,
            prompts,
            extractor,
            options: options.clone(),
        })
    }

    /// The order of its prompts' parts.
    pub fn layout(&self) -> Layout {
        self.options.layout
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
    /// An `extract` question generates, so only `furcate-engine` answers those.
    pub fn prepare(&self, info: &ModelInfo, request: &Request) -> Result<(Trie, Plan)> {
        let ([mut trie, others @ ..], plan) = self.prepare_apart(info, request)?;
        others.iter().for_each(|other| _ = trie.merge(other));
        Ok((trie, plan))
    }

    /// As [`prepare`](Self::prepare), with a trie for each trunk, which the cache can then serve.
    /// The plan takes the values of all, in order.
    #[doc(hidden)]
    pub fn prepare_apart(&self, info: &ModelInfo, request: &Request) -> Result<(Tries, Plan)> {
        request.check()?;
        let parts = request.in_parts();
        if let Some(question) = parts
            .questions
            .iter()
            .find(|own| own.kind == QuestionKind::Extract)
        {
            let error = Error::new(ErrorKind::Unsupported, "extraction needs an engine");
            return Err(in_question(error, question));
        }
        let (tries, readings) = match &self.prompts {
            Prompts::Trained(trained) => {
                let (tries, scores) =
                    trained.prepare(info, &parts, self.options.max_request_tokens)?;
                (tries, Readings::Trained(scores))
            }
            Prompts::Plain {
                frame,
                methods,
                prompters,
            } => {
                let (tries, worded) = self.word(info, &parts, (frame, methods, prompters))?;
                (tries, Readings::Worded(worded))
            }
        };
        // The prompts about an empty text are none of the request's.
        let own = if let Readings::Trained(_) = readings {
            &tries[..]
        } else {
            &tries[..1]
        };
        let input_tokens = own.iter().map(Trie::token_count).sum();
        let plan = Plan {
            id: request.id.clone(),
            questions: request.questions.clone(),
            readings,
            slot_counts: tries.each_ref().map(Trie::slot_count),
            input_tokens,
            names_readout: self.options.readout == Readout::Auto,
            min_probability: self.options.min_probability(),
        };
        Ok((tries, plan))
    }

    /// The prompts of a request's `extract` questions.
    #[doc(hidden)]
    pub fn extraction(&self, state: &str, questions: &[Question]) -> Result<Extraction> {
        self.extractor.prepare(&self.tokenizer, state, questions)
    }

    /// Marks an answer that did not come from a [`Plan`] as unsure, if it is.
    #[doc(hidden)]
    pub fn judge(&self, answer: &mut Answer) {
        answer.judge(self.options.min_probability());
    }

    /// Each question's whole prompts, as the model reads them: one for `label`, and otherwise
    /// one for each option.
    pub fn prompts(&self, request: &Request) -> Result<Vec<Vec<Prompt>>> {
        request.check()?;
        let (mut read, state) = (request.in_parts(), &request.state);
        read.questions
            .retain(|question| question.kind != QuestionKind::Extract);
        let of_part = |part: &Question| match &self.prompts {
            _ if part.kind == QuestionKind::Extract => {
                Ok(vec![self.extractor.prompt(&self.tokenizer, state, part)?])
            }
            Prompts::Trained(trained) => trained.prompts(&read, part),
            Prompts::Plain {
                frame,
                methods,
                prompters,
            } => {
                let text = frame.text(&self.tokenizer, state)?;
                let endings = methods.of(part).prompter(prompters).prompts(part, state)?;
                Ok(endings.iter().map(|ending| text.join(ending)).collect())
            }
        };
        let all = request.questions.iter().map(|question| {
            let prompts = question
                .parts()
                .iter()
                .map(of_part)
                .collect::<Result<Vec<_>>>();
            Ok(prompts
                .map_err(|error| in_question(error, question))?
                .concat())
        });
        all.collect()
    }

    fn word(
        &self,
        info: &ModelInfo,
        request: &Request,
        (frame, methods, prompters): (&Frame, &Methods, &[Prompter]),
    ) -> Result<(Tries, Vec<Worded>)> {
        let mut own = self.trunk(frame, &request.state)?;
        let rest = own.text.finish(&self.tokenizer, &Prompt::default())?;
        let text_length = own.trie.depth() + rest.len();
        info.check_length(text_length)
            .map_err(|error| error.within("state"))?;

        let (mut empty, mut worded) = (None, Vec::new());
        for question in &request.questions {
            let method = methods.of(question);
            let add = |trunk: &mut Trunk| {
                let added = self.rotations(info, method.prompter(prompters), trunk, question);
                added.map_err(|error| in_question(error, question))
            };
            let (rotations, mut baseline) = (add(&mut own)?, Vec::new());
            if method.bias_share > 0.0 {
                let trunk = empty
                    .take()
                    .map_or_else(|| self.trunk(frame, EMPTY_TEXT), Ok)?;
                baseline = add(empty.insert(trunk))?;
            }
            worded.push(Worded {
                method,
                rotations,
                baseline,
            });
        }
        let text_end = own.trie.follow(own.settled, &rest);
        own.trie.mark(text_end);
        Ok((
            [
                own.trie,
                empty.map(|trunk| trunk.trie).unwrap_or_default(),
                Trie::new(),
            ],
            worded,
        ))
    }

    fn trunk<'a>(&self, frame: &Frame, state: &'a str) -> Result<Trunk<'a>> {
        let text = TokenPrefix::new(&self.tokenizer, &frame.text(&self.tokenizer, state)?)?;
        let mut trie = Trie::new();
        let opened = trie.extend(Cursor::START, &frame.opening);
        Ok(Trunk {
            settled: trie.extend(opened, &text.settled),
            trie,
            text,
            state,
        })
    }

    fn rotations(
        &self,
        info: &ModelInfo,
        prompter: &Prompter,
        Trunk {
            trie,
            settled,
            text,
            state,
        }: &mut Trunk,
        question: &Question,
    ) -> Result<Rotations> {
        let count = question.options.len();
        let turns = self.options.rotations.clamp(1, count);
        let rotations = (0..turns).map(|turn| {
            let (shift, mut rotated) = (turn * count / turns, question.clone());
            rotated.options.rotate_left(shift);
            let slots = prompter.add(trie, *settled, &text.rest, &rotated, state)?;
            info.check_length(trie.depth()).map(|()| (shift, slots))
        });
        rotations.collect()
    }
}
