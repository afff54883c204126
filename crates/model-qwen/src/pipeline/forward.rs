//! Sends a pass through the stages, and computes again what they have lost.

use std::collections::BTreeSet;

use furcate_core::image::Tile;
use furcate_core::pass::{Pass, Place, Row, Span};
use furcate_core::{
    DEFAULT_PASS_TOKENS, Error, ErrorKind, FIRST_IMAGE_TOKEN, Image, Output, Read, Reading, Result,
    State, Token,
};

use super::connection::Connection;
use super::message::{Forward, PlacedRead, Root, WireSpan, WireTile, Work};
use super::state::{History, ReleasedState, StagedState};

/// A pass that loses its stages this often is taken for what kills them.
const MAX_ATTEMPTS: usize = 4;

/// A pass without its roots.
struct Shape {
    root_count: usize,
    spans: Vec<Span>,
    tokens: Vec<Token>,
    reads: Vec<(Row, Read)>,
    kept: Vec<Place>,
}

impl Connection {
    /// A pass that reads nothing returns at once, so the chunks of a prefill follow each other through
    /// the stages. If such a pass fails, a later one misses its states, and computes them itself.
    pub fn forward(&self, pass: Pass<StagedState>) -> Result<Output<StagedState>> {
        let mut roots = pass.roots;
        let shape = Shape {
            root_count: roots.len(),
            spans: pass.spans,
            tokens: pass.tokens,
            reads: pass.reads,
            kept: pass.kept,
        };
        for _ in 0..MAX_ATTEMPTS {
            let epoch = self.open()?;
            if !self.restore_all(&roots, epoch)? {
                continue;
            }
            let kept = self.kept_states(&shape, &roots, epoch);
            let work = Work::Forward(shape.to_wire(&roots, &kept)?);
            let released = Vec::from_iter(roots.iter().cloned().map(StagedState::release));
            self.link.wait_for_room();
            let pending = self.send(epoch, work, roots);
            if shape.reads.is_empty() {
                return Ok(Output::new(Vec::new(), kept));
            }
            let reply = pending.wait()?;
            if let Some(Work::Forward(forward)) = reply {
                return Ok(Output::partial(readings_in_order(forward), kept));
            }
            drop(kept);
            let reclaim = |root: ReleasedState| root.reclaim(&self.ledger);
            roots = released.into_iter().map(reclaim).collect();
            if let Some(Work::Lost) = reply {
                roots.iter().for_each(StagedState::mark_lost);
            }
        }
        let message = format!("a stage failed {MAX_ATTEMPTS} times in one pass");
        Err(Error::new(ErrorKind::Device, message))
    }

    /// Has the stages compute those of `states` that they lack. It is false if the epoch ends first.
    pub fn restore_all(&self, states: &[StagedState], epoch: u64) -> Result<bool> {
        for state in states {
            if !state.is_empty() && state.held.epoch() != epoch && !self.restore(state, epoch)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn restore(&self, state: &StagedState, epoch: u64) -> Result<bool> {
        let tokens = state.history.tokens();
        let mut root = self
            .ledger
            .absent(History::of_adapter(state.history.adapter));
        let mut replies = Vec::new();
        for chunk in tokens.chunks(DEFAULT_PASS_TOKENS) {
            let history = root.history.extended(chunk);
            let held = match history.len() == tokens.len() {
                true => state.held.clone(),
                false => self.ledger.hold(epoch),
            };
            let span = WireSpan {
                parent: 0,
                tokens: chunk.to_vec(),
            };
            let mut forward = new_forward(&[root.clone()], vec![span])?;
            forward.kept.push((1, held.id));
            let earlier = std::mem::replace(&mut root, StagedState { history, held });
            self.link.wait_for_room();
            replies.push(self.send(epoch, Work::Forward(forward), earlier));
        }
        // Even if this fails, some stages may have the state now, and must be told to drop it.
        state.mark_lost();
        for reply in replies {
            if !matches!(reply.wait()?, Some(Work::Forward(_))) {
                return Ok(false);
            }
        }
        state.held.set_epoch(epoch);
        Ok(true)
    }

    fn kept_states(&self, shape: &Shape, roots: &[StagedState], epoch: u64) -> Vec<StagedState> {
        let mut histories: Vec<History> = Vec::new();
        for span in &shape.spans {
            let before = match span.parent {
                Place::Root(root) => &roots[root].history,
                Place::Span(parent) => &histories[parent],
            };
            histories.push(before.extended(&shape.tokens[span.rows.clone()]));
        }
        let state_at = |&place: &Place| match place {
            Place::Root(root) => roots[root].clone(),
            Place::Span(span) => StagedState {
                history: histories[span].clone(),
                held: self.ledger.hold(epoch),
            },
        };
        shape.kept.iter().map(state_at).collect()
    }
}

impl Shape {
    fn node(&self, place: Place) -> usize {
        match place {
            Place::Root(root) => root,
            Place::Span(span) => self.root_count + span,
        }
    }

    fn to_wire(&self, roots: &[StagedState], kept: &[StagedState]) -> Result<Forward> {
        let spans = self.spans.iter().map(|span| WireSpan {
            parent: self.node(span.parent),
            tokens: self.tokens[span.rows.clone()].to_vec(),
        });
        let mut forward = new_forward(roots, spans.collect())?;
        for (row, read) in &self.reads {
            let (place, row) = match *row {
                Row::Root(root) => (Place::Root(root), None),
                Row::Token(row) => {
                    let span = self.spans.partition_point(|span| span.rows.end <= row);
                    (Place::Span(span), Some(row - self.spans[span].rows.start))
                }
            };
            forward.reads.push(PlacedRead {
                node: self.node(place),
                row,
                read: read.into(),
            });
        }
        for (&place, state) in self.kept.iter().zip(kept) {
            if let Place::Span(_) = place {
                forward.kept.push((self.node(place), state.held.id));
            }
        }
        Ok(forward)
    }
}

/// A pass that reads and keeps nothing yet. It carries the images of its spans.
fn new_forward(roots: &[StagedState], spans: Vec<WireSpan>) -> Result<Forward> {
    let tokens = spans.iter().flat_map(|span| &span.tokens);
    let tile_ids = BTreeSet::from_iter(tokens.filter(|&&token| token >= FIRST_IMAGE_TOKEN));
    let mut digests = Vec::new();
    let mut tiles = Vec::new();
    for &token in tile_ids {
        let tile = Tile::of(token)?;
        let known = digests.iter().position(|&digest| digest == tile.image);
        tiles.push(WireTile {
            token,
            image: known.unwrap_or(digests.len()),
            salt: tile.salt,
            variant: tile.variant,
            index: tile.index,
            rows: tile.rows,
            columns: tile.columns,
        });
        if known.is_none() {
            digests.push(tile.image);
        }
    }
    let bytes_of = |digest| Ok(Image::with_digest(digest)?.bytes()?.to_vec());
    let wire_root = |state: &StagedState| match state.is_empty() {
        true => Root::Empty {
            adapter: state.history.adapter,
        },
        false => Root::Held(state.held.id),
    };
    Ok(Forward {
        roots: roots.iter().map(wire_root).collect(),
        images: digests.iter().map(bytes_of).collect::<Result<_>>()?,
        spans,
        tiles,
        reads: Vec::new(),
        kept: Vec::new(),
        rows: None,
        readings: Vec::new(),
    })
}

fn readings_in_order(forward: Forward) -> Vec<Result<Reading>> {
    let mut readings = forward.readings;
    readings.sort_by_key(|&(index, _)| index);
    Vec::from_iter(readings.into_iter().map(|(_, reading)| reading.into()))
}
