//! The CPU's activations. Burn's tensors allocate for every clone, so these are our own, and a
//! pass reuses their memory.

use std::mem::MaybeUninit;
use std::sync::Arc;

use super::isa::{Floats, LANES, Simd};
use super::recycling::{self, Memory};
use super::thread_pool;
use crate::inputs::Dims;
use crate::state_part::StatePart;

/// Fewer values than this are not worth a thread.
const MIN_TASK_VALUES: usize = 256;
/// More values than this would not stay in the cache.
const MAX_TASK_VALUES: usize = 16 << 10;

/// Works on a part of one row. It gets the row's index, the part's first column, and its values.
///
/// It is a trait object so that the code which cuts rows into parts is compiled once. A part has
/// hundreds of values, so the indirect call does not matter.
type Update<'a, T = f32> = &'a (dyn Fn(usize, usize, &mut [T]) + Sync);
/// Gives the values of a row, by its index.
type RowValues<'a, 'rows> = &'a (dyn Fn(usize) -> &'rows [f32] + Sync);

/// Contiguous rows of `f32`. Clones share them.
#[derive(Clone, Debug)]
pub struct Buffer {
    /// This is `None` only while the buffer is dropped.
    memory: Option<Memory>,
    rows: usize,
    width: usize,
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if let Some(memory) = self.memory.take() {
            recycling::give_back(memory);
        }
    }
}

impl Dims for Buffer {
    fn dims(&self) -> [usize; 2] {
        [self.rows, self.width]
    }
}

impl StatePart for Buffer {
    fn allocations(&self, visit: &mut dyn FnMut(usize, usize)) {
        visit(self.values().as_ptr().addr(), size_of_val(self.values()));
    }
}

impl Buffer {
    pub(super) fn new(values: Vec<f32>, width: usize) -> Self {
        Self {
            rows: values.len() / width,
            width,
            memory: Some(Arc::new(values)),
        }
    }

    /// Copies each row from `source`.
    pub(super) fn copy_rows(shape: [usize; 2], source: RowValues) -> Self {
        Self::copy_and_update(shape, source, 1, &|_, _, _| {})
    }

    pub(super) fn copy_of_row(values: &[f32]) -> Self {
        Self::copy_rows([1, values.len()], &|_| values)
    }

    /// Updates each part right after it is copied, while it is in the cache.
    fn copy_and_update(
        [rows, width]: [usize; 2],
        source: RowValues,
        unit: usize,
        update: Update,
    ) -> Self {
        let mut copy = UninitBuffer::new(rows, width);
        for_each_part(copy.values(), width, unit, &|row, first_column, part| {
            let part = part.write_copy_of_slice(&source(row)[first_column..][..part.len()]);
            update(row, first_column, part);
        });
        // SAFETY: the parts cover every value.
        unsafe { copy.assume_init() }
    }

    /// Starts with zeros, and changes them as [`update`](Self::update) does.
    pub(super) fn from_zeros([rows, width]: [usize; 2], unit: usize, update: Update) -> Self {
        let mut zeros = UninitBuffer::new(rows, width);
        for_each_part(zeros.values(), width, unit, &|row, first_column, part| {
            part.fill(MaybeUninit::new(0.0));
            // SAFETY: every value of the part was just written.
            update(row, first_column, unsafe { part.assume_init_mut() });
        });
        // SAFETY: the parts cover every value.
        unsafe { zeros.assume_init() }
    }

    /// The same values in rows of another width.
    pub(super) fn reshaped(mut self, width: usize) -> Self {
        let len = self.values().len();
        assert!(len.is_multiple_of(width));
        self.rows = len / width;
        self.width = width;
        self
    }

    pub(super) fn rows(&self) -> usize {
        self.rows
    }

    pub(super) fn width(&self) -> usize {
        self.width
    }

    #[inline(always)]
    pub(super) fn values(&self) -> &[f32] {
        self.memory.as_deref().map_or(&[], Vec::as_slice)
    }

    #[inline(always)]
    pub(super) fn row(&self, row: usize) -> &[f32] {
        &self.values()[row * self.width..][..self.width]
    }

    /// Changes the rows in place, on several threads, in parts that are multiples of `unit` columns.
    /// A buffer that a clone shares is copied first.
    pub(super) fn update(&mut self, unit: usize, update: Update) {
        match self.memory.as_mut().and_then(Arc::get_mut) {
            Some(values) => for_each_part(values, self.width, unit, update),
            None => *self = Self::copy_and_update(self.dims(), &|row| self.row(row), unit, update),
        }
    }
}

/// Cuts rows into tasks for the thread pool, and each task into parts that lie within one row.
fn for_each_part<T: Send>(values: &mut [T], width: usize, unit: usize, update: Update<T>) {
    assert!(width.is_multiple_of(unit));
    let even_share = values.len() / thread_pool::thread_count();
    // A task has whole units. Where several units fit in a vector, it has whole sets of that many.
    let granularity = unit.max(LANES) / unit * unit;
    let task_len = even_share
        .clamp(MIN_TASK_VALUES, MAX_TASK_VALUES)
        .next_multiple_of(granularity);
    thread_pool::for_each_chunk(values, task_len, |task, mut rest| {
        let mut offset = task * task_len;
        while !rest.is_empty() {
            let first_column = offset % width;
            let (part, later) = rest.split_at_mut(rest.len().min(width - first_column));
            update(offset / width, first_column, part);
            offset += part.len();
            rest = later;
        }
    });
}

/// Rows that are not written yet. Several threads fill them, each its own parts.
pub(super) struct UninitBuffer {
    /// This is empty, has room for the rows, and is shared with nothing.
    memory: Memory,
    start: *mut f32,
    rows: usize,
    width: usize,
}

// SAFETY: `start` points into `memory`, and `write` requires that threads write different parts.
unsafe impl Sync for UninitBuffer {}

impl UninitBuffer {
    pub fn new(rows: usize, width: usize) -> Self {
        let mut memory = recycling::take(rows * width);
        let values = Arc::get_mut(&mut memory).expect("it is not shared");
        let start = values.as_mut_ptr();
        Self {
            memory,
            start,
            rows,
            width,
        }
    }

    fn values(&mut self) -> &mut [MaybeUninit<f32>] {
        let values = Arc::get_mut(&mut self.memory).expect("it is not shared");
        &mut values.spare_capacity_mut()[..self.rows * self.width]
    }

    pub fn width(&self) -> usize {
        self.width
    }

    /// Writes `values` to `row`, from `column` on.
    ///
    /// # Safety
    /// No other thread may write the same columns of the same row.
    #[inline(always)]
    pub unsafe fn write(&self, row: usize, column: usize, values: &[f32]) {
        assert!(row < self.rows && column + values.len() <= self.width);
        // SAFETY: the part lies within the capacity, as just checked, and is this thread's alone.
        unsafe {
            let target = self.start.add(row * self.width + column);
            target.copy_from_nonoverlapping(values.as_ptr(), values.len());
        }
    }

    /// Writes a vector, or its first `max_lanes` lanes if that is less.
    ///
    /// # Safety
    /// As for [`write`](Self::write).
    #[inline(always)]
    pub unsafe fn write_lanes<S: Simd>(
        &self,
        row: usize,
        column: usize,
        lanes: Floats<S>,
        max_lanes: usize,
    ) {
        // SAFETY: the caller has these columns to itself.
        unsafe {
            // With a constant length, the usual case compiles to a plain store.
            if max_lanes < LANES {
                self.write(row, column, &lanes.to_array()[..max_lanes]);
            } else {
                self.write(row, column, &lanes.to_array());
            }
        }
    }

    /// # Safety
    /// Every value must have been written.
    pub unsafe fn assume_init(mut self) -> Buffer {
        let values = Arc::get_mut(&mut self.memory).expect("it is not shared");
        // SAFETY: there is room for that many, and the caller has filled it.
        unsafe { values.set_len(self.rows * self.width) };
        Buffer {
            memory: Some(self.memory),
            rows: self.rows,
            width: self.width,
        }
    }
}
