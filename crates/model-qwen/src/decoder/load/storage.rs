//! Where loaded weights go: onto a device, or in a dry run nowhere.

use std::cell::Cell;
use std::io;

use furcate_kernels::{Kernels, MatrixSource, Rows};

pub(in crate::decoder) trait Storage {
    /// A matrix to multiply by.
    type Matrix;
    /// One such matrix for each expert.
    type Experts;
    /// A few rows of f32, such as a norm's weight.
    type Values;
    /// Where one layer keeps its part of all states.
    type Pool: Default;

    /// Whether the files' values can be trusted. Before a download, the dry run sees files that have
    /// their headers and otherwise only zeros.
    const READS_WEIGHTS: bool;

    fn matrix(&self, source: &dyn MatrixSource, bias: Option<Vec<f32>>)
    -> io::Result<Self::Matrix>;
    fn experts(&self, sources: &[&dyn MatrixSource]) -> io::Result<Self::Experts>;
    /// One expert's matrix, which can be evicted on its own.
    fn expert(&self, source: &dyn MatrixSource) -> io::Result<Self::Matrix>;
    fn values(&self, values: Vec<f32>, rows: usize) -> Self::Values;
}

impl<K: Kernels> Storage for K {
    type Matrix = K::Weights;
    type Experts = K::ExpertWeights;
    type Values = Rows<K>;
    type Pool = K::StatePool;

    const READS_WEIGHTS: bool = true;

    fn matrix(&self, source: &dyn MatrixSource, bias: Option<Vec<f32>>) -> io::Result<K::Weights> {
        self.pack(source, bias)
    }

    fn experts(&self, sources: &[&dyn MatrixSource]) -> io::Result<K::ExpertWeights> {
        self.pack_experts(sources)
    }

    fn expert(&self, source: &dyn MatrixSource) -> io::Result<K::Weights> {
        self.pack_expert(source)
    }

    fn values(&self, values: Vec<f32>, rows: usize) -> Rows<K> {
        let columns = values.len() / rows;
        self.upload(values, [rows, columns])
    }
}

pub(in crate::decoder) fn size_in_memory(matrix: &dyn MatrixSource) -> usize {
    let [rows, columns] = matrix.shape();
    rows * matrix.weight_type().row_bytes(columns)
}

/// The storage of a dry run. It only counts bytes.
#[derive(Default)]
pub(in crate::decoder) struct ByteCounter(Cell<usize>);

impl ByteCounter {
    pub fn bytes(&self) -> usize {
        self.0.get()
    }

    fn add(&self, bytes: usize) {
        self.0.update(|total| total + bytes);
    }
}

impl Storage for ByteCounter {
    type Matrix = ();
    type Experts = ();
    type Values = ();
    type Pool = ();

    const READS_WEIGHTS: bool = false;

    fn matrix(&self, source: &dyn MatrixSource, _bias: Option<Vec<f32>>) -> io::Result<()> {
        self.add(size_in_memory(source));
        Ok(())
    }

    fn experts(&self, sources: &[&dyn MatrixSource]) -> io::Result<()> {
        sources.iter().try_for_each(|&source| self.expert(source))
    }

    fn expert(&self, source: &dyn MatrixSource) -> io::Result<()> {
        self.matrix(source, None)
    }

    fn values(&self, values: Vec<f32>, _rows: usize) {
        self.add(size_of_val(values.as_slice()));
    }
}
