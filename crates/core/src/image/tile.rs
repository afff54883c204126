//! The token ids of images.

use std::collections::HashMap;
use std::sync::{LazyLock, Mutex};

use furcate_forest::{Error, FIRST_IMAGE_TOKEN, Result, Token};
use lru::LruCache;
use sha2::{Digest, Sha256};

use super::lock;

/// How many tiles keep their ids. One that is forgotten gets a new id, and so misses the cache.
const REMEMBERED_TILES: usize = 1 << 16;

static IDS: LazyLock<Mutex<Ids>> = LazyLock::new(|| {
    Mutex::new(Ids {
        by_tile: LruCache::unbounded(),
        by_token: HashMap::new(),
        next: FIRST_IMAGE_TOKEN,
    })
});

struct Ids {
    by_tile: LruCache<Tile, Token>,
    by_token: HashMap<Token, Tile>,
    /// No id is ever given twice, since a cached state may still have it.
    next: Token,
}

/// What a vision tower encodes in one piece: a whole image for Qwen, and a square of one for SmolVLM.
///
/// In a prompt it is a run of `rows * columns` tokens, which all have its id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tile {
    /// The image's digest.
    pub image: [u8; 32],
    /// The salt of the image's mark.
    pub salt: u128,
    /// Identifies how the image was resized, and anything else that changes the tile's encoding.
    pub variant: u64,
    /// Which of the image's tiles it is.
    pub index: usize,
    /// Its height in tokens.
    pub rows: usize,
    /// Its width in tokens.
    pub columns: usize,
}

impl Tile {
    /// Its id in this process.
    pub fn token(&self) -> Result<Token> {
        let mut ids = lock(&IDS);
        if let Some(&token) = ids.by_tile.get(self) {
            return Ok(token);
        }
        let token = ids.next;
        let exhausted = || Error::limit("this process has read two billion images; restart it");
        ids.next = token.checked_add(1).ok_or_else(exhausted)?;
        ids.by_tile.put(*self, token);
        ids.by_token.insert(token, *self);
        if ids.by_tile.len() > REMEMBERED_TILES
            && let Some((_, forgotten)) = ids.by_tile.pop_lru()
        {
            ids.by_token.remove(&forgotten);
        }
        Ok(token)
    }

    /// The tile with this id.
    pub fn of(token: Token) -> Result<Self> {
        let tile = lock(&IDS).by_token.get(&token).copied();
        tile.ok_or_else(|| Error::input(format!("token id {token} stands for no image")))
    }

    /// How many tokens it takes.
    pub fn token_count(&self) -> usize {
        self.rows * self.columns
    }

    /// Identifies it in every process, as its id does in this one.
    pub fn digest(&self) -> [u8; 32] {
        let mut hasher = Sha256::new().chain_update(self.image);
        hasher.update(self.salt.to_le_bytes());
        hasher.update(self.variant.to_le_bytes());
        for number in [self.index, self.rows, self.columns] {
            hasher.update((number as u64).to_le_bytes());
        }
        hasher.finalize().into()
    }
}
