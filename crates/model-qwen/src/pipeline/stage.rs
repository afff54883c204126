//! One stage: a range of a model's layers on one device, with their part of each state.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use furcate_core::image::Tile;
use furcate_core::{AnyState, Error, ErrorKind, Forest, Image, ModelInfo, Result, State, Token};
use sha2::{Digest, Sha256};

use super::message::{Assignment, Drafting, Forward, Id, Message, Note, Root, StageReport, Work};
use crate::any_decoder::{LocalDecoder, QwenDraft};
use crate::checkpoint::Checkpoint;
use crate::device::{Device, catch_device_failure};
use crate::options::LoadOptions;

/// One stage of a pipeline. Its first message tells it which model and which layers to load.
///
/// It trusts its messages, which can name any of this machine's files as the model.
pub struct Stage {
    index: usize,
    device: Device,
    threads: usize,
    assignment: Option<Assignment>,
    /// The stages load at the same time, so each passes the assignment on at once.
    loading: Option<JoinHandle<Result<Layers>>>,
    layers: Result<Layers>,
    states: HashMap<Id, AnyState>,
    drafts: HashMap<Id, QwenDraft>,
}

#[derive(Clone)]
struct Layers {
    decoder: Arc<dyn LocalDecoder>,
    info: ModelInfo,
    device: Device,
    fingerprint: String,
    arithmetic: String,
    is_last: bool,
}

impl Stage {
    /// The stage at `index` of its pipeline, from 0.
    pub fn new(index: usize, device: Device, threads: usize) -> Self {
        Self {
            index,
            device,
            threads,
            assignment: None,
            loading: None,
            layers: Err(Error::new(ErrorKind::Device, "it has no model yet")),
            states: HashMap::new(),
            drafts: HashMap::new(),
        }
    }

    /// Does its part of a message, and returns what goes to the next stage. A failure is part of that.
    pub fn run(&mut self, message: &[u8]) -> Vec<u8> {
        let Message { notes, work } =
            Message::from_bytes(message).unwrap_or_else(|error| Message {
                notes: Vec::new(),
                work: Work::Failed(error.into()),
            });
        let work = catch_device_failure(|| self.work(&notes, work));
        // The work may have failed before it got to these.
        self.apply_drops(&notes);
        let work = work.unwrap_or_else(|error| {
            Work::Failed(error.at(format_args!("stage {}", self.index + 1)).into())
        });
        Message { notes, work }.to_bytes()
    }

    fn work(&mut self, notes: &[Note], work: Work) -> Result<Work> {
        for note in notes {
            self.derive_state(note);
        }
        match work {
            Work::Open(assignment) => {
                self.open(&assignment);
                Ok(Work::Open(assignment))
            }
            Work::Report(mut reports) => {
                self.apply_drops(notes);
                reports.push(self.report()?);
                Ok(Work::Report(reports))
            }
            Work::Forward(forward) => self.forward(forward, notes),
            Work::Draft(drafting) if self.layers()?.is_last => self.draft(drafting, notes),
            other => Ok(other),
        }
    }

    fn open(&mut self, assignment: &Assignment) {
        self.states.clear();
        self.drafts.clear();
        if self.assignment.as_ref() == Some(assignment) && self.layers().is_ok() {
            return;
        }
        self.assignment = Some(assignment.clone());
        let assignment = assignment.clone();
        let index = self.index;
        let device = self.device;
        let threads = self.threads;
        let load = move || {
            load(
                &assignment,
                assignment.layers[index].clone(),
                device,
                threads,
            )
        };
        self.loading = Some(thread::spawn(load));
    }

    fn layers(&mut self) -> Result<Layers> {
        if let Some(loading) = self.loading.take() {
            let panicked = |_| Err(Error::new(ErrorKind::Device, "loading failed"));
            self.layers = loading.join().unwrap_or_else(panicked);
        }
        self.layers.clone()
    }

    fn report(&mut self) -> Result<StageReport> {
        let layers = self.layers()?;
        let host = gethostname::gethostname();
        // Ray hides the other GPUs, so that each of its stages calls its own cuda:0.
        let visible_gpus = match layers.device {
            Device::Cpu => None,
            _ => std::env::var_os("CUDA_VISIBLE_DEVICES"),
        };
        Ok(StageReport {
            memory_pool: format!("{host:?} {} {visible_gpus:?}", layers.device),
            free_bytes: layers.device.free_memory(),
            fingerprint: layers.fingerprint,
            arithmetic: layers.arithmetic,
            held_count: self.states.len() + self.drafts.len(),
        })
    }

    /// A state that cannot be derived is missing later, and that is where it is reported.
    fn derive_state(&mut self, note: &Note) {
        match note {
            Note::Drop(_) => {}
            Note::Cut { from, len, new } => {
                let cut = self.states.get(from).and_then(|state| state.prefix(*len));
                self.states.extend(cut.map(|state| (*new, state)));
            }
            Note::StartDraft {
                from,
                context,
                uses_history,
                new,
            } => {
                if let (Ok(layers), Some(state)) = (&self.layers, self.states.get(from))
                    && layers.is_last
                    && let Ok(draft) = layers.decoder.start_draft(state, context, *uses_history)
                {
                    self.drafts.insert(*new, draft);
                }
            }
        }
    }

    fn apply_drops(&mut self, notes: &[Note]) {
        for note in notes {
            if let Note::Drop(id) = note {
                self.states.remove(id);
                self.drafts.remove(id);
            }
        }
    }

    fn forward(&mut self, mut forward: Forward, notes: &[Note]) -> Result<Work> {
        let layers = self.layers()?;
        let mut forest = Forest::new();
        let mut nodes = Vec::new();
        for root in &forward.roots {
            let state = match root {
                Root::Empty { adapter } => layers.decoder.empty_state(*adapter),
                Root::Held(id) if self.states.contains_key(id) => self.states[id].clone(),
                Root::Held(_) => return Ok(Work::Lost),
            };
            nodes.push(forest.root(state));
        }
        self.apply_drops(notes);

        // The images must outlive the pass. In the engine's process they exist already, perhaps as files.
        let image_of = |bytes: &[u8]| {
            Image::with_digest(&Sha256::digest(bytes).into()).or_else(|_| Image::from_bytes(bytes))
        };
        let images = forward.images.iter().map(|bytes| image_of(bytes));
        let images: Vec<Image> = images.collect::<Result<_>>()?;
        let own_ids = own_tile_ids(&forward, &images)?;
        for span in &forward.spans {
            let own_id = |token: &Token| *own_ids.get(token).unwrap_or(token);
            let tokens = Vec::from_iter(span.tokens.iter().map(own_id));
            nodes.push(forest.extend(nodes[span.parent], &tokens));
        }
        for placed in &forward.reads {
            let read = placed.read.clone().into();
            match placed.row {
                Some(row) => forest.read(nodes[placed.node], row, read),
                None => forest.read_last(nodes[placed.node], read),
            };
        }
        for &(node, _) in &forward.kept {
            forest.keep(nodes[node]);
        }

        let pass = forest.flatten(&layers.info)?;
        let output = layers.decoder.forward_stage(pass, forward.rows.take())?;
        let new_ids = forward.kept.iter().map(|&(_, id)| id);
        self.states.extend(new_ids.zip(output.kept));
        forward.rows = output.rows;
        for (index, reading) in output.readings {
            forward.readings.push((index, reading.into()));
        }
        if layers.is_last {
            // Only the readings go back.
            forward.spans.clear();
            forward.reads.clear();
            forward.images.clear();
        }
        Ok(Work::Forward(forward))
    }

    fn draft(&mut self, mut drafting: Drafting, notes: &[Note]) -> Result<Work> {
        let decoder = self.layers()?.decoder;
        let mut steps = Vec::new();
        let mut new_ids = Vec::new();
        for step in drafting.steps.drain(..) {
            let held = self.drafts.get(&step.from);
            let Some(draft) = held.and_then(|draft| decoder.fork_draft(draft)) else {
                return Ok(Work::Lost);
            };
            steps.push((draft, step.token, step.read.into()));
            new_ids.push(step.new);
        }
        self.apply_drops(notes);
        for (id, (draft, reading)) in new_ids.into_iter().zip(decoder.draft(steps)?) {
            self.drafts.insert(id, draft);
            drafting.readings.push(Ok(reading).into());
        }
        Ok(Work::Draft(drafting))
    }
}

/// This process's id for each tile of the message.
fn own_tile_ids(forward: &Forward, images: &[Image]) -> Result<HashMap<Token, Token>> {
    let mut ids = HashMap::new();
    for wire in &forward.tiles {
        let tile = Tile {
            image: images[wire.image].digest(),
            salt: wire.salt,
            variant: wire.variant,
            index: wire.index,
            rows: wire.rows,
            columns: wire.columns,
        };
        ids.insert(wire.token, tile.token()?);
    }
    Ok(ids)
}

fn load(
    assignment: &Assignment,
    layers: Range<usize>,
    device: Device,
    threads: usize,
) -> Result<Layers> {
    let options = serde_json::from_str(&assignment.options);
    let mut options: LoadOptions = options.map_err(|error| Error::input(error.to_string()))?;
    options.device = device;
    options.threads = Some(threads);
    options.stage_layers = Some(layers.clone());
    let own_path = assignment.path.as_ref().filter(|path| path.exists());
    let name = own_path.and_then(|path| path.to_str());
    let checkpoint = Checkpoint::open(name.unwrap_or(&assignment.name), &options)?;
    let info = checkpoint.info();
    let device = checkpoint.device();
    let kind = device.to_string();
    let kind = kind.split(':').next().unwrap_or_default();
    Ok(Layers {
        decoder: checkpoint.load_stage()?,
        fingerprint: checkpoint.fingerprint()?,
        arithmetic: format!(
            "{kind} {} {}",
            checkpoint.precision(),
            checkpoint.key_values()
        ),
        is_last: layers.end == info.layers,
        device,
        info,
    })
}
