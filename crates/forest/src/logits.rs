//! A row of logits in chunks, which threads can search independently.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::sync::OnceLock;

use crate::token::Token;

/// The logits in a chunk. The size is fixed, so that no result depends on the number of threads.
/// It is a multiple of 32, so that a chunk starts at a whole word of a token mask.
const CHUNK_LEN: usize = 768;

/// `parallel_for(count, task)` calls `task` once with each index below `count`, in any order and on
/// any threads.
pub(crate) type ParallelFor<'a> = &'a dyn Fn(usize, &(dyn Fn(usize) + Sync));

/// The [`ParallelFor`] that stays on the calling thread.
pub(crate) fn serial_for(count: usize, task: &(dyn Fn(usize) + Sync)) {
    (0..count).for_each(task);
}

/// A token and its logit.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Candidate {
    pub token: Token,
    pub logit: f32,
}

/// Orders candidates from the highest logit down, and equal ones by id.
pub(crate) fn best_first(a: &Candidate, b: &Candidate) -> Ordering {
    b.logit.total_cmp(&a.logit).then(a.token.cmp(&b.token))
}

pub(crate) struct ChunkedLogits<'a> {
    chunks: Vec<Chunk<'a>>,
    parallel_for: ParallelFor<'a>,
}

pub(crate) struct Chunk<'a> {
    first_token: Token,
    /// Copied only if a penalty, a bias or a mask has changed them.
    logits: Cow<'a, [f32]>,
    max_logit: f32,
}

impl Chunk<'_> {
    pub fn candidates(&self) -> impl Iterator<Item = Candidate> {
        (self.first_token..)
            .zip(self.logits.iter())
            .map(|(token, &logit)| Candidate { token, logit })
    }
}

impl<'a> ChunkedLogits<'a> {
    pub fn new(logits: &'a [f32], parallel_for: ParallelFor<'a>) -> Self {
        Self::adjusted(logits, parallel_for, |_, _| {})
    }

    /// `adjust` gets each chunk's first token, and may change the chunk's logits.
    pub fn adjusted(
        logits: &'a [f32],
        parallel_for: ParallelFor<'a>,
        adjust: impl Fn(Token, &mut Cow<[f32]>) + Sync,
    ) -> Self {
        let chunk_count = logits.len().div_ceil(CHUNK_LEN);
        let chunks = parallel_map(chunk_count, parallel_for, |index| {
            let start = index * CHUNK_LEN;
            let end = logits.len().min(start + CHUNK_LEN);
            let mut logits = Cow::Borrowed(&logits[start..end]);
            adjust(start as Token, &mut logits);
            Chunk {
                first_token: start as Token,
                max_logit: max(&logits),
                logits,
            }
        });
        Self {
            chunks,
            parallel_for,
        }
    }

    pub fn vocab_size(&self) -> usize {
        self.chunks.iter().map(|chunk| chunk.logits.len()).sum()
    }

    /// The result of `task` for each chunk, in order.
    pub fn map_chunks<T: Send + Sync>(&self, task: impl Fn(&Chunk) -> T + Sync) -> Vec<T> {
        let chunks = &self.chunks;
        parallel_map(chunks.len(), self.parallel_for, |index| {
            task(&chunks[index])
        })
    }

    /// The first of the tokens with the highest logit.
    pub fn argmax(&self) -> Candidate {
        let maxima = self.chunks.iter().map(|chunk| chunk.max_logit);
        let logit = maxima.fold(f32::NEG_INFINITY, f32::max);
        if let Some(chunk) = self.chunks.iter().find(|chunk| chunk.max_logit == logit)
            && let Some(best) = chunk.candidates().find(|other| other.logit == logit)
        {
            return best;
        }
        // Every logit is NaN.
        Candidate { token: 0, logit }
    }

    /// The `count` best tokens, best first.
    pub fn top_k(&self, count: usize) -> Vec<Candidate> {
        let threshold = self.top_k_threshold(count);
        // NaN is kept too, so that the result always has `count` tokens.
        let may_be_wanted = |logit: f32| logit.partial_cmp(&threshold) != Some(Ordering::Less);
        let best_of_each_chunk = self.map_chunks(|chunk| {
            if !may_be_wanted(chunk.max_logit) {
                return Vec::new();
            }
            let candidates = chunk
                .candidates()
                .filter(|candidate| may_be_wanted(candidate.logit));
            keep_best(candidates.collect(), count)
        });
        let mut best = keep_best(best_of_each_chunk.concat(), count);
        best.sort_unstable_by(best_first);
        best
    }

    /// A logit that at least `count` chunks reach, so that nothing below it is in the top `count`.
    fn top_k_threshold(&self, count: usize) -> f32 {
        if count == 0 || count > self.chunks.len() {
            return f32::NEG_INFINITY;
        }
        let mut maxima: Vec<f32> = self.chunks.iter().map(|chunk| chunk.max_logit).collect();
        let (_, threshold, _) = maxima.select_nth_unstable_by(count - 1, |a, b| b.total_cmp(a));
        *threshold
    }
}

/// The `count` best candidates, in no particular order.
fn keep_best(mut candidates: Vec<Candidate>, count: usize) -> Vec<Candidate> {
    if count < candidates.len() {
        candidates.select_nth_unstable_by(count, best_first);
        candidates.truncate(count);
    }
    candidates
}

fn parallel_map<T: Send + Sync>(
    count: usize,
    parallel_for: ParallelFor,
    task: impl Fn(usize) -> T + Sync,
) -> Vec<T> {
    let results: Vec<OnceLock<T>> = (0..count).map(|_| OnceLock::new()).collect();
    parallel_for(count, &|index| {
        results[index].get_or_init(|| task(index));
    });
    results
        .into_iter()
        .map(|result| result.into_inner().expect("each index is called"))
        .collect()
}

/// The largest value. It keeps a maximum for each lane, so that the loop becomes vector code.
fn max(values: &[f32]) -> f32 {
    const LANES: usize = 16;
    let mut maxima = [f32::NEG_INFINITY; LANES];
    let (vectors, rest) = values.as_chunks::<LANES>();
    for vector in vectors {
        maxima = std::array::from_fn(|lane| {
            if vector[lane] > maxima[lane] {
                vector[lane]
            } else {
                maxima[lane]
            }
        });
    }
    let remaining = maxima.iter().chain(rest).copied();
    remaining.fold(f32::NEG_INFINITY, f32::max)
}
