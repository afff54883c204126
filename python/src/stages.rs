//! The two ends of a pipeline, between which `furcate.ray` carries the messages.

use std::sync::Mutex;

use pyo3::prelude::*;

use crate::call::lock;
use crate::failure::detached;

/// The engine's end.
#[pyclass(frozen, module = "furcate._native")]
pub struct Link(pub furcate_engine::Link);

#[pyclass(frozen, module = "furcate._native")]
pub struct Stage(Mutex<furcate_engine::Stage>);

#[pymethods]
impl Link {
    #[new]
    fn new(stage_count: usize) -> Self {
        Self(furcate_engine::Link::new(stage_count))
    }

    fn next(&self, py: Python) -> PyResult<Option<(u64, Vec<u8>)>> {
        detached(py, || Ok(self.0.next()))
    }

    fn deliver(&self, epoch: u64, reply: &[u8]) {
        self.0.deliver(epoch, reply.to_vec());
    }

    fn reset(&self) -> u64 {
        self.0.reset()
    }

    fn close(&self, reason: &str) {
        self.0.close(reason);
    }
}

#[pymethods]
impl Stage {
    #[new]
    fn new(py: Python, index: usize, device: &str, threads: usize) -> PyResult<Self> {
        detached(py, || {
            let stage = furcate_engine::Stage::new(index, device.parse()?, threads);
            Ok(Self(Mutex::new(stage)))
        })
    }

    fn run(&self, py: Python, message: &[u8]) -> PyResult<Vec<u8>> {
        detached(py, || Ok(lock(&self.0).run(message)))
    }
}
