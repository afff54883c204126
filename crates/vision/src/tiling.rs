//! Picks the size at which a model sees an image, and cuts the image into its tiles.

use furcate_core::{Error, Result};

use crate::pixels::{Pixels, Size};
use crate::resize::Filter;

/// Qwen's processor refuses an image whose sides differ by more than this factor.
const MAX_ASPECT_RATIO: usize = 200;

/// How a family of models sizes an image.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tiling {
    /// Qwen: one tile, with about the image's own size and shape.
    Whole {
        /// A smaller image is enlarged.
        min_pixels: usize,
        /// A larger one is shrunk.
        max_pixels: usize,
    },
    /// SmolVLM: a grid of squares, and then the whole image in one more.
    Squares {
        /// The side of a square.
        side: usize,
        /// What the image's longer side is first scaled to.
        longest_side: usize,
        /// Without this, there is only the whole image.
        splits: bool,
    },
}

/// How one image is resized and cut.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Plan {
    /// The size of each tile.
    pub tile: Size,
    /// The rows and columns of the tiles that come before that of the whole image, if any do.
    pub grid: Option<(usize, usize)>,
    /// The size that the image is scaled to first.
    scaled: Size,
}

impl Tiling {
    /// A token covers a square of `token_side` pixels. The tiles have at most `max_tokens`
    /// together, unless the smallest plan has more.
    pub fn plan(self, image: Size, token_side: usize, max_tokens: usize) -> Result<Plan> {
        let allowed_pixels = max_tokens.saturating_mul(token_side * token_side);
        match self {
            Self::Whole {
                min_pixels,
                max_pixels,
            } => {
                let max_pixels = max_pixels.min(allowed_pixels);
                let tile = whole_size(image, token_side, min_pixels.min(max_pixels), max_pixels)?;
                Ok(Plan {
                    tile,
                    grid: None,
                    scaled: tile,
                })
            }
            Self::Squares {
                side,
                mut longest_side,
                splits,
            } => loop {
                let plan = squares(image, side, longest_side, splits);
                if plan.grid.is_none() || plan.tile_count() * side * side <= allowed_pixels {
                    return Ok(plan);
                }
                longest_side = (longest_side - side).max(side);
            },
        }
    }
}

/// The nearest size in whole tokens that keeps to the limits, as in Qwen's `smart_resize`.
fn whole_size(image: Size, unit: usize, min_pixels: usize, max_pixels: usize) -> Result<Size> {
    let Size { width, height } = image;
    if width.max(height) > MAX_ASPECT_RATIO * width.min(height) {
        return Err(Error::limit(format!(
            "the image has {width} by {height} pixels, and one side may be at most \
             {MAX_ASPECT_RATIO} times the other; crop it"
        )));
    }
    let sides = [width as f64, height as f64];
    let area = sides[0] * sides[1];
    let unit_length = unit as f64;
    let mut units = sides.map(|side| (side / unit_length).round_ties_even() as usize);
    let rounded_area = units[0] * units[1] * unit * unit;
    if rounded_area > max_pixels {
        let shrinking = (area / max_pixels as f64).sqrt();
        units = sides.map(|side| (side / shrinking / unit_length) as usize);
    } else if rounded_area < min_pixels {
        let growth = (min_pixels as f64 / area).sqrt();
        units = sides.map(|side| (side * growth / unit_length).ceil() as usize);
    }
    // Rounding up can pass the limit again, which the longer side then makes good.
    let max_units = (max_pixels / (unit * unit)).max(1);
    let shorter = units[0].min(units[1]).clamp(1, max_units.isqrt());
    let longer = units[0].max(units[1]).clamp(1, max_units / shorter);
    Ok(oriented(image, longer * unit, shorter * unit))
}

fn squares(image: Size, side: usize, longest_side: usize, splits: bool) -> Plan {
    let shorter = shorter_side(image, longest_side).next_multiple_of(2);
    let scaled = oriented(image, longest_side, shorter.max(1));
    let longer = longest_side.next_multiple_of(side);
    let shorter = shorter_side(scaled, longer).max(1).next_multiple_of(side);
    let stretched = oriented(scaled, longer, shorter);
    let grid = (stretched.height / side, stretched.width / side);
    Plan {
        tile: Size::square(side),
        grid: (splits && longer > side).then_some(grid),
        scaled,
    }
}

/// The shorter side of `image` when its longer one is `longer`, rounded as in transformers.
fn shorter_side(image: Size, longer: usize) -> usize {
    let aspect_ratio = image.width as f64 / image.height as f64;
    if image.width >= image.height {
        (longer as f64 / aspect_ratio) as usize
    } else {
        (longer as f64 * aspect_ratio) as usize
    }
}

/// A size that is wide if `image` is, and otherwise tall.
fn oriented(image: Size, longer: usize, shorter: usize) -> Size {
    let (width, height) = if image.width >= image.height {
        (longer, shorter)
    } else {
        (shorter, longer)
    };
    Size { width, height }
}

impl Plan {
    /// With that of the whole image.
    pub fn tile_count(&self) -> usize {
        1 + self.grid.map_or(0, |(rows, columns)| rows * columns)
    }

    /// The tiles of the grid by rows, and then the whole image.
    pub(crate) fn cut(&self, image: &Pixels, filter: Filter) -> Vec<Pixels> {
        let mut whole = image.resized(self.scaled, filter);
        let mut tiles = Vec::new();
        if let Some((rows, columns)) = self.grid {
            let Size { width, height } = self.tile;
            let stretched = Size {
                width: columns * width,
                height: rows * height,
            };
            whole = whole.resized(stretched, filter);
            for row in 0..rows {
                for column in 0..columns {
                    tiles.push(whole.crop(column * width, row * height, self.tile));
                }
            }
        }
        tiles.push(whole.resized(self.tile, filter));
        tiles
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const QWEN: Tiling = Tiling::Whole {
        min_pixels: 65_536,
        max_pixels: 16_777_216,
    };
    const SMOLVLM: Tiling = Tiling::Squares {
        side: 512,
        longest_side: 2048,
        splits: true,
    };

    #[test]
    fn a_side_between_two_multiples_goes_to_the_even_one() {
        let (width, height) = (1040, 80);
        let tile = QWEN.plan(Size { width, height }, 32, 4096).unwrap().tile;
        assert_eq!((tile.width, tile.height), (1024, 64));
    }

    #[test]
    fn no_image_takes_more_tokens_than_are_allowed() {
        let config = ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            ..Default::default()
        };
        proptest!(config, |(short in 1..300usize, ratio in 1..200usize, max_tokens in 1..700usize)| {
            for (width, height) in [(short * ratio, short), (short, short * ratio)] {
                let image = Size { width, height };
                let tile = QWEN.plan(image, 32, max_tokens).unwrap().tile;
                prop_assert!((1..=max_tokens).contains(&((tile.width / 32) * (tile.height / 32))));
                let tiles = SMOLVLM.plan(image, 64, max_tokens).unwrap().tile_count();
                prop_assert!(tiles == 1 || 64 * tiles <= max_tokens);
            }
        });
    }
}
