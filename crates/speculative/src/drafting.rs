//! One round of drafting: which drafter guesses at which nodes, and which guesses are verified.

use std::panic::{AssertUnwindSafe, catch_unwind};

use furcate_core::{Error, Result, State};

use crate::acceptance::at_face_value;
use crate::drafter::Leeway;
use crate::job::Round;
use crate::policy::{Prices, best_count};
use crate::speculator::Learned;
use crate::steps::{Ask, Steps};
use crate::tree::{Node, likeliest};
use crate::{DraftRequest, Guess, Speculate, Speculating, Speculator};

/// A drafter whose step costs less than this share of a token is always asked.
const CHEAP: f64 = 0.01;
/// A drafter's first steps read cold weights and a prompt, so it is not judged by fewer than this.
const TRIAL_STEPS: usize = 4;
/// The longest path, with the tokens that a guide forces. A job has memory for as many.
const LONGEST_PATH: usize = 31;
/// The most rounds over which the cost of catching up with a sequence is spread.
const HORIZON: usize = 64;

/// Nodes, as a sequence and a place in its tree.
type Places = Vec<(usize, usize)>;

pub(crate) struct Drafting<'a, 'j, S: State> {
    speculator: &'a Speculator<S>,
    learned: &'a mut Learned,
    jobs: &'a mut [&'j mut Speculating<S>],
    /// For each drafter, unless it gives only chains.
    steps: Vec<Option<Box<dyn Steps<S> + 'a>>>,
    rounds: Vec<Round>,
    /// How deep each sequence's tree may get.
    depths: Vec<usize>,
    seconds: f64,
}

impl<'a, 'j, S: State> Drafting<'a, 'j, S> {
    pub fn new(
        speculator: &'a Speculator<S>,
        learned: &'a mut Learned,
        jobs: &'a mut [&'j mut Speculating<S>],
    ) -> Self {
        // The pass itself gives one more token than it verifies.
        let depths = jobs.iter().map(|job| {
            job.decoding.state().map_or(0, |_| {
                speculator
                    .depth
                    .max(LONGEST_PATH)
                    .min(job.decoding.room() - 1)
            })
        });
        let mut drafting = Self {
            steps: speculator
                .drafters
                .iter()
                .map(|drafter| drafter.steps())
                .collect(),
            rounds: jobs.iter().map(|_| Round::default()).collect(),
            depths: depths.collect(),
            seconds: 0.0,
            speculator,
            learned,
            jobs,
        };
        drafting.share_memory();
        (0..drafting.jobs.len()).for_each(|sequence| drafting.follow_guide(sequence, 0));
        drafting
    }

    /// Hangs the tokens that a guide forces from a new node.
    fn follow_guide(&mut self, sequence: usize, mut at: usize) {
        let (decoding, tree) = (
            &self.jobs[sequence].decoding,
            &mut self.rounds[sequence].tree,
        );
        while tree.nodes[at].path.len() < self.depths[sequence]
            && let Some(token) = decoding
                .allowed(&tree.nodes[at].path)
                .and_then(|set| set.only())
        {
            at = tree.force(at, token);
        }
    }

    /// Drafters' states get what the jobs themselves leave, so that they never preempt one.
    fn share_memory(&mut self) {
        let needed = self
            .jobs
            .iter()
            .map(|job| furcate_core::Job::needed_bytes(&job.decoding));
        let mut free = needed.fold(self.speculator.memory_bytes, usize::saturating_sub);
        for job in self.jobs.iter_mut() {
            job.take_seats(self.learned);
            let len = job.decoding.tokens().len() + self.speculator.depth;
            for (drafter, (seat, steps)) in job.seats.iter_mut().zip(&self.steps).enumerate() {
                let left = free.checked_sub(steps.as_ref().map_or(0, |own| own.memory_bytes(len)));
                let member = &mut self.learned.members[drafter];
                seat.is_open = left.is_some() && !member.has_failed;
                free = left.unwrap_or(free);
                seat.memory.take_if(|_| !seat.is_open);
                if left.is_none() && !std::mem::replace(&mut member.has_lacked_memory, true) {
                    let name = self.speculator.drafters[drafter].name();
                    let warning =
                        format!("the drafter {name} pauses while its states do not fit in memory");
                    self.learned.warnings.push(warning);
                }
            }
        }
    }

    /// Grows each tree to its depth, by the best `branches` nodes of each level.
    pub fn forced(mut self) -> Vec<Round> {
        let mut level = Places::from_iter((0..self.jobs.len()).map(|sequence| (sequence, 0)));
        while !level.is_empty() {
            for drafter in 0..self.steps.len() {
                let may_ask =
                    |&(sequence, at): &(usize, usize)| self.may_ask(drafter, sequence, at);
                let places = level.iter().copied().filter(may_ask).collect();
                self.ask(drafter, places, None);
            }
            let mut next = Places::new();
            for same in level.chunk_by(|a, b| a.0 == b.0) {
                let (sequence, Round { tree, verified, .. }) =
                    (same[0].0, &mut self.rounds[same[0].0]);
                let mut children =
                    Vec::from_iter(same.iter().flat_map(|&(_, at)| tree.children(at)));
                children.sort_by(|&a, &b| tree.nodes[b].reach.total_cmp(&tree.nodes[a].reach));
                children.truncate(self.speculator.branches);
                next.extend(children.iter().map(|&at| (sequence, at)));
                verified.extend(children);
            }
            level = next;
        }
        self.rounds
    }

    /// Asks the cheapest drafter whose step pays, until none does.
    pub fn adaptive(mut self) -> Vec<Round> {
        let sequences = self.jobs.len();
        let mut order = Vec::from_iter(0..self.steps.len());
        let cost = |&drafter: &usize| self.learned.members[drafter].costs.estimate(sequences);
        order.sort_by(|a, b| cost(a).total_cmp(&cost(b)));
        while let Some(prices) = self.learned.policy.prices(sequences) {
            let guesses = likeliest(self.trees(), |_, at, _| at > 0);
            let rows = prices.rows(guesses.iter().map(|(.., node)| node.reach));
            let (row, speed) = (prices.row(rows), prices.speed);
            let mut wanted = order
                .iter()
                .map(|&own| (own, self.worth_asking(own, &prices, row)));
            if let Some((drafter, places)) = wanted.find(|(_, places)| !places.is_empty()) {
                self.ask(drafter, places, Some((row, speed)));
                continue;
            }
            let verified = guesses[..rows]
                .iter()
                .map(|&(sequence, at, node)| ((sequence, at), node.reach));
            let (places, reaches): (Places, Vec<f64>) = verified.unzip();
            places
                .into_iter()
                .for_each(|(sequence, at)| self.rounds[sequence].verified.push(at));
            self.learned
                .policy
                .record_round(sequences, &reaches, self.seconds);
            break;
        }
        for Round { tree, verified, .. } in &mut self.rounds {
            // A forced token needs a row now or later, so it is never worth leaving out.
            for (at, node) in tree.nodes.iter().enumerate().skip(1) {
                if node.forced == node.path.len() && !verified.contains(&at) {
                    verified.push(at);
                }
            }
        }
        let guesses: usize = self.rounds.iter().map(|round| round.verified.len()).sum();
        self.rounds[0].timed_rows = Some(sequences + guesses);
        self.rounds
    }

    fn trees(&self) -> impl Iterator<Item = &crate::tree::Tree> {
        self.rounds.iter().map(|round| &round.tree)
    }

    fn may_ask(&self, drafter: usize, sequence: usize, at: usize) -> bool {
        let nodes = &self.rounds[sequence].tree.nodes;
        let is_in_reach = |steps: &dyn Steps<S>| {
            steps.takes_chains() || nodes[nodes[at].parent].asked.contains(&drafter)
        };
        self.jobs[sequence].seats[drafter].is_open
            && nodes[at].path.len() < self.depths[sequence]
            && nodes[at].path.len() - nodes[at].forced < self.speculator.depth
            && !nodes[at].asked.contains(&drafter)
            && (at == 0 || self.steps[drafter].as_deref().is_some_and(is_in_reach))
    }

    fn backlog(&self, drafter: usize, (sequence, at): (usize, usize)) -> usize {
        let (job, steps) = (
            &self.jobs[sequence],
            self.steps[drafter].as_ref().filter(|_| at == 0),
        );
        steps.map_or(0, |steps| {
            steps.backlog(job.decoding.tokens(), &job.seats[drafter].memory)
        })
    }

    /// The chance that a drafter's next guess is right. A cheap one gets the benefit of the doubt.
    fn hope(&self, drafter: usize, sequence: usize, speed: f64) -> f64 {
        let sequences = self.jobs.len();
        match speed * self.learned.members[drafter].costs.estimate(sequences) / sequences as f64 {
            ..CHEAP => 1.0,
            _ => self.jobs[sequence].seats[drafter].acceptance.rate(),
        }
    }

    /// The nodes at which a step of `drafter` pays, where a guess's row costs `row`.
    fn worth_asking(&self, drafter: usize, prices: &Prices, row: f64) -> Places {
        let member = &self.learned.members[drafter];
        let speed = if member.steps_taken < TRIAL_STEPS {
            0.0
        } else {
            prices.speed
        };
        let open = likeliest(self.trees(), |sequence, at, node| {
            (at == 0 || node.reach > row) && self.may_ask(drafter, sequence, at)
        });
        let gain = |&(sequence, at, node): &(usize, usize, &Node)| {
            // Its answer also settles the guesses that are there, unless they are nearly sure.
            let found = node.reach
                * (1.0 - node.covered.powi(3))
                * self.hope(drafter, sequence, prices.speed);
            let rounds = (self.jobs[sequence].decoding.room() / 3).clamp(1, HORIZON) as f64;
            let backlog = self.backlog(drafter, (sequence, at));
            let catching_up = member.costs.estimate(1 + backlog) - member.costs.estimate(1);
            // A doubtful guess will not be verified, so not each pays for a row.
            (found - row * (0.4 + 0.6 * row.min(1.0))).max(0.0) - speed * catching_up / rounds
        };
        let cost = |count| speed * member.costs.estimate(count);
        let mut places = Places::from_iter(open.iter().map(|&(sequence, at, _)| (sequence, at)));
        match best_count(open.iter().map(gain), cost) {
            // A probe shows when drafting pays again. It is of no use while no guess could pay.
            0 => {
                places.retain(|&(_, at)| at == 0);
                let rows = places
                    .iter()
                    .map(|&place| 1 + self.backlog(drafter, place))
                    .sum();
                if row >= 1.0 || member.credit < member.costs.estimate(rows) {
                    places.clear();
                }
            }
            count => places.truncate(count),
        }
        places
    }

    /// `prices` are those of a row and of a second, under the adaptive policy.
    fn ask(&mut self, drafter: usize, mut places: Places, prices: Option<(f64, f64)>) {
        if places.is_empty() {
            return;
        }
        places.sort_unstable();
        let rows = places
            .iter()
            .map(|&place| 1 + self.backlog(drafter, place))
            .sum();
        let start = (self.speculator.clock)();
        let asked = catch_unwind(AssertUnwindSafe(|| match self.steps[drafter] {
            Some(_) => self.step(drafter, &places).map(|()| 1),
            None => self.chain(drafter, &places, prices),
        }));
        let seconds = (self.speculator.clock)() - start;
        self.seconds += seconds;
        let member = &mut self.learned.members[drafter];
        match asked.unwrap_or_else(|_| Err(Error::input("it panicked"))) {
            Ok(steps) => {
                member.costs.record(rows, seconds / steps as f64);
                (member.credit, member.steps_taken) = (0.0, member.steps_taken + steps);
            }
            Err(error) => {
                member.has_failed = true;
                self.jobs
                    .iter_mut()
                    .for_each(|job| job.seats[drafter].is_open = false);
                let name = self.speculator.drafters[drafter].name();
                self.learned
                    .warnings
                    .push(format!("the drafter {name} is dropped: {error}"));
            }
        }
    }

    fn step(&mut self, drafter: usize, places: &Places) -> Result<()> {
        let mut groups = places.chunk_by(|a, b| a.0 == b.0).peekable();
        let asks = self
            .jobs
            .iter_mut()
            .enumerate()
            .filter_map(|(sequence, job)| {
                let (own, tree) = (
                    groups.next_if(|own| own[0].0 == sequence)?,
                    &self.rounds[sequence].tree,
                );
                let Speculating {
                    decoding, seats, ..
                } = &mut **job;
                Some(Ask {
                    sequence,
                    decoding,
                    memory: &mut seats[drafter].memory,
                    paths: own
                        .iter()
                        .map(|&(_, at)| tree.nodes[at].path.clone())
                        .collect(),
                    branches: self.speculator.branches,
                })
            });
        let steps = self.steps[drafter].as_mut().expect("it guesses by steps");
        let answers = steps.step(&mut Vec::from_iter(asks))?;
        for (&place, guesses) in places.iter().zip(answers.into_iter().flatten()) {
            self.propose(drafter, place, &guesses);
        }
        Ok(())
    }

    /// Takes a chain from each root, and returns the length of the longest.
    fn chain(
        &mut self,
        drafter: usize,
        roots: &Places,
        prices: Option<(f64, f64)>,
    ) -> Result<usize> {
        let requests = roots.iter().map(|&(sequence, _)| {
            let (job, most) = (
                &self.jobs[sequence],
                self.depths[sequence].min(self.speculator.depth),
            );
            let mut request = DraftRequest::new(&job.decoding, most).expect("it may be asked");
            if let Some((row, speed)) = prices {
                let member = &self.learned.members[drafter];
                let break_even =
                    row + speed * member.costs.estimate(roots.len()) / roots.len() as f64;
                let hope = self.hope(drafter, sequence, speed);
                let pays = |&depth: &usize| hope.powi(depth as i32) > break_even;
                let is_timed = member.costs.samples(roots.len()) > 0;
                request.depth = (1..=most).rfind(pays).filter(|_| is_timed).unwrap_or(1);
                let (acceptance, calibration) = (
                    job.seats[drafter].acceptance.clone(),
                    member.calibration.clone(),
                );
                request.leeway = Some(Leeway {
                    most,
                    break_even,
                    acceptance,
                    calibration,
                });
            }
            request
        });
        let mut chains = self.speculator.drafters[drafter].draft(&Vec::from_iter(requests))?;
        chains.resize(roots.len(), Vec::new());
        for (&(sequence, mut at), chain) in roots.iter().zip(&chains) {
            self.rounds[sequence].tree.nodes[0].asked.push(drafter);
            for guess in chain
                .iter()
                .take(self.depths[sequence].min(self.speculator.depth))
            {
                self.propose(drafter, (sequence, at), &[*guess]);
                let Some(child) = self.rounds[sequence].tree.child(at, guess.token) else {
                    break;
                };
                at = child;
            }
        }
        Ok(chains.iter().map(Vec::len).fold(1, usize::max))
    }

    fn propose(&mut self, drafter: usize, (sequence, at): (usize, usize), guesses: &[Guess]) {
        let acceptance = &self.jobs[sequence].seats[drafter].acceptance;
        let chance = |guess: &Guess| match self.speculator.policy {
            Speculate::Adaptive => {
                acceptance.chance(&self.learned.members[drafter].calibration, guess.confidence)
            }
            // What was learned would make the counters depend on earlier jobs.
            _ => at_face_value(guess.confidence),
        };
        let tree = &mut self.rounds[sequence].tree;
        let allowed = self.jobs[sequence].decoding.allowed(&tree.nodes[at].path);
        let is_possible = |guess: &&Guess| {
            (guess.token as usize) < self.speculator.vocab_size
                && !tree.nodes[at].forces_next
                && allowed.iter().all(|set| set.contains(guess.token))
        };
        let weighed = Vec::from_iter(
            guesses
                .iter()
                .filter(is_possible)
                .map(|guess| (*guess, chance(guess))),
        );
        let known = tree.nodes.len();
        tree.propose(at, drafter, &weighed);
        (known..tree.nodes.len()).for_each(|new| self.follow_guide(sequence, new));
    }
}
