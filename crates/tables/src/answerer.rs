//! Turns batches of texts into the cells that a table gains, and answers equal texts once.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use furcate_core::Result;
use furcate_core::image::has_marks;
use furcate_core::json::Json;
use furcate_engine::{Answer, Decider, Engine, Question, QuestionKind, Strategy};
use furcate_records::{AnswerColumns, Row};
use lru::LruCache;
use sha2::{Digest, Sha256};

use crate::texts::{BATCH_TEXTS, decide_texts};

/// The answers to the latest texts are remembered, up to this many cells.
const MAX_REMEMBERED_CELLS: usize = 1 << 18;
/// A batch also ends at this many bytes of text, which keeps memory bounded.
const BATCH_BYTES: usize = 16 << 10;
/// An image counts as this much text. It takes seconds, and its row should not wait for many others.
const IMAGE_BYTES: usize = BATCH_BYTES / 4;
/// Below this, the model would rather have said something that is not a label.
const MIN_LABEL_MASS: f64 = 0.5;

/// The texts of some rows. A row that cannot be read has an error instead.
#[derive(Default)]
pub struct TextBatch {
    texts: Vec<Result<String>>,
    bytes: usize,
}

/// The answers to one text.
pub struct TextAnswers {
    /// The cells that its row gains.
    pub cells: Vec<Json>,
    /// Each answer with its probability, for a person to read.
    pub brief: Vec<String>,
}

/// What [`RowWork::answer_rows`] gives.
pub struct BatchAnswers {
    /// One for each text.
    pub results: Vec<Result<Arc<TextAnswers>>>,
    /// An answer that deserves [`low_label_mass_warning`]. An answerer gives at most one.
    pub doubtful: Option<Answer>,
}

/// What turns batches of rows into the cells that they gain.
pub trait RowWork: Send + Sync {
    /// `texts` has the text of each row.
    fn answer_rows(
        &self,
        rows: &[Row],
        texts: &TextBatch,
    ) -> impl Future<Output = BatchAnswers> + Send;

    /// The tokens of all batches so far.
    fn computed_tokens(&self) -> usize;
}

/// Answers the same questions about any number of batches.
pub struct Answerer {
    engine: Engine,
    decider: Arc<Decider>,
    questions: Vec<Question>,
    strategy: Strategy,
    columns: AnswerColumns,
    history: Mutex<History>,
}

/// What earlier batches left behind.
struct History {
    by_text_digest: LruCache<[u8; 32], Arc<TextAnswers>>,
    computed_tokens: usize,
    has_warned: bool,
}

impl TextBatch {
    /// Adds a row's text.
    pub fn push(&mut self, text: Result<String>) {
        let words = text.as_deref().unwrap_or_default();
        self.bytes += words.len() + if has_marks(words) { IMAGE_BYTES } else { 0 };
        self.texts.push(text);
    }

    /// Whether it should be answered now.
    pub fn is_full(&self) -> bool {
        self.texts.len() >= BATCH_TEXTS || self.bytes >= BATCH_BYTES
    }

    /// The texts, in order.
    pub fn texts(&self) -> &[Result<String>] {
        &self.texts
    }
}

impl TextAnswers {
    /// What a row gains that has an error instead of answers.
    pub fn failed(columns: &AnswerColumns, message: String) -> Self {
        Self {
            cells: columns.cells(&[], Some(message)),
            brief: Vec::new(),
        }
    }
}

impl RowWork for Answerer {
    async fn answer_rows(&self, _rows: &[Row], texts: &TextBatch) -> BatchAnswers {
        self.answer(texts).await
    }

    fn computed_tokens(&self) -> usize {
        self.history().computed_tokens
    }
}

impl Answerer {
    /// `columns` must be those of `questions`.
    pub fn new(
        engine: Engine,
        decider: Arc<Decider>,
        questions: Vec<Question>,
        strategy: Strategy,
        columns: AnswerColumns,
    ) -> Self {
        let capacity = NonZeroUsize::MIN.saturating_add(MAX_REMEMBERED_CELLS / columns.names.len());
        let history = Mutex::new(History {
            by_text_digest: LruCache::new(capacity),
            computed_tokens: 0,
            has_warned: false,
        });
        Self {
            engine,
            decider,
            questions,
            strategy,
            columns,
            history,
        }
    }

    /// Answers a batch. An empty text gets empty cells.
    async fn answer(&self, batch: &TextBatch) -> BatchAnswers {
        let mut by_text = HashMap::from([("", Ok(self.text_answers(&[])))]);
        let mut new_texts = Vec::new();
        for text in batch.texts.iter().flatten().map(String::as_str) {
            if let Some(known) = self.history().by_text_digest.get(&digest(text)) {
                by_text.insert(text, Ok(known.clone()));
            } else if !text.is_empty() && !new_texts.contains(&text) {
                new_texts.push(text);
            }
        }

        let replies = decide_texts(
            self.engine.handle(),
            &self.decider,
            &new_texts,
            &self.questions,
            self.strategy,
        )
        .await;

        let mut history = self.history();
        let mut doubtful = None;
        for (text, reply) in new_texts.into_iter().zip(replies) {
            let result = reply.map(|reply| {
                history.computed_tokens += reply.computed_tokens;
                if !history.has_warned {
                    doubtful = reply
                        .answers
                        .iter()
                        .find(|answer| is_doubtful(answer))
                        .cloned();
                    history.has_warned = doubtful.is_some();
                }
                let answers = self.text_answers(&reply.answers);
                history.by_text_digest.put(digest(text), answers.clone());
                answers
            });
            by_text.insert(text, result);
        }

        let results = batch.texts.iter().map(|text| match text {
            Ok(text) => by_text[text.as_str()].clone(),
            Err(error) => Err(error.clone()),
        });
        BatchAnswers {
            results: results.collect(),
            doubtful,
        }
    }

    fn text_answers(&self, answers: &[Answer]) -> Arc<TextAnswers> {
        let with_probability = |answer: &Answer| {
            let percent = 100.0 * answer.probability();
            format!("{} {percent:.0}%", brief_answer(answer))
        };
        Arc::new(TextAnswers {
            cells: self.columns.cells(answers, None),
            brief: answers.iter().map(with_probability).collect(),
        })
    }

    fn history(&self) -> MutexGuard<'_, History> {
        self.history.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn digest(text: &str) -> [u8; 32] {
    Sha256::digest(text).into()
}

fn is_doubtful(answer: &Answer) -> bool {
    answer.label_mass.is_some_and(|mass| mass < MIN_LABEL_MASS)
}

/// A warning about the first answer for which the model did not want to give a label at all.
/// `readout_option` is how the user names the readout.
pub fn low_label_mass_warning(answers: &[Answer], readout_option: &str) -> Option<String> {
    let answer = answers.iter().find(|answer| is_doubtful(answer))?;
    Some(format!(
        "for {:?} the model put only {:.0}% of its probability on any label, \
         so such answers mean little; try {readout_option} likelihood, or a larger model",
        answer.question.id,
        100.0 * answer.label_mass?
    ))
}

/// An answer in a few words, for a person to read.
pub fn brief_answer(answer: &Answer) -> String {
    let mut text = match answer.question.kind {
        QuestionKind::Tags => answer.tags().join("; "),
        _ => answer.best().to_owned(),
    };
    if text.is_empty() {
        text.push_str("(nothing)");
    }
    if answer.unsure {
        text.push_str(" (unsure)");
    }
    text
}
