//! `furcate fit`: fits a small head on the frozen model.

mod answers;
mod mtp;

pub use self::answers::EXAMPLE;

#[derive(clap::Subcommand)]
pub enum Target {
    /// Fit a linear head for each question on a labelled table, for `decide --heads`.
    Answers(answers::Args),
    /// Fit a head that drafts tokens, for `generate --drafter`.
    Mtp(mtp::Args),
}

pub fn run(target: &Target) -> anyhow::Result<()> {
    match target {
        Target::Answers(args) => answers::run(args),
        Target::Mtp(args) => mtp::run(args),
    }
}
