//! The flags of speculation.

use std::path::PathBuf;

use furcate_engine::{DraftHead, LoadOptions, Speculate, SpeculateOptions};

use crate::model::{count, count_up_to, one_of};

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
    #[arg(long, value_name = "N", value_parser = clap::builder::RangedU64ValueParser::<usize>::new().range(0..=64))]
    pub draft_depth: Option<usize>,
    /// The guesses at one place [default: 1 when forced, and at most 3 when adaptive].
    #[arg(long, value_name = "N", value_parser = count_up_to(8))]
    pub draft_branches: Option<usize>,
    /// Let a head guess among only the N lowest ids and its context's [default: the commonest of each script].
    #[arg(long, value_name = "N", value_parser = count())]
    draft_vocabulary: Option<usize>,
}

impl SpeculationArgs {
    pub fn options(&self) -> SpeculateOptions {
        let mut options = self.drafter.options();
        options.policy = self.speculate;
        options
    }

    pub fn load_drafters(&self, load: &mut LoadOptions) {
        if self.speculate != Speculate::Off {
            self.drafter.load_drafters(load);
        }
    }
}

impl DrafterArgs {
    pub fn options(&self) -> SpeculateOptions {
        let mut options = SpeculateOptions::default();
        (options.depth, options.branches) = (self.draft_depth, self.draft_branches);
        options
    }

    pub fn load_drafters(&self, load: &mut LoadOptions) {
        (load.draft_vocabulary, load.draft_head) = (self.draft_vocabulary, DraftHead::Auto);
        self.drafter.iter().for_each(|name| load.set_drafter(name));
    }
}
