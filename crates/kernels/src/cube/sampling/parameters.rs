//! How a draw's sampling parameters lie in a table. In the kernels, `draw` is their offset there.

use furcate_forest::Draw;

use crate::cube::math::LOWEST;

/// The offset of the draw's scratch memory, or [`NO_SCRATCH`].
pub(super) const SCRATCH: usize = 0;
pub(super) const KEY_LOW: usize = 1;
pub(super) const KEY_HIGH: usize = 2;
pub(super) const TOP_K: usize = 3;
pub(super) const SEEN_COUNT: usize = 4;
// These six are the bits of floats.
pub(super) const TEMPERATURE: usize = 5;
pub(super) const TOP_P: usize = 6;
pub(super) const LN_MIN_P: usize = 7;
pub(super) const REPETITION_PENALTY: usize = 8;
pub(super) const PRESENCE_PENALTY: usize = 9;
pub(super) const FREQUENCY_PENALTY: usize = 10;
/// From here on come the tokens that are penalised, ascending, each followed by its count.
pub(super) const SEEN: usize = 11;

/// Marks a draw that needs no list of candidates.
pub(super) const NO_SCRATCH: usize = u32::MAX as usize;

/// More than any vocabulary has, and small enough for a word.
const MAX_TOP_K: usize = 1 << 24;

/// Whether picking `count` tokens takes a list of candidates, and not just each slice's winner.
pub(in crate::cube) fn needs_candidates(draw: &Draw, count: usize) -> bool {
    let sampling = draw.sampling();
    let has_filters = sampling.top_k > 0 || sampling.top_p < 1.0 || sampling.min_p > 0.0;
    count > 1 || (sampling.temperature > 0.0 && has_filters)
}

/// The scratch memory of a draw that lists candidates: a score and a list entry for every token.
pub(in crate::cube) fn scratch_words(vocabulary: usize) -> usize {
    2 * vocabulary
}

/// Appends the parameters of `draw` to `table`.
pub(in crate::cube) fn append_draw(table: &mut Vec<usize>, draw: &Draw, scratch: Option<usize>) {
    let sampling = draw.sampling();
    let key = draw.key();
    let bits = |number: f32| number.to_bits() as usize;
    let mut words = [0; SEEN];
    words[SCRATCH] = scratch.unwrap_or(NO_SCRATCH);
    words[KEY_LOW] = key as u32 as usize;
    words[KEY_HIGH] = (key >> 32) as usize;
    words[TOP_K] = sampling.top_k.min(MAX_TOP_K);
    words[SEEN_COUNT] = draw.seen().count();
    words[TEMPERATURE] = bits(sampling.temperature);
    words[TOP_P] = bits(sampling.top_p);
    words[LN_MIN_P] = bits(sampling.min_p.ln().max(LOWEST));
    words[REPETITION_PENALTY] = bits(sampling.repetition_penalty);
    words[PRESENCE_PENALTY] = bits(sampling.presence_penalty);
    words[FREQUENCY_PENALTY] = bits(sampling.frequency_penalty);
    table.extend(words);
    for (token, count) in draw.seen() {
        table.extend([token as usize, count as usize]);
    }
}
