//! Loads a vision tower's weights.

use std::io;
use std::ops::Range;

use furcate_checkpoint::View;
use furcate_core::Result;
use furcate_kernels::{Matrix, WeightType};
use furcate_vision::CHANNELS;

use super::{Block, Merger, Tower};
use crate::decoder::load::{ByteCounter, Storage, load_error};
use crate::vision::{MergerNames, Vision};

/// Checks that each tensor is there at the right shape, and reads none.
pub(crate) fn check_tower(vision: &Vision) -> Result<()> {
    Tower::load(&ByteCounter::default(), vision).map(drop)
}

struct TowerLoader<'a, S> {
    storage: &'a S,
    vision: &'a Vision,
}

impl<S: Storage> Tower<S> {
    pub fn load(storage: &S, vision: &Vision) -> Result<Self> {
        let loader = TowerLoader { storage, vision };
        let Vision { config, names, .. } = vision;
        let table_name = format!("{}.weight", names.positions);
        let table_shape = [config.table_side * config.table_side, config.width];
        let blocks = (0..config.depth).map(|index| loader.block(index));
        Ok(Self {
            patch_embedding: loader.patch_embedding()?,
            position_table: loader.values(&table_name, &table_shape)?,
            blocks: blocks.collect::<Result<_>>()?,
            merger: loader.merger("", &names.merger, config.width)?,
        })
    }
}

impl<S: Storage> TowerLoader<'_, S> {
    fn block(&self, index: usize) -> Result<Block<S>> {
        let Vision { config, names, .. } = self.vision;
        let width = config.width;
        let module = |name: &str| format!("{}.{index}.{name}", names.blocks);
        let input = |part: usize| match names.block.inputs {
            [fused] => {
                let rows = part * width..(part + 1) * width;
                self.linear_rows(&module(fused), [3 * width, width], rows)
            }
            separate => self.linear(&module(separate[part]), [width, width]),
        };
        let mut up = module(names.block.up);
        let mut down = module(names.block.down);
        // Old GGUF files have the two names swapped.
        if self.shape(&format!("{up}.bias")) == Some(&[width]) && width != config.mlp_width {
            (up, down) = (down, up);
        }
        Ok(Block {
            attention_norm: self.norm(&module(names.block.attention_norm), width)?,
            query: input(0)?,
            key: input(1)?,
            value: input(2)?,
            output: self.linear(&module(names.block.output), [width, width])?,
            mlp_norm: self.norm(&module(names.block.mlp_norm), width)?,
            up: self.linear(&up, [config.mlp_width, width])?,
            down: self.linear(&down, [width, config.mlp_width])?,
            deepstack: self.deepstack_merger(index)?,
        })
    }

    fn deepstack_merger(&self, block: usize) -> Result<Option<Merger<S>>> {
        let Vision { config, names, .. } = self.vision;
        let mut blocks = config.deepstack_blocks.iter();
        let Some(place) = blocks.position(|&listed| listed == block) else {
            return Ok(None);
        };
        let number = if names.numbers_deepstack_by_block {
            block
        } else {
            place
        };
        let prefix = format!("{}.{number}.", names.deepstacks);
        let merger = self.merger(&prefix, &names.deepstack, config.merged_width())?;
        Ok(Some(merger))
    }

    fn merger(&self, prefix: &str, names: &MergerNames, norm_width: usize) -> Result<Merger<S>> {
        let config = &self.vision.config;
        let width = config.merged_width();
        let module = |name: &str| format!("{prefix}{name}");
        let output_shape = [config.output_width, width];
        let (hidden, output) = match names.hidden {
            Some(hidden) => (
                Some(self.linear(&module(hidden), [width, width])?),
                self.linear(&module(names.output), output_shape)?,
            ),
            None => {
                let weights = self.view(&(module(names.output) + ".weight"), &output_shape)?;
                (None, self.stored(self.storage.matrix(&weights, None))?)
            }
        };
        Ok(Merger {
            norm: self.norm(&module(names.norm), norm_width)?,
            norm_width,
            hidden,
            output,
        })
    }

    /// A matrix whose inputs are a patch's values by row, column and channel. All frames of an
    /// image are the same, so their weights are summed.
    fn patch_embedding(&self) -> Result<S::Matrix> {
        let Vision { config, names, .. } = self.vision;
        let width = config.width;
        let side = config.patch_side;
        let frames = config.frames;
        let area = side * side;
        let name = format!("{}.weight", names.patches);
        let second_frame = format!("{name}.1");
        let is_channels_last = self.shape(&name).and_then(<[_]>::last) == Some(&CHANNELS);

        let mut sums = Vec::new();
        // `place` gives the pixel and the channel of each of an output's stored weights.
        let mut add = |stored: Vec<f32>, place: &dyn Fn(usize) -> (usize, usize)| {
            if stored.is_empty() {
                return;
            }
            sums.resize(width * area * CHANNELS, 0.0);
            let stored_rows = stored.chunks(stored.len() / width);
            for (stored, sums) in stored_rows.zip(sums.chunks_mut(area * CHANNELS)) {
                for (index, weight) in stored.iter().enumerate() {
                    let (pixel, channel) = place(index);
                    sums[pixel * CHANNELS + channel] += weight;
                }
            }
        };
        if self.shape(&second_frame).is_some() {
            // GGUF has a tensor for each frame.
            for name in [&name, &second_frame] {
                let stored = self.values(name, &[width, CHANNELS, side, side])?;
                add(stored, &|index| (index % area, index / area));
            }
        } else if is_channels_last {
            // This is how MLX has it.
            let stored = self.values(&name, &[width, frames, side, side, CHANNELS])?;
            add(stored, &|index| (index / CHANNELS % area, index % CHANNELS));
        } else {
            let stored = self.values(&name, &[width, CHANNELS, frames, side, side])?;
            add(stored, &|index| (index % area, index / (frames * area)));
        }
        let bias = self.values(&format!("{}.bias", names.patches), &[width])?;
        let matrix = Matrix::new(&sums, [width, sums.len() / width], WeightType::F32);
        self.stored(self.storage.matrix(&matrix, Some(bias)))
    }

    fn linear(&self, module: &str, shape: [usize; 2]) -> Result<S::Matrix> {
        self.linear_rows(module, shape, 0..shape[0])
    }

    fn linear_rows(
        &self,
        module: &str,
        shape: [usize; 2],
        rows: Range<usize>,
    ) -> Result<S::Matrix> {
        let weights = self.view(&format!("{module}.weight"), &shape)?;
        let bias = self.values(&format!("{module}.bias"), &shape[..1])?;
        let bias = bias.get(rows.clone()).map(<[f32]>::to_vec);
        self.stored(self.storage.matrix(&weights.rows(rows), bias))
    }

    /// A row of factors, and a row of biases.
    fn norm(&self, module: &str, width: usize) -> Result<S::Values> {
        let mut rows = self.values(&format!("{module}.weight"), &[width])?;
        rows.extend(self.values(&format!("{module}.bias"), &[width])?);
        Ok(self.storage.values(rows, 2))
    }

    /// A tensor's values. A dry run gets none.
    fn values(&self, name: &str, shape: &[usize]) -> Result<Vec<f32>> {
        let view = self.view(name, shape)?;
        if !S::READS_WEIGHTS {
            return Ok(Vec::new());
        }
        self.stored(view.values())
    }

    fn view(&self, name: &str, shape: &[usize]) -> Result<View> {
        let name = format!("{}{name}", self.vision.names.root);
        let remedy = "the vision tower and the model must belong together";
        self.vision.tensors.get_with_remedy(&name, shape, remedy)
    }

    fn shape(&self, name: &str) -> Option<&[usize]> {
        let name = format!("{}{name}", self.vision.names.root);
        self.vision.tensors.shape(&name)
    }

    fn stored<T>(&self, outcome: io::Result<T>) -> Result<T> {
        outcome.map_err(|error| load_error(self.vision.tensors.folder(), error))
    }
}
