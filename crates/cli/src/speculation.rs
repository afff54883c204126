//! The flags of speculation.

use std::path::PathBuf;

use furcate_engine::{DraftHead, LoadOptions, Speculate, SpeculateOptions};

use crate::model::{count, one_of};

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
    /// What guesses tokens [default: the checkpoint's own head, else lookup].
    #[arg(long, value_name = "mtp|lookup|FILE|ID")]
    drafter: Option<PathBuf>,
    /// The guesses of a round [default: 3 when forced, and at most 8 when adaptive].
    #[arg(long, value_name = "N", value_parser = clap::builder::RangedU64ValueParser::<usize>::new().range(0..=64))]
    pub draft_depth: Option<usize>,
    /// Let a head guess among only the N commonest tokens and its context's, which is cheaper.
    #[arg(long, value_name = "N", value_parser = count())]
    draft_vocabulary: Option<usize>,
}

impl SpeculationArgs {
    pub fn options(&self) -> SpeculateOptions {
        let mut options = SpeculateOptions::default();
        (options.policy, options.depth) = (self.speculate, self.drafter.draft_depth);
        options
    }

    pub fn load_head(&self, load: &mut LoadOptions) {
        if self.speculate != Speculate::Off {
            self.drafter.load_head(load);
        }
    }
}

impl DrafterArgs {
    pub fn load_head(&self, load: &mut LoadOptions) {
        load.draft_vocabulary = self.draft_vocabulary;
        load.draft_head = match &self.drafter {
            None => DraftHead::Auto,
            Some(name) if name.as_os_str() == "mtp" => DraftHead::Own,
            Some(name) if name.as_os_str() == "lookup" => DraftHead::Off,
            Some(path) => DraftHead::File(path.clone()),
        };
    }
}
