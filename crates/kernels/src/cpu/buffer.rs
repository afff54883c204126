//! Flex's tensors as slices, without copies.

use burn_flex::{Flex, FlexTensor};
use burn_tensor::{Tensor, TensorData, TensorPrimitive};

use super::isa::{Floats, LANES, Simd};
use super::team;

/// The values of a task: fewer are not worth a thread, and more would leave the cache.
const TASK_VALUES: [usize; 2] = [256, 16 << 10];

/// Contiguous rows of `f32`.
pub(super) struct Buffer {
    tensor: FlexTensor,
    shape: [usize; 2],
}

impl From<Tensor<Flex, 2>> for Buffer {
    fn from(tensor: Tensor<Flex, 2>) -> Self {
        Self { shape: tensor.dims(), tensor: tensor.into_primitive().tensor().to_contiguous() }
    }
}

impl From<&Tensor<Flex, 2>> for Buffer {
    fn from(tensor: &Tensor<Flex, 2>) -> Self {
        tensor.clone().into()
    }
}

impl From<Buffer> for Tensor<Flex, 2> {
    fn from(buffer: Buffer) -> Self {
        Tensor::from_primitive(TensorPrimitive::Float(buffer.tensor))
    }
}

impl Buffer {
    pub fn new(values: Vec<f32>, width: usize) -> Self {
        let shape = [values.len() / width, width];
        Self { tensor: FlexTensor::from_data(TensorData::new(values, shape)), shape }
    }

    /// Copies each row from `source`, and changes it as [`update`](Self::update) does while it is
    /// in the cache.
    pub fn from_rows<'a>(
        [rows, width]: [usize; 2],
        source: impl Fn(usize) -> &'a [f32] + Sync,
        unit: usize,
        update: impl Fn([usize; 2], &mut [f32]) + Sync,
    ) -> Self {
        let mut copy = Unfilled::new(rows, width);
        let places = &mut copy.values.spare_capacity_mut()[..rows * width];
        each_part(places, width, unit, |[row, first], part| {
            update([row, first], part.write_copy_of_slice(&source(row)[first..][..part.len()]));
        });
        // SAFETY: the parts cover every value.
        unsafe { copy.finish() }
    }

    /// The same, from zeros.
    pub fn from_zeros(
        shape: [usize; 2],
        unit: usize,
        update: impl Fn([usize; 2], &mut [f32]) + Sync,
    ) -> Self {
        let zeros = vec![0.0; shape[1]];
        Self::from_rows(shape, |_| &zeros, unit, update)
    }

    pub fn rows(&self) -> usize {
        self.shape[0]
    }

    pub fn width(&self) -> usize {
        self.shape[1]
    }

    pub fn values(&self) -> &[f32] {
        self.tensor.storage()
    }

    pub fn row(&self, row: usize) -> &[f32] {
        &self.values()[row * self.width()..][..self.width()]
    }

    /// Changes the rows in place, on several threads, in parts that are multiples of `unit` columns.
    /// `update` gets each part's row and first column. A buffer that another tensor shares is
    /// copied first.
    pub fn update(&mut self, unit: usize, update: impl Fn([usize; 2], &mut [f32]) + Sync) {
        let width = self.width();
        match self.tensor.try_storage_mut() {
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
    let size = (values.len() / team::threads()).clamp(TASK_VALUES[0], TASK_VALUES[1]);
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
    values: Vec<f32>,
    start: *mut f32,
    shape: [usize; 2],
}

// SAFETY: `start` points into `values`, and `write` requires that threads write different parts.
unsafe impl Sync for Unfilled {}

impl Unfilled {
    pub fn new(rows: usize, width: usize) -> Self {
        let mut values = Vec::with_capacity(rows * width);
        Self { start: values.as_mut_ptr(), values, shape: [rows, width] }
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
        // SAFETY: that is the capacity, and the caller has filled it.
        unsafe { self.values.set_len(rows * width) };
        Buffer::new(self.values, width)
    }
}
