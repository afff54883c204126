#![doc = include_str!("../README.md")]

mod answerer;
mod conflict;
mod errors;
mod identity;
mod input;
mod labels;
mod observer;
mod output;
mod prompts;
mod records;
mod retrieving;
mod run;
mod summary;
mod table;
mod texts;

pub use furcate_engine;

pub use self::input::TableOptions;
pub use self::labels::{AnsweredText, Baseline, Contender, Evaluation, Finding, LabelledTable};
pub use self::observer::{Generated, Observer, Outcome, Silent};
pub use self::output::OutputOptions;
pub use self::prompts::{
    PromptSettings, Prompts, read_heads, read_heads_questions, read_questions,
};
pub use self::records::RecordRun;
pub use self::retrieving::Query;
pub use self::summary::{Accuracy, RunSummary};
pub use self::table::{AnswerOptions, EmbedRun, RerankRun, TableRun};

/// What only the `furcate` command and the Python package need. It promises no stability.
#[doc(hidden)]
pub mod internal {
    pub use crate::answerer::{
        Answerer, RowWork, TextAnswers, TextBatch, brief_answer, low_label_mass_warning,
    };
    pub use crate::conflict::Conflict;
    pub use crate::errors::at_record;
    pub use crate::input::{NumberedRequest, bare_request, open_source, read_requests};
    pub use crate::labels::{choose, coverage_by_percent, fit_json};
    pub use crate::retrieving::{RowEmbedder, RowReranker, brief_vector};
    pub use crate::summary::plural;
}
