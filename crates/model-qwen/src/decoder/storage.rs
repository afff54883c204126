use std::cell::Cell;
use std::io;

use furcate_kernels::{Kernels, MatrixSource, Rows};

/// Where weights go.
pub(super) trait Storage {
    type Matrix;
    type Stack;
    type Values;
    type Pool: Default;

    /// Before a download, a checkpoint is checked on files that hold only zeros.
    const HAS_WEIGHTS: bool = true;

    fn stack(&self, sources: &[&dyn MatrixSource]) -> io::Result<Self::Stack>;
    fn expert(&self, source: &dyn MatrixSource) -> io::Result<Self::Matrix>;

    fn matrix(&self, source: &dyn MatrixSource, bias: Option<Vec<f32>>)
    -> io::Result<Self::Matrix>;
    fn values(&self, values: Vec<f32>, shape: [usize; 2]) -> Self::Values;
}

impl<K: Kernels> Storage for K {
    type Matrix = K::Weights;
    type Stack = K::Stack;
    type Values = Rows<K>;
    type Pool = K::Pool;

    fn stack(&self, sources: &[&dyn MatrixSource]) -> io::Result<K::Stack> {
        self.pack_stack(sources)
    }

    fn expert(&self, source: &dyn MatrixSource) -> io::Result<K::Weights> {
        self.pack_expert(source)
    }

    fn matrix(&self, source: &dyn MatrixSource, bias: Option<Vec<f32>>) -> io::Result<K::Weights> {
        self.pack(source, bias)
    }

    fn values(&self, values: Vec<f32>, shape: [usize; 2]) -> Rows<K> {
        self.upload(values, shape)
    }
}

pub(super) fn size_in_memory(matrix: &dyn MatrixSource) -> usize {
    let [rows, columns] = matrix.shape();
    rows * matrix.weight_type().row_bytes(columns)
}

/// Only counts bytes.
#[derive(Default)]
pub(super) struct Tally(pub Cell<usize>);

impl Storage for Tally {
    type Matrix = ();
    type Stack = ();
    type Values = ();
    type Pool = ();

    const HAS_WEIGHTS: bool = false;

    fn expert(&self, source: &dyn MatrixSource) -> io::Result<()> {
        self.matrix(source, None)
    }

    fn stack(&self, sources: &[&dyn MatrixSource]) -> io::Result<()> {
        sources
            .iter()
            .try_for_each(|source| self.matrix(*source, None))
    }

    fn matrix(&self, source: &dyn MatrixSource, _: Option<Vec<f32>>) -> io::Result<()> {
        self.0.update(|bytes| bytes + size_in_memory(source));
        Ok(())
    }

    fn values(&self, values: Vec<f32>, _: [usize; 2]) {
        self.0.update(|bytes| bytes + size_of_val(&values[..]));
    }
}
