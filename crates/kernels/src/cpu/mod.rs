//! The operations on the CPU, threaded and in SIMD.
//!
//! One rule makes them exact: the order in which a result is summed depends on that result's own
//! row and path, never on the other rows, the threads or the vector width.
#![allow(unsafe_code)]

mod arena;
mod attention;
mod buffer;
mod convolution;
mod delta_rule;
mod elementwise;
mod indexer;
mod instruction_set;
mod isa;
mod key_values;
mod kv_rounding;
mod lanes;
mod lookahead;
pub mod probe;
mod product;
mod readout;
mod recycling;
mod rotated_weights;
mod row_blocks;
mod scattered;
mod slab;
mod streams;
mod team;
#[cfg(test)]
mod tests;

use std::io;
use std::ops::Range;

use burn_flex::Flex;
use burn_tensor::Device;
use furcate_core::Read;

use self::arena::{Arena, Block};
use self::attention::Attention;
use self::buffer::{Buffer, Unfilled};
use self::delta_rule::Recurrent;
pub use self::instruction_set::InstructionSet;
use self::isa::Isa;
use self::key_values::KeyValues;
use self::product::{Packed, Product};
use self::recycling::Recycler;
pub(crate) use self::rotated_weights::quantize_rotated;
use self::row_blocks::Fresh;
use self::team::Team;
use crate::host::{AttentionSteps, Heads, Routes, host_operations};
use crate::{
    Activation, DeltaRule, Filter, IndexInput, Kernels, List, MatrixSource, Pick, RowLayout, Rows,
};

/// Which products round their activations to integers. Each gives the same bits on any processor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Precision {
    /// None.
    F32,
    /// Those with quantized weights, to int8.
    F32Int8,
    /// Those, and those with 16-bit weights to int16.
    Int16Int8,
}

impl Precision {
    /// The fastest on this processor. NEON multiplies int16 no faster than f32, and on many cores
    /// at half the rate.
    pub fn fastest() -> Self {
        if cfg!(target_arch = "x86_64") {
            Self::Int16Int8
        } else {
            Self::F32Int8
        }
    }
}

/// The operations on this machine's processor, in the fastest instructions that it has.
#[derive(Debug)]
pub struct Cpu {
    instructions: InstructionSet,
    precision: Precision,
    team: Team,
    arena: Arena,
    recycler: Recycler,
}

impl Cpu {
    /// Works on `threads` threads, of which the caller's is one.
    pub fn new(threads: usize) -> io::Result<Self> {
        Ok(Self {
            instructions: InstructionSet::fastest(),
            precision: Precision::fastest(),
            team: Team::new(threads)?,
            arena: Arena::default(),
            recycler: Recycler::default(),
        })
    }

    /// Runs in other instructions than the fastest. Set them before any weights are packed.
    #[must_use]
    pub fn with_instructions(self, instructions: InstructionSet) -> Self {
        Self {
            instructions,
            ..self
        }
    }

    fn isa(&self) -> Isa {
        self.instructions.isa
    }

    /// Sets the precision of the weights that are packed from now on.
    #[must_use]
    pub fn with_precision(self, precision: Precision) -> Self {
        Self { precision, ..self }
    }

    /// Each input times its matrices, all in one operation. `parts` gives the weights for each run
    /// of an input's rows.
    fn multiply<'a, W, Parts: Iterator<Item = (Range<usize>, &'a Packed)>>(
        &self,
        products: &[(&Buffer, &'a W)],
        parts: impl Fn(usize, &'a W) -> Parts,
    ) -> List<Buffer> {
        let outputs = products.iter().map(|&(x, weights)| {
            let (_, first) = parts(x.rows(), weights).next().expect("there are rows");
            Unfilled::new(x.rows(), first.outputs)
        });
        let outputs: List<Unfilled> = outputs.collect();
        let mut all = List::new();
        for (&(x, weights), output) in products.iter().zip(&outputs) {
            let mut covered = 0;
            for (rows, weights) in parts(x.rows(), weights) {
                assert!(rows.start == covered && weights.outputs == output.width());
                covered = rows.end;
                all.push(Product {
                    x,
                    rows,
                    weights,
                    output,
                });
            }
            assert_eq!(covered, x.rows());
        }
        // SAFETY: the products cover each output's rows once, as asserted above.
        unsafe {
            product::multiply(self.instructions, &all);
            drop(all);
            outputs.into_iter().map(|output| output.finish()).collect()
        }
    }
}

impl AttentionSteps for Cpu {
    fn attend(
        &self,
        (queries, query_rows): (&Buffer, &[usize]),
        keys_values: [&Buffer; 2],
        (heads, sparse): Heads<Self>,
        layout: &RowLayout,
        past: &[KeyValues],
    ) -> Buffer {
        let attention = Attention {
            isa: self.isa(),
            queries,
            query_rows,
            heads,
            layout,
        };
        let Some(sparse) = sparse else {
            return attention.over_past_and_new(past, keys_values);
        };
        let fresh = Fresh::of_attention(self.isa(), keys_values, heads);
        attention::sparse::attend(&attention, sparse, past, &fresh)
    }

    fn append_kv(
        &self,
        keys_values: [&Buffer; 2],
        (heads, sparse): Heads<Self>,
        layout: &RowLayout,
        past: List<KeyValues>,
    ) -> List<KeyValues> {
        match sparse {
            Some(_) => Fresh::of_attention(self.isa(), keys_values, heads).append(layout, past),
            None => key_values::append_kv(self.isa(), keys_values, heads, layout, past),
        }
    }

    fn attend_and_append(
        &self,
        (queries, query_rows): (&Buffer, &[usize]),
        keys_values: [&Buffer; 2],
        (heads, sparse): Heads<Self>,
        layout: &RowLayout,
        past: List<KeyValues>,
    ) -> (Buffer, List<KeyValues>) {
        let spans = layout.spans();
        let only_extends =
            spans.len() == layout.trees().len() && spans.iter().all(|span| span.keep);
        if sparse.is_some() || !only_extends {
            let output = self.attend(
                (queries, query_rows),
                keys_values,
                (heads, sparse),
                layout,
                &past,
            );
            return (
                output,
                self.append_kv(keys_values, (heads, sparse), layout, past),
            );
        }
        // In plain prefill and decoding, every key goes to the cache, and can be read from there.
        let kept = self.append_kv(keys_values, (heads, None), layout, past);
        let attention = Attention {
            isa: self.isa(),
            queries,
            query_rows,
            heads,
            layout,
        };
        (attention.over_cache(&kept), kept)
    }
}

impl Kernels for Cpu {
    type Backend = Flex;
    type Rows = Buffer;
    type Saved = Buffer;
    type Weights = Packed;
    type KeyValues = KeyValues;
    type Recurrent = Recurrent;

    host_operations!();

    fn device(&self) -> Device<Flex> {
        Default::default()
    }

    fn upload(&self, values: Vec<f32>, [_, width]: [usize; 2]) -> Buffer {
        Buffer::new(values, width)
    }

    fn download(&self, x: Buffer) -> Vec<f32> {
        x.values().to_vec()
    }

    fn enter<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        self.team.lead(|| self.recycler.serve(work))
    }

    fn pack(&self, matrix: &dyn MatrixSource, bias: Option<Vec<f32>>) -> io::Result<Packed> {
        Packed::new(self, matrix, bias, |len| self.arena.allocate(len))
    }

    fn pack_expert(&self, matrix: &dyn MatrixSource) -> io::Result<Packed> {
        Packed::new(self, matrix, None, Block::alone)
    }

    fn embed(&self, table: &Packed, tokens: &[u32]) -> Buffer {
        table.gather(tokens)
    }

    fn linear(&self, products: &[(&Buffer, &Packed)]) -> List<Buffer> {
        self.multiply(products, |rows, weights| {
            std::iter::once((0..rows, weights))
        })
    }

    fn linear_routed(&self, routes: &Routes, products: &[(&Buffer, &Self::Stack)]) -> List<Buffer> {
        self.multiply(products, |_, stack| {
            routes
                .experts
                .iter()
                .map(|(expert, rows)| (rows.clone(), stack.of(*expert)))
        })
    }

    fn add(&self, a: Buffer, b: Buffer) -> Buffer {
        elementwise::add(self.isa(), a, &b)
    }

    fn dot(&self, x: &Buffer, vector: &Buffer) -> Buffer {
        elementwise::dot(self.isa(), x, vector)
    }

    fn add_norm(&self, [a, b]: [Buffer; 2], weight: &Buffer, epsilon: f32) -> (Buffer, Buffer) {
        elementwise::add_norm(self.isa(), a, &b, weight, epsilon)
    }

    fn route(&self, logits: Buffer, count: usize, renormalise: bool) -> Routes {
        readout::route(self.isa(), &logits, count, renormalise)
    }

    fn answer(&self, logits: Buffer, reads: &[(usize, &Read)]) -> Self::Answers {
        readout::answer(self.isa(), &logits, reads)
    }

    fn rms_norm(&self, x: Buffer, weight: &Buffer, epsilon: f32) -> Buffer {
        elementwise::rms_norm(self.isa(), x, weight, epsilon)
    }

    fn gate(&self, activation: Activation, gate: Buffer, x: Buffer) -> Buffer {
        elementwise::gate(self.isa(), activation, &gate, x)
    }

    fn rope(
        &self,
        x: Buffer,
        norm: Option<(&Buffer, f32)>,
        size: usize,
        angles: &[Buffer; 2],
    ) -> Buffer {
        elementwise::rope(self.isa(), x, norm, size, angles)
    }

    fn add_to_streams(&self, streams: Buffer, term: &Buffer, gates: &Buffer) -> Buffer {
        streams::add_to(self.isa(), streams, term, gates)
    }

    fn sum_streams(&self, streams: &Buffer, gates: &Buffer, count: usize) -> Buffer {
        streams::sum(self.isa(), streams, gates, count)
    }

    fn gate_by_match(&self, keys_queries: [&Buffer; 2], value: &Buffer) -> Buffer {
        streams::gate_by_match(self.isa(), keys_queries, value)
    }

    fn choose_groups(
        &self,
        (): &(),
        input: IndexInput<Buffer>,
        layout: &RowLayout,
        past: List<KeyValues>,
    ) -> (Option<Buffer>, List<KeyValues>) {
        indexer::choose_groups(self.isa(), input, layout, past)
    }

    fn cut(past: &KeyValues, len: usize) -> KeyValues {
        past.prefix(len)
    }

    fn convolve(
        &self,
        (): &(),
        x: &Buffer,
        filter: &Filter<Buffer>,
        layout: &RowLayout,
        past: &[Vec<Buffer>],
    ) -> Buffer {
        convolution::convolve(self.isa(), x, filter, layout, past)
    }

    fn delta_rule(
        &self,
        (): &(),
        x: Buffer,
        gates: [&Buffer; 2],
        rule: &DeltaRule<Buffer>,
        layout: &RowLayout,
        past: &[Recurrent],
    ) -> (Buffer, List<Recurrent>) {
        delta_rule::run(self.isa(), x, gates, rule, layout, past)
    }

    fn combine(&self, routes: &Routes, x: Buffer) -> Buffer {
        elementwise::combine(routes, &x)
    }

    fn reshape(&self, x: Buffer, width: usize) -> Buffer {
        x.reshaped(width)
    }

    fn select(&self, x: &Buffer, rows: &[usize]) -> Buffer {
        Buffer::from_rows(
            [rows.len(), x.width()],
            |index| x.row(rows[index]),
            1,
            |_, _| {},
        )
    }

    fn join(&self, halves: [Buffer; 2]) -> Buffer {
        let [rows, width] = [halves[0].rows(), halves[0].width()];
        let half_row = |index: usize| halves[index % 2].row(index / 2);
        Buffer::from_rows([2 * rows, width], half_row, 1, |_, _| {}).reshaped(2 * width)
    }

    fn gather(&self, x: Option<&Buffer>, picks: &[Pick<Buffer>]) -> Buffer {
        let row = |index: usize| match picks[index] {
            Pick::Row(row) => x.expect("the pass has rows").row(row),
            Pick::Saved(saved) => saved.values(),
        };
        Buffer::from_rows([picks.len(), row(0).len()], row, 1, |_, _| {})
    }
}
