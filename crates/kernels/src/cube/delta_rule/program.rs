//! Turns each tree of the forest into a list of instructions for the delta rule's kernel, which
//! holds one state in registers and walks the tree depth first.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use crate::checkpointed::Checkpointed;
use crate::cube::pool::{Slot, SlotPool};
use crate::{Parent, RowLayout};

/// A slot with a checkpoint, and a slot with the prepared inputs of each step since.
pub(in crate::cube) type RecurrentState = Checkpointed<Arc<Slot>, Arc<Slot>>;

// An instruction is one of these opcodes, and then its operand. The two that advance the state
// come first, so `opcode <= REPLAY` tests for either.
/// Advances the state by a row of the pass, and writes that row's output.
pub(super) const STEP: usize = 0;
/// Advances the state by the logged inputs in a slot.
pub(super) const REPLAY: usize = 1;
/// Reads the state from a slot.
pub(super) const LOAD: usize = 2;
/// Writes the state to a slot.
pub(super) const STORE: usize = 3;
/// Sets the state to zero, and ignores its operand.
const CLEAR: usize = 4;
pub(super) const INSTRUCTION_WORDS: usize = 2;

pub(super) struct Program {
    /// The offset of each tree's instructions, then the end of the last, and then the instructions.
    pub words: Vec<usize>,
    /// For each span, the slot that receives its final state, if it gets a checkpoint.
    pub checkpoints: Vec<Option<Arc<Slot>>>,
    /// Where the state at a fork waits for the later branches. These must be held until the launch.
    pub fork_slots: Vec<Arc<Slot>>,
}

impl Program {
    pub fn new(layout: &RowLayout, past: &[RecurrentState], pool: &Arc<SlotPool>) -> Self {
        let checkpoints = Checkpointed::checkpointed_spans(layout, past)
            .into_iter()
            .map(|has_checkpoint| has_checkpoint.then(|| pool.take_slot()));
        let tree_count = layout.trees().len();
        let mut program = Self {
            words: vec![0; tree_count + 1],
            checkpoints: checkpoints.collect(),
            fork_slots: Vec::new(),
        };
        for (index, tree) in layout.trees().iter().enumerate() {
            program.words[index] = program.words.len();
            program.restore(&past[tree.root]);
            program.walk(layout, tree.spans.clone(), pool);
        }
        program.words[tree_count] = program.words.len();
        program
    }

    fn emit(&mut self, opcode: usize, operand: usize) {
        self.words.extend([opcode, operand]);
    }

    fn restore(&mut self, state: &RecurrentState) {
        match &state.checkpoint {
            Some(slot) => self.emit(LOAD, slot.index),
            None => self.emit(CLEAR, 0),
        }
        for slot in &state.log {
            self.emit(REPLAY, slot.index);
        }
    }

    fn walk(&mut self, layout: &RowLayout, tree: Range<usize>, pool: &Arc<SlotPool>) {
        let spans = layout.spans();
        let last_children: HashMap<Parent, usize> = tree
            .clone()
            .map(|span| (spans[span].parent, span))
            .collect();
        // The forks that still have a branch to come, innermost last. Forks at the same depth of
        // this stack take turns in one slot.
        let mut open_forks = Vec::new();
        let first_slot = self.fork_slots.len();
        for span in tree {
            let parent = spans[span].parent;
            let is_last_child = last_children[&parent] == span;
            let next_slot = first_slot + open_forks.len();
            if open_forks.last() == Some(&parent) {
                self.emit(LOAD, self.fork_slots[next_slot - 1].index);
                if is_last_child {
                    open_forks.pop();
                }
            } else if !is_last_child {
                if next_slot == self.fork_slots.len() {
                    self.fork_slots.push(pool.take_slot());
                }
                self.emit(STORE, self.fork_slots[next_slot].index);
                open_forks.push(parent);
            }
            for row in spans[span].rows.clone() {
                self.emit(STEP, row);
            }
            if let Some(slot) = &self.checkpoints[span] {
                self.emit(STORE, slot.index);
            }
        }
    }
}
