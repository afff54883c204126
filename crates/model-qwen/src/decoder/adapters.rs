//! Which LoRA adapter each row of a pass has. Adapters are numbered as they were loaded.

use std::collections::BTreeMap;

#[derive(Clone)]
pub(super) enum RowAdapters {
    /// All rows have this one, or none.
    Same(Option<usize>),
    Mixed {
        of_row: Vec<Option<usize>>,
        /// The rows of each adapter, and those that have none.
        rows_of: BTreeMap<Option<usize>, Vec<usize>>,
    },
}

impl RowAdapters {
    pub fn new(of_row: impl Iterator<Item = Option<usize>> + Clone) -> Self {
        let first = of_row.clone().next().flatten();
        if of_row.clone().all(|adapter| adapter == first) {
            return Self::Same(first);
        }
        let of_row = Vec::from_iter(of_row);
        let mut rows_of: BTreeMap<_, Vec<usize>> = BTreeMap::new();
        for (row, &adapter) in of_row.iter().enumerate() {
            rows_of.entry(adapter).or_default().push(row);
        }
        Self::Mixed { of_row, rows_of }
    }

    pub fn of(&self, row: usize) -> Option<usize> {
        match self {
            Self::Same(adapter) => *adapter,
            Self::Mixed { of_row, .. } => of_row[row],
        }
    }

    /// Those of some rows.
    pub fn select(&self, rows: &[usize]) -> Self {
        match self {
            Self::Same(adapter) => Self::Same(*adapter),
            Self::Mixed { of_row, .. } => Self::new(rows.iter().map(|&row| of_row[row])),
        }
    }
}
