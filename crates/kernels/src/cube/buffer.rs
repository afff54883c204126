//! The types of device buffers, and how one becomes a kernel's argument.

use burn_cubecl::{CubeBackend, CubeRuntime};
use burn_tensor::Tensor;
use cubecl::prelude::*;
use cubecl::server::Handle;

/// Named in full, because Burn's aliases gain fusion when any crate in the build asks for it.
pub(super) type UnfusedBackend<R> = CubeBackend<R, f32, i32, u32>;

/// A contiguous f32 matrix on the device.
pub(super) type GpuTensor<R> = Tensor<UnfusedBackend<R>, 2>;

/// Anything that a kernel can take as an array.
pub(super) trait Buffer<R: CubeRuntime> {
    fn handle(&self) -> Handle;

    /// The buffer as an array of 32-bit elements.
    fn arg(&self) -> ArrayArg<R> {
        self.arg_of::<u32>()
    }

    /// The buffer as an array of `E`.
    fn arg_of<E>(&self) -> ArrayArg<R> {
        let handle = self.handle();
        let len = handle.size_in_used() as usize / size_of::<E>();
        // SAFETY: the length is the buffer's own. Launches check indices against it, except for
        // the reads in inner loops, which the kernels guard themselves.
        unsafe { ArrayArg::from_raw_parts(handle, len) }
    }
}

impl<R: CubeRuntime> Buffer<R> for Handle {
    fn handle(&self) -> Handle {
        self.clone()
    }
}

impl<R: CubeRuntime> Buffer<R> for GpuTensor<R> {
    fn handle(&self) -> Handle {
        let tensor = self.clone().into_primitive().tensor();
        assert!(tensor.is_contiguous());
        tensor.handle
    }
}
