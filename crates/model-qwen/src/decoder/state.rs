use furcate_core::{Allocation, State, Token};
use furcate_kernels::{Held, Kernels};

pub(crate) struct DecoderState<K: Kernels> {
    pub(super) model: u64,
    pub(super) len: usize,
    /// Whether its layers remember nothing but keys and values.
    pub(super) can_be_cut: bool,
    pub(super) layers: Vec<Memory<K>>,
    /// The draft head's, if one is loaded. It has a row for each token but the first.
    pub(super) head: Option<Memory<K>>,
    /// The last token's final row, so that the state can be read. Cutting loses it.
    pub(super) hidden: Option<K::Saved>,
}

/// What one layer remembers. Each of its parts uses some of the fields.
pub(super) struct Memory<K: Kernels> {
    pub keys_values: K::KeyValues,
    /// An indexer's key for each whole group.
    pub group_keys: K::KeyValues,
    /// The last inputs of DeltaNet's convolution, or the last keys of an indexer.
    pub window: Vec<K::Saved>,
    pub recurrent: K::Recurrent,
    pub ngrams: NGramMemory<K>,
}

/// The last tokens, and the last inputs of the n-grams' convolution.
pub(super) struct NGramMemory<K: Kernels> {
    pub tokens: Vec<Token>,
    pub window: Vec<K::Saved>,
}

impl<K: Kernels> State for DecoderState<K> {
    fn len(&self) -> usize {
        self.len
    }

    fn prefix(&self, len: usize) -> Option<Self> {
        if len >= self.len {
            return (len == self.len).then(|| self.clone());
        } else if self.head.is_some() || !self.can_be_cut {
            // The head's next row would need the hidden row at the cut.
            return None;
        }
        let cut = |memory: &Memory<K>| Memory {
            keys_values: K::cut(&memory.keys_values, len),
            ..Memory::default()
        };
        Some(Self {
            len,
            layers: self.layers.iter().map(cut).collect(),
            head: None,
            hidden: None,
            ..*self
        })
    }

    fn allocations(&self, visit: &mut dyn FnMut(Allocation)) {
        let mut visit = |id, bytes| visit(Allocation::new(id, bytes));
        for memory in self.layers.iter().chain(&self.head) {
            memory.keys_values.allocations(&mut visit);
            memory.group_keys.allocations(&mut visit);
            memory.recurrent.allocations(&mut visit);
            let rows = memory.window.iter().chain(&memory.ngrams.window);
            rows.for_each(|row| row.allocations(&mut visit));
        }
        self.hidden
            .iter()
            .for_each(|row| row.allocations(&mut visit));
    }
}

// Derived, these would ask the same of `K` itself.

impl<K: Kernels> Clone for DecoderState<K> {
    fn clone(&self) -> Self {
        Self {
            layers: self.layers.clone(),
            head: self.head.clone(),
            hidden: self.hidden.clone(),
            ..*self
        }
    }
}

impl<K: Kernels> Clone for Memory<K> {
    fn clone(&self) -> Self {
        let Self {
            keys_values,
            group_keys,
            window,
            recurrent,
            ngrams,
        } = self;
        Self {
            keys_values: keys_values.clone(),
            group_keys: group_keys.clone(),
            window: window.clone(),
            recurrent: recurrent.clone(),
            ngrams: NGramMemory {
                tokens: ngrams.tokens.clone(),
                window: ngrams.window.clone(),
            },
        }
    }
}

impl<K: Kernels> Default for Memory<K> {
    fn default() -> Self {
        let (keys_values, group_keys, window, recurrent) = Default::default();
        let ngrams = NGramMemory {
            tokens: Vec::new(),
            window: Vec::new(),
        };
        Self {
            keys_values,
            group_keys,
            window,
            recurrent,
            ngrams,
        }
    }
}
