//! Tables that hold the right answers: measuring readouts on them, and fitting answer heads.

mod evaluation;
mod json;
mod table;

pub use self::evaluation::{Contender, Evaluation, Finding};
pub use self::json::{coverage_by_percent, fit_json};
pub use self::table::{LabelledTable, leave_out_extractions};
