//! What all layers of one pass share: the device, the rows' layout, and their RoPE angles.

use std::borrow::Cow;
use std::cell::OnceCell;

use furcate_core::Token;
use furcate_kernels::{Kernels, List, RopeAngles, RowLayout, Rows};

use super::adapters::RowAdapters;
use super::linear::Projector;
use super::pass::RowPositions;
use super::state::LayerState;
use crate::config::{Config, RopeTables};

/// What a token mixer returns.
pub(super) struct MixerOutput<K: Kernels> {
    /// Its output for the rows that were asked for, if any were.
    pub rows: Option<Rows<K>>,
    /// The layer's state at the end of each kept span.
    pub kept: List<LayerState<K>>,
}

pub(super) struct Context<'a, K: Kernels> {
    pub kernels: &'a K,
    pub config: &'a Config,
    pub layout: &'a RowLayout,
    pub tokens: &'a [Token],
    /// For all rows of the pass.
    pub projector: Projector<'a, K>,
    positions: &'a RowPositions,
    /// The angles of each row's RoPE position.
    pub angles: RopeAngles<Rows<K>>,
    // Few models need these two, so the first layer that does computes them.
    group_angles: OnceCell<RopeAngles<Rows<K>>>,
    inverse_angles: OnceCell<RopeAngles<Rows<K>>>,
}

impl<'a, K: Kernels> Context<'a, K> {
    pub fn new(
        kernels: &'a K,
        config: &'a Config,
        layout: &'a RowLayout,
        tokens: &'a [Token],
        adapters: &'a RowAdapters,
        positions: &'a RowPositions,
    ) -> Self {
        assert_eq!(
            positions.own.len(),
            layout.rows(),
            "each row has one position"
        );
        let tables = config.rope.tables(positions.own.iter().copied());
        Self {
            kernels,
            config,
            layout,
            tokens,
            projector: Projector {
                kernels,
                adapters: Cow::Borrowed(adapters),
            },
            positions,
            angles: upload_angles(kernels, config, tables),
            group_angles: OnceCell::new(),
            inverse_angles: OnceCell::new(),
        }
    }

    /// For each row, the angles of the first position of the indexer's group that it would end. All
    /// layers have groups of one size.
    pub fn group_angles(&self, group_size: usize) -> &RopeAngles<Rows<K>> {
        self.group_angles.get_or_init(|| {
            let rope = &self.config.rope;
            let tables = match &self.positions.group_starts {
                Some(starts) => rope.tables(starts.iter().copied()),
                None => {
                    let ends = self.positions.own.iter();
                    rope.tables(ends.map(|end| end.time.saturating_sub(group_size - 1).into()))
                }
            };
            upload_angles(self.kernels, self.config, tables)
        })
    }

    /// For each row, the angles that undo its rotation.
    pub fn inverse_angles(&self) -> &RopeAngles<Rows<K>> {
        self.inverse_angles.get_or_init(|| {
            let tables = self
                .config
                .rope
                .inverse_tables(self.positions.own.iter().copied());
            upload_angles(self.kernels, self.config, tables)
        })
    }

    /// The projector for some rows of the pass.
    pub fn projector_of(&self, rows: &[usize]) -> Projector<'_, K> {
        let adapters = &*self.projector.adapters;
        Projector {
            kernels: self.kernels,
            adapters: if rows.len() == self.layout.rows() {
                Cow::Borrowed(adapters)
            } else {
                Cow::Owned(adapters.select(rows))
            },
        }
    }

    pub fn rms_norm(&self, x: Rows<K>, weight: &Rows<K>) -> Rows<K> {
        self.kernels.rms_norm(x, weight, self.config.epsilon)
    }

    /// Some rows of `x`, which has all the rows of the pass. Selecting all of them copies nothing.
    pub fn select(&self, x: Rows<K>, rows: &[usize]) -> Rows<K> {
        if rows.len() == self.layout.rows() {
            x
        } else {
            self.kernels.select(&x, rows)
        }
    }
}

fn upload_angles<K: Kernels>(
    kernels: &K,
    config: &Config,
    tables: RopeTables,
) -> RopeAngles<Rows<K>> {
    let pairs = config.rope.pairs();
    let shape = [tables.cos.len() / pairs, pairs];
    RopeAngles {
        cos: kernels.upload(tables.cos, shape),
        sin: kernels.upload(tables.sin, shape),
    }
}
