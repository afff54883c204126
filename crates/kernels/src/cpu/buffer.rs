//! Flex's tensors as slices, without copies.

use burn_flex::{Flex, FlexTensor};
use burn_tensor::{Tensor, TensorData, TensorPrimitive};

use super::team;

/// The fewest values that are worth a thread.
const GRAIN: usize = 16 << 10;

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

    pub fn from_rows<'a>(rows: impl Iterator<Item = &'a [f32]>, width: usize) -> Self {
        Self::new(rows.collect::<Vec<_>>().concat(), width)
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

    /// Changes each row in place, on several threads if there are many. A buffer that another
    /// tensor shares is copied first.
    pub fn update_rows(&mut self, update: impl Fn(usize, &mut [f32]) + Sync) {
        let width = self.width();
        let grain = GRAIN.div_ceil(width);
        team::chunks(self.tensor.storage_mut::<f32>(), grain * width, |chunk, rows| {
            rows.chunks_mut(width).zip(chunk * grain..).for_each(|(row, index)| update(index, row));
        });
    }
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

    /// # Safety
    /// Every value must have been written.
    pub unsafe fn finish(mut self) -> Buffer {
        let [rows, width] = self.shape;
        // SAFETY: that is the capacity, and the caller has filled it.
        unsafe { self.values.set_len(rows * width) };
        Buffer::new(self.values, width)
    }
}
