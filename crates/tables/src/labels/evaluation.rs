//! Measures how well readouts and answer heads answer a labelled table.

use std::sync::Arc;
use std::time::Instant;

use furcate_core::{Error, Image, Model, Result};
use furcate_engine::{Answer, Engine, Question, Readout, Strategy};
use futures_lite::future::block_on;

use super::finding::{Finding, HEAD, Label};
use super::table::LabelledTable;
use crate::internal::plural;
use crate::prompts::Prompts;
use crate::texts::{BATCH_TEXTS, decide_texts};

/// The readouts that work with any model and any template.
const PLAIN_READOUTS: [Readout; 3] = [Readout::Label, Readout::Likelihood, Readout::Verify];
/// A finding keeps this many characters of each text.
const EXCERPT_CHARACTERS: usize = 200;

/// Compares ways to answer on a labelled table.
pub struct Evaluation {
    table: LabelledTable,
    prompts: Prompts,
    /// The indices of the table's questions that have an answer head.
    questions_with_heads: Vec<usize>,
    /// The rows that repeated an earlier one's text and label.
    repeats: usize,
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

impl Evaluation {
    /// Refuses a table that has no right answer to one of its questions. A text that is repeated
    /// with the same label counts once.
    pub fn new(mut table: LabelledTable, prompts: Prompts) -> Result<Self> {
        prompts
            .options
            .min_probabilities()
            .check_ids(&table.asked)?;
        let questions_with_heads = prompts.parts_with_heads(&table.questions)?;
        for (index, part) in table.parts.iter().enumerate() {
            if !table.has_labels(index) {
                let id = &part.question.id;
                let message = format!("no row has both a text and a right answer to {id}");
                return Err(Error::input(message));
            }
        }
        let repeats = table.leave_out_repeats();
        Ok(Self {
            table,
            prompts,
            questions_with_heads,
            repeats,
        })
    }

    /// A sentence about the repeated texts that were left out, if there are any.
    #[doc(hidden)]
    pub fn remark_on_repeats(&self) -> Option<String> {
        (self.repeats > 0).then(|| {
            let repeats = plural(self.repeats, "repeat");
            format!("Left out {repeats} of an earlier text and label, as each counts once.")
        })
    }

    /// The table that is measured on.
    pub fn table(&self) -> &LabelledTable {
        &self.table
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
                name: HEAD.to_owned(),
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
        let table = &self.table;
        let min_probability = self.prompts.settings.min_probability.as_ref();
        let mut findings = Vec::new();
        for &part in &contender.questions {
            let mut finding = Finding::new(&table.parts[part], &contender.name, table.unit);
            finding.min_probability = min_probability.map(|values| values.of(&finding.asked_id));
            findings.push(finding);
        }
        let questions = Vec::from_iter(findings.iter().map(|finding| finding.question.clone()));
        let examples = Vec::from_iter(0..self.row_count());
        let mut prompts = self.prompts.clone();
        prompts.options.readout = contender.readout;
        let engine = &contender.engine;
        engine.clear_cache();

        let start = Instant::now();
        answer_examples(
            table,
            engine,
            &prompts,
            &questions,
            &examples,
            |example, answers| {
                self.count(contender, example, answers, &mut findings);
                progress(example + 1);
            },
        )?;
        let rows_per_second = self.row_count() as f64 / start.elapsed().as_secs_f64();
        for finding in &mut findings {
            finding.rows_per_second = rows_per_second;
        }
        Ok(findings)
    }

    /// Adds the answers about one example to the findings of their questions.
    fn count(
        &self,
        contender: &Contender,
        example: usize,
        answers: &[Answer],
        findings: &mut [Finding],
    ) {
        let details = &self.table.details[example];
        let example = &self.table.examples[example];
        let excerpt: Arc<str> = excerpt(&Image::named_in(&example.text)).into();
        let was_learned = contender.name == HEAD && self.prompts.heads_learned_from(&example.text);
        for ((finding, answer), &part) in findings.iter_mut().zip(answers).zip(&contender.questions)
        {
            if let Some(option) = example.labels[part] {
                let label = Label {
                    row_number: details.number,
                    excerpt: excerpt.clone(),
                    option,
                    value: details.values[part].as_deref(),
                    was_learned,
                };
                finding.add(answer, label);
            }
        }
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
}

/// Asks `questions` about the table's examples with these indices. `take` gets each index, with the
/// answers.
pub(super) fn answer_examples(
    table: &LabelledTable,
    engine: &Engine,
    prompts: &Prompts,
    questions: &[Question],
    examples: &[usize],
    mut take: impl FnMut(usize, &[Answer]),
) -> Result<()> {
    let decider = Arc::new(prompts.decider(engine)?);
    for batch in examples.chunks(BATCH_TEXTS) {
        let texts = Vec::from_iter(batch.iter().map(|&index| &table.examples[index].text[..]));
        let replies = decide_texts(
            engine.handle(),
            &decider,
            &texts,
            questions,
            Strategy::Shared,
        );
        for (&index, reply) in batch.iter().zip(block_on(replies)) {
            let number = table.details[index].number;
            let reply = reply.map_err(|error| error.at(format_args!("{} {number}", table.unit)))?;
            take(index, &reply.answers);
        }
    }
    Ok(())
}

fn excerpt(text: &str) -> String {
    match text.char_indices().nth(EXCERPT_CHARACTERS) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}
