use std::cell::Cell;
use std::io;

use furcate_kernels::{Kernels, MatrixSource, Rows};

/// Where weights go.
pub(super) trait Storage {
    type Matrix;
    type Stack;
    type Values;
    type Pool: Default;

    fn stack(&self, sources: &[&dyn MatrixSource]) -> io::Result<Self::Stack>;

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

    fn matrix(&self, source: &dyn MatrixSource, bias: Option<Vec<f32>>) -> io::Result<K::Weights> {
        self.pack(source, bias)
    }

    fn values(&self, values: Vec<f32>, shape: [usize; 2]) -> Rows<K> {
        self.upload(values, shape)
    }
}

/// Only counts bytes.
#[derive(Default)]
pub(super) struct Tally(pub Cell<usize>);

impl Storage for Tally {
    type Matrix = ();
    type Stack = ();
    type Values = ();
    type Pool = ();

    fn stack(&self, sources: &[&dyn MatrixSource]) -> io::Result<()> {
        sources.iter().try_for_each(|source| self.matrix(*source, None))
    }

    fn matrix(&self, source: &dyn MatrixSource, _: Option<Vec<f32>>) -> io::Result<()> {
        let [rows, columns] = source.shape();
        self.0.update(|bytes| bytes + rows * source.weight_type().row_bytes(columns));
        Ok(())
    }

    fn values(&self, values: Vec<f32>, _: [usize; 2]) {
        self.0.update(|bytes| bytes + size_of_val(&values[..]));
    }
}
