//! The entry point: turns a request into a trie of prompts, whose trunk is the text.

use std::sync::{Arc, Mutex, PoisonError};

use furcate_core::{
    ChatTemplate, DEFAULT_PASS_TOKENS, Error, ErrorDetail, ErrorKind, Model, ModelInfo, Prompt,
    Result, Tokenizer, Trie, TrieJob, run,
};

use crate::answer::Answer;
use crate::extraction::{Extraction, Extractor};
use crate::format::Format;
use crate::options::DecideOptions;
use crate::plain::{PLAIN_TEXT_TRIE, PlainPrompts};
use crate::plan::{Plan, Readers};
use crate::question::{Question, QuestionKind};
use crate::reply::Reply;
use crate::request::{Request, in_question};
use crate::template::{Layout, PromptTemplate, Readout};
use crate::trained::TrainedPrompts;
use crate::tries::Tries;

/// Builds the prompts of requests, for one tokenizer and one set of options.
///
/// A decision model is asked with its own prompts, unless the options ask for others.
#[derive(Clone, Debug)]
pub struct Decider {
    tokenizer: Tokenizer,
    chat_template: Option<ChatTemplate>,
    options: DecideOptions,
    /// Whether the options leave a decision model its own prompts.
    allows_trained_prompts: bool,
    /// The prompts for the model that the decider was made for.
    prompts: Option<Arc<Prompts>>,
    /// The prompts for the last model that those did not fit, so that they are compiled once.
    other_prompts: Arc<Mutex<Option<Arc<Prompts>>>>,
    extractor: Extractor,
}

#[derive(Debug)]
enum Prompts {
    Plain(PlainPrompts),
    Trained(TrainedPrompts),
}

impl Prompts {
    /// Whether these are the prompts of `format`, or the plain ones if there is none.
    fn are_for(&self, format: Option<&Arc<Format>>) -> bool {
        match (self, format) {
            (Self::Plain(_), None) => true,
            (Self::Trained(trained), Some(format)) => Arc::ptr_eq(trained.format(), format),
            _ => false,
        }
    }
}

impl Decider {
    /// A decider for a model that is not known yet. If that turns out to be a decision model, it is
    /// asked with its own prompts. For any other model, [`Readout::Auto`] is `label`.
    pub fn new(
        tokenizer: Tokenizer,
        chat_template: Option<&ChatTemplate>,
        options: &DecideOptions,
    ) -> Result<Self> {
        // Trained prompts come from the model, so they cannot be compiled yet.
        let unknown = (options.readout != Readout::Trained).then(unknown_model);
        Self::build(unknown.as_ref(), tokenizer, chat_template, options)
    }

    /// A decider whose [`Readout::Auto`] suits the model's size. It compiles a decision model's own
    /// prompts at once, or else the options' template. Without a chat template, that is plain text.
    pub fn for_model(
        info: &ModelInfo,
        tokenizer: Tokenizer,
        chat_template: Option<&ChatTemplate>,
        options: &DecideOptions,
    ) -> Result<Self> {
        Self::build(Some(info), tokenizer, chat_template, options)
    }

    fn build(
        info: Option<&ModelInfo>,
        tokenizer: Tokenizer,
        chat_template: Option<&ChatTemplate>,
        options: &DecideOptions,
    ) -> Result<Self> {
        let shapes_prompts = options.template != PromptTemplate::default()
            || options.layout != Layout::default()
            || options.rotations > 1;
        let mut decider = Self {
            extractor: Extractor::new(&tokenizer, chat_template, &options.template)?,
            tokenizer,
            chat_template: chat_template.cloned(),
            options: options.clone(),
            allows_trained_prompts: !shapes_prompts
                && matches!(options.readout, Readout::Auto | Readout::Trained),
            prompts: None,
            other_prompts: Arc::default(),
        };
        if let Some(info) = info {
            decider.prompts = Some(Arc::new(decider.compile(info)?));
        }
        Ok(decider)
    }

    /// The format that the model is asked in, unless it gets plain prompts.
    fn format_for(&self, info: &ModelInfo) -> Option<Arc<Format>> {
        if !self.allows_trained_prompts {
            return None;
        }
        Format::of_model(info)
    }

    fn compile(&self, info: &ModelInfo) -> Result<Prompts> {
        let chat_template = self.chat_template.as_ref();
        if let Some(format) = self.format_for(info) {
            let trained = TrainedPrompts::new(format, &self.tokenizer, chat_template)?;
            return Ok(Prompts::Trained(trained));
        }
        if self.options.readout == Readout::Trained {
            let message = if info.decision.is_some() {
                "trained prompts take no template, layout or rotations".to_owned()
            } else {
                format!("{} is no decision model; use another readout", info.name)
            };
            return Err(Error::input(message).with_detail(ErrorDetail::Settings(&["readout"])));
        }
        let plain = PlainPrompts::new(info, &self.tokenizer, chat_template, &self.options)?;
        Ok(Prompts::Plain(plain))
    }

    /// The model that a request runs on decides the prompts, because a decision model answers
    /// wrongly, and without any sign of that, to prompts that it was not trained on.
    fn prompts_for(&self, info: &ModelInfo) -> Result<Arc<Prompts>> {
        let format = self.format_for(info);
        if let Some(prompts) = &self.prompts
            && prompts.are_for(format.as_ref())
        {
            return Ok(prompts.clone());
        }
        let other_prompts = self.other_prompts.lock();
        let mut other_prompts = other_prompts.unwrap_or_else(PoisonError::into_inner);
        if let Some(prompts) = &*other_prompts
            && prompts.are_for(format.as_ref())
        {
            return Ok(prompts.clone());
        }
        let prompts = Arc::new(self.compile(info)?);
        *other_prompts = Some(prompts.clone());
        Ok(prompts)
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
    /// An `extract` question generates text, so only `furcate-engine` answers those.
    pub fn prepare(&self, info: &ModelInfo, request: &Request) -> Result<(Trie, Plan)> {
        let (tries, plan) = self.prepare_tries(info, request)?;
        let [mut merged, others @ ..] = tries;
        for trie in &others {
            merged.merge(trie);
        }
        Ok((merged, plan))
    }

    /// As [`prepare`](Self::prepare), but the tries stay apart, so that the prefix cache can serve
    /// the trunk of each. The plan takes the values of all of them, in order.
    #[doc(hidden)]
    pub fn prepare_tries(&self, info: &ModelInfo, request: &Request) -> Result<(Tries, Plan)> {
        request.check()?;
        let parts = request.in_parts();
        for question in &parts.questions {
            if question.kind == QuestionKind::Extract {
                let error = Error::new(ErrorKind::Unsupported, "extraction needs an engine");
                return Err(in_question(error, question));
            }
        }
        let (tries, readers) = match &*self.prompts_for(info)? {
            Prompts::Plain(plain) => {
                let (tries, readers) = plain.prepare(info, &parts)?;
                (tries, Readers::Plain(readers))
            }
            Prompts::Trained(trained) => {
                let max_tokens = self.options.max_request_tokens;
                let (tries, readers) = trained.prepare(info, &parts, max_tokens)?;
                (tries, Readers::Trained(readers))
            }
        };
        let input_tokens = match readers {
            // The prompts about the empty text are not the request's, so they are not counted.
            Readers::Plain(_) => tries[PLAIN_TEXT_TRIE].token_count(),
            Readers::Trained(_) => tries.iter().map(Trie::token_count).sum(),
        };
        let plan = Plan {
            id: request.id.clone(),
            questions: request.questions.clone(),
            readers,
            slot_counts: tries.each_ref().map(Trie::slot_count),
            input_tokens,
            reports_readout: self.options.readout == Readout::Auto,
            min_probability: self.options.min_probability.clone(),
        };
        Ok((tries, plan))
    }

    /// The prompts of a request's `extract` questions.
    #[doc(hidden)]
    pub fn extraction(&self, state: &str, questions: &[Question]) -> Result<Extraction> {
        self.extractor.prepare(&self.tokenizer, state, questions)
    }

    /// Applies the options' minimum probability to an answer that did not come from a [`Plan`].
    #[doc(hidden)]
    pub fn mark_if_unsure(&self, answer: &mut Answer) {
        answer.mark_if_unsure(self.options.min_probability.of(&answer.question.id));
    }

    /// Each question's whole prompts, as the model reads them: one for `label`, and otherwise
    /// one for each option.
    ///
    /// This is given no model, so a decision model's own prompts need [`for_model`](Self::for_model).
    pub fn prompts(&self, request: &Request) -> Result<Vec<Vec<Prompt>>> {
        request.check()?;
        let prompts = match &self.prompts {
            Some(prompts) => prompts.clone(),
            None => self.prompts_for(&unknown_model())?,
        };
        let mut scored_parts = request.in_parts();
        let is_scored = |part: &Question| part.kind != QuestionKind::Extract;
        scored_parts.questions.retain(is_scored);
        let prompts_of_part = |part: &Question| {
            if !is_scored(part) {
                let prompt = self
                    .extractor
                    .prompt(&self.tokenizer, &request.state, part)?;
                return Ok(vec![prompt]);
            }
            match &*prompts {
                Prompts::Plain(plain) => plain.prompts(&request.state, part),
                Prompts::Trained(trained) => trained.prompts(&scored_parts, part),
            }
        };

        let mut by_question = Vec::new();
        for question in &request.questions {
            let mut of_question = Vec::new();
            for part in question.parts() {
                let of_part =
                    prompts_of_part(&part).map_err(|error| in_question(error, question))?;
                of_question.extend(of_part);
            }
            by_question.push(of_question);
        }
        Ok(by_question)
    }
}

/// An ordinary model of unknown size.
fn unknown_model() -> ModelInfo {
    ModelInfo::new("this model", 0, 0)
}
