//! `furcate._native`. Records and keywords cross as JSON, into the same libraries that the command
//! calls, so Python gets the command's bits.

mod asker;
mod call;
mod engine;
mod failure;
mod harness;
mod held_text;
mod keywords;
mod labelled;
mod process;
mod questions;
mod stages;
mod table;

use pyo3::prelude::*;

#[pymodule]
mod _native {
    use std::ffi::OsString;

    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::asker::Asker;
    #[pymodule_export]
    use crate::call::{Call, next_woken};
    #[pymodule_export]
    use crate::engine::{Engine, embedding_dimensions, open};
    #[pymodule_export]
    use crate::held_text::HeldText;
    #[pymodule_export]
    use crate::questions::{column_position, question_of_labels, questions_of_heads};
    #[pymodule_export]
    use crate::stages::{Link, Stage};
    #[pymodule_export]
    use crate::table::{Answerer, Columns};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    /// NVIDIA's wheels lie where this interpreter imports from, whichever environment is active.
    #[pymodule_init]
    #[cfg_attr(not(feature = "cuda"), expect(unused_variables))]
    fn init(module: &Bound<PyModule>) -> PyResult<()> {
        #[cfg(feature = "cuda")]
        for entry in module.py().import("sys")?.getattr("path")?.try_iter()? {
            furcate_engine::add_package_folders(entry?.extract().ok());
        }
        Ok(())
    }

    /// Runs the command, and returns its exit status.
    #[pyfunction]
    #[pyo3(signature = (arguments, stages = None))]
    fn main(py: Python, arguments: Vec<OsString>, stages: Option<&Link>) -> PyResult<u8> {
        if let Some(link) = stages {
            furcate_cli::REMOTE_STAGES.get_or_init(|| link.0.clone());
        }
        crate::failure::detached(py, || Ok(furcate_cli::main(arguments)))
    }
}
