//! The flags that say how questions are put.

use std::path::PathBuf;

use furcate_engine::{Layout, Readout};
use furcate_tables::PromptSettings;

use super::parsers::{one_of, share, within};

#[derive(clap::Args)]
#[command(next_help_heading = "Prompts")]
pub struct PromptArgs {
    /// options-first computes a list of options once for all questions, and text-last a question
    /// once for all rows. Each is another prompt.
    #[arg(long, default_value_t, value_parser = one_of::<Layout>(Layout::NAMES))]
    layout: Layout,
    /// Average over N rotations of the options, to cancel the bias of position.
    #[arg(long, value_name = "N", default_value_t = PromptSettings::default().rotations, value_parser = within(PromptSettings::ROTATIONS))]
    rotations: usize,
    /// Replace the prompts' wording.
    #[arg(long, value_name = "FILE")]
    template: Option<PathBuf>,
    /// Answer with these fitted heads the questions that they were fitted on.
    #[arg(long, value_name = "FILE")]
    heads: Option<PathBuf>,
    /// Mark the answers whose probability is below P as unsure.
    #[arg(long, value_name = "P", value_parser = share)]
    pub min_probability: Option<f64>,
}

impl PromptArgs {
    /// Each command has its own --readout.
    pub fn settings(&self, readout: Option<Readout>) -> PromptSettings {
        PromptSettings {
            readout,
            layout: self.layout,
            rotations: self.rotations,
            template: self.template.clone(),
            heads: self.heads.clone(),
            min_probability: self.min_probability,
        }
    }
}
