//! The vision tower: a transformer over an image's patches, which gives a row for each of its tokens.
//!
//! A tile is always encoded whole and alone, so its rows do not depend on what else is in a pass.

mod load;
mod patches;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use furcate_core::image::Tile;
use furcate_core::{Result, Token};
use furcate_kernels::{Gelu, HeadShape, Kernels, RopeAngles, Rows};
use furcate_vision::{BoundedCache, Pixels};

pub(crate) use self::load::check_tower;
use self::patches::PatchGrid;
use super::linear::into_array;
use super::load::Storage;
use crate::vision::{TowerKind, Vision};

/// The memory for encoded tiles. They serve the later chunks of a prefill, a job that was
/// preempted, and the same image in another prompt.
const ENCODING_CACHE_BYTES: usize = 256 << 20;

/// A tile's rows, on the host.
pub(super) struct Encoding {
    /// What replaces its tokens' embeddings.
    pub rows: Vec<f32>,
    /// What is added to its rows after each of the decoder's first layers.
    pub deepstack: Vec<Vec<f32>>,
}

/// Encodes each tile once, and loads the tower when the first one comes.
pub(super) struct Encoder<K: Kernels> {
    pub vision: Arc<Vision>,
    tower: Mutex<Option<Tower<K>>>,
    encodings: BoundedCache<Token, Encoding>,
    encoded_tiles: AtomicU64,
}

struct Tower<S: Storage> {
    patch_embedding: S::Matrix,
    /// It stays on the host, where it is interpolated to each image's size.
    position_table: Vec<f32>,
    blocks: Vec<Block<S>>,
    merger: Merger<S>,
}

struct Block<S: Storage> {
    attention_norm: S::Values,
    query: S::Matrix,
    key: S::Matrix,
    value: S::Matrix,
    output: S::Matrix,
    mlp_norm: S::Values,
    up: S::Matrix,
    down: S::Matrix,
    deepstack: Option<Merger<S>>,
}

/// Makes one row of the decoder from the patches of one token.
struct Merger<S: Storage> {
    /// It is as wide as one patch, or as all of them.
    norm: S::Values,
    norm_width: usize,
    hidden: Option<S::Matrix>,
    output: S::Matrix,
}

impl<K: Kernels> Encoder<K> {
    pub fn new(vision: Arc<Vision>) -> Self {
        Self {
            vision,
            tower: Mutex::new(None),
            encodings: BoundedCache::new(ENCODING_CACHE_BYTES),
            encoded_tiles: AtomicU64::new(0),
        }
    }

    /// How often the tower has run.
    pub fn encoded_tiles(&self) -> u64 {
        self.encoded_tiles.load(Ordering::Relaxed)
    }

    /// The encoding of the tile whose id is `token`.
    pub fn encode(&self, kernels: &K, token: Token) -> Result<Arc<Encoding>> {
        let mut slot = self.tower.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(encoding) = self.encodings.get(&token) {
            return Ok(encoding);
        }
        let pixels = self.vision.processor.pixels(&Tile::of(token)?)?;
        let tower = match &mut *slot {
            Some(tower) => tower,
            None => slot.insert(kernels.enter(|| Tower::load(kernels, &self.vision))?),
        };
        let encoding = kernels.enter(|| tower.forward(kernels, &self.vision, &pixels));
        self.encoded_tiles.fetch_add(1, Ordering::Relaxed);
        let bytes = size_of_val(encoding.rows.as_slice()) * (1 + encoding.deepstack.len());
        Ok(self.encodings.insert(token, encoding, bytes))
    }
}

impl<K: Kernels> Tower<K> {
    fn forward(&self, kernels: &K, vision: &Vision, pixels: &Pixels) -> Encoding {
        let config = &vision.config;
        let grid = PatchGrid::new(config, pixels.size);
        let upload = |values: Vec<f32>| {
            let width = values.len() / grid.len();
            kernels.upload(values, [grid.len(), width])
        };
        let patches = upload(grid.values(pixels, &vision.normalization));
        let positions = upload(grid.position_embeddings(&self.position_table));
        let angles = (config.kind == TowerKind::Qwen).then(|| {
            let tables = grid.rope_tables();
            RopeAngles {
                cos: upload(tables.cos),
                sin: upload(tables.sin),
            }
        });

        let mut x = kernels.add(linear(kernels, &patches, &self.patch_embedding), positions);
        let mut deepstack = Vec::new();
        for block in &self.blocks {
            x = block.forward(kernels, vision, x, angles.as_ref());
            if let Some(merger) = &block.deepstack {
                deepstack.push(merger.forward(kernels, vision, x.clone()));
            }
        }
        let rows = self.merger.forward(kernels, vision, x);
        Encoding {
            rows: kernels.download(rows),
            deepstack: Vec::from_iter(deepstack.into_iter().map(|rows| kernels.download(rows))),
        }
    }
}

impl<K: Kernels> Block<K> {
    fn forward(
        &self,
        kernels: &K,
        vision: &Vision,
        x: Rows<K>,
        angles: Option<&RopeAngles<Rows<K>>>,
    ) -> Rows<K> {
        let config = &vision.config;
        let heads = HeadShape {
            query_heads: config.heads,
            kv_heads: config.heads,
            head_size: config.head_size(),
            kv_format: vision.kv_format,
        };
        let normed = kernels.layer_norm(x.clone(), &self.attention_norm, config.epsilon);
        let inputs = [&self.query, &self.key, &self.value].map(|matrix| (&normed, matrix));
        let [mut queries, mut keys, values] = into_array(kernels.linear(&inputs));
        if let Some(angles) = angles {
            queries = kernels.rope(queries, None, heads.head_size, angles);
            keys = kernels.rope(keys, None, heads.head_size, angles);
        }
        let attended = kernels.attend_to_all(queries, keys, values, heads);
        let x = kernels.add(x, linear(kernels, &attended, &self.output));

        let normed = kernels.layer_norm(x.clone(), &self.mlp_norm, config.epsilon);
        let hidden = kernels.gelu(Gelu::Tanh, linear(kernels, &normed, &self.up));
        kernels.add(x, linear(kernels, &hidden, &self.down))
    }
}

impl<K: Kernels> Merger<K> {
    /// The patches of a token follow each other, so a reshape joins them.
    fn forward(&self, kernels: &K, vision: &Vision, x: Rows<K>) -> Rows<K> {
        let config = &vision.config;
        let x = kernels.reshape(x, self.norm_width);
        let normed = kernels.layer_norm(x, &self.norm, config.epsilon);
        let mut x = kernels.reshape(normed, config.merged_width());
        if let Some(hidden) = &self.hidden {
            x = kernels.gelu(Gelu::Erf, linear(kernels, &x, hidden));
        }
        linear(kernels, &x, &self.output)
    }
}

fn linear<K: Kernels>(kernels: &K, x: &Rows<K>, matrix: &K::Weights) -> Rows<K> {
    kernels.linear(&[(x, matrix)]).remove(0)
}
