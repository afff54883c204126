//! The flags that say how questions are put.

use std::path::PathBuf;

use furcate_engine::{Layout, MinProbability, Question, Readout};
use furcate_tables::PromptSettings;

use super::parsers::{one_of, share, within};
use crate::failure::BadUsage;
use crate::next_command::NextCommand;

#[derive(clap::Args)]
#[command(next_help_heading = "Prompts")]
pub struct PromptArgs {
    #[command(flatten)]
    pub wording: WordingArgs,
    /// Answer with these fitted heads the questions that they were fitted on. A table or a text
    /// needs no other questions.
    #[arg(long, value_name = "FILE")]
    pub heads: Option<PathBuf>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Prompts")]
pub struct WordingArgs {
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
    /// Mark the answers whose probability is below P as unsure. QUESTION=P is for one question, and
    /// it can be given several times.
    #[arg(long, value_name = "[QUESTION=]P", value_parser = threshold)]
    min_probability: Vec<Threshold>,
}

/// One --min-probability.
#[derive(Clone)]
struct Threshold {
    question: Option<String>,
    probability: f64,
}

fn threshold(text: &str) -> Result<Threshold, &'static str> {
    // A question's id may itself have the sign.
    let (question, probability) = match text.rsplit_once('=') {
        Some((question, probability)) => (Some(question.to_owned()), probability),
        None => (None, text),
    };
    Ok(Threshold {
        question,
        probability: share(probability)?,
    })
}

impl PromptArgs {
    pub fn settings(&self, readout: Option<Readout>) -> PromptSettings {
        let mut settings = self.wording.settings(readout);
        settings.heads = self.heads.clone();
        settings
    }

    /// Repeats the flags that change answers.
    pub fn repeat(&self, command: &mut NextCommand) {
        self.wording.repeat(command);
        command.optional_path("heads", self.heads.as_deref());
    }
}

impl WordingArgs {
    /// Each command has its own --readout.
    pub fn settings(&self, readout: Option<Readout>) -> PromptSettings {
        let mut settings = PromptSettings::default();
        settings.readout = readout;
        settings.layout = self.layout;
        settings.rotations = self.rotations;
        settings.template = self.template.clone();
        if !self.min_probability.is_empty() {
            settings.min_probability = Some(self.min_probability());
        }
        settings
    }

    /// Refuses a --min-probability for a question that is not asked.
    pub fn check_ids(&self, questions: &[Question]) -> Result<(), BadUsage> {
        let checked = self.min_probability().check_ids(questions);
        checked.map_err(|error| BadUsage::of_setting(&error))
    }

    fn repeat(&self, command: &mut NextCommand) {
        let defaults = PromptSettings::default();
        if self.layout != defaults.layout {
            command.flag("layout", self.layout);
        }
        if self.rotations != defaults.rotations {
            command.flag("rotations", self.rotations);
        }
        command.optional_path("template", self.template.as_deref());
    }

    fn min_probability(&self) -> MinProbability {
        let mut values = MinProbability::default();
        for given in &self.min_probability {
            values = match &given.question {
                Some(id) => values.with_question(id, given.probability),
                None => values.with_others(given.probability),
            };
        }
        values
    }
}
