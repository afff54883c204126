//! What goes from stage to stage. Each stage does its part of the work, and passes the message on.
//!
//! Nothing stores these bytes, so their format needs no more than the same version at both ends.

use std::ops::Range;
use std::path::PathBuf;

use furcate_core::{Error, ErrorKind, Result, Token};
use serde::{Deserialize, Serialize};

use super::reads::{WireRead, WireReading};
use super::wire_error::WireError;

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Names a state or a draft that the stages hold.
pub(super) type Id = u64;

#[derive(Serialize, Deserialize)]
pub(super) struct Message {
    /// What has happened to states since the last message, in order.
    pub notes: Vec<Note>,
    pub work: Work,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Note {
    /// This takes effect once the work has its roots, so that it can extend them in place.
    Drop(Id),
    Cut {
        from: Id,
        len: usize,
        new: Id,
    },
    StartDraft {
        from: Id,
        context: Vec<Token>,
        uses_history: bool,
        new: Id,
    },
}

#[derive(Serialize, Deserialize)]
pub(super) enum Work {
    Nothing,
    /// Each stage forgets its states, and starts to load its layers, unless it has them.
    Open(Assignment),
    /// Each stage waits until it has loaded, and adds its report.
    Report(Vec<StageReport>),
    Forward(Forward),
    /// The last stage has the MTP head.
    Draft(Drafting),
    /// A stage does not have one of the states.
    Lost,
    Failed(WireError),
}

/// The model, and which of its layers each stage has.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Assignment {
    /// A name that gives the same files on another machine.
    pub name: String,
    /// Where the engine's own machine has them.
    pub path: Option<PathBuf>,
    /// The load options, in JSON.
    pub options: String,
    pub layers: Vec<Range<usize>>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct StageReport {
    pub fingerprint: String,
    /// Its device, precision and type of KV cache.
    pub arithmetic: String,
    /// Stages with the same value share their memory.
    pub memory_pool: String,
    pub free_bytes: Option<usize>,
    /// How many states and drafts it holds.
    pub held_count: usize,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Forward {
    pub roots: Vec<Root>,
    /// The forest's nodes are numbered with the roots first, and then these.
    pub spans: Vec<WireSpan>,
    pub reads: Vec<PlacedRead>,
    /// The nodes whose states are kept, with their new ids.
    pub kept: Vec<(usize, Id)>,
    pub tiles: Vec<WireTile>,
    /// The bytes of the tiles' images.
    pub images: Vec<Vec<u8>>,
    /// The hidden rows that the stage before has computed.
    pub rows: Option<Vec<f32>>,
    /// The readings so far, each with its index in `reads`.
    pub readings: Vec<(usize, WireReading)>,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Root {
    Empty { adapter: Option<usize> },
    Held(Id),
}

#[derive(Serialize, Deserialize)]
pub(super) struct WireSpan {
    pub parent: usize,
    pub tokens: Vec<Token>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct PlacedRead {
    pub node: usize,
    /// A root has only its last.
    pub row: Option<usize>,
    pub read: WireRead,
}

/// A tile, whose id differs from process to process.
#[derive(Serialize, Deserialize)]
pub(super) struct WireTile {
    pub token: Token,
    /// Its index in [`Forward::images`].
    pub image: usize,
    pub salt: u128,
    pub variant: u64,
    pub index: usize,
    pub rows: usize,
    pub columns: usize,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Drafting {
    pub steps: Vec<DraftingStep>,
    pub readings: Vec<WireReading>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct DraftingStep {
    pub from: Id,
    pub token: Token,
    pub read: WireRead,
    pub new: Id,
}

impl Message {
    pub fn to_bytes(&self) -> Vec<u8> {
        postcard::to_stdvec(&(VERSION, self)).expect("a message is plain data")
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let unreadable = || {
            let message =
                format!("a stage's message is unreadable; run furcate {VERSION} on every node");
            Error::new(ErrorKind::Device, message)
        };
        match postcard::take_from_bytes(bytes) {
            Ok((VERSION, rest)) => postcard::from_bytes(rest).map_err(|_| unreadable()),
            _ => Err(unreadable()),
        }
    }
}
