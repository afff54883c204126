//! The second step of sampling, in which one workgroup applies `top_k`, `top_p` and `min_p` to a
//! row, and picks from the tokens that are left.

use cubecl::prelude::*;

use super::parameters::{LN_MIN_P, NO_SCRATCH, SCRATCH, TEMPERATURE, TOP_K, TOP_P};
use super::scores::{BestToken, log_weight, perturbed_score, sort_key};
use super::slices::{
    SLICE_TOKENS, SUMMARY_FIELDS, SUMMARY_MAX_SCORE, SUMMARY_WINNER, SUMMARY_WINNER_SCORE,
    TOKENS_PER_THREAD,
};
use crate::cube::math::{LOWEST, read_f32, read_usize};
use crate::cube::reduce::Reducer;
use crate::cube::workgroup::WORKGROUP_SIZE;

/// A probability of one, in fixed point. Integers have the same sum in any order.
const FIXED_POINT_ONE: f32 = 2_147_483_648.0;

// The filters, in the order that they apply.
const TOP_K_FILTER: u32 = 0;
const TOP_P_FILTER: u32 = 1;
const FILTER_COUNT: u32 = 2;

// The histogram has a bin for each value of a byte, which is also one for each thread. After the
// bins come two words through which one thread tells all the others its result.
const CHOSEN_BIN: usize = WORKGROUP_SIZE;
const ABOVE_CHOSEN_BIN: usize = WORKGROUP_SIZE + 1;
const HISTOGRAM_WORDS: usize = WORKGROUP_SIZE + 2;

/// The tokens that this workgroup's draw can pick from.
#[derive(CubeType)]
pub(in crate::cube) struct Candidates {
    draw: usize,
    /// The offset of the summary of the row's first slice.
    first_summary: usize,
    slices: usize,
    /// The offset of all tokens' scores in the scratch memory, or [`NO_SCRATCH`].
    scores_start: usize,
    /// The offset of the list of candidates there. Its entries go to the threads in turn.
    list_start: usize,
    /// Where this thread's next entry would go in the list.
    list_end: usize,
    max_score: f32,
    /// The lowest [`sort_key`] that `top_k` and `top_p` leave.
    min_key: u32,
}

#[cube]
impl Candidates {
    pub fn new(
        table: &Array<u32>,
        draw: usize,
        summaries: &Array<u32>,
        vocabulary: usize,
        scratch: &mut Array<u32>,
        reducer: &mut Reducer,
    ) -> Candidates {
        let slices = vocabulary.div_ceil(SLICE_TOKENS);
        let scores_start = read_usize(table, draw + SCRATCH);
        let mut this = Candidates {
            draw,
            first_summary: CUBE_POS * slices * SUMMARY_FIELDS,
            slices,
            scores_start,
            list_start: scores_start + vocabulary,
            list_end: UNIT_POS as usize,
            max_score: f32::new(LOWEST),
            min_key: 0u32,
        };
        for slice in range_stepped(UNIT_POS as usize, slices, WORKGROUP_SIZE) {
            this.max_score = f32::max(this.max_score, this.slice_max(summaries, slice));
        }
        this.max_score = reducer.max(this.max_score, WORKGROUP_SIZE);
        if scores_start != NO_SCRATCH {
            let mut histogram = SharedMemory::<Atomic<u32>>::new(HISTOGRAM_WORDS);
            let total_weight = this.fill_list(table, summaries, vocabulary, scratch, reducer);
            // A loop over the filters that are on keeps the search in the kernel only once.
            let has_top_k = table[draw + TOP_K] > 0;
            let has_top_p = read_f32(table, draw + TOP_P) < 1.0;
            let first_filter = select(has_top_k, TOP_K_FILTER, TOP_P_FILTER);
            let end_filter = select(has_top_p, FILTER_COUNT, TOP_P_FILTER);
            if read_f32(table, draw + TEMPERATURE) > 0.0 {
                for filter in first_filter..end_filter {
                    let is_top_p = filter == TOP_P_FILTER;
                    let cutoff = this.radix_select(
                        table,
                        scratch,
                        is_top_p,
                        total_weight,
                        &mut histogram,
                        reducer,
                    );
                    this.min_key = u32::max(this.min_key, cutoff);
                }
            }
        }
        this
    }

    fn slice_max(&self, summaries: &Array<u32>, slice: usize) -> f32 {
        read_f32(
            summaries,
            self.first_summary + slice * SUMMARY_FIELDS + SUMMARY_MAX_SCORE,
        )
    }

    /// Lists the tokens that the filters may leave. Returns the weight of the slices that it read.
    fn fill_list(
        &mut self,
        table: &Array<u32>,
        summaries: &Array<u32>,
        vocabulary: usize,
        scratch: &mut Array<u32>,
        reducer: &mut Reducer,
    ) -> f32 {
        // The k best tokens are at least as good as the k-th best of the slices' maxima.
        let top_k = read_usize(table, self.draw + TOP_K);
        let mut min_score = f32::new(LOWEST);
        let slices_to_rank = select(top_k > 0, self.slices, 0);
        for slice in range_stepped(UNIT_POS as usize, slices_to_rank, WORKGROUP_SIZE) {
            let maximum = self.slice_max(summaries, slice);
            let mut slices_as_good = 0usize;
            for other in 0..self.slices {
                slices_as_good += usize::cast_from(self.slice_max(summaries, other) >= maximum);
            }
            min_score = select(
                slices_as_good >= top_k,
                f32::max(min_score, maximum),
                min_score,
            );
        }
        min_score = reducer.max(min_score, WORKGROUP_SIZE);

        let top_p = read_f32(table, self.draw + TOP_P);
        let mut min_log_weight = read_f32(table, self.draw + LN_MIN_P);
        if top_p < 1.0 {
            // All the tokens below this together weigh less than what `top_p` leaves out.
            let negligible = f32::ln((1.0 - top_p) / vocabulary as f32);
            min_log_weight = select(top_k > 0, LOWEST, negligible);
        }

        let mut total_weight = 0.0f32;
        for slice in 0..self.slices {
            if self.slice_max(summaries, slice) >= min_score {
                #[unroll]
                for index in 0..TOKENS_PER_THREAD {
                    let token = slice * SLICE_TOKENS + index * WORKGROUP_SIZE + UNIT_POS as usize;
                    if token < vocabulary {
                        let score = read_f32(scratch, self.scores_start + token);
                        let token_log_weight = log_weight(score, self.max_score, table, self.draw);
                        total_weight += f32::exp(token_log_weight);
                        if score >= min_score && token_log_weight >= min_log_weight {
                            scratch[self.list_start + self.list_end] = token as u32;
                            self.list_end += WORKGROUP_SIZE;
                        }
                    }
                }
            }
        }
        reducer.sum(total_weight, WORKGROUP_SIZE)
    }

    /// The highest [`sort_key`] that leaves `top_k` tokens, or `top_p` of the probability. It is
    /// found a byte at a time, from a histogram of the candidates that match the bytes so far.
    fn radix_select(
        &self,
        table: &Array<u32>,
        scratch: &Array<u32>,
        is_top_p: bool,
        total_weight: f32,
        histogram: &mut SharedMemory<Atomic<u32>>,
        reducer: &mut Reducer,
    ) -> u32 {
        let thread = UNIT_POS as usize;
        // The tokens, or the probability in fixed point, that the cutoff must still take in.
        let mut needed = table[self.draw + TOP_K];
        let mut cutoff = 0u32;
        let mut known_bits = 0u32;
        // Mesa 22 takes an atomic addition for a barrier, so all threads make equally many rounds.
        let rounds = reducer.max((self.list_end / WORKGROUP_SIZE) as f32, WORKGROUP_SIZE) as usize;
        for byte in 0..4u32 {
            let shift = 24 - 8 * byte;
            sync_cube();
            histogram[thread].store(0u32);
            sync_cube();
            for entry in range_stepped(thread, rounds * WORKGROUP_SIZE, WORKGROUP_SIZE) {
                let token = read_usize(scratch, self.list_start + entry);
                let score = read_f32(scratch, self.scores_start + token);
                let key = sort_key(score);
                if entry < self.list_end && key >= self.min_key && (key & known_bits) == cutoff {
                    let weight = f32::exp(log_weight(score, self.max_score, table, self.draw));
                    let probability = weight / total_weight;
                    let amount = select(is_top_p, (probability * FIXED_POINT_ONE + 0.5) as u32, 1);
                    histogram[((key >> shift) & 255) as usize].fetch_add(amount);
                }
            }
            sync_cube();
            let in_bin = histogram[thread].load();
            let (above_bin, in_all_bins) = reducer.suffix_sum(in_bin);
            if is_top_p && byte == 0 {
                // After `top_k`, `top_p` is a share of the probability that is left.
                let whole = select(needed > 0, in_all_bins as f32, FIXED_POINT_ONE);
                needed = u32::max((whole * read_f32(table, self.draw + TOP_P)) as u32, 1);
            }
            // If all the bins together fall short, the lowest one is chosen.
            if above_bin < needed && (above_bin + in_bin >= needed || thread == 0) {
                histogram[CHOSEN_BIN].store(thread as u32);
                histogram[ABOVE_CHOSEN_BIN].store(above_bin);
            }
            sync_cube();
            cutoff |= histogram[CHOSEN_BIN].load() << shift;
            known_bits |= 255u32 << shift;
            needed -= histogram[ABOVE_CHOSEN_BIN].load();
        }
        cutoff
    }

    /// Picks a token. For a `rank` above zero, it is the best one that comes after `previous`.
    pub fn pick(
        &self,
        table: &Array<u32>,
        summaries: &Array<u32>,
        scratch: &Array<u32>,
        rank: usize,
        previous: usize,
        reducer: &mut Reducer,
    ) -> usize {
        // Without a list, the candidates are the slices' winners.
        let has_list = self.scores_start != NO_SCRATCH;
        let mut best = BestToken::none();
        let end = select(has_list, self.list_end, self.slices);
        for entry in range_stepped(UNIT_POS as usize, end, WORKGROUP_SIZE) {
            let summary = self.first_summary + entry * SUMMARY_FIELDS;
            let mut token = read_usize(summaries, summary + SUMMARY_WINNER);
            let mut score = read_f32(summaries, summary + SUMMARY_WINNER_SCORE);
            let mut is_eligible = true;
            if has_list {
                token = read_usize(scratch, self.list_start + entry);
                score = read_f32(scratch, self.scores_start + token);
                let ln_min_p = read_f32(table, self.draw + LN_MIN_P);
                let previous_score = read_f32(scratch, self.scores_start + previous);
                let comes_later = rank == 0
                    || score < previous_score
                    || (score == previous_score && token > previous);
                is_eligible = sort_key(score) >= self.min_key
                    && log_weight(score, self.max_score, table, self.draw) >= ln_min_p
                    && comes_later;
            }
            if is_eligible {
                let perturbed = perturbed_score(score, self.max_score, token, table, self.draw);
                best.consider(perturbed, token);
            }
        }
        reducer.argmax(best.perturbed, best.token) as usize
    }
}
