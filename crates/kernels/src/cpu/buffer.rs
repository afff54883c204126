//! The CPU's activations. Burn's tensors allocate for every clone, so these are our own, and a
//! pass reuses their memory.

use std::sync::Arc;

use super::isa::{Floats, LANES, Simd};
use super::recycling::{self, Memory};
use super::team;
use crate::Dims;

/// The values of a task: fewer are not worth a thread, and more would leave the cache.
const FEWEST_TASK_VALUES: usize = 256;
const MOST_TASK_VALUES: usize = 16 << 10;

/// Contiguous rows of `f32`. Clones share them.
#[derive(Clone, Debug)]
pub struct Buffer {
    /// `None` only while it is dropped.
    memory: Option<Memory>,
    shape: [usize; 2],
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.memory
            .take()
            .into_iter()
            .for_each(recycling::give_back);
    }
}

impl Dims for Buffer {
    fn dims(&self) -> [usize; 2] {
        self.shape
    }
}

impl crate::Held for Buffer {
    fn allocations(&self, visit: &mut dyn FnMut(usize, usize)) {
        visit(self.values().as_ptr().addr(), size_of_val(self.values()));
    }
}

impl Buffer {
    pub(super) fn new(values: Vec<f32>, width: usize) -> Self {
        Self {
            shape: [values.len() / width, width],
            memory: Some(Arc::new(values)),
        }
    }

    /// Copies each row from `source`, and changes it as [`update`](Self::update) does while it is
    /// in the cache.
    pub(super) fn from_rows<'a>(
        shape: [usize; 2],
        source: impl Fn(usize) -> &'a [f32] + Sync,
        unit: usize,
        update: impl Fn([usize; 2], &mut [f32]) + Sync,
    ) -> Self {
        let mut copy = Unfilled::new(shape[0], shape[1]);
        each_part(copy.places(), shape[1], unit, |[row, first], part| {
            update(
                [row, first],
                part.write_copy_of_slice(&source(row)[first..][..part.len()]),
            );
        });
        // SAFETY: the parts cover every value.
        unsafe { copy.finish() }
    }

    /// The same, from zeros.
    pub(super) fn from_zeros(
        shape: [usize; 2],
        unit: usize,
        update: impl Fn([usize; 2], &mut [f32]) + Sync,
    ) -> Self {
        let mut zeros = Unfilled::new(shape[0], shape[1]);
        each_part(zeros.places(), shape[1], unit, |place, part| {
            part.iter_mut().for_each(|value| _ = value.write(0.0));
            // SAFETY: every value of the part was just written.
            update(place, unsafe { part.assume_init_mut() });
        });
        // SAFETY: the parts cover every value.
        unsafe { zeros.finish() }
    }

    pub(super) fn copy_of_row(values: &[f32]) -> Self {
        Self::from_rows([1, values.len()], |_| values, 1, |_, _| {})
    }

    /// The same values in rows of another width.
    pub(super) fn reshaped(mut self, width: usize) -> Self {
        assert!(self.values().len().is_multiple_of(width));
        self.shape = [self.values().len() / width, width];
        self
    }

    pub(super) fn rows(&self) -> usize {
        self.shape[0]
    }

    pub(super) fn width(&self) -> usize {
        self.shape[1]
    }

    #[inline(always)]
    pub(super) fn values(&self) -> &[f32] {
        self.memory.as_deref().map_or(&[], Vec::as_slice)
    }

    #[inline(always)]
    pub(super) fn row(&self, row: usize) -> &[f32] {
        &self.values()[row * self.width()..][..self.width()]
    }

    /// Changes the rows in place, on several threads, in parts that are multiples of `unit` columns.
    /// `update` gets each part's row and first column. A buffer that a clone shares is copied first.
    pub(super) fn update(&mut self, unit: usize, update: impl Fn([usize; 2], &mut [f32]) + Sync) {
        let width = self.width();
        match self.memory.as_mut().and_then(Arc::get_mut) {
            Some(values) => each_part(values, width, unit, update),
            None => *self = Self::from_rows(self.shape, |row| self.row(row), unit, update),
        }
    }
}

fn each_part<T: Send>(
    values: &mut [T],
    width: usize,
    unit: usize,
    work: impl Fn([usize; 2], &mut [T]) + Sync,
) {
    assert!(width.is_multiple_of(unit));
    let size = (values.len() / team::threads()).clamp(FEWEST_TASK_VALUES, MOST_TASK_VALUES);
    let size = size.next_multiple_of(unit.max(LANES) / unit * unit);
    team::chunks(values, size, |task, mut values| {
        let mut at = task * size;
        while let Some(part) = values.split_off_mut(..values.len().min(width - at % width))
            && !part.is_empty()
        {
            work([at / width, at % width], part);
            at += part.len();
        }
    });
}

/// Rows that several threads fill, each its own parts.
pub(super) struct Unfilled {
    /// Empty, with room for the rows, and shared with nothing.
    memory: Memory,
    start: *mut f32,
    shape: [usize; 2],
}

// SAFETY: `start` points into `memory`, and `write` requires that threads write different parts.
unsafe impl Sync for Unfilled {}

impl Unfilled {
    pub fn new(rows: usize, width: usize) -> Self {
        let mut memory = recycling::take(rows * width);
        let start = Arc::get_mut(&mut memory)
            .expect("it is not shared")
            .as_mut_ptr();
        Self {
            memory,
            start,
            shape: [rows, width],
        }
    }

    fn places(&mut self) -> &mut [std::mem::MaybeUninit<f32>] {
        let values = Arc::get_mut(&mut self.memory).expect("it is not shared");
        &mut values.spare_capacity_mut()[..self.shape[0] * self.shape[1]]
    }

    pub fn width(&self) -> usize {
        self.shape[1]
    }

    /// # Safety
    /// No other thread may write the same columns of the same row.
    #[inline(always)]
    pub unsafe fn write(&self, row: usize, column: usize, values: &[f32]) {
        let [rows, width] = self.shape;
        assert!(row < rows && column + values.len() <= width);
        // SAFETY: the part lies within the capacity, as just checked, and is this thread's alone.
        unsafe {
            self.start
                .add(row * width + column)
                .copy_from_nonoverlapping(values.as_ptr(), values.len());
        }
    }

    /// Writes at most `most` lanes.
    ///
    /// # Safety
    /// As for [`write`](Self::write).
    #[inline(always)]
    pub unsafe fn write_lanes<S: Simd>(
        &self,
        row: usize,
        column: usize,
        lanes: Floats<S>,
        most: usize,
    ) {
        // SAFETY: the caller has these columns to itself.
        unsafe {
            match most {
                ..LANES => self.write(row, column, &lanes.to_array()[..most]),
                _ => self.write(row, column, &lanes.to_array()),
            }
        }
    }

    /// # Safety
    /// Every value must have been written.
    pub unsafe fn finish(mut self) -> Buffer {
        let [rows, width] = self.shape;
        let values = Arc::get_mut(&mut self.memory).expect("it is not shared");
        // SAFETY: there is room for that many, and the caller has filled it.
        unsafe { values.set_len(rows * width) };
        Buffer {
            memory: Some(self.memory),
            shape: self.shape,
        }
    }
}
