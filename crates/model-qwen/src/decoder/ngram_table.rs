//! An n-gram table. It is tens of gigabytes, of which a token reads a few rows, so it stays on disk.

use std::path::PathBuf;

use furcate_checkpoint::View;
use furcate_checkpoint::files::unreadable;
use furcate_core::Result;
use furcate_kernels::MatrixSource;

use super::loader::Loader;
use super::storage::Storage;

pub(super) struct Table {
    /// Each shard, with the number of its first row.
    shards: Vec<(usize, View)>,
    /// FP8 rows share one.
    scale: f32,
    pub folder: PathBuf,
}

impl Table {
    /// A table in one tensor, or in shards as transformers or MLX names them. Random weights have
    /// no shapes, and get the rows that are `wanted`.
    pub fn open<S: Storage>(
        loader: &mut Loader<S>,
        module: &str,
        [wanted, columns]: [usize; 2],
    ) -> Result<Self> {
        let numbered = ["shard_", "shards."].into_iter().flat_map(|kind| {
            let names = (0..).map(move |index| format!("{module}.{kind}{index}.weight"));
            names.take_while(|name| loader.has(name))
        });
        let mut names = Vec::from_iter(numbered);
        if names.is_empty() {
            names.push(format!("{module}.weight"));
        }
        let (scale, tensors) = (format!("{module}.weight_scale"), &loader.sources.tensors);
        let (mut shards, mut first, mut is_scaled) = (Vec::new(), 0, loader.has(&scale));
        for name in names {
            let shape = [
                loader
                    .shape(&name)
                    .and_then(<[_]>::first)
                    .map_or(wanted, |&own| own),
                columns,
            ];
            let fp8 = tensors.bare_fp8(&name, shape);
            is_scaled |= fp8.is_some();
            shards.push((first, fp8.map_or_else(|| loader.view(&name, &shape), Ok)?));
            loader.used.insert(name);
            first += shape[0];
        }
        let scale = if is_scaled {
            loader.values(&scale, &[1])?[0]
        } else {
            1.0
        };
        Ok(Self {
            shards,
            scale,
            folder: tensors.folder().to_owned(),
        })
    }

    pub fn rows(&self) -> usize {
        self.shards.iter().map(|(_, shard)| shard.shape()[0]).sum()
    }

    /// The values of `rows`, one after another.
    pub fn read(&self, rows: &[usize]) -> Result<Vec<f32>> {
        let places = || {
            rows.iter().map(|&row| {
                let (first, shard) =
                    &self.shards[self.shards.partition_point(|own| own.0 <= row) - 1];
                (shard, row - first..row - first + 1)
            })
        };
        // A disk finds many rows at once far sooner than one after another.
        places().for_each(|(shard, row)| shard.prefetch(row));
        let mut values = Vec::new();
        for (shard, row) in places() {
            let row = shard
                .read_f32(row)
                .map_err(|error| unreadable(&self.folder, error))?;
            values.extend(row.into_iter().map(|value| value * self.scale));
        }
        Ok(values)
    }
}
