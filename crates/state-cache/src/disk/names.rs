//! Names the files of a state by what they depend on, so that the folder needs no index.
//!
//! The names form a chain of SHA-256 hashes, from the model's key and the salt through each run's
//! tokens. So texts that start alike share files, and a name reveals nothing to one who lacks the text.

use std::path::{Path, PathBuf};

use furcate_core::image::Tile;
use furcate_core::random::fresh_seed;
use furcate_core::{FIRST_IMAGE_TOKEN, Token};
use sha2::{Digest, Sha256};

use crate::parts::RUN_TOKENS;

pub(super) const RUN_EXTENSION: &str = "run";
pub(super) const END_EXTENSION: &str = "end";

#[derive(Clone, Copy)]
pub(super) struct Name {
    pub hash: [u8; 32],
    extension: &'static str,
}

impl Name {
    /// What comes before the first run. No file has this name.
    pub fn root(key: &str, salt: &str) -> Self {
        let hasher = Sha256::new().chain_update(Sha256::digest(key));
        Self {
            hash: hasher.chain_update(salt).finalize().into(),
            extension: RUN_EXTENSION,
        }
    }

    /// The names of the whole runs in `tokens`, which follow this one.
    pub fn runs(self, tokens: &[Token]) -> impl Iterator<Item = Self> {
        tokens.chunks_exact(RUN_TOKENS).scan(self, |last, run| {
            *last = last.followed_by(run, RUN_EXTENSION);
            Some(*last)
        })
    }

    /// The end of the state that has read `tokens`, whose last whole run this is.
    pub fn end(self, tokens: &[Token]) -> Self {
        let tail = tokens.chunks_exact(RUN_TOKENS).remainder();
        self.followed_by(tail, END_EXTENSION)
    }

    fn followed_by(self, tokens: &[Token], extension: &'static str) -> Self {
        let mut hasher = Sha256::new().chain_update(self.hash);
        for &token in tokens {
            hasher.update(token.min(FIRST_IMAGE_TOKEN).to_le_bytes());
            if token >= FIRST_IMAGE_TOKEN {
                // An image's id means something else in another process. If it is forgotten by now,
                // the state gets a name that nobody will look for.
                match Tile::of(token) {
                    Ok(tile) => hasher.update(tile.digest()),
                    Err(_) => hasher.update(fresh_seed().to_le_bytes()),
                }
            }
        }
        Self {
            hash: hasher.finalize().into(),
            extension,
        }
    }

    /// The first byte picks one of 256 subfolders, which keeps each one small.
    pub fn path(self, folder: &Path) -> PathBuf {
        let hex = String::from_iter(self.hash.iter().map(|byte| format!("{byte:02x}")));
        folder
            .join(&hex[..2])
            .join(format!("{hex}.{}", self.extension))
    }
}
