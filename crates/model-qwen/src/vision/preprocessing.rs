//! Reads `preprocessor_config.json`. What it leaves out has the value of the published checkpoints.

use furcate_checkpoint::settings::{flag, size_up_to, unsupported};
use furcate_core::json::Json;
use furcate_core::{Error, Result};
use furcate_vision::{CHANNELS, Filter, Tiling};

use super::config::{TowerConfig, TowerKind};

const MAX_AREA: usize = 1 << 32;
/// SmolVLM's processor scales no side beyond this.
const MAX_LONGEST_SIDE: usize = 4096;

/// A channel's value becomes `(byte / 255 - mean) / deviation`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Normalization {
    pub mean: [f32; CHANNELS],
    pub deviation: [f32; CHANNELS],
}

pub(super) struct Preprocessing {
    pub tiling: Tiling,
    pub filter: Filter,
    pub normalization: Normalization,
}

pub(super) fn parse(json: &Json, tower: &TowerConfig) -> Result<Preprocessing> {
    for key in ["do_resize", "do_rescale", "do_normalize"] {
        if json.optional(key, flag)? == Some(false) {
            return Err(unsupported(format_args!("{key} = false"), "remove it"));
        }
    }
    let (tiling, default_filter) = match tower.kind {
        TowerKind::Qwen => (whole(json)?, Filter::Bicubic),
        TowerKind::SmolVlm => (squares(json, tower)?, Filter::Lanczos),
    };
    let by_channel = |key| -> Result<_> {
        let values = json.optional(key, |values| values.to("three numbers"))?;
        Ok(values.unwrap_or([0.5; CHANNELS]))
    };
    Ok(Preprocessing {
        tiling,
        filter: json.optional("resample", filter)?.unwrap_or(default_filter),
        normalization: Normalization {
            mean: by_channel("image_mean")?,
            deviation: by_channel("image_std")?,
        },
    })
}

/// By Pillow's numbers.
fn filter(json: &Json) -> Result<Filter> {
    match json.to("a number")? {
        1 => Ok(Filter::Lanczos),
        2 => Ok(Filter::Bilinear),
        3u8 => Ok(Filter::Bicubic),
        _ => Err(json.expected("1, 2 or 3")),
    }
}

fn whole(json: &Json) -> Result<Tiling> {
    // Despite their names, the two edges are areas.
    let area = |key: &str, edge: &str, default: usize| -> Result<usize> {
        let given = json
            .get(key)
            .or(json.get("size").and_then(|size| size.get(edge)));
        given.map_or(Ok(default), |area| size_up_to(area, MAX_AREA))
    };
    Ok(Tiling::Whole {
        min_pixels: area("min_pixels", "shortest_edge", 65_536)?,
        max_pixels: area("max_pixels", "longest_edge", 16_777_216)?,
    })
}

fn squares(json: &Json, tower: &TowerConfig) -> Result<Tiling> {
    let longest_edge = |key: &str| {
        json.optional(key, |size| {
            size.required("longest_edge", |edge| size_up_to(edge, MAX_LONGEST_SIDE))
        })
    };
    let side = tower.table_side * tower.patch_side;
    let is_whole_tokens = tower.table_side > 0 && tower.table_side.is_multiple_of(tower.merge);
    if !is_whole_tokens || longest_edge("max_image_size")?.is_some_and(|given| given != side) {
        let message = "it does not fit the tower's image_size and scale_factor";
        return Err(Error::input(message).within("max_image_size"));
    }
    Ok(Tiling::Squares {
        side,
        longest_side: longest_edge("size")?.unwrap_or(4 * side),
        splits: json.optional("do_image_splitting", flag)?.unwrap_or(true),
    })
}
