//! A set of fitted heads, and the job that answers questions with them.

use std::collections::BTreeSet;
use std::sync::Arc;

use furcate_core::image::has_marks;
use furcate_core::{
    Error, ErrorDetail, ErrorKind, Forest, Job, Model, ModelInfo, Output, Result, State, Tokenizer,
};
use furcate_decide::{Answer, Question, QuestionKind};
use twox_hash::XxHash3_64;

use crate::features::{FeatureExtractor, Frame};
use crate::head::Head;

/// Fitted heads, for one model and some questions.
#[derive(Clone, Debug, PartialEq)]
pub struct Heads {
    /// The model's name, for messages.
    pub(crate) model: String,
    pub(crate) fingerprint: String,
    pub(crate) frame: Frame,
    pub(crate) heads: Vec<Arc<Head>>,
    /// A file of version 1 has none.
    pub(crate) origin: Option<Origin>,
}

/// What heads were fitted for, and on.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Origin {
    pub questions: Vec<Question>,
    pub text_hashes: BTreeSet<u64>,
    /// The limit on an image's tokens, if the examples had images.
    pub max_image_tokens: Option<usize>,
}

/// Files of heads hold these, so the function cannot change.
pub(crate) fn text_hash(text: &str) -> u64 {
    XxHash3_64::oneshot(furcate_core::image::without_marks(text).trim().as_bytes())
}

/// Questions as a file can hold them. It has no place for the description of a scale's level,
/// which no head reads.
pub(crate) fn storable(questions: &[Question]) -> Vec<Question> {
    let mut questions = questions.to_vec();
    for question in &mut questions {
        if question.kind == QuestionKind::Score {
            for level in &mut question.options {
                level.description = None;
            }
        }
    }
    questions
}

impl Heads {
    /// The questions that they were fitted for. A file of version 1 knows only each head's own, so
    /// there each tag is a `noul`.
    pub fn questions(&self) -> Vec<Question> {
        match &self.origin {
            Some(origin) => origin.questions.clone(),
            None => self.heads.iter().map(|head| head.question()).collect(),
        }
    }

    /// Records the questions that the fitted ones are [parts](Question::parts) of.
    #[doc(hidden)]
    pub fn set_questions(&mut self, questions: &[Question]) {
        if let Some(origin) = &mut self.origin {
            origin.questions = storable(questions);
        }
    }

    /// Whether they are known to have learned from this text. Their answer to it then says little
    /// about new ones.
    #[doc(hidden)]
    pub fn has_learned_from(&self, text: &str) -> bool {
        let origin = self.origin.as_ref();
        origin.is_some_and(|origin| origin.text_hashes.contains(&text_hash(text)))
    }

    /// Refuses any other model than the one that they were fitted on.
    pub fn check(&self, info: &ModelInfo, fingerprint: &str) -> Result<()> {
        let shapes_fit = self.heads.iter().all(|head| {
            let feature_count = head.pooling.feature_count(info.hidden_size);
            head.layer <= info.layers && head.linear.means.len() == feature_count
        });
        if fingerprint == self.fingerprint && shapes_fit {
            return Ok(());
        }
        let message = format!(
            "the heads were fitted on other weights, those of {}; \
             use that model and its adapter, or fit them again",
            self.model
        );
        Err(Error::new(ErrorKind::Checkpoint, message))
    }

    /// Whether a head was fitted on a question of this type, wording and options. A question that
    /// has only its id in common with a head is refused, because it was probably edited since.
    pub fn covers(&self, question: &Question) -> Result<bool> {
        if self.head_for(question).is_some() {
            return Ok(true);
        }
        let Some(head) = self.heads.iter().find(|head| head.id == question.id) else {
            return Ok(false);
        };
        let error = Error::input(format!(
            "its head was fitted on another question, the {} {:?} with {} options; \
             restore that, fit again, or change the id",
            head.kind,
            head.instructions,
            head.options.len()
        ));
        Err(error.within(&question.id).within("questions"))
    }

    /// An image of another size has other hidden states, and the default size differs between devices.
    fn check_image_limit(&self, limit: Option<usize>) -> Result<()> {
        let fitted = self
            .origin
            .as_ref()
            .and_then(|origin| origin.max_image_tokens);
        match (fitted, limit) {
            (Some(fitted), Some(limit)) if fitted != limit => {
                let error = Error::input(format!(
                    "the heads were fitted on images of at most {fitted} tokens, and the limit is now {limit}; \
                     set it to {fitted}, or fit them again"
                ));
                Err(error.with_detail(ErrorDetail::Settings(&["max_image_tokens"])))
            }
            _ => Ok(()),
        }
    }

    /// Of several heads for the same question, the one with its id is taken, or else the first.
    fn head_for(&self, question: &Question) -> Option<&Arc<Head>> {
        let candidates = self.heads.iter().filter(|head| head.answers(question));
        candidates.min_by_key(|head| head.id != question.id)
    }

    /// A job without texts. [`check`](Self::check) the model first.
    pub fn job<M: Model + ?Sized>(&self, model: &M, tokenizer: &Tokenizer) -> HeadJob<M::State> {
        HeadJob {
            heads: self.clone(),
            max_image_tokens: tokenizer.image_token_limit(),
            extractor: FeatureExtractor::new(model, tokenizer, &self.frame),
            questions_by_text: Vec::new(),
        }
    }
}

/// The job of answering questions with their heads. [`Heads::job`] makes one.
pub struct HeadJob<S> {
    heads: Heads,
    max_image_tokens: Option<usize>,
    extractor: FeatureExtractor<S>,
    questions_by_text: Vec<Vec<QuestionWithHead>>,
}

struct QuestionWithHead {
    question: Question,
    head: Arc<Head>,
}

impl<S: State> HeadJob<S> {
    /// Adds a text with questions that the heads cover, and returns how many tokens that adds.
    pub fn push(&mut self, text: &str, questions: &[Question]) -> Result<usize> {
        if has_marks(text) {
            self.heads.check_image_limit(self.max_image_tokens)?;
        }
        let mut specs = Vec::new();
        let mut with_heads = Vec::new();
        for question in questions {
            let Some(head) = self.heads.head_for(question) else {
                let error = Error::input("no head was fitted on this question");
                return Err(error.within(&question.id));
            };
            specs.push(head.feature_spec());
            with_heads.push(QuestionWithHead {
                question: question.clone(),
                head: head.clone(),
            });
        }
        let token_count = self.extractor.push(text, &specs)?;
        self.questions_by_text.push(with_heads);
        Ok(token_count)
    }

    /// The answers about each text, once the job is done.
    pub fn answers(&self) -> Vec<Vec<Answer>> {
        let finished_texts = &self.extractor.texts[..self.extractor.planned_texts];
        let mut answers_by_text = Vec::new();
        for (text, questions) in finished_texts.iter().zip(&self.questions_by_text) {
            let mut answers = Vec::new();
            for QuestionWithHead { question, head } in questions {
                answers.push(head.answer(question, &text.pooled(head.feature_spec())));
            }
            answers_by_text.push(answers);
        }
        answers_by_text
    }
}

impl<S: State> Job<S> for HeadJob<S> {
    fn plan(&mut self, forest: &mut Forest<S>, token_budget: usize) {
        self.extractor.plan(forest, token_budget);
    }

    fn absorb(&mut self, output: &mut Output<S>) -> Result<()> {
        self.extractor.absorb(output);
        Ok(())
    }

    fn is_done(&self) -> bool {
        self.extractor.is_done()
    }

    fn demand(&self) -> usize {
        self.extractor.remaining_tokens()
    }

    fn peak_bytes(&self) -> usize {
        self.extractor.peak_bytes()
    }
}
