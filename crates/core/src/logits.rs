//! A row of logits in parts, which threads can search on their own.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::sync::OnceLock;

use crate::Token;

/// The logits of a part. It is fixed, so that no result depends on the threads.
const PART: usize = 768;

/// Calls a task once with each index below a count, in any order and on any threads.
pub(crate) type ForEach<'a> = &'a dyn Fn(usize, &(dyn Fn(usize) + Sync));

pub(crate) fn in_turn(count: usize, task: &(dyn Fn(usize) + Sync)) {
    (0..count).for_each(task);
}

/// A token and its logit.
pub(crate) type Candidate = (Token, f32);

pub(crate) struct Logits<'a> {
    parts: Vec<Part<'a>>,
    for_each: ForEach<'a>,
}

pub(crate) struct Part<'a> {
    first: Token,
    logits: Cow<'a, [f32]>,
    largest: f32,
}

impl Part<'_> {
    pub fn candidates(&self) -> impl Iterator<Item = Candidate> {
        (self.first..).zip(self.logits.iter().copied())
    }
}

impl<'a> Logits<'a> {
    /// `adjust` gets each part's first token, and may change its logits.
    pub fn new(
        logits: &'a [f32],
        for_each: ForEach<'a>,
        adjust: impl Fn(Token, &mut Cow<[f32]>) + Sync,
    ) -> Self {
        let parts = map(logits.len().div_ceil(PART), for_each, |index| {
            let first = index * PART;
            let mut logits = Cow::Borrowed(&logits[first..logits.len().min(first + PART)]);
            adjust(first as Token, &mut logits);
            Part {
                first: first as Token,
                largest: largest(&logits),
                logits,
            }
        });
        Self { parts, for_each }
    }

    pub fn len(&self) -> usize {
        self.parts.iter().map(|part| part.logits.len()).sum()
    }

    /// The result of `task` for each part, in order.
    pub fn map<T: Send + Sync>(&self, task: impl Fn(&Part) -> T + Sync) -> Vec<T> {
        let parts = &self.parts;
        map(parts.len(), self.for_each, |index| task(&parts[index]))
    }

    /// The first of the tokens with the highest logit.
    pub fn best(&self) -> Candidate {
        let top = self
            .parts
            .iter()
            .map(|part| part.largest)
            .fold(f32::NEG_INFINITY, f32::max);
        let part = self.parts.iter().find(|part| part.largest == top);
        part.and_then(|part| part.candidates().find(|&(_, logit)| logit == top))
            .unwrap_or((0, top))
    }

    /// The `count` best tokens, best first.
    pub fn top_k(&self, count: usize) -> Vec<Candidate> {
        let mut tops = Vec::from_iter(self.parts.iter().map(|part| (part.first, part.largest)));
        // If so many parts reach a logit, nothing below it is wanted.
        let floor = match count.checked_sub(1).filter(|&last| last < tops.len()) {
            Some(last) => tops.select_nth_unstable_by(last, best_first).1.1,
            None => f32::NEG_INFINITY,
        };
        let reaches = |logit: f32| logit.partial_cmp(&floor) != Some(Ordering::Less);
        let by_part = self.map(|part| match reaches(part.largest) {
            true => best(
                part.candidates()
                    .filter(|&(_, logit)| reaches(logit))
                    .collect(),
                count,
            ),
            false => Vec::new(),
        });
        let mut tokens = best(by_part.concat(), count);
        tokens.sort_unstable_by(best_first);
        tokens
    }
}

/// Orders tokens from the highest logit down, and equal ones by id.
pub(crate) fn best_first(a: &Candidate, b: &Candidate) -> Ordering {
    b.1.total_cmp(&a.1).then(a.0.cmp(&b.0))
}

fn best(mut candidates: Vec<Candidate>, count: usize) -> Vec<Candidate> {
    if count < candidates.len() {
        candidates.select_nth_unstable_by(count, best_first);
        candidates.truncate(count);
    }
    candidates
}

fn map<T: Send + Sync>(
    count: usize,
    for_each: ForEach,
    task: impl Fn(usize) -> T + Sync,
) -> Vec<T> {
    let results = Vec::from_iter((0..count).map(|_| OnceLock::new()));
    for_each(count, &|index| _ = results[index].set(task(index)));
    results
        .into_iter()
        .map(|result| result.into_inner().expect("each index is called"))
        .collect()
}

/// Keeps several maxima, so that the loop becomes vector code.
fn largest(values: &[f32]) -> f32 {
    let mut best = [f32::NEG_INFINITY; 16];
    let (chunks, rest) = values.as_chunks::<16>();
    for chunk in chunks {
        best = std::array::from_fn(|lane| {
            if chunk[lane] > best[lane] {
                chunk[lane]
            } else {
                best[lane]
            }
        });
    }
    best.iter()
        .chain(rest)
        .copied()
        .fold(f32::NEG_INFINITY, f32::max)
}
