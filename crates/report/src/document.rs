//! Reads a report of any kind from its file.

use std::fmt;

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::batching::BatchingReport;
use crate::chart::Chart;
use crate::content::{Content, Metric};
use crate::decode::DecodeReport;
use crate::device::DeviceReport;
use crate::latency::LatencyReport;
use crate::mtp::MtpReport;
use crate::native::NativeReport;
use crate::peers::PeersReport;
use crate::run::{Run, SCHEMA_VERSION};
use crate::sheet::Sheet;
use crate::term::Term;

/// Each kind, and a field that only it has. The published runs do not name their kind.
const KINDS: [(&str, &str); 7] = [
    ("native", "/native"),
    ("batching", "/data/reports"),
    ("decode", "/0/ttft_s"),
    ("mtp", "/generationRuns"),
    ("latency", "/gpu/0/median_ms"),
    ("peers", "/rates"),
    ("device", "/checks"),
];

/// A report that was read from a file: furcate's own, or a published run of another engine.
#[derive(Clone, Debug, PartialEq)]
pub struct Document {
    json: Value,
    body: Body,
}

/// The fields of a [`Document`] that furcate knows.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each is described in its module")]
pub enum Body {
    Native(NativeReport),
    Batching(BatchingReport),
    Decode(DecodeReport),
    Mtp(MtpReport),
    Latency(LatencyReport),
    Peers(PeersReport),
    Device(DeviceReport),
}

/// Why a file is no report that can be read.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ReadError {
    /// It ends too early.
    CutOff,
    /// It is not JSON, or a field is missing or wrong.
    Malformed(String),
    /// It is of no known kind. This is the one that it names, if any.
    UnknownKind(Option<String>),
    /// A later furcate wrote it, in this version of the schema.
    Newer(u64),
}

impl Document {
    /// Reads a report of any kind.
    pub fn parse(text: &str) -> Result<Self, ReadError> {
        let json = parse_json(text)?;
        // A report of one line a request describes its run on each line.
        let run_fields = json.get(0).unwrap_or(&json);
        let version = run_fields["schema_version"].as_u64();
        if let Some(version) = version
            && version > SCHEMA_VERSION.into()
        {
            return Err(ReadError::Newer(version));
        }
        let Some(kind) = run_fields["kind"].as_str().or(guess_kind(&json)) else {
            return Err(ReadError::UnknownKind(None));
        };
        let mut body = match kind {
            "native" => Body::Native(typed(&json)?),
            "batching" => Body::Batching(typed(&json)?),
            "decode" => Body::Decode(DecodeReport {
                run: typed(run_fields)?,
                requests: typed(&json)?,
            }),
            "mtp" => Body::Mtp(typed(&json)?),
            "latency" => Body::Latency(typed(&json)?),
            "peers" => Body::Peers(typed(&json)?),
            "device" => Body::Device(typed(&json)?),
            other => return Err(ReadError::UnknownKind(Some(other.to_owned()))),
        };
        if version.is_none() {
            body.describe_foreign_run(kind, &json);
        }
        Ok(Self { json, body })
    }

    /// Every field of the file. A report of one line a request is an array.
    pub fn json(&self) -> &Value {
        &self.json
    }

    /// The fields that furcate knows, typed.
    pub fn body(&self) -> &Body {
        &self.body
    }

    fn content(&self) -> &dyn Content {
        match &self.body {
            Body::Native(report) => report,
            Body::Batching(report) => report,
            Body::Decode(report) => report,
            Body::Mtp(report) => report,
            Body::Latency(report) => report,
            Body::Peers(report) => report,
            Body::Device(report) => report,
        }
    }
}

/// One value, or an array of the lines of a file with one request a line.
fn parse_json(text: &str) -> Result<Value, ReadError> {
    let without_byte_order_mark = text.trim_start_matches('\u{feff}');
    let mut values: Vec<Value> = Vec::new();
    for value in serde_json::Deserializer::from_str(without_byte_order_mark).into_iter() {
        match value {
            Ok(value) => values.push(value),
            Err(error) if error.is_eof() => return Err(ReadError::CutOff),
            Err(error) => return Err(ReadError::Malformed(error.to_string())),
        }
    }
    match values.as_slice() {
        [] => Err(ReadError::CutOff),
        [only] if only.get("ttft_s").is_none() => Ok(values.remove(0)),
        _ => Ok(Value::Array(values)),
    }
}

fn guess_kind(json: &Value) -> Option<&'static str> {
    let (kind, _) = KINDS
        .iter()
        .find(|(_, field)| json.pointer(field).is_some())?;
    Some(kind)
}

fn typed<T: DeserializeOwned>(json: &Value) -> Result<T, ReadError> {
    T::deserialize(json).map_err(|error| ReadError::Malformed(error.to_string()))
}

/// Lists each name once.
fn join_distinct(names: &mut dyn Iterator<Item = &String>) -> String {
    let mut distinct = Vec::new();
    for name in names {
        if !distinct.contains(&name.as_str()) {
            distinct.push(name.as_str());
        }
    }
    distinct.join("; ")
}

impl Body {
    /// Fills in the [`Run`] of another engine's report from the fields that it has.
    fn describe_foreign_run(&mut self, kind: &str, json: &Value) {
        let mut model = String::new();
        let mut hardware = String::new();
        let run = match self {
            Self::Native(report) => {
                report.rename_foreign_arms();
                model += json["backbone"].as_str().unwrap_or(&report.run.model);
                &mut report.run
            }
            Self::Batching(report) => {
                let results = &report.data.reports;
                model = join_distinct(&mut results.iter().map(|result| &result.model));
                hardware = join_distinct(&mut results.iter().flat_map(|result| &result.gpu));
                report.run.measured_at = results.first().map_or(0, |result| result.measured_at);
                &mut report.run
            }
            Self::Mtp(report) => {
                let trials = &report.generation_runs;
                model = join_distinct(&mut trials.iter().map(|trial| &trial.report.model));
                hardware += json["machine"]["chip"].as_str().unwrap_or_default();
                &mut report.run
            }
            Self::Latency(report) => {
                model = join_distinct(&mut report.rows().map(|row| &row.model));
                hardware = join_distinct(&mut report.rows().map(|row| &row.hardware));
                &mut report.run
            }
            Self::Decode(report) => &mut report.run,
            Self::Peers(report) => &mut report.run,
            Self::Device(report) => &mut report.run,
        };
        run.kind = kind.to_owned();
        run.model = model;
        run.complete = true;
        run.gpu_name = (!hardware.is_empty()).then_some(hardware);
    }
}

impl Content for Document {
    fn run(&self) -> &Run {
        self.content().run()
    }

    fn value(&self) -> Value {
        self.json.clone()
    }

    fn headline(&self) -> Option<String> {
        self.content().headline()
    }

    fn sheets(&self) -> Vec<Sheet> {
        self.content().sheets()
    }

    fn remarks(&self) -> Vec<String> {
        self.content().remarks()
    }

    fn arms(&self) -> Vec<Term> {
        self.content().arms()
    }

    fn columns(&self) -> Vec<Term> {
        self.content().columns()
    }

    fn charts(&self) -> Vec<Chart> {
        self.content().charts()
    }

    fn metrics(&self) -> Vec<Metric> {
        self.content().metrics()
    }

    fn passed_checks(&self) -> bool {
        self.content().passed_checks()
    }
}

impl fmt::Display for ReadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let known = KINDS.map(|(kind, _)| kind).join(", ");
        match self {
            Self::CutOff => {
                f.write_str("the report is cut off; copy it again, or run the benchmark again")
            }
            Self::Malformed(cause) => write!(f, "this is not a well-formed report: {cause}"),
            Self::UnknownKind(Some(kind)) => {
                write!(
                    f,
                    "the report is of the unknown kind {kind:?}; this furcate reads {known}"
                )
            }
            Self::UnknownKind(None) => {
                write!(
                    f,
                    "this is JSON of an unknown kind; name a report of {known}"
                )
            }
            Self::Newer(version) => write!(
                f,
                "the report has the newer schema version {version}, \
                 and this furcate reads up to {SCHEMA_VERSION}; upgrade furcate"
            ),
        }
    }
}

impl std::error::Error for ReadError {}
