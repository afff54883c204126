//! Turns a [`Forest`] into the checked, flat [`Pass`] that a model computes.

use crate::error::{Error, Result};
use crate::forest::{Forest, RequestedRead};
use crate::info::ModelInfo;
use crate::pass::{Pass, Place, Row, Span};
use crate::state::State;

impl<S: State> Forest<S> {
    /// For models: lays the forest out in rows, and checks it against the model's limits.
    pub fn flatten(self, info: &ModelInfo) -> Result<Pass<S>> {
        info.check_prompt(self.tokens.iter().copied())?;

        let mut spans: Vec<Span> = Vec::with_capacity(self.branches.len());
        let mut tokens = Vec::with_capacity(self.tokens.len());
        let mut span_of_branch = vec![0; self.branches.len()];
        for index in self.depth_first() {
            let branch = &self.branches[index];
            let parent = renumber(branch.parent, &span_of_branch);
            let position = match parent {
                Place::Root(root) => self.roots[root].len(),
                Place::Span(span) => spans[span].position + spans[span].rows.len(),
            };
            info.check_length(position + branch.tokens.len())?;
            let first_row = tokens.len();
            tokens.extend_from_slice(&self.tokens[branch.tokens.clone()]);
            span_of_branch[index] = spans.len();
            spans.push(Span {
                parent,
                rows: first_row..tokens.len(),
                position,
            });
        }

        let mut reads = Vec::with_capacity(self.reads.len());
        for RequestedRead { place, row, read } in self.reads {
            read.check(info)?;
            let row = match renumber(place, &span_of_branch) {
                Place::Root(root) if self.roots[root].is_empty() => {
                    return Err(Error::input(
                        "an empty state cannot be read; extend it by a token first",
                    ));
                }
                Place::Root(root) => Row::Root(root),
                Place::Span(span) => Row::Token(spans[span].rows.start + row),
            };
            reads.push((row, read));
        }

        let mut kept = self.kept;
        for place in &mut kept {
            *place = renumber(*place, &span_of_branch);
        }
        Ok(Pass {
            roots: self.roots,
            spans,
            tokens,
            reads,
            kept,
        })
    }

    /// The indices of the branches, tree by tree, with each branch before its descendants.
    fn depth_first(&self) -> Vec<usize> {
        let mut root_children = vec![Vec::new(); self.roots.len()];
        let mut branch_children = vec![Vec::new(); self.branches.len()];
        for (index, branch) in self.branches.iter().enumerate() {
            match branch.parent {
                Place::Root(root) => root_children[root].push(index),
                Place::Span(parent) => branch_children[parent].push(index),
            }
        }
        let mut stack: Vec<usize> = root_children.into_iter().flatten().rev().collect();
        let mut order = Vec::with_capacity(self.branches.len());
        while let Some(index) = stack.pop() {
            order.push(index);
            stack.extend(branch_children[index].iter().rev());
        }
        order
    }
}

/// A forest numbers its spans in the order that they were added, and a pass depth first.
fn renumber(place: Place, span_of_branch: &[usize]) -> Place {
    match place {
        Place::Root(root) => Place::Root(root),
        Place::Span(branch) => Place::Span(span_of_branch[branch]),
    }
}
