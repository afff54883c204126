//! The same questions about each row of a table.

mod answer;
mod earlier_rows;
mod files;
mod journal;
mod options;
mod plan;
mod retrieval;

pub use self::answer::TableRun;
pub use self::options::AnswerOptions;
pub use self::retrieval::{EmbedRun, RerankRun};
