use furcate_core::{Allocation, State};
use furcate_kernels::{Held, Kernels};

pub(crate) struct DecoderState<K: Kernels> {
    pub(super) model: u64,
    pub(super) len: usize,
    pub(super) layers: Vec<Memory<K>>,
    /// The draft head's, if one is loaded. It has a row for each token but the first.
    pub(super) head: Option<Memory<K>>,
    /// The last token's final hidden row, so that the state can be read. Cutting loses it.
    pub(super) hidden: Option<K::Saved>,
}

/// What one layer's mixer remembers. Attention uses the first field, DeltaNet the others.
pub(super) struct Memory<K: Kernels> {
    pub keys_values: K::KeyValues,
    pub window: Vec<K::Saved>,
    pub recurrent: K::Recurrent,
}

impl<K: Kernels> State for DecoderState<K> {
    fn len(&self) -> usize {
        self.len
    }

    fn prefix(&self, len: usize) -> Option<Self> {
        if len >= self.len {
            return (len == self.len).then(|| self.clone());
        } else if self.head.is_some() {
            // The head's next row would need the hidden row at the cut.
            return None;
        }
        let layers = self.layers.iter().map(|memory| {
            let keys_values = memory.window.is_empty().then(|| K::cut(&memory.keys_values, len))?;
            Some(Memory { keys_values, ..Memory::default() })
        });
        let layers = layers.collect::<Option<_>>()?;
        Some(Self { model: self.model, len, layers, head: None, hidden: None })
    }

    fn allocations(&self, visit: &mut dyn FnMut(Allocation)) {
        let mut visit = |id, bytes| visit(Allocation::new(id, bytes));
        for memory in self.layers.iter().chain(&self.head) {
            memory.keys_values.allocations(&mut visit);
            memory.recurrent.allocations(&mut visit);
        }
        for row in self.layers.iter().flat_map(|memory| &memory.window).chain(&self.hidden) {
            row.allocations(&mut visit);
        }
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
        let Self { keys_values, window, recurrent } = self;
        Self {
            keys_values: keys_values.clone(),
            window: window.clone(),
            recurrent: recurrent.clone(),
        }
    }
}

impl<K: Kernels> Default for Memory<K> {
    fn default() -> Self {
        Self { keys_values: Default::default(), window: Vec::new(), recurrent: Default::default() }
    }
}
