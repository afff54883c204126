//! Attention over the groups of positions that an indexer picks.

use crate::blocks::BLOCK;

/// A query sees the best whole groups of positions within a budget, and the unfinished one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sparsity {
    /// The positions of a group.
    pub group: usize,
    /// The most whole groups that a query sees.
    pub budget: usize,
}

/// One layer's queries and keys for its indexer, normed and turned.
pub struct IndexInput<'a, V> {
    /// The queries of `rows`, head by head. They may be left out unless a row drops positions.
    pub queries: Option<V>,
    /// The rows that need a choice, ascending.
    pub rows: &'a [usize],
    /// For every row, the key of the group that it ends. The other rows are not read.
    pub keys: V,
    /// The groups and their budget.
    pub sparsity: Sparsity,
}

/// What the queries of a layer with an indexer see.
pub struct Sparse<'a, V> {
    /// The groups and their budget.
    pub sparsity: Sparsity,
    /// What [`choose_groups`](crate::Kernels::choose_groups) gave.
    pub chosen: Option<&'a V>,
}

impl Sparsity {
    /// The whole groups up to and with `position`.
    pub(crate) fn groups(self, position: usize) -> usize {
        (position + 1) / self.group
    }

    /// How many earlier positions the query at `position` does not see.
    pub fn dropped(self, position: usize) -> usize {
        self.groups(position).saturating_sub(self.budget) * self.group
    }

    /// The position that the query at `own` sees as number `index`, given its chosen groups.
    pub(crate) fn seen(self, own: usize, chosen: &[f32], index: usize) -> usize {
        let dropped = self.dropped(own);
        match chosen.get(index / self.group).filter(|_| dropped > 0) {
            Some(&group) => group as usize * self.group + index % self.group,
            None => index + dropped,
        }
    }

    /// The best groups by their scores, ascending, or all that the budget could hold if it drops
    /// none. No score is negative, so their bits are in their order.
    pub(crate) fn best(self, scores: &[f32]) -> Vec<f32> {
        if scores.len() <= self.budget {
            return (0..self.budget).map(|group| group as f32).collect();
        }
        let ranks = scores
            .iter()
            .zip(0..)
            .map(|(score, group)| u64::from(!score.to_bits()) << 32 | group);
        let mut ranks = Vec::from_iter(ranks);
        let best = ranks.select_nth_unstable(self.budget).0;
        best.sort_unstable_by_key(|&rank| rank as u32);
        best.iter().map(|&rank| rank as u32 as f32).collect()
    }
}

/// How many groups of `group` positions can end in one block.
pub(crate) fn slots_a_block(group: usize) -> usize {
    BLOCK.div_ceil(group)
}

/// Where in its block the group that ends at `position` lies.
pub(crate) fn slot(position: usize, group: usize) -> usize {
    position % BLOCK / group
}

#[test]
fn ties_go_to_earlier_groups_and_the_unfinished_one_is_seen() {
    let sparsity = Sparsity {
        group: 3,
        budget: 3,
    };
    let chosen = sparsity.best(&[0.0, 0.0, 0.5, 0.0, 7.0]);
    assert_eq!(
        (&chosen[..], sparsity.dropped(16)),
        (&[0.0, 2.0, 4.0][..], 6)
    );
    let seen = Vec::from_iter((0..11).map(|index| sparsity.seen(16, &chosen, index)));
    assert_eq!(seen, [0, 1, 2, 6, 7, 8, 12, 13, 14, 15, 16]);
}
