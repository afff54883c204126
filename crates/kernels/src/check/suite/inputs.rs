//! The seeded inputs of one pass, and the results that operations give for them.

use crate::check::seeded::noise;
use crate::kv_format::KvFormat;
use crate::ops::{Kernels, Rows};

/// The epsilon of every norm.
pub(super) const EPSILON: f32 = 1e-6;
/// The seed of weights that are the same in every pass.
pub(super) const CONSTANT_SEED: usize = 99;

/// What a check runs, and how large.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sizes {
    /// The inputs of a matmul with float weights.
    pub inputs: usize,
    /// The outputs of every matmul.
    pub outputs: usize,
    pub head_size: usize,
    /// How many of the quantized formats of weights run.
    pub quantized_formats: usize,
    /// Whether only attention and its indexer run, so that passes can be long.
    pub only_attention: bool,
    /// The formats of the KV cache that run.
    pub kv_formats: &'static [KvFormat],
}

/// What one operation gave in one pass.
pub(super) struct PassResult {
    pub name: &'static str,
    /// The rows of the pass that it has values for.
    pub rows: Vec<usize>,
    pub values: Vec<f32>,
}

/// Makes the inputs of one pass.
pub(super) struct Inputs<'a, K> {
    pub kernels: &'a K,
    pub sizes: Sizes,
    /// The id of each row.
    pub ids: &'a [usize],
}

impl<K: Kernels> Inputs<'_, K> {
    /// A row for each id, of numbers between -1 and 1.
    pub fn rows(&self, seed: usize, width: usize) -> Rows<K> {
        self.scaled_rows(seed, width, 1.0)
    }

    /// A row for each id, of numbers between `-scale` and `scale`.
    pub fn scaled_rows(&self, seed: usize, width: usize, scale: f32) -> Rows<K> {
        self.mapped_rows(seed, width, &|_, value| value * scale)
    }

    /// A row for each id. `map` gets each column, and its number between -1 and 1.
    pub fn mapped_rows(
        &self,
        seed: usize,
        width: usize,
        map: &dyn Fn(usize, f32) -> f32,
    ) -> Rows<K> {
        let mut values = Vec::new();
        for id in self.ids {
            let row = noise(seed + 100 * id, width).enumerate();
            values.extend(row.map(|(column, value)| map(column, value)));
        }
        self.kernels.upload(values, [self.ids.len(), width])
    }

    /// Weights that do not depend on the pass.
    pub fn constant(&self, rows: usize, columns: usize) -> Rows<K> {
        let values = noise(CONSTANT_SEED, rows * columns).collect();
        self.kernels.upload(values, [rows, columns])
    }

    pub fn all_rows(&self) -> Vec<usize> {
        (0..self.ids.len()).collect()
    }

    /// Downloads an output that has every row.
    pub fn result(&self, name: &'static str, output: Rows<K>) -> PassResult {
        self.result_of_rows(name, &self.all_rows(), Some(output))
    }

    /// Downloads an output that has only `rows`, and is `None` if there are none.
    pub fn result_of_rows(
        &self,
        name: &'static str,
        rows: &[usize],
        output: Option<Rows<K>>,
    ) -> PassResult {
        PassResult {
            name,
            rows: rows.to_vec(),
            values: output.map_or_else(Vec::new, |output| self.kernels.download(output)),
        }
    }
}
