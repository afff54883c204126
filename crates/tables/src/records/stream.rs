//! Reads records ahead, skips those that are done, and writes a result or an error for each.

use std::path::Path;

use furcate_core::json::Json;
use furcate_core::{Error, Result};
use furcate_engine::Engine;
use furcate_records::resume::Found;
use furcate_records::{ReadAhead, Record, Source};
use serde::Serialize;
use serde_json::Value;

use crate::identity::run_identity;
use crate::input::open_source;
use crate::observer::{Observer, Outcome};
use crate::output::OutputOptions;
use crate::run::{NO_LINE, ResultWriter, Tally};

/// A run that gives a JSON result for each JSON record, checked and ready for a model.
///
/// `R` is the kind of record: a [`Request`](furcate_engine::Request) to decide, a
/// [`ScoreRequest`](furcate_engine::ScoreRequest) to score, or [`Json`] to generate for, embed or
/// rerank. It follows from the method that is called.
pub struct RecordRun<R> {
    input: Input<R>,
    pub(super) output: OutputOptions,
}

enum Input<R> {
    File(Source),
    One(R),
}

/// Where a record came from, and what it calls itself.
pub(super) struct Origin {
    pub line: usize,
    pub id: Option<Json>,
}

/// A record, or why it could not be read.
pub(super) struct Parsed<R> {
    pub origin: Origin,
    pub request: Result<R>,
}

/// A run under way.
pub(super) struct RecordStream<'a, R> {
    records: ReadAhead<Parsed<R>>,
    pub writer: ResultWriter<'a>,
}

impl<R> RecordRun<R> {
    /// Refuses an input or an output that is of no use, before any model is loaded. The input `-`
    /// is standard input, and `encoding` is a WHATWG label.
    pub fn new(input: &Path, encoding: Option<&str>, output: &OutputOptions) -> Result<Self> {
        let source = open_source(input, encoding)?;
        output.check_for_records(Some(&source))?;
        Ok(Self {
            input: Input::File(source),
            output: output.clone(),
        })
    }

    /// The same for one record that is in no file.
    #[doc(hidden)]
    pub fn of_one(record: R, output: &OutputOptions) -> Result<Self> {
        output.check_for_records(None)?;
        Ok(Self {
            input: Input::One(record),
            output: output.clone(),
        })
    }
}

impl<R: Send + 'static> RecordRun<R> {
    /// Opens the output, and starts reading. `settings` are those that can change a result, and
    /// `on_earlier_result` gets each result that a resumed file holds already.
    pub(super) fn start<'a>(
        self,
        engine: &Engine,
        settings: Value,
        parse: fn(Json) -> Result<R>,
        on_earlier_result: &mut dyn FnMut(&Json),
        observer: &'a mut dyn Observer,
    ) -> Result<RecordStream<'a, R>> {
        let source = match &self.input {
            Input::File(source) => Some(source),
            Input::One(_) => None,
        };
        let mut earlier = Tally::default();
        let mut file = None;
        if let Some(out) = &self.output.out {
            let resumed_source = source.filter(|_| self.output.resume);
            let mut input_records = resumed_source.map(Source::records).transpose()?;
            let mut read_earlier = |line: &[u8]| {
                let result = Json::parse(&String::from_utf8_lossy(line))?;
                let record = input_records.as_mut().and_then(Iterator::next);
                let found = check_result_is_for(&result, record.transpose()?)?;
                earlier.add(result.get("error").is_some());
                on_earlier_result(&result);
                Ok(found)
            };
            let identity = run_identity(engine, source, settings)?;
            file = Some(
                self.output
                    .open(out, &identity, &mut read_earlier, observer)?,
            );
        }

        let input_name = source.map(Source::name).unwrap_or_default();
        let mut writer = ResultWriter::new(file, earlier, input_name, observer);
        let records = match self.input {
            Input::File(source) => {
                let limit = self.output.max_records();
                writer.start(source.count()?.map(|count| count.min(limit)))?;
                let remaining = source.records()?.take(limit).skip(earlier.records);
                ReadAhead::new(remaining.map(move |record| Ok(Parsed::new(record?, parse))))
            }
            Input::One(request) => {
                let origin = Origin {
                    line: NO_LINE,
                    id: None,
                };
                let request = Ok(request);
                ReadAhead::new(std::iter::once(Ok(Parsed { origin, request })))
            }
        };
        Ok(RecordStream { records, writer })
    }
}

fn record_id(record: &Record) -> Option<&Json> {
    record.json.as_ref().ok()?.get("id")
}

/// Refuses an earlier result that is not in its record's place.
fn check_result_is_for(result: &Json, record: Option<Record>) -> Result<Found> {
    let Some(record) = record else {
        return Err(Error::input("the input has no record for this"));
    };
    let id = record_id(&record);
    // The reply to a request has the id under `x_id`.
    if id != result.get("id").or(result.get("x_id")) {
        let message = format!(
            "this is not the result for line {} of the input",
            record.line
        );
        return Err(Error::input(message));
    }
    Ok(match id {
        Some(_) => Found::Identified,
        None => Found::Anonymous,
    })
}

impl<R> Parsed<R> {
    fn new(record: Record, parse: fn(Json) -> Result<R>) -> Self {
        let origin = Origin {
            line: record.line,
            id: record_id(&record).cloned(),
        };
        let request = record.json.and_then(parse);
        Self { origin, request }
    }
}

impl<R: Send + 'static> RecordStream<'_, R> {
    /// Up to `max_count` records, without waiting for a slow pipe.
    pub fn ready_records(&mut self, max_count: usize) -> Result<Vec<Parsed<R>>> {
        let may_wait = false;
        let mut batch = Vec::new();
        while batch.len() < max_count
            && let Some(record) = self.records.take(may_wait)?
        {
            batch.push(record);
        }
        Ok(batch)
    }

    /// Waits for one record, and adds those that are ready. `None` is the end of the input.
    pub fn wait_for_batch(&mut self, max_count: usize) -> Result<Option<Vec<Parsed<R>>>> {
        let may_wait = true;
        let Some(first) = self.records.take(may_wait)? else {
            return Ok(None);
        };
        let mut batch = vec![first];
        batch.extend(self.ready_records(max_count.saturating_sub(1))?);
        Ok(Some(batch))
    }

    pub fn write_success(&mut self, result: &impl Serialize, outcome: Outcome) -> Result<()> {
        self.writer.commit()?;
        self.writer.write_result(&json_line(result)?, outcome)
    }

    /// Writes a record's error, with any text that was generated before it.
    pub fn write_failure(
        &mut self,
        origin: &Origin,
        error: &Error,
        partial_text: Option<&str>,
    ) -> Result<()> {
        #[derive(Serialize)]
        struct FailedRecord<'a> {
            id: &'a Option<Json>,
            error: Failure<'a>,
        }
        #[derive(Serialize)]
        struct Failure<'a> {
            message: String,
            #[serde(skip_serializing_if = "Option::is_none")]
            partial_text: Option<&'a str>,
        }
        let failed = FailedRecord {
            id: &origin.id,
            error: Failure {
                message: self.writer.report_failure(origin.line, error)?,
                partial_text,
            },
        };
        self.writer
            .write_result(&json_line(&failed)?, Outcome::Failed)
    }
}

fn json_line(result: &impl Serialize) -> Result<String> {
    let text = serde_json::to_string(result).map_err(|cause| Error::input(cause.to_string()))?;
    Ok(text + "\n")
}
