//! The job that runs sequences through a model, and pools the hidden states of each.

use std::ops::Range;

use furcate_core::{
    Cursor, Error, ErrorKind, Forest, Job, KeepId, Model, Output, Read, ReadId, Result,
    SharedStore, State, Token, Trie, TrieJob, common_length,
};

use crate::pooling::{Pool, Pooler};

/// A prompt that is shorter than this is not worth a place in the prefix cache.
const MIN_CACHED_PROMPT: usize = 8;

/// The tokens of one text, in its prompt.
#[derive(Clone, Debug)]
pub struct Sequence {
    pub(crate) tokens: Vec<Token>,
    /// How many of them other sequences are likely to start with.
    pub(crate) shared_len: usize,
    /// The tokens before this one are left out of the pool.
    pub(crate) first_pooled: usize,
}

/// What a [`PoolingJob`] gives for one sequence.
#[derive(Clone, Debug)]
pub struct Pooled {
    pub(crate) vector: Vec<f32>,
    pub(crate) token_count: usize,
}

/// Pools the hidden states of several sequences. They are packed into passes without padding.
pub struct PoolingJob<S: State> {
    pooler: Pooler,
    token_counts: Vec<usize>,
    shared_prefix: Vec<Token>,
    reader: Reader<S>,
}

enum Reader<S: State> {
    /// No row of a shared prefix is read, so the sequences form a trie.
    LastRows {
        job: Box<TrieJob<S>>,
        slots: Vec<Range<usize>>,
    },
    AllRows(AllRows<S>),
}

/// Runs the sequences in turn, and pools each row as soon as it is read.
struct AllRows<S> {
    sequences: Vec<Sequence>,
    layers: usize,
    hidden_size: usize,
    empty_state: S,
    /// The first sequence that is not wholly planned, and how much of it is.
    next_sequence: usize,
    next_position: usize,
    /// That sequence's state, if a pass has ended within it.
    state: Option<S>,
    pending_state: Option<KeepId>,
    pending_rows: Vec<PendingRow>,
    pool: Option<Pool>,
    vectors: Vec<Vec<f32>>,
    unplanned_tokens: usize,
    peak_bytes: usize,
}

struct PendingRow {
    read: ReadId,
    position: usize,
    is_last: bool,
}

impl Sequence {
    /// How many tokens it has.
    pub fn token_count(&self) -> usize {
        self.tokens.len()
    }
}

impl<S: State> PoolingJob<S> {
    /// Checks the sequences against the model. Their prompts are looked up in `store`, and kept there.
    pub fn new<M: Model<State = S> + ?Sized>(
        model: &M,
        pooler: &Pooler,
        sequences: Vec<Sequence>,
        store: Option<SharedStore<S>>,
    ) -> Result<Self> {
        if model.info().layers == 0 {
            let message = "this model gives no hidden states to pool";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let token_counts = sequences.iter().map(Sequence::token_count).collect();
        let mut shared_prefix = Vec::new();
        let reader = if pooler.reads_only_last_row() {
            shared_prefix = shared_prefix_of(&sequences).to_vec();
            last_rows(model, &sequences, store)?
        } else {
            Reader::AllRows(AllRows::new(model, sequences)?)
        };
        Ok(Self {
            pooler: pooler.clone(),
            token_counts,
            shared_prefix,
            reader,
        })
    }

    /// The tokens that it could take from the prefix cache.
    #[doc(hidden)]
    pub fn shared_prefix(&self) -> &[Token] {
        &self.shared_prefix
    }

    /// The result for each sequence, once the job is done.
    pub fn into_pooled(self) -> Vec<Pooled> {
        let vectors = match self.reader {
            Reader::AllRows(rows) => rows.vectors,
            Reader::LastRows { job, slots } => {
                let normed = |slots| self.pooler.normed(&job.values()[slots]);
                slots.into_iter().map(normed).collect()
            }
        };
        let pooled = |(vector, token_count)| Pooled {
            vector,
            token_count,
        };
        vectors
            .into_iter()
            .zip(self.token_counts)
            .map(pooled)
            .collect()
    }
}

fn shared_prefix_of(sequences: &[Sequence]) -> &[Token] {
    let Some(first) = sequences.first() else {
        return &[];
    };
    let lengths = sequences
        .iter()
        .map(|other| common_length(&first.tokens, &other.tokens));
    &first.tokens[..lengths.fold(first.shared_len, usize::min)]
}

fn last_rows<M: Model + ?Sized>(
    model: &M,
    sequences: &[Sequence],
    store: Option<SharedStore<M::State>>,
) -> Result<Reader<M::State>> {
    let mut trie = Trie::new();
    let mut slots = Vec::new();
    for sequence in sequences {
        let end = trie.extend(Cursor::START, &sequence.tokens);
        slots.push(trie.read_hidden(end, model.info()));
    }
    let shared_prefix = shared_prefix_of(sequences);
    if shared_prefix.len() >= MIN_CACHED_PROMPT {
        trie.mark(trie.follow(Cursor::START, shared_prefix));
    }
    let mut job = TrieJob::new(model, trie)?;
    if let Some(store) = store.filter(|_| shared_prefix.len() >= MIN_CACHED_PROMPT) {
        job = job.with_store(store);
    }
    let job = Box::new(job);
    Ok(Reader::LastRows { job, slots })
}

impl<S: State> AllRows<S> {
    fn new<M: Model<State = S> + ?Sized>(model: &M, sequences: Vec<Sequence>) -> Result<Self> {
        let info = model.info();
        let lengths = || sequences.iter().map(Sequence::token_count);
        let longest = lengths().max().unwrap_or(0);
        info.check_length(longest)?;
        Ok(Self {
            layers: info.layers,
            hidden_size: info.hidden_size,
            empty_state: model.empty_state(),
            next_sequence: 0,
            next_position: 0,
            state: None,
            pending_state: None,
            pending_rows: Vec::new(),
            pool: None,
            vectors: Vec::new(),
            unplanned_tokens: lengths().sum(),
            peak_bytes: info.state_bytes(longest),
            sequences,
        })
    }

    fn plan(&mut self, forest: &mut Forest<S>, mut token_budget: usize) {
        while token_budget > 0
            && let Some(sequence) = self.sequences.get(self.next_sequence)
        {
            let len = sequence.tokens.len();
            let start = self.next_position;
            let end = len.min(start + token_budget);
            let state = self.state.take();
            let root = forest.root(state.unwrap_or_else(|| self.empty_state.clone()));
            let span = forest.extend(root, &sequence.tokens[start..end]);
            for position in start.max(sequence.first_pooled)..end {
                self.pending_rows.push(PendingRow {
                    read: forest.read(span, position - start, Read::Hidden(self.layers)),
                    position,
                    is_last: position + 1 == len,
                });
            }
            token_budget -= end - start;
            self.unplanned_tokens -= end - start;
            if end == len {
                self.next_sequence += 1;
                self.next_position = 0;
            } else {
                self.next_position = end;
                self.pending_state = Some(forest.keep(span));
            }
        }
    }

    fn absorb(&mut self, pooler: &Pooler, output: &mut Output<S>) {
        for row in self.pending_rows.drain(..) {
            let pool = self.pool.take();
            let mut pool = pool.unwrap_or_else(|| Pool::new(pooler, self.hidden_size));
            pool.add(pooler, row.position, &output.reading(row.read).values);
            if row.is_last {
                self.vectors.push(pool.finish(pooler));
            } else {
                self.pool = Some(pool);
            }
        }
        self.state = self.pending_state.take().map(|id| output.take_state(id));
    }
}

impl<S: State> Job<S> for PoolingJob<S> {
    fn plan(&mut self, forest: &mut Forest<S>, token_budget: usize) {
        match &mut self.reader {
            Reader::LastRows { job, .. } => job.plan(forest, token_budget),
            Reader::AllRows(rows) => rows.plan(forest, token_budget),
        }
    }

    fn absorb(&mut self, output: &mut Output<S>) -> Result<()> {
        match &mut self.reader {
            Reader::LastRows { job, .. } => job.absorb(output)?,
            Reader::AllRows(rows) => rows.absorb(&self.pooler, output),
        }
        Ok(())
    }

    fn is_done(&self) -> bool {
        self.demand() == 0
    }

    fn demand(&self) -> usize {
        match &self.reader {
            Reader::LastRows { job, .. } => job.demand(),
            Reader::AllRows(rows) => rows.unplanned_tokens,
        }
    }

    fn peak_bytes(&self) -> usize {
        match &self.reader {
            Reader::LastRows { job, .. } => job.peak_bytes(),
            Reader::AllRows(rows) => rows.peak_bytes,
        }
    }
}
