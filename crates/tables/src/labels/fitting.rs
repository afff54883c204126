//! Fits answer heads on a labelled table, and measures what the model answers without them.

use std::collections::BTreeSet;

use furcate_core::Result;
use furcate_engine::{Engine, Example, FitProgress, FitReport, Fitted, Quality, check_examples};

use super::evaluation::answer_examples;
use super::finding::{NOTHING, VALUE};
use super::table::{LabelledTable, is_extraction};
use crate::prompts::PromptSettings;

impl LabelledTable {
    /// Drops the extractions whose labels are too few to learn from, so that the other questions
    /// still get their heads. `remark` gets a sentence about each.
    #[doc(hidden)]
    pub fn leave_out_unfittable_extractions(&mut self, remark: impl FnMut(String)) {
        let objection = |table: &Self, part: usize| {
            let with_own_label =
                |example: &Example| Example::new(&example.text, [example.labels[part]]);
            let examples = Vec::from_iter(table.examples.iter().map(with_own_label));
            check_examples(&table.questions[part..=part], &examples).err()?;
            Some(format!(
                "{} gets no head, as too few rows have a value or too few lack one.",
                table.parts[part].asked_id
            ))
        };
        self.leave_out_extractions(objection, remark);
    }

    /// The id of the asked question that the head with this index answers. An extraction's head
    /// only says whether there is a value, and has none.
    #[doc(hidden)]
    pub fn answered_by_head(&self, index: usize) -> Option<&str> {
        let part = &self.parts[index];
        (!is_extraction(&part.question)).then_some(&part.asked_id)
    }

    /// Refuses examples that are too few to fit heads on, before any model is loaded.
    #[doc(hidden)]
    pub fn check_for_fit(&self) -> Result<()> {
        check_examples(&self.questions, &self.examples)
    }

    /// Fits an answer head for each of its [`questions`](Self::questions). The heads remember the
    /// [`asked`](Self::asked) ones.
    pub fn fit_heads(
        &self,
        engine: &Engine,
        progress: &mut dyn FnMut(FitProgress),
    ) -> Result<Fitted> {
        let mut fitted = engine.fit_heads(&self.questions, &self.examples, progress)?;
        fitted.heads.set_questions(&self.asked);
        Ok(fitted)
    }

    /// For each of a fit's `reports`, how the default readout does on the rows that were held out.
    /// Of an extraction, only whether it gives a value counts. `progress` gets the rows that are
    /// done, and their total.
    #[doc(hidden)]
    pub fn quality_without_heads(
        &self,
        engine: &Engine,
        reports: &[FitReport],
        progress: &mut dyn FnMut(usize, usize),
    ) -> Result<Vec<Quality>> {
        let held_out = reports.iter().map(|report| &report.held_out_examples);
        let held_out: Vec<BTreeSet<usize>> = held_out
            .map(|examples| examples.iter().copied().collect())
            .collect();
        let examples = Vec::from_iter(BTreeSet::from_iter(held_out.iter().flatten().copied()));
        let questions = Vec::from_iter(self.parts.iter().map(|part| part.question.clone()));
        let prompts = PromptSettings::default().read()?;

        let mut qualities = vec![Quality::default(); reports.len()];
        let mut done = 0;
        answer_examples(
            self,
            engine,
            &prompts,
            &questions,
            &examples,
            |example, answers| {
                for (part, answer) in answers.iter().enumerate() {
                    let label = self.examples[example].labels[part];
                    let Some(label) = label.filter(|_| held_out[part].contains(&example)) else {
                        continue;
                    };
                    let given = match answer.value {
                        _ if !is_extraction(&answer.question) => answer.best_index(),
                        Some(_) => VALUE,
                        None => NOTHING,
                    };
                    qualities[part].add_outcome(label, given, answer.probability());
                }
                done += 1;
                progress(done, examples.len());
            },
        )?;
        Ok(qualities)
    }
}
