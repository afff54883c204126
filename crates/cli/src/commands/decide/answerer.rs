use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::rc::Rc;

use anyhow::Result;
use furcate_core::json::Json;
use furcate_engine::{Answer, Decider, Engine, Question, Strategy};
use furcate_records::AnswerColumns;
use lru::LruCache;
use sha2::{Digest, Sha256};

use super::{Args, label_warning, shown};
use crate::questions::Prompts;

/// The cells that are remembered, of the texts that came last.
const REMEMBERED_CELLS: usize = 1 << 18;

pub type Text = furcate_core::Result<String>;

/// A text's answers, as added cells and for a terminal.
pub struct Answered {
    pub cells: Vec<Json>,
    pub readable: Vec<String>,
}

/// Answers texts, and equal ones once.
pub struct Answerer<'a> {
    engine: &'a Engine,
    decider: Decider,
    questions: &'a [Question],
    strategy: Strategy,
    added: &'a AnswerColumns,
    /// By a hash of the text.
    known: LruCache<[u8; 32], Rc<Answered>>,
    pub computed: usize,
    has_warned: bool,
}

impl<'a> Answerer<'a> {
    pub fn new(
        args: &Args,
        engine: &'a Engine,
        prompts: &Prompts,
        questions: &'a [Question],
        added: &'a AnswerColumns,
    ) -> Result<Self> {
        let texts = NonZeroUsize::MIN.saturating_add(REMEMBERED_CELLS / added.names.len());
        let (decider, strategy, known) =
            (prompts.decider(engine)?, args.strategy(), LruCache::new(texts));
        Ok(Self {
            engine,
            decider,
            questions,
            strategy,
            added,
            known,
            computed: 0,
            has_warned: false,
        })
    }

    /// A result for each text, and the run's one warning when that is due.
    pub fn answer<'b>(
        &mut self,
        texts: impl Iterator<Item = &'b Text> + Clone,
    ) -> (Vec<furcate_core::Result<Rc<Answered>>>, Option<String>) {
        let (mut results, mut new) = (HashMap::from([("", Ok(self.shown(&[], None)))]), Vec::new());
        for text in texts.clone().flatten().map(String::as_str) {
            if let Some(known) = self.known.get(&hash(text)) {
                results.insert(text, Ok(known.clone()));
            } else if !text.is_empty() && !new.contains(&text) {
                new.push(text);
            }
        }
        let (replies, mut warning) =
            (self.engine.decide_texts(&self.decider, &new, self.questions, self.strategy), None);
        for (text, reply) in new.into_iter().zip(replies) {
            let result = reply.map(|reply| {
                self.computed += reply.computed_tokens;
                warning = warning.take().or_else(|| label_warning(&reply.answers));
                let answered = self.shown(&reply.answers, None);
                self.known.put(hash(text), answered.clone());
                answered
            });
            results.insert(text, result);
        }
        let each = texts.map(|text| results[text.as_deref().map_err(Clone::clone)?].clone());
        (each.collect(), warning.filter(|_| !std::mem::replace(&mut self.has_warned, true)))
    }

    pub fn shown(&self, answers: &[Answer], error: Option<String>) -> Rc<Answered> {
        let cell =
            |answer: &Answer| format!("{} {:.0}%", shown(answer), 100.0 * answer.probability());
        let readable = answers.iter().map(cell).collect();
        Rc::new(Answered { cells: self.added.cells(answers, error), readable })
    }
}

fn hash(text: &str) -> [u8; 32] {
    Sha256::digest(text).into()
}
