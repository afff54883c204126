//! How a GPU reports that a buffer does not fit.

/// The payload that a pass or a load unwinds with when the device cannot hold a buffer. No panic
/// message is printed, and the model turns it into an error.
#[derive(Clone, Copy, Debug)]
pub struct OutOfMemory {
    /// The size of the buffer, in bytes.
    pub needed: usize,
    /// The device's limit on the bytes of one buffer, if that limit is the cause.
    pub largest_buffer: Option<usize>,
}
