//! What the decoder remembers of a sequence, and how a pass moves that from its roots to its kept spans.

use std::mem::take;

use furcate_core::pass::Place;
use furcate_core::{Allocation, Error, Result, State, Token};
use furcate_kernels::{Kernels, List, StatePart};

use super::image_spans::ImageSpans;
use super::pass::{DecoderPass, index_of};

pub(crate) struct DecoderState<K: Kernels> {
    pub(super) model_id: u64,
    /// The number of the adapter that it was computed with, and that it goes on with.
    pub(super) adapter: Option<usize>,
    /// How many tokens it has read.
    pub(super) len: usize,
    pub(super) images: ImageSpans,
    /// Whether its layers remember nothing but keys and values, which can be cut back to a prefix.
    pub(super) has_only_kv_caches: bool,
    pub(super) layers: Vec<LayerState<K>>,
    /// The MTP head's state, if a head is loaded. It has a row for each token but the first.
    pub(super) mtp_layer: Option<LayerState<K>>,
    /// The last token's final row, so that the state can be read. Cutting a state back loses it.
    pub(super) last_hidden: Option<K::CachedRow>,
}

/// What one layer remembers. Each kind of layer uses some of the fields, and leaves the others empty.
pub(super) struct LayerState<K: Kernels> {
    pub kv_cache: K::KvCache,
    /// An indexer's key for each whole group of positions.
    pub group_keys: K::KvCache,
    /// The last inputs of DeltaNet's convolution, or the last keys of an indexer.
    pub conv_window: Vec<K::CachedRow>,
    pub recurrent: K::RecurrentState,
    pub ngrams: NGramState<K>,
}

pub(super) struct NGramState<K: Kernels> {
    /// The last few tokens, the oldest first.
    pub tokens: Vec<Token>,
    /// The last inputs of the n-grams' convolution.
    pub conv_window: Vec<K::CachedRow>,
}

impl<K: Kernels> DecoderState<K> {
    pub(super) fn readable_hidden(&self) -> Result<&K::CachedRow> {
        let message = "a state that was cut back cannot be read; extend it by a token first";
        self.last_hidden
            .as_ref()
            .ok_or_else(|| Error::input(message))
    }
}

impl<K: Kernels> State for DecoderState<K> {
    fn len(&self) -> usize {
        self.len
    }

    fn prefix(&self, len: usize) -> Option<Self> {
        if len >= self.len {
            return (len == self.len).then(|| self.clone());
        }
        // An MTP head's next row would need the hidden row at the cut, which no state has.
        if self.mtp_layer.is_some() || !self.has_only_kv_caches {
            return None;
        }
        let truncate = |layer: &LayerState<K>| LayerState {
            kv_cache: K::truncate_kv(&layer.kv_cache, len),
            ..LayerState::default()
        };
        Some(Self {
            len,
            images: self.images.prefix(len),
            layers: self.layers.iter().map(truncate).collect(),
            mtp_layer: None,
            last_hidden: None,
            ..*self
        })
    }

    fn allocations(&self, visit: &mut dyn FnMut(Allocation)) {
        let mut visit = |id, bytes| visit(Allocation::new(id, bytes));
        for layer in self.layers.iter().chain(&self.mtp_layer) {
            layer.kv_cache.allocations(&mut visit);
            layer.group_keys.allocations(&mut visit);
            layer.recurrent.allocations(&mut visit);
            for row in layer.conv_window.iter().chain(&layer.ngrams.conv_window) {
                row.allocations(&mut visit);
            }
        }
        if let Some(row) = &self.last_hidden {
            row.allocations(&mut visit);
        }
    }
}

/// The states of one pass.
///
/// Each layer takes its part out of the roots, and puts the extended part into the kept spans' states.
/// It is moved and not cloned, so that a KV cache that nothing else shares is extended in place.
pub(super) struct PassStates<K: Kernels> {
    pub roots: Vec<DecoderState<K>>,
    /// The state at the end of each kept span, in the order of the spans.
    pub kept_spans: List<DecoderState<K>>,
    /// A copy of each root that is itself kept, from before the layers took it apart.
    kept_roots: List<DecoderState<K>>,
}

impl<K: Kernels> PassStates<K> {
    /// `images` has those up to the end of each span, unless no sequence has any.
    pub fn new(
        roots: Vec<DecoderState<K>>,
        pass: &DecoderPass,
        images: &[ImageSpans],
        empty_state: impl Fn() -> DecoderState<K>,
    ) -> Self {
        let mut kept_roots = List::new();
        for &place in &pass.kept {
            if let Place::Root(root) = place {
                kept_roots.push(roots[root].clone());
            }
        }
        let kept_spans = pass.layout.kept().map(|(index, span)| DecoderState {
            len: span.position + span.rows.len(),
            adapter: pass.adapters.of(span.rows.start),
            images: images.get(index).cloned().unwrap_or_default(),
            ..empty_state()
        });
        Self {
            roots,
            kept_spans: kept_spans.collect(),
            kept_roots,
        }
    }

    /// Takes one layer's state out of each root.
    pub fn take_past(&mut self, layer: usize) -> List<LayerState<K>> {
        self.roots
            .iter_mut()
            .map(|root| take(&mut root.layers[layer]))
            .collect()
    }

    /// Stores one layer's state for each kept span.
    pub fn store_kept(&mut self, layer: usize, layer_states: List<LayerState<K>>) {
        for (state, layer_state) in self.kept_spans.iter_mut().zip(layer_states) {
            state.layers[layer] = layer_state;
        }
    }

    /// The kept states, in the order in which the pass asks for them. It may ask for one twice.
    pub fn into_kept(self, pass: &DecoderPass) -> Vec<DecoderState<K>> {
        let span_indices: List<usize> = pass.layout.kept().map(|(index, _)| index).collect();
        let mut kept_roots = self.kept_roots.into_iter();
        let states = pass.kept.iter().map(|&place| match place {
            Place::Root(_) => kept_roots.next().expect("each kept root was copied"),
            Place::Span(span) => self.kept_spans[index_of(&span_indices, span)].clone(),
        });
        states.collect()
    }
}

// These are written out, because deriving them would require `K` itself to be `Clone` or `Default`.

impl<K: Kernels> Clone for DecoderState<K> {
    fn clone(&self) -> Self {
        Self {
            images: self.images.clone(),
            layers: self.layers.clone(),
            mtp_layer: self.mtp_layer.clone(),
            last_hidden: self.last_hidden.clone(),
            ..*self
        }
    }
}

impl<K: Kernels> Clone for LayerState<K> {
    fn clone(&self) -> Self {
        Self {
            kv_cache: self.kv_cache.clone(),
            group_keys: self.group_keys.clone(),
            conv_window: self.conv_window.clone(),
            recurrent: self.recurrent.clone(),
            ngrams: NGramState {
                tokens: self.ngrams.tokens.clone(),
                conv_window: self.ngrams.conv_window.clone(),
            },
        }
    }
}

impl<K: Kernels> Default for LayerState<K> {
    fn default() -> Self {
        Self {
            kv_cache: Default::default(),
            group_keys: Default::default(),
            conv_window: Vec::new(),
            recurrent: Default::default(),
            ngrams: NGramState {
                tokens: Vec::new(),
                conv_window: Vec::new(),
            },
        }
    }
}
