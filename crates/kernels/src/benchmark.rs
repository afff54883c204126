//! One operation that is ready to be timed.

/// One operation, ready to be run again and again, with the work that it cannot avoid.
pub struct Benchmark<'a> {
    /// What a report calls it.
    pub name: String,
    /// The multiplications and additions of one run.
    pub operations: usize,
    /// The bytes that one run reads and writes.
    pub bytes: usize,
    /// Starts one run. On a GPU it does not wait for the end.
    pub run: &'a mut dyn FnMut(),
}

/// Receives each benchmark in turn, and may run it.
pub type Visitor<'a> = &'a mut dyn FnMut(Benchmark);
