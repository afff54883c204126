//! Burn's tensors as activations and as parts of states.

use std::sync::Arc;

use burn_tensor::backend::Backend;
use burn_tensor::{Int, Tensor, TensorData};

use crate::inputs::Dims;
use crate::state_part::StatePart;

/// The values of `x`, row by row.
pub fn to_host<B: Backend>(x: Tensor<B, 2>) -> Vec<f32> {
    x.into_data().into_vec().expect("activations are f32")
}

/// A tensor of indices, as `select` takes them.
pub(super) fn indices<B: Backend>(
    indices: impl IntoIterator<Item = usize>,
    device: &B::Device,
) -> Tensor<B, 1, Int> {
    let indices: Vec<i32> = indices.into_iter().map(|index| index as i32).collect();
    Tensor::from_data(TensorData::from(&indices[..]), device)
}

impl<B: Backend> Dims for Tensor<B, 2> {
    fn dims(&self) -> [usize; 2] {
        Tensor::dims(self)
    }
}

impl<B: Backend, const RANK: usize> StatePart for Arc<Tensor<B, RANK>> {
    fn allocations(&self, visit: &mut dyn FnMut(usize, usize)) {
        let bytes = self.shape().num_elements() * size_of::<f32>();
        visit(Arc::as_ptr(self).addr(), bytes);
    }
}

/// A token mixer's state, as one tensor that shares no memory with any other state.
#[derive(Clone, Debug, Default)]
pub struct TensorState<B: Backend>(Option<Arc<Tensor<B, 3>>>);

impl<B: Backend> TensorState<B> {
    pub(super) fn new(tensor: Tensor<B, 3>) -> Self {
        Self(Some(Arc::new(tensor)))
    }

    /// `None` if the state has seen no tokens.
    pub(super) fn tensor(&self) -> Option<Tensor<B, 3>> {
        self.0.as_deref().cloned()
    }
}

impl<B: Backend> StatePart for TensorState<B> {
    fn allocations(&self, visit: &mut dyn FnMut(usize, usize)) {
        if let Some(tensor) = &self.0 {
            tensor.allocations(visit);
        }
    }
}
