//! What a run tells its caller while it works.

use furcate_core::Result;
use furcate_core::json::Json;
use furcate_engine::{Completion, Embedding, Reply, Reranking, Scores};
use serde::Serialize;

/// Gets a run's progress, results and messages. An error that it returns stops the run.
#[allow(unused_variables)]
pub trait Observer {
    /// The run starts, after the `done` records of the run that it resumes. A pipe has no `total`.
    fn started(&mut self, done: usize, total: Option<usize>) {}

    /// The header of a delimited table, which comes before its rows.
    fn header(&mut self, line: &str) -> Result<()> {
        Ok(())
    }

    /// Text that was just generated for the record whose result is due next.
    fn piece(&mut self, text: &str) -> Result<()> {
        Ok(())
    }

    /// A record or a row is done. They come in input order. `line` is the result as it is stored,
    /// with its line break. Where a run has no output file, this is the only way to get it.
    fn finished(&mut self, line: &str, outcome: Outcome<'_>) -> Result<()> {
        Ok(())
    }

    /// Why the record that is due next has failed.
    fn failure(&mut self, message: &str) {}

    /// Something that makes the results doubtful, or the run slow.
    fn warning(&mut self, message: &str) {}

    /// A sentence about what happened to a file, or to a question.
    fn remark(&mut self, message: &str) {}

    /// Writes an option's name, where a message suggests one, as the program's users give it.
    fn spell(&self, option: &str) -> String {
        option.to_owned()
    }
}

/// An [`Observer`] that ignores everything.
#[derive(Clone, Copy, Debug)]
pub struct Silent;

impl Observer for Silent {}

/// What came of one record or row.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Outcome<'a> {
    /// A row of a table.
    Row {
        /// Its text.
        text: &'a str,
        /// Each answer with its probability, as `billing 93%`. A row that failed has none.
        answers: &'a [String],
    },
    /// The answers to a request.
    Reply(&'a Reply),
    /// The scores of a record's choices.
    Scores(&'a Scores),
    /// A generated text.
    Generated(&'a Generated),
    /// A text's vector.
    Embedding(&'a Embedding),
    /// The scores of a query's documents.
    Reranking(&'a Reranking),
    /// A record that failed.
    Failed,
}

/// The result of a record to generate for.
#[derive(Clone, Debug, Serialize)]
pub struct Generated {
    /// The record's `id`.
    pub id: Option<Json>,
    /// What was generated.
    #[serde(flatten)]
    pub completion: Completion,
}
