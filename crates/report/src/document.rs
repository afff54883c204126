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
use crate::{Run, SCHEMA_VERSION, Table};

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
        let values =
            serde_json::Deserializer::from_str(text.trim_start_matches('\u{feff}')).into_iter();
        let mut values: Vec<Value> =
            values
                .collect::<Result<_, _>>()
                .map_err(|error| match error.is_eof() {
                    true => ReadError::CutOff,
                    false => ReadError::Malformed(error.to_string()),
                })?;
        let json = match &values[..] {
            [] => return Err(ReadError::CutOff),
            [only] if only.get("ttft_s").is_none() => values.remove(0),
            _ => Value::Array(values),
        };
        let first = json.get(0).unwrap_or(&json);
        let version = first["schema_version"].as_u64();
        if let Some(version) = version.filter(|&version| version > SCHEMA_VERSION.into()) {
            return Err(ReadError::Newer(version));
        }
        let guessed = KINDS
            .iter()
            .find(|(_, field)| json.pointer(field).is_some())
            .map(|(kind, _)| *kind);
        let kind = first["kind"]
            .as_str()
            .or(guessed)
            .ok_or(ReadError::UnknownKind(None))?;
        let mut body = match kind {
            "native" => Body::Native(typed(&json)?),
            "batching" => Body::Batching(typed(&json)?),
            "decode" => Body::Decode(DecodeReport {
                run: typed(first)?,
                requests: typed(&json)?,
            }),
            "mtp" => Body::Mtp(typed(&json)?),
            "latency" => Body::Latency(typed(&json)?),
            "peers" => Body::Peers(typed(&json)?),
            "device" => Body::Device(typed(&json)?),
            other => return Err(ReadError::UnknownKind(Some(other.to_owned()))),
        };
        if version.is_none() {
            body.adopt(kind, &json);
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

fn typed<T: DeserializeOwned>(json: &Value) -> Result<T, ReadError> {
    T::deserialize(json).map_err(|error| ReadError::Malformed(error.to_string()))
}

fn distinct<'a>(names: impl Iterator<Item = &'a String>) -> String {
    let groups = crate::statistics::grouped(names.map(|name| (name.as_str(), ())));
    groups
        .into_iter()
        .map(|(name, _)| name)
        .collect::<Vec<_>>()
        .join("; ")
}

impl Body {
    /// Describes another engine's run from the fields that it has.
    fn adopt(&mut self, kind: &str, json: &Value) {
        let (run, model, hardware) = match self {
            Self::Native(report) => {
                // Its `b_batched` caches the text, and copies that cache for each candidate.
                for cell in report
                    .native
                    .values_mut()
                    .flat_map(|cells| cells.values_mut())
                {
                    cell.per_candidate.append(&mut cell.b_batched);
                    cell.per_candidate_peak_mem_mb = cell.b_batched_peak_mem_mb.take();
                }
                let model = json["backbone"]
                    .as_str()
                    .unwrap_or(&report.run.model)
                    .to_owned();
                (&mut report.run, model, String::new())
            }
            Self::Batching(BatchingReport { run, data }) => {
                let models = || data.reports.iter();
                (
                    run,
                    distinct(models().map(|own| &own.model)),
                    distinct(models().flat_map(|own| &own.gpu)),
                )
            }
            Self::Decode(DecodeReport { run, .. })
            | Self::Peers(PeersReport { run, .. })
            | Self::Device(DeviceReport { run, .. }) => (run, String::new(), String::new()),
            Self::Mtp(report) => {
                let models = distinct(report.generation_runs.iter().map(|run| &run.report.model));
                (
                    &mut report.run,
                    models,
                    json["machine"]["chip"]
                        .as_str()
                        .unwrap_or_default()
                        .to_owned(),
                )
            }
            Self::Latency(report) => {
                let models = distinct(report.rows().map(|row| &row.model));
                let hardware = distinct(report.rows().map(|row| &row.hardware));
                (&mut report.run, models, hardware)
            }
        };
        (run.kind, run.model, run.complete) = (kind.to_owned(), model, true);
        run.gpu_name = Some(hardware).filter(|name| !name.is_empty());
    }
}

impl Content for Document {
    fn run(&self) -> &Run {
        self.content().run()
    }

    fn value(&self) -> Value {
        self.json.clone()
    }

    fn tables(&self) -> Vec<Table> {
        self.content().tables()
    }

    fn remark(&self) -> Option<String> {
        self.content().remark()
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
                "the report has the newer schema version {version}, and this furcate reads up to {SCHEMA_VERSION}; upgrade furcate"
            ),
        }
    }
}

impl std::error::Error for ReadError {}
