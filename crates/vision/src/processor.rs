//! Turns images into tokens for the tokenizer, and those tokens into pixels for the vision tower.

use std::iter::repeat_n;
use std::sync::Arc;

use furcate_core::image::{ImageLayout, Tile};
use furcate_core::random::mix;
use furcate_core::{Error, Image, Prompt, Result, Token, Tokenizer};

use crate::bounded::BoundedCache;
use crate::decode::decode;
use crate::pixels::{Pixels, Size};
use crate::resize::Filter;
use crate::tiling::{Plan, Tiling};

/// The memory for tiles that wait for the tower. One that is evicted first is decoded again.
const PIXEL_CACHE_BYTES: usize = 128 << 20;
/// How many images need no decoding when they come again, as they do in each turn of a chat.
const REMEMBERED_IMAGES: usize = 4096;

/// An image's digest, and its salt.
type ImageKey = ([u8; 32], u128);

/// The tokens that surround a model's tiles.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Markup {
    /// `<|vision_start|>`, the tile, and `<|vision_end|>`.
    Qwen {
        /// The id of the first.
        start: Token,
        /// The id of the last.
        end: Token,
    },
    /// Each tile has its place in the grid before it.
    SmolVlm,
}

/// How a model's images are prepared.
#[derive(Clone, Debug)]
pub struct Settings {
    /// Their size.
    pub tiling: Tiling,
    /// How they are resized.
    pub filter: Filter,
    /// The side of the square of pixels that one token covers.
    pub token_side: usize,
    /// The most tokens that the tiles of one image have.
    pub max_tokens: usize,
    /// What surrounds them.
    pub markup: Markup,
    /// Identifies whatever else changes a tile's encoding, and is not among the model's own files.
    pub tower_id: u64,
}

/// Prepares the images of one model.
pub struct Processor {
    settings: Settings,
    /// Tells its tiles from those of other settings.
    variant: u64,
    /// The images that are known to decode.
    plans: BoundedCache<ImageKey, Plan>,
    tiles: BoundedCache<ImageKey, Vec<Arc<Pixels>>>,
}

impl Processor {
    /// It holds no memory until an image comes.
    pub fn new(settings: Settings) -> Self {
        let description = format!("{settings:?}");
        Self {
            variant: description.bytes().map(u64::from).fold(0, mix),
            settings,
            plans: BoundedCache::new(REMEMBERED_IMAGES * size_of::<Plan>()),
            tiles: BoundedCache::new(PIXEL_CACHE_BYTES),
        }
    }

    /// Identifies its settings.
    pub fn variant(&self) -> u64 {
        self.variant
    }

    /// The pixels of one of its tiles.
    pub fn pixels(&self, tile: &Tile) -> Result<Arc<Pixels>> {
        if tile.variant != self.variant {
            return Err(Error::input("an image was tokenized for another model"));
        }
        let tiles = match self.tiles.get(&(tile.image, tile.salt)) {
            Some(tiles) => tiles,
            None => {
                self.prepare(&Image::with_digest(&tile.image)?, tile.salt)?
                    .1
            }
        };
        Ok(tiles[tile.index].clone())
    }

    fn prepare(&self, image: &Image, salt: u128) -> Result<(Plan, Arc<Vec<Arc<Pixels>>>)> {
        let settings = &self.settings;
        let pixels = decode(&image.bytes()?)?;
        let tiling = settings.tiling;
        let plan = tiling.plan(pixels.size, settings.token_side, settings.max_tokens)?;
        let tiles = plan.cut(&pixels, settings.filter);

        let key = (image.digest(), salt);
        self.plans.insert(key, plan, size_of::<Plan>());
        let bytes = tiles.iter().map(|tile| tile.bytes.len()).sum();
        let tiles = tiles.into_iter().map(Arc::new).collect();
        Ok((plan, self.tiles.insert(key, tiles, bytes)))
    }
}

impl ImageLayout for Processor {
    fn max_tokens(&self) -> usize {
        self.settings.max_tokens
    }

    /// A new image is decoded here, on the caller's thread, so that a broken one fails at once.
    fn tokens(&self, image: &Image, salt: u128, tokenizer: &Tokenizer) -> Result<Vec<Token>> {
        let plan = match self.plans.get(&(image.digest(), salt)) {
            Some(plan) => *plan,
            None => self.prepare(image, salt)?.0,
        };
        let Size { width, height } = plan.tile;
        let tile_tokens = |index: usize| -> Result<_> {
            let tile = Tile {
                image: image.digest(),
                salt,
                variant: self.variant,
                index,
                rows: height / self.settings.token_side,
                columns: width / self.settings.token_side,
            };
            Ok(repeat_n(tile.token()?, tile.token_count()))
        };

        let mut tokens = Vec::new();
        match self.settings.markup {
            Markup::Qwen { start, end } => {
                tokens.push(start);
                tokens.extend(tile_tokens(0)?);
                tokens.push(end);
            }
            Markup::SmolVlm => {
                for (index, markup) in smolvlm_markup(&plan).iter().enumerate() {
                    tokens.extend(tokenizer.encode(&Prompt::markup(markup))?);
                    if index < plan.tile_count() {
                        tokens.extend(tile_tokens(index)?);
                    }
                }
            }
        }
        Ok(tokens)
    }

    fn placeholder(&self) -> &str {
        match self.settings.markup {
            Markup::Qwen { .. } => "<|vision_start|><|image_pad|><|vision_end|>",
            Markup::SmolVlm => "<image>",
        }
    }
}

/// What stands before each tile, and then what stands after the last.
fn smolvlm_markup(plan: &Plan) -> Vec<String> {
    const BORDER: &str = "<fake_token_around_image>";
    let (rows, columns) = plan.grid.unwrap_or_default();
    let mut markup = Vec::new();
    for row in 1..=rows {
        for column in 1..=columns {
            let line_end = if row > 1 && column == 1 { "\n" } else { "" };
            markup.push(format!("{line_end}{BORDER}<row_{row}_col_{column}>"));
        }
    }
    let gap = if rows > 0 { "\n\n" } else { "" };
    markup.push(format!("{gap}{BORDER}<global-img>"));
    markup.push(BORDER.to_owned());
    markup
}
