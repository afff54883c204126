//! Measures how well readouts and answer heads answer a labelled table.

use std::sync::Arc;
use std::time::Instant;

use furcate_core::{Error, Model, Result};
use furcate_engine::{Engine, Quality, Question, Readout, Strategy};
use futures_lite::future::block_on;

use super::table::LabelledTable;
use crate::prompts::Prompts;
use crate::texts::{BATCH_TEXTS, decide_texts};

/// The readouts that work with any model and any template.
const PLAIN_READOUTS: [Readout; 3] = [Readout::Label, Readout::Likelihood, Readout::Verify];

/// Compares ways to answer on a labelled table.
pub struct Evaluation {
    table: LabelledTable,
    prompts: Prompts,
    /// The indices of the table's questions that have an answer head.
    questions_with_heads: Vec<usize>,
}

/// One way to answer: a readout, or the answer heads.
pub struct Contender {
    /// The readout's name, or `head`.
    pub name: String,
    engine: Engine,
    readout: Readout,
    /// The indices of the table's questions that it answers.
    questions: Vec<usize>,
}

/// How well one contender answers one question.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Finding {
    /// The question.
    pub question: Question,
    /// The contender's name.
    pub readout: String,
    /// The accuracy, the calibration and the confusions.
    pub quality: Quality,
    /// The speed, with all the questions that the contender answers.
    pub rows_per_second: f64,
}

impl Evaluation {
    /// Refuses a table that has no right answer to one of its questions.
    pub fn new(table: LabelledTable, prompts: Prompts) -> Result<Self> {
        let questions_with_heads = prompts.parts_with_heads(&table.asked)?;
        for (index, question) in table.questions.iter().enumerate() {
            let mut labels = table.examples.iter().map(|example| example.labels[index]);
            if labels.all(|label| label.is_none()) {
                let id = &question.id;
                let message = format!("no row has both a text and a right answer to {id}");
                return Err(Error::input(message));
            }
        }
        Ok(Self {
            table,
            prompts,
            questions_with_heads,
        })
    }

    /// The rows that each contender answers.
    pub fn row_count(&self) -> usize {
        self.table.examples.len()
    }

    /// The prompts' heads, if there are any, and `readouts`. With none, all that suit the model.
    pub fn contenders(&self, engine: &Engine, readouts: &[Readout]) -> Result<Vec<Contender>> {
        let readouts = match readouts {
            [] => self.suitable_readouts(engine),
            given => given.to_vec(),
        };
        let mut contenders = Vec::new();
        if !self.questions_with_heads.is_empty() {
            contenders.push(Contender {
                name: "head".to_owned(),
                engine: self.prompts.attach_heads(engine)?,
                readout: readouts[0],
                questions: self.questions_with_heads.clone(),
            });
        }
        for readout in readouts {
            contenders.push(Contender {
                name: readout.to_string(),
                engine: engine.clone(),
                readout,
                questions: (0..self.table.questions.len()).collect(),
            });
        }
        Ok(contenders)
    }

    /// A finding for each question that `contender` answers. `progress` gets the rows that are
    /// done. It empties the prefix cache first, so that the speeds compare.
    pub fn measure(
        &self,
        contender: &Contender,
        progress: &mut dyn FnMut(usize),
    ) -> Result<Vec<Finding>> {
        let indices = contender.questions.iter();
        let questions = indices.map(|&index| self.table.questions[index].clone());
        let questions: Vec<Question> = questions.collect();
        contender.engine.clear_cache();

        let start = Instant::now();
        let qualities = self.qualities(contender, &questions, progress)?;
        let rows_per_second = self.row_count() as f64 / start.elapsed().as_secs_f64();

        let measured = questions.into_iter().zip(qualities);
        let findings = measured.map(|(question, quality)| Finding {
            question,
            readout: contender.name.clone(),
            quality,
            rows_per_second,
        });
        Ok(findings.collect())
    }

    fn suitable_readouts(&self, engine: &Engine) -> Vec<Readout> {
        if self.prompts.settings.template.is_some() {
            return PLAIN_READOUTS.to_vec();
        }
        // A decision model was trained on its own prompts, which `auto` uses.
        if engine.model().info().decision.is_some() {
            return vec![Readout::Auto];
        }
        [&PLAIN_READOUTS[..], &[Readout::Auto]].concat()
    }

    fn qualities(
        &self,
        contender: &Contender,
        questions: &[Question],
        progress: &mut dyn FnMut(usize),
    ) -> Result<Vec<Quality>> {
        let mut prompts = self.prompts.clone();
        prompts.options.readout = contender.readout;
        let decider = Arc::new(prompts.decider(&contender.engine)?);
        let handle = contender.engine.handle();

        let mut qualities = vec![Quality::default(); questions.len()];
        let mut done = 0;
        for batch in self.table.examples.chunks(BATCH_TEXTS) {
            let texts: Vec<&str> = batch.iter().map(|example| &example.text[..]).collect();
            let replies = decide_texts(handle, &decider, &texts, questions, Strategy::Shared);
            for (example, reply) in batch.iter().zip(block_on(replies)) {
                let reply = reply.map_err(|error| error.at(&self.table.places[done]))?;
                for (position, answer) in reply.answers.iter().enumerate() {
                    if let Some(label) = example.labels[contender.questions[position]] {
                        qualities[position].add(answer, label);
                    }
                }
                done += 1;
            }
            progress(done);
        }
        Ok(qualities)
    }
}
