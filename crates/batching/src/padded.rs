use furcate_core::{Cursor, Forest, Job, KeepId, Output, Path, ReadId, Result, State, Token, Trie};

/// Computes each path of a trie from its start, in rectangular batches.
pub(crate) struct PaddedJob<S> {
    trie: Trie,
    empty: S,
    /// The paths that have not started, shortest first.
    waiting: Vec<Cursor>,
    batch_size: usize,
    pad_token: Token,
    /// The batch in flight, longest first, and how many of its columns are planned.
    rows: Vec<Row<S>>,
    column: usize,
    pub values: Vec<f32>,
}

struct Row<S> {
    path: Path,
    state: Option<S>,
    kept: Option<KeepId>,
    /// Indices into the path's reads.
    reads: Vec<(usize, ReadId)>,
}

impl<S: State> PaddedJob<S> {
    pub fn new(empty: S, trie: Trie, batch_size: usize, pad_token: Token) -> Self {
        let mut leaves: Vec<_> = trie.leaves().collect();
        leaves.sort_by_key(|&(_, len)| len);
        let waiting = leaves.into_iter().map(|(leaf, _)| leaf).collect();
        let values = vec![f32::NAN; trie.slot_count()];
        Self {
            trie,
            empty,
            waiting,
            batch_size,
            pad_token,
            rows: Vec::new(),
            column: 0,
            values,
        }
    }

    fn width(&self) -> usize {
        self.rows.first().map_or(0, |row| row.path.tokens.len())
    }
}

impl<S: State> Job<S> for PaddedJob<S> {
    fn plan(&mut self, forest: &mut Forest<S>, token_budget: usize) {
        if self.column == self.width() {
            let leaves = std::iter::from_fn(|| self.waiting.pop()).take(self.batch_size);
            let paths = leaves.map(|leaf| self.trie.path(leaf));
            self.rows = paths
                .map(|path| Row {
                    path,
                    state: None,
                    kept: None,
                    reads: Vec::new(),
                })
                .collect();
            self.column = 0;
        }
        let width = self.width();
        let columns = self.column..width.min(self.column + (token_budget / self.rows.len()).max(1));
        self.column = columns.end;
        for row in &mut self.rows {
            let len = row.path.tokens.len();
            let tokens = &row.path.tokens[columns.start.min(len)..columns.end.min(len)];
            let root = forest.root(row.state.take().unwrap_or_else(|| self.empty.clone()));
            let node = forest.extend(root, tokens);
            for (index, read) in row
                .path
                .reads
                .iter()
                .enumerate()
                .filter(|(_, read)| columns.contains(&read.row))
            {
                row.reads.push((
                    index,
                    forest.read(node, read.row - columns.start, read.to_read()),
                ));
            }
            let end = forest.pad(node, self.pad_token, columns.len() - tokens.len());
            row.kept = (columns.end < width).then(|| forest.keep(end));
        }
    }

    fn absorb(&mut self, output: &mut Output<S>) -> Result<()> {
        for row in &mut self.rows {
            row.state = row.kept.take().map(|id| output.take_state(id));
            for (index, id) in row.reads.drain(..) {
                for (&slot, &value) in row.path.reads[index]
                    .slots
                    .iter()
                    .zip(&output.reading(id).values)
                {
                    self.values[slot] = value;
                }
            }
        }
        Ok(())
    }

    fn is_done(&self) -> bool {
        self.waiting.is_empty() && self.column == self.width()
    }
}
