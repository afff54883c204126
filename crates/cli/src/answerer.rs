//! The same questions about many texts, as the cells that a table gains.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use furcate_core::json::Json;
use furcate_engine::{Answer, Decider, Engine, Question, QuestionKind, Strategy};
use furcate_records::AnswerColumns;
use lru::LruCache;
use sha2::{Digest, Sha256};

/// The cells that are remembered, of the texts that came last.
const REMEMBERED_CELLS: usize = 1 << 18;
/// Below this, the model would rather have said something that is not a label.
const LOW_LABEL_MASS: f64 = 0.5;

pub type Text = furcate_core::Result<String>;

/// A text's answers, as added cells and for a terminal.
pub struct Answered {
    pub cells: Vec<Json>,
    pub readable: Vec<String>,
}

/// Answers texts, and equal ones once.
pub struct Answerer {
    engine: Engine,
    decider: Decider,
    questions: Vec<Question>,
    strategy: Strategy,
    added: AnswerColumns,
    past: Mutex<Past>,
}

struct Past {
    /// By a hash of the text.
    known: LruCache<[u8; 32], Arc<Answered>>,
    computed: usize,
    has_warned: bool,
}

/// A batch ends at so many rows or bytes, which keeps memory bounded and progress steady.
pub fn is_full_batch(rows: usize, bytes: usize) -> bool {
    rows >= 32 || bytes >= 16 << 10
}

impl Answerer {
    pub fn new(
        engine: Engine,
        decider: Decider,
        questions: Vec<Question>,
        strategy: Strategy,
        added: AnswerColumns,
    ) -> Self {
        let texts = NonZeroUsize::MIN.saturating_add(REMEMBERED_CELLS / added.names.len());
        let past = Mutex::new(Past {
            known: LruCache::new(texts),
            computed: 0,
            has_warned: false,
        });
        Self {
            engine,
            decider,
            questions,
            strategy,
            added,
            past,
        }
    }

    /// A result for each text, and the run's one warning when that is due.
    pub async fn answer(
        &self,
        texts: &[Text],
    ) -> (Vec<furcate_core::Result<Arc<Answered>>>, Option<String>) {
        let (mut results, mut new) = (HashMap::from([("", Ok(self.shown(&[], None)))]), Vec::new());
        for text in texts.iter().flatten() {
            if let Some(known) = self.past().known.get(&hash(text)) {
                results.insert(text, Ok(known.clone()));
            } else if !text.is_empty() && !new.contains(&&text[..]) {
                new.push(&text[..]);
            }
        }
        let Self {
            engine,
            decider,
            questions,
            strategy,
            ..
        } = self;
        let replies = engine
            .decide_texts_async(decider, &new, questions, *strategy)
            .await;
        let (mut past, mut warning) = (self.past(), None);
        for (text, reply) in new.into_iter().zip(replies) {
            let result = reply.map(|reply| {
                past.computed += reply.computed_tokens;
                warning = warning.take().or_else(|| label_warning(&reply.answers));
                let answered = self.shown(&reply.answers, None);
                past.known.put(hash(text), answered.clone());
                answered
            });
            results.insert(text, result);
        }
        let each = texts
            .iter()
            .map(|text| results[text.as_deref().map_err(Clone::clone)?].clone());
        (
            each.collect(),
            warning.filter(|_| !std::mem::replace(&mut past.has_warned, true)),
        )
    }

    pub fn shown(&self, answers: &[Answer], error: Option<String>) -> Arc<Answered> {
        let cell =
            |answer: &Answer| format!("{} {:.0}%", shown(answer), 100.0 * answer.probability());
        let readable = answers.iter().map(cell).collect();
        Arc::new(Answered {
            cells: self.added.cells(answers, error),
            readable,
        })
    }

    pub fn computed_tokens(&self) -> usize {
        self.past().computed
    }

    fn past(&self) -> MutexGuard<'_, Past> {
        self.past.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn hash(text: &str) -> [u8; 32] {
    Sha256::digest(text).into()
}

pub fn label_warning(answers: &[Answer]) -> Option<String> {
    let mut masses = answers
        .iter()
        .filter_map(|answer| Some((answer, answer.label_mass?)));
    let (answer, mass) = masses.find(|&(_, mass)| mass < LOW_LABEL_MASS)?;
    Some(format!(
        "warning: for {:?} the model put only {:.0}% of its probability on any label, \
         so such answers mean little; try --readout likelihood, or a larger model",
        answer.question.id,
        100.0 * mass
    ))
}

pub fn shown(answer: &Answer) -> String {
    let is_tags = answer.question.kind == QuestionKind::Tags;
    let text = if is_tags {
        answer.tags().join("; ")
    } else {
        answer.best().to_owned()
    };
    let text = if text.is_empty() {
        "(nothing)".to_owned()
    } else {
        text
    };
    if answer.unsure {
        text + " (unsure)"
    } else {
        text
    }
}
