//! An engine with its prompts and heads, for questions.

use std::sync::Arc;

use anyhow::Result;
use furcate_cli::answerer::{self, label_warning};
use furcate_cli::questions::Prompts;
use furcate_core::json::Json;
use furcate_engine::{Decider, Decision, Engine, Request, Strategy};
use pyo3::prelude::*;

use crate::call::{Call, Output};
use crate::failure::detached;
use crate::keywords::PromptFlags;
use crate::process::Unforked;
use crate::table::{Answerer, Columns};

#[pyclass(frozen, module = "furcate._native")]
pub struct Asker(Unforked<Arc<Equipped>>);

struct Equipped {
    engine: Engine,
    prompts: Prompts,
    decider: Arc<Decider>,
}

impl Asker {
    pub fn new(engine: &Engine, flags: PromptFlags) -> Result<Self> {
        let prompts = flags.prompts.read(flags.readout)?;
        let engine = prompts.equip(engine)?;
        let decider = Arc::new(prompts.decider(&engine)?);
        Ok(Self(Unforked::new(Arc::new(Equipped {
            engine,
            prompts,
            decider,
        }))))
    }
}

#[pymethods]
impl Asker {
    fn decide(&self, record: String) -> Call {
        let own = self.0.clone();
        Call::new(|notes| async move {
            let task = Decision::new(
                own.decider.clone(),
                Request::from_json(&Json::parse(&record)?)?,
            );
            let reply = own.engine.handle().submit(task)?.await?;
            label_warning(&reply.answers)
                .into_iter()
                .for_each(|warning| notes.warn(warning));
            Output::json(&reply)
        })
    }

    fn answerer(&self, py: Python, columns: &Columns, marks_unsure: bool) -> PyResult<Answerer> {
        detached(py, || {
            let Equipped {
                engine,
                prompts,
                decider,
            } = &**self.0;
            prompts.fitted(&columns.questions)?;
            let answerer = answerer::Answerer::new(
                engine.clone(),
                Decider::clone(decider),
                columns.questions.clone(),
                Strategy::Shared,
                columns.added(marks_unsure)?,
            );
            Ok(Answerer::new(answerer, columns))
        })
    }
}
