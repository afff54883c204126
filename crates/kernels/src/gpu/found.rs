//! The description of a GPU that has not been opened.

/// A GPU that was found, and is not in use yet.
#[derive(Clone, Debug)]
pub struct Found<D> {
    /// The name that its driver gives.
    pub name: String,
    /// Whether it is emulated on the CPU.
    pub software: bool,
    /// Whether it has memory of its own.
    pub discrete: bool,
    /// The limit on the bytes of one buffer.
    pub largest_buffer: usize,
    /// What identifies it to its back end.
    pub id: D,
}
