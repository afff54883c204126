//! The guesses of one sequence in one round, from all its drafters.

use furcate_core::Token;

use crate::Guess;

/// No drafter is surer than this that the token is among its guesses.
const SUREST: f64 = 0.99;

/// The root comes first, and a parent before its children.
pub(crate) struct Tree {
    pub nodes: Vec<Node>,
}

#[derive(Default)]
pub(crate) struct Node {
    pub parent: usize,
    /// The guesses that lead here.
    pub path: Vec<Token>,
    /// How many of them a guide forces, and whether it forces the next.
    pub forced: usize,
    pub forces_next: bool,
    /// The chance that they are all right.
    pub reach: f64,
    /// The chance that one of its children is, if they are.
    pub covered: f64,
    /// The drafters that were asked what follows, and what they said.
    pub asked: Vec<usize>,
    pub proposals: Vec<Proposal>,
    children: Vec<Child>,
}

pub(crate) struct Proposal {
    pub drafter: usize,
    pub guess: Guess,
    pub is_best: bool,
}

struct Child {
    node: usize,
    /// Against none of the children being right.
    odds: f64,
}

impl Default for Tree {
    fn default() -> Self {
        Self {
            nodes: vec![Node {
                reach: 1.0,
                ..Node::default()
            }],
        }
    }
}

impl Tree {
    pub fn child(&self, parent: usize, token: Token) -> Option<usize> {
        self.children(parent)
            .find(|&node| self.nodes[node].path.last() == Some(&token))
    }

    pub fn children(&self, parent: usize) -> impl Iterator<Item = usize> {
        self.nodes[parent].children.iter().map(|child| child.node)
    }

    /// Adds one drafter's guesses after `parent`, best first, each with its chance.
    ///
    /// Drafters count as independent witnesses: a token that two of them name is likelier than
    /// either says, and one that another passes over is less likely.
    pub fn propose(&mut self, parent: usize, drafter: usize, guesses: &[(Guess, f64)]) {
        let total: f64 = guesses.iter().map(|(_, chance)| chance).sum();
        let none = (1.0 - total).max(1.0 - SUREST);
        self.nodes[parent].asked.push(drafter);
        for (rank, &(guess, chance)) in guesses.iter().enumerate() {
            let node = self
                .child(parent, guess.token)
                .unwrap_or_else(|| self.add(parent, guess.token, 0.0));
            let Node {
                children,
                proposals,
                ..
            } = &mut self.nodes[parent];
            proposals.push(Proposal {
                drafter,
                guess,
                is_best: rank == 0,
            });
            for child in children.iter_mut().filter(|child| child.node == node) {
                child.odds = (1.0 + child.odds) * (1.0 + chance / none) - 1.0;
            }
        }
        self.weigh(parent);
    }

    /// Adds the one token that can follow `parent`.
    pub fn force(&mut self, parent: usize, token: Token) -> usize {
        self.nodes[parent].forces_next = true;
        let node = self.add(parent, token, 1e9);
        self.weigh(parent);
        node
    }

    fn add(&mut self, parent: usize, token: Token, odds: f64) -> usize {
        let (node, above) = (self.nodes.len(), &mut self.nodes[parent]);
        above.children.push(Child { node, odds });
        let (path, forced) = (
            [&above.path[..], &[token]].concat(),
            above.forced + usize::from(above.forces_next),
        );
        self.nodes.push(Node {
            parent,
            path,
            forced,
            ..Node::default()
        });
        node
    }

    fn weigh(&mut self, parent: usize) {
        let odds: f64 = self.nodes[parent]
            .children
            .iter()
            .map(|child| child.odds)
            .sum();
        self.nodes[parent].covered = odds / (1.0 + odds);
        for at in 0..self.nodes[parent].children.len() {
            let Child { node, odds: own } = self.nodes[parent].children[at];
            self.nodes[node].reach = self.nodes[parent].reach * own / (1.0 + odds);
            self.weigh(node);
        }
    }
}

/// The nodes that `wanted` picks, as trees and places in them. The likeliest come first, and so a
/// parent comes before its children.
pub(crate) fn likeliest<'a>(
    trees: impl Iterator<Item = &'a Tree>,
    wanted: impl Fn(usize, usize, &Node) -> bool,
) -> Vec<(usize, usize, &'a Node)> {
    let all = trees.enumerate().flat_map(|(sequence, tree)| {
        tree.nodes
            .iter()
            .enumerate()
            .map(move |(at, node)| (sequence, at, node))
    });
    let mut all = Vec::from_iter(all.filter(|&(sequence, at, node)| wanted(sequence, at, node)));
    all.sort_by(|a, b| b.2.reach.total_cmp(&a.2.reach));
    all
}

#[test]
fn agreement_raises_a_guess_and_dissent_lowers_it_with_all_below() {
    let reaches = |other: Option<Token>| {
        let (mut tree, guess) = (Tree::default(), |token| [(Guess::new(token, 0.0), 0.5)]);
        tree.propose(0, 0, &guess(7));
        tree.propose(1, 0, &guess(8));
        other
            .into_iter()
            .for_each(|token| tree.propose(0, 1, &guess(token)));
        Vec::from_iter(
            tree.nodes[1..]
                .iter()
                .map(|node| (24.0 * node.reach).round() as u32),
        )
    };
    assert_eq!(
        [None, Some(7), Some(9)].map(reaches),
        [vec![12, 6], vec![18, 9], vec![8, 4, 8]]
    );
}
