//! Runs every operation on seeded inputs: against the plain reference, and against itself with the
//! same sequence arranged in other ways.

mod arrangements;
mod elementwise;
mod evaluate;
mod inputs;
mod matmuls;
mod mixers;
mod pass;
mod reads;

use burn_flex::Flex;

use self::arrangements::is_in_sequence;
pub(crate) use self::evaluate::{Output, evaluate};
pub(crate) use self::inputs::Sizes;
#[cfg(test)]
pub(crate) use self::matmuls::{CPU_ONLY_FORMATS, QUANTIZED_FORMATS};
pub(crate) use self::pass::Pass;
use super::tolerance::difference;
use crate::kv_format::KvFormat;
use crate::ops::Kernels;
use crate::plain::Plain;

/// Integer formats are further from the reference than a check allows, so only the CPU's own tests
/// run those.
pub(crate) const FLOAT_KV_FORMATS: &[KvFormat] = &[KvFormat::F32, KvFormat::F16];

/// These are no round numbers, and reach past a tile or a block in every direction.
const SIZES: Sizes = Sizes {
    inputs: 277,
    outputs: 75,
    head_size: 70,
    quantized_formats: usize::MAX,
    only_attention: false,
    kv_formats: FLOAT_KV_FORMATS,
};
/// Where a short sequence is cut into passes. The last cut is its length.
const SHORT_CUTS: &[usize] = &[0, 1, 3, 36, 77];
/// The same for a sequence of three chunks of attention, with cuts on both sides of their edges.
const LONG_CUTS: &[usize] = &[0, 7, 255, 256, 257, 260, 500, 511, 515, 516, 530];

/// How one operation fared.
#[derive(Clone, Debug)]
pub struct Verdict {
    /// The operation's name.
    pub name: &'static str,
    /// The largest difference from the plain reference, relative for values above one.
    pub difference: f32,
    /// Whether a sequence kept its bits in a batch with other sequences and branches.
    pub exact_in_batch: bool,
    /// Whether it kept its bits when it was cut into several passes.
    pub exact_from_cache: bool,
    /// Whether it kept its bits when it was verified among rejected drafts.
    pub exact_in_speculation: bool,
}

/// Which quantized formats of weights are checked. A GPU compiles a kernel for each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WeightFormats {
    /// Each width of codes, each kind of scales and each codebook.
    All,
    /// Q4_K and Q8_0.
    Commonest,
}

/// Checks each operation.
pub fn operations<K: Kernels>(kernels: &K, weight_formats: WeightFormats) -> Vec<Verdict> {
    let quantized_formats = match weight_formats {
        WeightFormats::All => usize::MAX,
        WeightFormats::Commonest => 2,
    };
    let kv_formats = if kernels.has_kv_format(KvFormat::F16) {
        FLOAT_KV_FORMATS
    } else {
        &[KvFormat::F32]
    };
    operations_with(kernels, quantized_formats, kv_formats)
}

/// Checks each operation, with the first `quantized_formats` formats of weights and with these
/// formats of the KV cache.
pub(crate) fn operations_with<K: Kernels>(
    kernels: &K,
    quantized_formats: usize,
    kv_formats: &'static [KvFormat],
) -> Vec<Verdict> {
    let every_operation = Sizes {
        quantized_formats,
        kv_formats,
        ..SIZES
    };
    let only_attention = Sizes {
        only_attention: true,
        kv_formats,
        ..SIZES
    };
    let mut verdicts = check_sequence(kernels, every_operation, SHORT_CUTS);
    verdicts.extend(check_sequence(kernels, only_attention, LONG_CUTS));
    verdicts
}

/// Checks attention past a chunk, at another size of heads.
#[cfg(all(test, feature = "cuda"))]
pub(crate) fn attention_with_heads_of<K: Kernels>(kernels: &K, head_size: usize) -> Vec<Verdict> {
    let sizes = Sizes {
        only_attention: true,
        head_size,
        ..SIZES
    };
    check_sequence(kernels, sizes, LONG_CUTS)
}

/// Runs one sequence whole, and compares that with the reference and with its other arrangements.
fn check_sequence<K: Kernels>(kernels: &K, sizes: Sizes, cuts: &[usize]) -> Vec<Verdict> {
    let len = cuts[cuts.len() - 1];
    let run = |passes: &[Pass]| evaluate(kernels, sizes, passes, is_in_sequence);
    let whole = arrangements::whole(len);
    let reference = evaluate(&Plain::<Flex>::default(), sizes, &whole, is_in_sequence);
    let in_batch = run(&arrangements::in_batch(len));
    let from_cache = run(&arrangements::cut_into_passes(cuts));
    let in_speculation = run(&arrangements::among_drafts(len));

    let mut verdicts = Vec::new();
    for (index, output) in run(&whole).iter().enumerate() {
        let is_exact = |other: &[Output]| output.has_same_bits(&other[index]);
        verdicts.push(Verdict {
            name: output.name,
            difference: difference(&output.values, &reference[index].values),
            exact_in_batch: is_exact(&in_batch),
            exact_from_cache: is_exact(&from_cache),
            exact_in_speculation: is_exact(&in_speculation),
        });
    }
    verdicts
}
