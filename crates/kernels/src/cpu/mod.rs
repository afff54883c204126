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
mod key_values;
mod lanes;
mod linear;
mod packed;
pub mod probe;
#[cfg(test)]
mod tests;

use std::io;

use burn_flex::{Flex, FlexDevice};
use fearless_simd::Level;
use rayon::{ThreadPool, ThreadPoolBuilder};

use self::arena::Arena;
use self::buffer::Buffer;
use self::delta_rule::Recurrent;
use self::key_values::KeyValues;
use self::packed::Packed;
use crate::{Activation, DeltaRule, Heads, Kernels, Layout, MatrixSource, Route, Rows, to_host};

/// The operations on this machine's processor, in the widest vectors that it has.
#[derive(Debug)]
pub struct Cpu {
    level: Level,
    pool: ThreadPool,
    arena: Arena,
}

impl Cpu {
    /// Starts `threads` threads.
    pub fn new(threads: usize) -> io::Result<Self> {
        Self::at_level(threads, Level::new())
    }

    fn at_level(threads: usize, level: Level) -> io::Result<Self> {
        let pool = ThreadPoolBuilder::new().num_threads(threads);
        let pool = pool.thread_name(|index| format!("furcate-{index}")).build();
        Ok(Self { level, pool: pool.map_err(io::Error::other)?, arena: Arena::default() })
    }
}

impl Kernels for Cpu {
    type Backend = Flex;
    type Weights = Packed;
    type KeyValues = KeyValues;
    type Recurrent = Recurrent;

    fn device(&self) -> &FlexDevice {
        &FlexDevice
    }

    fn enter<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        self.pool.install(work)
    }

    fn pack(&self, matrix: &dyn MatrixSource, bias: Option<Vec<f32>>) -> io::Result<Packed> {
        Packed::new(self.level, &self.arena, matrix, bias)
    }

    fn embed(&self, table: &Packed, tokens: &[u32]) -> Rows<Self> {
        table.gather(tokens).into()
    }

    fn linear(&self, products: &[(&Rows<Self>, &Packed)]) -> Vec<Rows<Self>> {
        linear::multiply(self.level, products)
    }

    fn rms_norm(&self, x: Rows<Self>, weight: &Rows<Self>, epsilon: f32) -> Rows<Self> {
        elementwise::rms_norm(self.level, x.into(), &weight.into(), epsilon).into()
    }

    fn rope(
        &self,
        x: Rows<Self>,
        head_size: usize,
        cos: &Rows<Self>,
        sin: &Rows<Self>,
    ) -> Rows<Self> {
        elementwise::rope(self.level, x.into(), head_size, &cos.into(), &sin.into()).into()
    }

    fn gate(&self, activation: Activation, gate: Rows<Self>, x: Rows<Self>) -> Rows<Self> {
        elementwise::gate(self.level, activation, &gate.into(), x.into()).into()
    }

    fn attention(
        &self,
        queries: &Rows<Self>,
        query_rows: &[usize],
        keys_values: [&Rows<Self>; 2],
        heads: Heads,
        layout: &Layout,
        past: &[KeyValues],
    ) -> Rows<Self> {
        let (queries, fresh) = (queries.into(), keys_values.map(Buffer::from));
        attention::attend(self.level, &queries, query_rows, &fresh, heads, layout, past).into()
    }

    fn remember(
        &self,
        keys_values: [&Rows<Self>; 2],
        heads: Heads,
        layout: &Layout,
        past: Vec<KeyValues>,
    ) -> Vec<KeyValues> {
        key_values::remember(&keys_values.map(Buffer::from), heads, layout, past)
    }

    fn cut(past: &KeyValues, len: usize) -> KeyValues {
        past.prefix(len)
    }

    fn convolve(
        &self,
        x: Rows<Self>,
        taps: &Rows<Self>,
        layout: &Layout,
        past: &[Option<Rows<Self>>],
    ) -> (Rows<Self>, Vec<Rows<Self>>) {
        let past: Vec<_> = past.iter().map(|window| window.as_ref().map(Buffer::from)).collect();
        let (output, kept) =
            convolution::convolve(self.level, &x.into(), &taps.into(), layout, &past);
        (output.into(), kept.into_iter().map(Into::into).collect())
    }

    fn delta_rule(
        &self,
        x: Rows<Self>,
        gates: [&Rows<Self>; 2],
        rule: &DeltaRule,
        layout: &Layout,
        past: &[Recurrent],
    ) -> (Rows<Self>, Vec<Recurrent>) {
        let gates = gates.map(Buffer::from);
        let (output, kept) = delta_rule::run(self.level, x.into(), &gates, rule, layout, past);
        (output.into(), kept)
    }

    fn combine(&self, routes: &[Route], outputs: Vec<Rows<Self>>, rows: usize) -> Rows<Self> {
        let outputs: Vec<Buffer> = outputs.into_iter().map(Buffer::from).collect();
        elementwise::combine(routes, &outputs, rows).into()
    }

    fn read_logits(&self, logits: Rows<Self>) -> (Vec<f32>, Vec<f32>) {
        let totals = elementwise::log_sum_exp(self.level, &(&logits).into());
        (to_host(logits), totals)
    }

    fn select(&self, x: &Rows<Self>, rows: &[usize]) -> Rows<Self> {
        let x = Buffer::from(x);
        Buffer::from_rows(rows.iter().map(|&row| x.row(row)), x.width()).into()
    }
}
