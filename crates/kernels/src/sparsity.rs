//! Sparse attention: a query sees only the groups of positions that an indexer picks for it.

use crate::kv_blocks::KV_BLOCK;

/// How much of its sequence a query sees: the best whole groups within a budget, and the positions
/// of the group that is not yet whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sparsity {
    /// The positions in a group.
    pub group: usize,
    /// The most whole groups that a query sees.
    pub budget: usize,
}

/// One layer's queries and keys for its indexer, after their norms and RoPE.
pub struct IndexInput<'a, V> {
    /// The queries of `query_rows`, head by head. They may be left out if no row drops positions.
    pub queries: Option<V>,
    /// The rows that need a choice of groups, ascending.
    pub query_rows: &'a [usize],
    /// For every row that ends a group, the key of that group. The other rows are not read.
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
    /// The number of groups that end at `position` or before it.
    pub(crate) fn whole_groups(self, position: usize) -> usize {
        (position + 1) / self.group
    }

    /// How many earlier positions the query at `position` does not see.
    pub fn dropped(self, position: usize) -> usize {
        self.whole_groups(position).saturating_sub(self.budget) * self.group
    }

    /// Of the positions that the query at `query_position` sees, the one with the number `index`.
    pub(crate) fn visible_position(
        self,
        query_position: usize,
        chosen_groups: &[f32],
        index: usize,
    ) -> usize {
        let dropped = self.dropped(query_position);
        match chosen_groups.get(index / self.group) {
            Some(&group) if dropped > 0 => group as usize * self.group + index % self.group,
            _ => index + dropped,
        }
    }

    /// The numbers of the groups with the best scores, ascending. If the budget has room for all, it
    /// is filled with the first numbers. They are floats, because they travel as activations.
    pub(crate) fn best_groups(self, scores: &[f32]) -> Vec<f32> {
        if scores.len() <= self.budget {
            return (0..self.budget).map(|group| group as f32).collect();
        }
        // No score is negative, so their inverted bits sort the best first. The group's number in the
        // low half breaks ties.
        let sort_key = |(score, group): (&f32, u64)| u64::from(!score.to_bits()) << 32 | group;
        let group_of = |key: &u64| *key as u32;
        let mut keys: Vec<u64> = scores.iter().zip(0..).map(sort_key).collect();
        let (best, _, _) = keys.select_nth_unstable(self.budget);
        best.sort_unstable_by_key(group_of);
        best.iter().map(|key| group_of(key) as f32).collect()
    }
}

/// How many groups of `group` positions can end in one block of the KV cache.
pub(crate) fn slots_per_block(group: usize) -> usize {
    KV_BLOCK.div_ceil(group)
}

/// Where in its block the group that ends at `position` is stored.
pub(crate) fn slot_in_block(position: usize, group: usize) -> usize {
    position % KV_BLOCK / group
}

#[test]
fn ties_go_to_earlier_groups_and_the_unfinished_one_is_seen() {
    let sparsity = Sparsity {
        group: 3,
        budget: 3,
    };
    let chosen = sparsity.best_groups(&[0.0, 0.0, 0.5, 0.0, 7.0]);
    assert_eq!(chosen, [0.0, 2.0, 4.0]);
    assert_eq!(sparsity.dropped(16), 6);
    let visible: Vec<usize> = (0..11)
        .map(|index| sparsity.visible_position(16, &chosen, index))
        .collect();
    assert_eq!(visible, [0, 1, 2, 6, 7, 8, 12, 13, 14, 15, 16]);
}
