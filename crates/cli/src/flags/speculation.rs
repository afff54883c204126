//! The flags of speculative decoding.

use std::path::PathBuf;

use furcate_engine::Speculate;
use furcate_engine::settings::SpeculationSettings;

use super::parsers::{count, one_of, within};

#[derive(clap::Args)]
#[command(next_help_heading = "Speculation")]
pub struct SpeculationArgs {
    /// adaptive drafts as many tokens as pay. All three give the same bits.
    #[arg(long, default_value_t, value_parser = one_of::<Speculate>(Speculate::NAMES))]
    speculate: Speculate,
    #[command(flatten)]
    drafter: DrafterArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Speculation")]
pub struct DrafterArgs {
    /// What guesses tokens: a smaller model, a 4-bit copy of this one, or a head [default: the checkpoint's own head, else lookup].
    #[arg(long, value_name = "MODEL|self|mtp|lookup|FILE.safetensors")]
    drafter: Option<PathBuf>,
    /// The guesses in a row [default: 3 when forced, and at most 8 when adaptive].
    #[arg(long, value_name = "N", value_parser = within(SpeculationSettings::DEPTHS))]
    draft_depth: Option<usize>,
    /// The guesses at one place [default: 1 when forced, and at most 3 when adaptive].
    #[arg(long, value_name = "N", value_parser = within(SpeculationSettings::BRANCHES))]
    draft_branches: Option<usize>,
    /// Let a head guess among only the N lowest ids and its context's [default: the commonest of each script].
    #[arg(long, value_name = "N", value_parser = count())]
    draft_vocabulary: Option<usize>,
}

impl SpeculationArgs {
    pub fn settings(&self) -> SpeculationSettings {
        SpeculationSettings {
            speculate: self.speculate,
            ..self.drafter.settings()
        }
    }
}

impl DrafterArgs {
    pub fn settings(&self) -> SpeculationSettings {
        SpeculationSettings {
            speculate: Speculate::default(),
            drafter: self.drafter.clone(),
            draft_depth: self.draft_depth,
            draft_branches: self.draft_branches,
            draft_vocabulary: self.draft_vocabulary,
        }
    }
}
