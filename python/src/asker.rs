//! An engine with its prompts and answer heads, for questions.

use std::path::PathBuf;
use std::sync::Arc;

use furcate_core::Result;
use furcate_core::json::Json;
use furcate_engine::{Decider, Decision, Engine, Request, Strategy};
use furcate_tables::internal::{self, low_label_mass_warning};
use furcate_tables::{PromptSettings, Prompts};
use pyo3::prelude::*;

use crate::call::{Call, Output};
use crate::failure::detached;
use crate::held_text::HeldText;
use crate::process::ForkSafe;
use crate::table::{Answerer, Columns};

#[pyclass(frozen, module = "furcate._native")]
pub struct Asker(ForkSafe<Arc<PromptedEngine>>);

struct PromptedEngine {
    engine: Engine,
    prompts: Prompts,
    decider: Arc<Decider>,
}

impl Asker {
    pub fn new(engine: &Engine, settings: &PromptSettings) -> Result<Self> {
        let prompts = settings.read()?;
        let engine = prompts.attach_heads(engine)?;
        let decider = Arc::new(prompts.decider(&engine)?);
        let prompted = PromptedEngine {
            engine,
            prompts,
            decider,
        };
        Ok(Self(ForkSafe::new(Arc::new(prompted))))
    }
}

#[pymethods]
impl Asker {
    fn decide(&self, record: String) -> Call {
        let prompted = self.0.clone();
        Call::new(|notes| async move {
            let request = Request::from_json(&Json::parse(&record)?)?;
            let task = Decision::new(prompted.decider.clone(), request);
            let reply = prompted.engine.submit(task)?.await?;
            if let Some(warning) = low_label_mass_warning(&reply.answers, "readout") {
                notes.warn(warning);
            }
            Output::json(&reply)
        })
    }

    fn hold_text(&self, text: String) -> Call {
        let prompted = self.0.clone();
        Call::on_thread(move |_| {
            let held = prompted.engine.hold_text(&prompted.decider, &text);
            held.map(HeldText::output)
        })
    }

    fn load_text(&self, path: PathBuf) -> Call {
        let prompted = self.0.clone();
        Call::on_thread(move |_| {
            let held = prompted.engine.load_text(&prompted.decider, path);
            held.map(HeldText::output)
        })
    }

    fn answerer(&self, py: Python, columns: &Columns, marks_unsure: bool) -> PyResult<Answerer> {
        detached(py, || {
            self.0.prompts.check_questions(&columns.questions)?;
            let added = columns.added(marks_unsure)?;
            let answerer = internal::Answerer::new(
                self.0.engine.clone(),
                self.0.decider.clone(),
                columns.questions.clone(),
                Strategy::Shared,
                added.clone(),
            );
            Ok(Answerer::new(answerer, columns, None, added))
        })
    }
}
