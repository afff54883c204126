//! The tree of guesses for one sequence in one round, from all of its drafters.

use furcate_core::Token;

use crate::drafter::Guess;

/// The node that stands for the sequence so far.
pub(crate) const ROOT: usize = 0;
/// No drafter is believed beyond this that the next token is among its guesses.
const MAX_COVERAGE: f64 = 0.99;
/// The odds of a token that a guide forces. They are finite, so that sums of odds stay numbers.
const FORCED_ODDS: f64 = 1e9;

pub(crate) struct Tree {
    /// A parent comes before its children.
    pub nodes: Vec<Node>,
}

#[derive(Default)]
pub(crate) struct Node {
    pub parent: usize,
    /// The guesses that lead here.
    pub path: Vec<Token>,
    /// How many of those a guide forces.
    pub forced_tokens: usize,
    /// Whether a guide forces the token after this node.
    pub next_is_forced: bool,
    /// The probability that the whole path is right.
    pub reach_probability: f64,
    /// The probability that one of the children is right, if the path is.
    pub coverage: f64,
    /// The drafters that were asked what follows.
    pub asked_drafters: Vec<usize>,
    /// What they said.
    pub proposals: Vec<Proposal>,
    children: Vec<Child>,
}

#[derive(Clone, Copy)]
pub(crate) struct Proposal {
    pub drafter: usize,
    pub guess: Guess,
    pub is_top_guess: bool,
}

/// A guess, with the probability that the speculator gives it.
#[derive(Clone, Copy)]
pub(crate) struct RatedGuess {
    pub guess: Guess,
    pub probability: f64,
}

#[derive(Clone, Copy)]
struct Child {
    node: usize,
    /// The odds of this child against none of the children being right.
    odds: f64,
}

impl Default for Tree {
    fn default() -> Self {
        let root = Node {
            reach_probability: 1.0,
            ..Node::default()
        };
        Self { nodes: vec![root] }
    }
}

impl Tree {
    pub fn child(&self, parent: usize, token: Token) -> Option<usize> {
        self.children(parent)
            .find(|&child| self.nodes[child].path.last() == Some(&token))
    }

    pub fn children(&self, parent: usize) -> impl Iterator<Item = usize> {
        self.nodes[parent].children.iter().map(|child| child.node)
    }

    /// Adds one drafter's guesses after `parent`, which come best first.
    ///
    /// Drafters count as independent evidence: a token that two of them name is likelier than
    /// either says, and one that another drafter passes over is less likely.
    pub fn add_guesses(&mut self, parent: usize, drafter: usize, guesses: &[RatedGuess]) {
        let any_is_right: f64 = guesses.iter().map(|rated| rated.probability).sum();
        let none_is_right = (1.0 - any_is_right).max(1.0 - MAX_COVERAGE);
        self.nodes[parent].asked_drafters.push(drafter);
        for (rank, &RatedGuess { guess, probability }) in guesses.iter().enumerate() {
            let node = match self.child(parent, guess.token) {
                Some(node) => node,
                None => self.add_child(parent, guess.token, 0.0),
            };
            self.nodes[parent].proposals.push(Proposal {
                drafter,
                guess,
                is_top_guess: rank == 0,
            });
            for child in &mut self.nodes[parent].children {
                if child.node == node {
                    child.odds = (1.0 + child.odds) * (1.0 + probability / none_is_right) - 1.0;
                }
            }
        }
        self.update_probabilities(parent);
    }

    /// Adds the one token that a guide allows after `parent`.
    pub fn add_forced(&mut self, parent: usize, token: Token) -> usize {
        self.nodes[parent].next_is_forced = true;
        let node = self.add_child(parent, token, FORCED_ODDS);
        self.update_probabilities(parent);
        node
    }

    fn add_child(&mut self, parent: usize, token: Token, odds: f64) -> usize {
        let node = self.nodes.len();
        let above = &mut self.nodes[parent];
        above.children.push(Child { node, odds });
        let child = Node {
            parent,
            path: [above.path.as_slice(), &[token]].concat(),
            forced_tokens: above.forced_tokens + usize::from(above.next_is_forced),
            ..Node::default()
        };
        self.nodes.push(child);
        node
    }

    /// Turns odds into probabilities, for everything below `parent`.
    fn update_probabilities(&mut self, parent: usize) {
        let children = &self.nodes[parent].children;
        let child_count = children.len();
        let total_odds: f64 = children.iter().map(|child| child.odds).sum();
        self.nodes[parent].coverage = total_odds / (1.0 + total_odds);
        let parent_probability = self.nodes[parent].reach_probability;
        for index in 0..child_count {
            let Child { node, odds } = self.nodes[parent].children[index];
            self.nodes[node].reach_probability = parent_probability * odds / (1.0 + total_odds);
            self.update_probabilities(node);
        }
    }
}

#[test]
fn agreement_raises_a_guess_and_dissent_lowers_it_with_all_below() {
    let even_guess = |token| RatedGuess {
        guess: Guess::new(token, 0.0),
        probability: 0.5,
    };
    // The first drafter guesses 7 and then 8. The result is each node's probability, in 24ths.
    let with_second_opinion = |opinion: Option<Token>| {
        let mut tree = Tree::default();
        tree.add_guesses(ROOT, 0, &[even_guess(7)]);
        tree.add_guesses(1, 0, &[even_guess(8)]);
        if let Some(token) = opinion {
            tree.add_guesses(ROOT, 1, &[even_guess(token)]);
        }
        let in_24ths = |node: &Node| (24.0 * node.reach_probability).round() as u32;
        tree.nodes[1..].iter().map(in_24ths).collect::<Vec<_>>()
    };
    assert_eq!(with_second_opinion(None), [12, 6]);
    assert_eq!(with_second_opinion(Some(7)), [18, 9]);
    assert_eq!(with_second_opinion(Some(9)), [8, 4, 8]);
}
