//! A text whose state stays in the prefix cache.

use std::path::PathBuf;
use std::sync::Arc;

use pyo3::prelude::*;

use crate::call::{Call, Output};
use crate::process::ForkSafe;

#[pyclass(frozen, module = "furcate._native")]
pub struct HeldText(ForkSafe<Arc<furcate_engine::HeldText>>);

impl HeldText {
    pub fn output(held: furcate_engine::HeldText) -> Output {
        Output::object(Self(ForkSafe::new(Arc::new(held))))
    }
}

#[pymethods]
impl HeldText {
    fn text(&self) -> &str {
        self.0.text()
    }

    fn tokens(&self) -> usize {
        self.0.tokens().len()
    }

    fn computed_tokens(&self) -> usize {
        self.0.computed_tokens()
    }

    fn save(&self, path: PathBuf) -> Call {
        let held = self.0.clone();
        Call::on_thread(move |_| {
            held.save(path)?;
            Output::json(&true)
        })
    }
}
