//! Puts the tensors that a [`TensorReader`] finds into a [`Storage`].

use std::sync::Arc;

use furcate_core::Result;
use furcate_kernels::{Cpu, Filter, Matrix, MatrixSource, SelectedRows, WeightType};

use super::reader::TensorReader;
use super::storage::Storage;
use crate::config::Config;
use crate::decoder::linear::{LinearSpec, Lora, Projection};
use crate::sources::Sources;

/// A linear layer in a storage.
pub(in crate::decoder) type Linear<S> = Projection<<S as Storage>::Matrix>;

pub(in crate::decoder) struct Loader<'a, S> {
    storage: &'a S,
    pub reader: TensorReader<'a>,
    /// The size of each projection of a layer's experts that could stay on disk, in the order of loading.
    pub offloadable_bytes: Vec<usize>,
    /// It gets the experts, in place of the storage.
    pub experts_host: Option<Arc<Cpu>>,
}

impl<'a, S: Storage> Loader<'a, S> {
    pub fn new(storage: &'a S, sources: &'a Sources) -> Self {
        Self {
            storage,
            reader: TensorReader::new(sources),
            offloadable_bytes: Vec::new(),
            experts_host: None,
        }
    }

    pub fn config(&self) -> &'a Config {
        self.reader.config()
    }

    /// The embedding or the LM head.
    pub fn vocabulary_matrix(&mut self, name: &str) -> Result<S::Matrix> {
        let view = self.reader.vocabulary_matrix(name)?;
        self.store_matrix(&view, None)
    }

    pub fn linear(&mut self, spec: &LinearSpec) -> Result<Linear<S>> {
        self.linear_rows(spec, &mut (0..spec.outputs))
    }

    /// The projection onto some of a module's outputs, in any order.
    pub fn linear_rows(
        &mut self,
        spec: &LinearSpec,
        rows: &mut dyn Iterator<Item = usize>,
    ) -> Result<Linear<S>> {
        // The shape is checked first, so that a damaged config cannot ask for a huge list of rows.
        let weights = self
            .reader
            .matrix(&spec.weight_name(), &[spec.outputs, spec.inputs])?;
        let rows = &Vec::from_iter(rows);
        let stored_rows = self.reader.stored_rows(&spec.module, rows);
        let bias = self.reader.bias(spec, &stored_rows)?;
        let adapters = 0..self.reader.sources.adapters.len();
        let loras = adapters.map(|adapter| self.lora_rows(adapter, spec, rows));
        let loras = loras.collect::<Result<_>>()?;
        let weights = self.store_matrix(
            &SelectedRows {
                matrix: &weights,
                rows: &stored_rows,
            },
            bias,
        )?;
        Ok(Projection { weights, loras })
    }

    fn lora_rows(
        &mut self,
        adapter: usize,
        spec: &LinearSpec,
        rows: &[usize],
    ) -> Result<Option<Lora<S::Matrix>>> {
        let Some(factors) = self.reader.lora(adapter, spec)? else {
            return Ok(None);
        };
        // An adapter's rows are in transformers' order, even beside a GGUF.
        let up = Matrix::new(&factors.up, [spec.outputs, factors.rank], WeightType::F32);
        Ok(Some(Lora {
            down: self.store_matrix(&factors.down, None)?,
            up: self.store_matrix(&SelectedRows { matrix: &up, rows }, None)?,
        }))
    }

    pub fn norm(&mut self, module: &str, width: usize) -> Result<S::Values> {
        let weight = self.reader.norm_weight(module, width)?;
        Ok(self.store_values(weight, 1))
    }

    /// A norm with a row for each residual stream.
    pub fn stream_norm(&mut self, module: &str, streams: usize) -> Result<S::Values> {
        let weight = self
            .reader
            .norm_weight(module, streams * self.config().hidden_size)?;
        Ok(self.store_values(weight, streams))
    }

    /// A depthwise convolution without dilation, followed by SiLU.
    pub fn conv(
        &mut self,
        module: &str,
        channels: usize,
        taps: usize,
    ) -> Result<Filter<S::Values>> {
        let weights = self.reader.conv_weights(module, channels, taps)?;
        Ok(Filter {
            taps: self.store_values(weights, taps),
            dilation: 1,
            silu: true,
        })
    }

    pub fn store_values(&self, values: Vec<f32>, rows: usize) -> S::Values {
        self.storage.values(values, rows)
    }

    pub fn store_matrix(
        &self,
        source: &dyn MatrixSource,
        bias: Option<Vec<f32>>,
    ) -> Result<S::Matrix> {
        self.storage
            .matrix(source, bias)
            .map_err(|error| self.reader.error(error))
    }

    pub fn store_experts(&self, sources: &[&dyn MatrixSource]) -> Result<S::Experts> {
        self.storage
            .experts(sources)
            .map_err(|error| self.reader.error(error))
    }

    pub fn store_expert(&self, source: &dyn MatrixSource) -> Result<S::Matrix> {
        self.storage
            .expert(source)
            .map_err(|error| self.reader.error(error))
    }
}
