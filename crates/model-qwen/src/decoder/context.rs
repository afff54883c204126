use std::cell::OnceCell;

use furcate_core::Token;
use furcate_kernels::{Kernels, List, RowLayout, Rows};

use super::state::Memory;
use crate::config::Config;

/// The output for the rows that were asked for, if any were, and the memory of each kept span.
pub(super) type Forwarded<K> = (Option<Rows<K>>, List<Memory<K>>);

/// What all layers of one pass share.
pub(super) struct Context<'a, K: Kernels> {
    pub kernels: &'a K,
    pub config: &'a Config,
    pub layout: &'a RowLayout,
    pub tokens: &'a [Token],
    /// RoPE's cosines and sines, for each row.
    pub angles: [Rows<K>; 2],
    group_angles: OnceCell<[Rows<K>; 2]>,
    inverse_angles: OnceCell<[Rows<K>; 2]>,
}

fn angles<K: Kernels>(
    kernels: &K,
    config: &Config,
    layout: &RowLayout,
    back: usize,
) -> [Rows<K>; 2] {
    let positions = (0..layout.rows()).map(|row| layout.position(row).saturating_sub(back));
    let shape = [layout.rows(), config.rope.pairs()];
    config
        .rope
        .angles(positions)
        .map(|values| kernels.upload(values, shape))
}

impl<'a, K: Kernels> Context<'a, K> {
    pub fn new(
        kernels: &'a K,
        config: &'a Config,
        layout: &'a RowLayout,
        tokens: &'a [Token],
    ) -> Self {
        let angles = angles(kernels, config, layout, 0);
        Self {
            kernels,
            config,
            layout,
            tokens,
            angles,
            group_angles: OnceCell::new(),
            inverse_angles: OnceCell::new(),
        }
    }

    /// For each row, the angles of the first position of the group that it would end. All layers
    /// have groups of one size.
    pub fn group_angles(&self, group: usize) -> &[Rows<K>; 2] {
        self.group_angles
            .get_or_init(|| angles(self.kernels, self.config, self.layout, group - 1))
    }

    /// For each row, the angles that undo its own.
    pub fn inverse_angles(&self) -> &[Rows<K>; 2] {
        self.inverse_angles.get_or_init(|| {
            let rope = &self.config.rope;
            let positions = (0..self.layout.rows()).map(|row| self.layout.position(row));
            let shape = [self.layout.rows(), rope.pairs()];
            rope.inverse_angles(positions)
                .map(|values| self.kernels.upload(values, shape))
        })
    }

    pub fn norm(&self, x: Rows<K>, weight: &Rows<K>) -> Rows<K> {
        self.kernels.rms_norm(x, weight, self.config.epsilon)
    }

    /// Each token's embedding, `copies` times in as many rows.
    pub fn embed(&self, table: &K::Weights, copies: usize) -> Rows<K> {
        let tokens = self
            .tokens
            .iter()
            .flat_map(|&token| std::iter::repeat_n(token, copies));
        self.kernels.embed(table, &List::from_iter(tokens))
    }

    /// The given rows of `x`, which has all of them.
    pub fn only(&self, x: Rows<K>, rows: &[usize]) -> Rows<K> {
        if rows.len() == self.layout.rows() {
            x
        } else {
            self.kernels.select(&x, rows)
        }
    }
}
