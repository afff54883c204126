//! Threaded SIMD operations for Burn's Flex back end.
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
mod isa;
mod key_values;
mod lanes;
mod lookahead;
pub mod probe;
mod product;
mod readout;
mod row_blocks;
mod scattered;
mod streams;
mod team;
#[cfg(test)]
mod tests;

use std::io;
use std::ops::Range;

use burn_flex::Flex;
use furcate_core::Read;

use self::arena::{Arena, Block};
use self::buffer::{Buffer, Unfilled};
use self::delta_rule::Recurrent;
use self::isa::Isa;
use self::key_values::KeyValues;
use self::product::{Packed, Product};
use self::row_blocks::Fresh;
use self::team::Team;
use crate::host::{AttentionSteps, Heads, Routes, host_operations};
use crate::{
    Activation, DeltaRule, Filter, IndexInput, Kernels, MatrixSource, RowLayout, Rows, Sparse,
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
        if cfg!(target_arch = "x86_64") { Self::Int16Int8 } else { Self::F32Int8 }
    }
}

/// The operations on this machine's processor, in the fastest instructions that it has.
#[derive(Debug)]
pub struct Cpu {
    isa: Isa,
    precision: Precision,
    team: Team,
    arena: Arena,
}

impl Cpu {
    /// Works on `threads` threads, of which the caller's is one.
    pub fn new(threads: usize) -> io::Result<Self> {
        let (isa, precision) = (Isa::fastest(), Precision::fastest());
        Ok(Self { isa, precision, team: Team::new(threads)?, arena: Arena::default() })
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
        products: &[(&Rows<Self>, &'a W)],
        parts: impl Fn(usize, &'a W) -> Parts,
    ) -> Vec<Rows<Self>> {
        let by_input = || products.chunk_by(|a, b| std::ptr::eq(a.0, b.0));
        let inputs = Vec::from_iter(by_input().map(|same| Buffer::from(same[0].0)));
        let mut pairs = Vec::with_capacity(products.len());
        for (x, same) in inputs.iter().zip(by_input()) {
            pairs.extend(same.iter().map(|&(_, weights)| {
                let (_, first) = parts(x.rows(), weights).next().expect("there are rows");
                (x, weights, Unfilled::new(x.rows(), first.outputs))
            }));
        }
        let mut all = Vec::with_capacity(products.len());
        for (x, weights, output) in &pairs {
            let mut covered = 0;
            for (rows, weights) in parts(x.rows(), weights) {
                assert!(rows.start == covered && weights.outputs == output.width());
                covered = rows.end;
                all.push(Product { x, rows, weights, output });
            }
            assert_eq!(covered, x.rows());
        }
        // SAFETY: the products cover each output's rows once, as asserted above.
        unsafe {
            product::multiply(self.isa, &all);
            pairs.into_iter().map(|(.., output)| output.finish().into()).collect()
        }
    }
}

impl AttentionSteps for Cpu {
    fn attend(
        &self,
        (queries, query_rows): (&Rows<Self>, &[usize]),
        keys_values: [&Rows<Self>; 2],
        (heads, sparse): Heads<Self>,
        layout: &RowLayout,
        past: &[KeyValues],
    ) -> Rows<Self> {
        let (queries, fresh) = (queries.into(), keys_values.map(Buffer::from));
        let Some(&Sparse { sparsity, chosen }) = sparse else {
            return attention::attend(self.isa, &queries, query_rows, &fresh, heads, layout, past)
                .into();
        };
        let fresh = Fresh::new(&fresh, heads.size, 1, heads.half);
        let (queries, seen) = ((&queries, query_rows), (heads, sparsity, chosen.map(Buffer::from)));
        attention::sparse::attend(self.isa, queries, &fresh, seen, layout, past).into()
    }

    fn append_kv(
        &self,
        keys_values: [&Rows<Self>; 2],
        (heads, sparse): Heads<Self>,
        layout: &RowLayout,
        past: Vec<KeyValues>,
    ) -> Vec<KeyValues> {
        let fresh = keys_values.map(Buffer::from);
        match sparse {
            Some(_) => Fresh::new(&fresh, heads.size, 1, heads.half).append(layout, past),
            None => key_values::append_kv(&fresh, heads, layout, past),
        }
    }
}

impl Kernels for Cpu {
    type Backend = Flex;
    type Weights = Packed;
    type KeyValues = KeyValues;
    type Recurrent = Recurrent;

    host_operations!();

    fn upload(&self, values: Vec<f32>, [_, width]: [usize; 2]) -> Rows<Self> {
        Buffer::new(values, width).into()
    }

    fn enter<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        self.team.lead(work)
    }

    fn pack(&self, matrix: &dyn MatrixSource, bias: Option<Vec<f32>>) -> io::Result<Packed> {
        Packed::new(self, matrix, bias, |len| self.arena.allocate(len))
    }

    fn pack_expert(&self, matrix: &dyn MatrixSource) -> io::Result<Packed> {
        Packed::new(self, matrix, None, Block::alone)
    }

    fn embed(&self, table: &Packed, tokens: &[u32]) -> Rows<Self> {
        table.gather(tokens).into()
    }

    fn linear(&self, products: &[(&Rows<Self>, &Packed)]) -> Vec<Rows<Self>> {
        self.multiply(products, |rows, weights| std::iter::once((0..rows, weights)))
    }

    fn linear_routed(
        &self,
        routes: &Routes,
        products: &[(&Rows<Self>, &Self::Stack)],
    ) -> Vec<Rows<Self>> {
        self.multiply(products, |_, stack| {
            routes.experts.iter().map(|(expert, rows)| (rows.clone(), stack.of(*expert)))
        })
    }

    fn add(&self, a: Rows<Self>, b: Rows<Self>) -> Rows<Self> {
        elementwise::add(self.isa, a.into(), &b.into()).into()
    }

    fn add_norm(
        &self,
        [a, b]: [Rows<Self>; 2],
        weight: &Rows<Self>,
        epsilon: f32,
    ) -> (Rows<Self>, Rows<Self>) {
        let (sum, normed) =
            elementwise::add_norm(self.isa, a.into(), &b.into(), &weight.into(), epsilon);
        (sum.into(), normed.into())
    }

    fn route(&self, logits: Rows<Self>, count: usize, renormalise: bool) -> Routes {
        readout::route(self.isa, &logits.into(), count, renormalise)
    }

    fn answer(&self, logits: Rows<Self>, reads: &[(usize, &Read)]) -> Self::Answers {
        readout::answer(self.isa, &logits.into(), reads)
    }

    fn rms_norm(&self, x: Rows<Self>, weight: &Rows<Self>, epsilon: f32) -> Rows<Self> {
        elementwise::rms_norm(self.isa, x.into(), &weight.into(), epsilon).into()
    }

    fn gate(&self, activation: Activation, gate: Rows<Self>, x: Rows<Self>) -> Rows<Self> {
        elementwise::gate(self.isa, activation, &gate.into(), x.into()).into()
    }

    fn rope(
        &self,
        x: Rows<Self>,
        norm: Option<(&Rows<Self>, f32)>,
        size: usize,
        [cos, sin]: &[Rows<Self>; 2],
    ) -> Rows<Self> {
        let norm = norm.map(|(weight, epsilon)| (Buffer::from(weight), epsilon));
        elementwise::rope(self.isa, x.into(), norm, size, &[cos.into(), sin.into()]).into()
    }

    fn add_to_streams(
        &self,
        streams: Rows<Self>,
        term: &Rows<Self>,
        gates: &Rows<Self>,
    ) -> Rows<Self> {
        streams::add_to(self.isa, streams.into(), &term.into(), &gates.into()).into()
    }

    fn sum_streams(&self, streams: &Rows<Self>, gates: &Rows<Self>, count: usize) -> Rows<Self> {
        streams::sum(self.isa, &streams.into(), &gates.into(), count).into()
    }

    fn gate_by_match(&self, keys_queries: [&Rows<Self>; 2], value: &Rows<Self>) -> Rows<Self> {
        streams::gate_by_match(self.isa, &keys_queries.map(Buffer::from), &value.into()).into()
    }

    fn choose_groups(
        &self,
        (): &(),
        input: IndexInput<Rows<Self>>,
        layout: &RowLayout,
        past: Vec<KeyValues>,
    ) -> (Option<Rows<Self>>, Vec<KeyValues>) {
        let (chosen, kept) = indexer::choose_groups(self.isa, input, layout, past);
        (chosen.map(Into::into), kept)
    }

    fn cut(past: &KeyValues, len: usize) -> KeyValues {
        past.prefix(len)
    }

    fn convolve(
        &self,
        (): &(),
        x: &Rows<Self>,
        &Filter { ref taps, dilation, silu }: &Filter<Rows<Self>>,
        layout: &RowLayout,
        past: &[Vec<Self::Saved>],
    ) -> Rows<Self> {
        let past: Vec<Vec<_>> =
            past.iter().map(|rows| rows.iter().map(|row| Buffer::from(&**row)).collect()).collect();
        let filter = Filter { taps: taps.into(), dilation, silu };
        convolution::convolve(self.isa, &x.into(), &filter, layout, &past).into()
    }

    fn delta_rule(
        &self,
        (): &(),
        x: Rows<Self>,
        gates: [&Rows<Self>; 2],
        rule: &DeltaRule<Rows<Self>>,
        layout: &RowLayout,
        past: &[Recurrent],
    ) -> (Rows<Self>, Vec<Recurrent>) {
        let gates = gates.map(Buffer::from);
        let (output, kept) = delta_rule::run(self.isa, x.into(), &gates, rule, layout, past);
        (output.into(), kept)
    }

    fn combine(&self, routes: &Routes, x: Rows<Self>) -> Rows<Self> {
        elementwise::combine(routes, &x.into()).into()
    }

    fn select(&self, x: &Rows<Self>, rows: &[usize]) -> Rows<Self> {
        let x = Buffer::from(x);
        Buffer::from_rows([rows.len(), x.width()], |at| x.row(rows[at]), 1, |_, _| {}).into()
    }
}
