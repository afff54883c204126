//! Tables that hold the right answers: measuring readouts on them, and fitting answer heads.

mod evaluation;
mod finding;
mod fitting;
mod json;
mod table;

pub use self::evaluation::{Contender, Evaluation};
pub use self::finding::{AnsweredText, Baseline, Finding, choose};
pub use self::json::{coverage_by_percent, fit_json};
pub use self::table::LabelledTable;
