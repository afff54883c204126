//! The options of a run on a table.

use std::path::PathBuf;

use furcate_engine::Strategy;
use serde::Deserialize;

use crate::input::TableOptions;
use crate::output::OutputOptions;
use crate::prompts::PromptSettings;

/// How a table is read, answered and written.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct AnswerOptions {
    /// Where the texts are.
    pub table: TableOptions,
    /// How the questions are put.
    pub prompts: PromptSettings,
    /// Where the table with its answers goes.
    pub output: OutputOptions,
    /// A file that also gets the rows with an unsure answer, for a person to correct. An answer is
    /// unsure below the prompts' `min_probability`.
    pub unsure: Option<PathBuf>,
    /// Writes probabilities as `0,9`, for a spreadsheet that expects it.
    pub decimal_comma: bool,
    /// Recomputes every prompt alone. It gives the same bits, slowly.
    pub no_reuse: bool,
}

impl AnswerOptions {
    /// The strategy that `no_reuse` stands for.
    #[doc(hidden)]
    pub fn strategy(&self) -> Strategy {
        if self.no_reuse {
            Strategy::Serial
        } else {
            Strategy::Shared
        }
    }
}
