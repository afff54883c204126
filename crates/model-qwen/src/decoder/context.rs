use furcate_kernels::{Kernels, RowLayout, Rows};

use super::state::Memory;
use crate::config::Config;

/// The output for the rows that were asked for, if any were, and the memory of each kept span.
pub(super) type Forwarded<K> = (Option<Rows<K>>, Vec<Memory<K>>);

/// The residual stream. Its last term waits, to be added in the same operation as the next norm.
pub(super) struct Residual<K: Kernels> {
    pub x: Rows<K>,
    pub term: Option<Rows<K>>,
}

/// What all layers of one pass share.
pub(super) struct Context<'a, K: Kernels> {
    pub kernels: &'a K,
    pub config: &'a Config,
    pub layout: &'a RowLayout,
    /// RoPE's cosines and sines, for each row.
    pub angles: [Rows<K>; 2],
}

impl<'a, K: Kernels> Context<'a, K> {
    pub fn new(kernels: &'a K, config: &'a Config, layout: &'a RowLayout) -> Self {
        let angles = config.rope.angles((0..layout.rows()).map(|row| layout.position(row)));
        let angles =
            angles.map(|values| kernels.upload(values, [layout.rows(), config.rope.pairs()]));
        Self { kernels, config, layout, angles }
    }

    pub fn norm(&self, x: Rows<K>, weight: &Rows<K>) -> Rows<K> {
        self.kernels.rms_norm(x, weight, self.config.epsilon)
    }

    /// The whole stream, and its norm.
    pub fn settle(
        &self,
        Residual { x, term }: Residual<K>,
        weight: &Rows<K>,
    ) -> (Rows<K>, Rows<K>) {
        match term {
            Some(term) => self.kernels.add_norm([term, x], weight, self.config.epsilon),
            None => (x.clone(), self.norm(x, weight)),
        }
    }

    /// The given rows of `x`, which has all of them.
    pub fn only(&self, x: Rows<K>, rows: &[usize]) -> Rows<K> {
        if rows.len() == self.layout.rows() { x } else { self.kernels.select(&x, rows) }
    }
}
