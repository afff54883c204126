//! Answers a file of requests, each with its own text and questions.

use furcate_core::Result;
use furcate_engine::{Engine, Request, Strategy};
use furcate_records::check_new_file;
use serde_json::json;

use super::stream::{Parsed, RecordRun};
use crate::answerer::low_label_mass_warning;
use crate::observer::{Observer, Outcome};
use crate::prompts::Prompts;
use crate::summary::RunSummary;

impl RecordRun<Request> {
    /// Answers each request's questions about its text.
    pub fn decide(
        self,
        engine: &Engine,
        prompts: &Prompts,
        strategy: Strategy,
        observer: &mut dyn Observer,
    ) -> Result<RunSummary> {
        if let Some(out) = &self.output.out {
            let may_exist = true;
            check_new_file(out, &prompts.settings.files(), may_exist)?;
        }
        let engine = prompts.attach_heads(engine)?;
        let decider = prompts.decider(&engine)?;
        let readout_option = observer.spell("readout");
        let settings = json!(["decide", prompts.identity()]);
        let parse = |json| Request::from_json(&json);
        let mut stream = self.start(&engine, settings, parse, &mut |_| {}, observer)?;

        let mut computed_tokens = 0;
        let mut has_warned = false;
        // One request runs at a time, so that its text enters the prefix cache for the next.
        while let Some(batch) = stream.wait_for_batch(1)? {
            for Parsed { origin, request } in batch {
                let reply = request.and_then(|request| engine.decide(&decider, &request, strategy));
                let reply = match reply {
                    Ok(reply) => reply,
                    Err(error) => {
                        stream.write_failure(&origin, &error, None)?;
                        continue;
                    }
                };
                computed_tokens += reply.computed_tokens;
                stream.write_success(&reply, Outcome::Reply(&reply))?;
                if !has_warned
                    && let Some(warning) = low_label_mass_warning(&reply.answers, &readout_option)
                {
                    stream.writer.observer.warning(&warning);
                    has_warned = true;
                }
            }
        }
        Ok(stream.writer.finish(computed_tokens))
    }
}
