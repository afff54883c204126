//! How one head's keys and values lie in memory, for a run of positions.
//!
//! Keys have a row for each dimension, so that a vector holds several positions. Floats then have a
//! row of values for each position. Integers are multiplied in pairs, so they lie in pairs:
//!
//! | Part | Order, from the outermost |
//! |---|---|
//! | Keys | Pair of dimensions, position, the two dimensions |
//! | Scales | The keys' by position, then the values' |
//! | Values | Panel of 16 dimensions, pair of positions, dimension, the two positions |

use std::ops::Range;

use super::buffer::Buffer;
use super::isa::{Isa, LANES, Line, Simd, with_simd};
use super::kv_rounding::RoundedHead;
use crate::host::KvInput;
use crate::inputs::HeadShape;
use crate::kv_blocks::KV_BLOCK;
use crate::kv_format::{KvFormat, to_half};
use crate::stored::clear_slots;

/// The shape of the memory that holds one head's keys and values for a run of positions.
#[derive(Clone, Copy)]
pub(super) struct Slab {
    /// The positions that it has room for: a multiple of 16.
    pub slots: usize,
    pub head_size: usize,
    pub format: KvFormat,
}

/// The parts of a slab's memory.
pub(super) struct SlabParts<'a> {
    pub keys: &'a [u8],
    pub key_scales: &'a [f32],
    pub value_scales: &'a [f32],
    pub values: &'a [u8],
}

/// One head of a pass's keys and values.
#[derive(Clone, Copy)]
pub(super) struct NewHead<'a> {
    pub kv: &'a KvInput<'a, Buffer>,
    pub head: usize,
}

/// An integer of the KV cache.
pub(super) trait KvInteger: bytemuck::Pod + Into<i16> {
    /// Converts a number that is known to fit.
    fn narrow(wide: i16) -> Self;
}

impl KvInteger for i16 {
    #[inline(always)]
    fn narrow(wide: i16) -> Self {
        wide
    }
}

impl KvInteger for i8 {
    #[inline(always)]
    fn narrow(wide: i16) -> Self {
        wide as i8
    }
}

impl Slab {
    /// One head's part of a block of the KV cache.
    pub fn of_block(heads: HeadShape) -> Self {
        Self {
            slots: KV_BLOCK,
            head_size: heads.head_size,
            format: heads.kv_format,
        }
    }

    /// A value's dimensions, padded to the two panels that a kernel reads at once.
    pub fn value_width(self) -> usize {
        self.head_size.next_multiple_of(2 * LANES)
    }

    fn key_bytes(self) -> usize {
        self.head_size.next_multiple_of(2) * self.slots * self.format.element_bytes()
    }

    /// The size of the keys' scales, which is also that of the values' scales.
    fn scale_bytes(self) -> usize {
        self.slots * self.format.scale_bytes()
    }

    /// The size of the whole slab, in cache lines.
    pub fn lines(self) -> usize {
        let value_bytes = self.value_width() * self.slots * self.format.element_bytes();
        (self.key_bytes() + 2 * self.scale_bytes() + value_bytes).div_ceil(size_of::<Line>())
    }

    #[inline(always)]
    pub fn parts(self, memory: &[Line]) -> SlabParts<'_> {
        let (keys, rest) = bytemuck::cast_slice::<Line, u8>(memory).split_at(self.key_bytes());
        let (key_scales, rest) = rest.split_at(self.scale_bytes());
        let (value_scales, values) = rest.split_at(self.scale_bytes());
        SlabParts {
            keys,
            key_scales: bytemuck::cast_slice(key_scales),
            value_scales: bytemuck::cast_slice(value_scales),
            values,
        }
    }

    /// Zeroes all but the first `filled` slots, in a copy of a slab's memory.
    pub fn clear_after(self, memory: &mut [u8], filled: usize) {
        let element_bytes = self.format.element_bytes();
        let (keys, rest) = memory.split_at_mut(self.key_bytes());
        let (scales, values) = rest.split_at_mut(2 * self.scale_bytes());
        if scales.is_empty() {
            clear_slots(keys, self.slots, element_bytes, filled);
            clear_slots(
                values,
                self.slots,
                self.value_width() * element_bytes,
                filled,
            );
            return;
        }
        let pair_bytes = 2 * element_bytes;
        clear_slots(keys, self.slots, pair_bytes, filled);
        clear_slots(scales, self.slots, size_of::<f32>(), filled);
        clear_slots(
            values,
            self.slots / 2,
            LANES * pair_bytes,
            filled.div_ceil(2),
        );
        if !filled.is_multiple_of(2) {
            for panel in values.chunks_exact_mut(self.slots / 2 * LANES * pair_bytes) {
                let last_pairs =
                    &mut panel[filled / 2 * LANES * pair_bytes..][..LANES * pair_bytes];
                clear_slots(last_pairs, 2, element_bytes, 1);
            }
        }
    }

    /// Rounds the keys and values of `rows`, and writes them to the slots from `first_slot` on.
    pub fn fill(
        self,
        isa: Isa,
        memory: &mut [Line],
        first_slot: usize,
        new: NewHead,
        rows: Range<usize>,
    ) {
        let columns = new.head * self.head_size..(new.head + 1) * self.head_size;
        let entries = rows.zip(first_slot..).map(|(row, slot)| Entry {
            slot,
            key: &new.kv.keys.row(row)[columns.clone()],
            value: &new.kv.values.row(row)[columns.clone()],
        });
        let memory = bytemuck::cast_slice_mut(memory);
        with_simd!(isa, simd => match self.format {
            KvFormat::F32 => self.fill_floats(memory, entries, |value| value),
            KvFormat::F16 => self.fill_floats(memory, entries, to_half),
            KvFormat::Int16 => self.fill_integers::<_, i16>(simd, memory, entries),
            KvFormat::Int8 => self.fill_integers::<_, i8>(simd, memory, entries),
        });
    }

    #[inline(always)]
    fn fill_floats<'a, T: bytemuck::Pod>(
        self,
        memory: &mut [u8],
        entries: impl Iterator<Item = Entry<'a>>,
        round: impl Fn(f32) -> T,
    ) {
        let (keys, values) = memory.split_at_mut(self.key_bytes());
        let keys: &mut [T] = bytemuck::cast_slice_mut(keys);
        let values: &mut [T] = bytemuck::cast_slice_mut(values);
        for Entry { slot, key, value } in entries {
            for (dimension, &number) in keys.chunks_exact_mut(self.slots).zip(key) {
                dimension[slot] = round(number);
            }
            for (stored, &number) in values[slot * self.value_width()..].iter_mut().zip(value) {
                *stored = round(number);
            }
        }
    }

    #[inline(always)]
    fn fill_integers<'a, S: Simd, T: KvInteger>(
        self,
        simd: S,
        memory: &mut [u8],
        entries: impl Iterator<Item = Entry<'a>>,
    ) {
        let (keys, rest) = memory.split_at_mut(self.key_bytes());
        let (scales, values) = rest.split_at_mut(2 * self.scale_bytes());
        let keys: &mut [[T; 2]] = bytemuck::cast_slice_mut(keys);
        let scales: &mut [f32] = bytemuck::cast_slice_mut(scales);
        let values: &mut [[[T; 2]; LANES]] = bytemuck::cast_slice_mut(values);
        let mut rounded = RoundedHead::new(self.format, self.head_size);
        for Entry { slot, key, value } in entries {
            rounded.round_key(simd, key);
            scales[slot] = rounded.scale;
            let (pairs, _) = rounded.integers.as_chunks::<2>();
            for (dimensions, pair) in keys.chunks_exact_mut(self.slots).zip(pairs) {
                dimensions[slot] = [T::narrow(pair[0]), T::narrow(pair[1])];
            }

            rounded.round_value(simd, value);
            scales[self.slots + slot] = rounded.scale;
            let (vectors, _) = rounded.integers.as_chunks::<LANES>();
            for (panel, integers) in values.chunks_exact_mut(self.slots / 2).zip(vectors) {
                for (pair, &integer) in panel[slot / 2].iter_mut().zip(integers) {
                    pair[slot % 2] = T::narrow(integer);
                }
            }
        }
    }
}

/// One position's key and value, and where in the slab they go.
struct Entry<'a> {
    slot: usize,
    key: &'a [f32],
    value: &'a [f32],
}
