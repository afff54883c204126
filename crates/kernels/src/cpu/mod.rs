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
mod dot;
mod elementwise;
mod integer;
mod key_values;
mod lanes;
mod linear;
mod packed;
pub mod probe;
mod team;
#[cfg(test)]
mod tests;

use std::io;

use burn_flex::Flex;
use fearless_simd::Level;

use self::arena::Arena;
use self::buffer::Buffer;
use self::delta_rule::Recurrent;
use self::key_values::KeyValues;
use self::packed::Packed;
use self::team::Team;
use crate::host::{Logits, Routes, host_operations};
use crate::{Activation, DeltaRule, Heads, Kernels, Layout, MatrixSource, Rows, to_host};

/// The operations on this machine's processor, in the widest vectors that it has.
#[derive(Debug)]
pub struct Cpu {
    level: Level,
    team: Team,
    arena: Arena,
}

impl Cpu {
    /// Works on `threads` threads, of which the caller's is one.
    pub fn new(threads: usize) -> io::Result<Self> {
        Self::at_level(threads, Level::new())
    }

    fn at_level(threads: usize, level: Level) -> io::Result<Self> {
        Ok(Self { level, team: Team::new(threads)?, arena: Arena::default() })
    }

    fn read_logits(&self, logits: Rows<Self>) -> Logits {
        let totals = elementwise::log_sum_exp(self.level, &(&logits).into());
        (to_host(logits), totals)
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
        norm: Option<(&Rows<Self>, f32)>,
        size: usize,
        [cos, sin]: &[Rows<Self>; 2],
    ) -> Rows<Self> {
        let x =
            if let Some((weight, epsilon)) = norm { self.rms_norm(x, weight, epsilon) } else { x };
        elementwise::rope(self.level, x.into(), size, &cos.into(), &sin.into()).into()
    }

    fn gate(&self, activation: Activation, gate: Rows<Self>, x: Rows<Self>) -> Rows<Self> {
        elementwise::gate(self.level, activation, &gate.into(), x.into()).into()
    }

    fn attention(
        &self,
        (): &(),
        (queries, query_rows): (&Rows<Self>, &[usize]),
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
        (): &(),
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
        (): &(),
        x: &Rows<Self>,
        taps: &Rows<Self>,
        layout: &Layout,
        past: &[Vec<Self::Saved>],
    ) -> Rows<Self> {
        let past: Vec<Vec<_>> =
            past.iter().map(|rows| rows.iter().map(|row| Buffer::from(&**row)).collect()).collect();
        convolution::convolve(self.level, &x.into(), &taps.into(), layout, &past).into()
    }

    fn delta_rule(
        &self,
        (): &(),
        x: Rows<Self>,
        gates: [&Rows<Self>; 2],
        rule: &DeltaRule<Rows<Self>>,
        layout: &Layout,
        past: &[Recurrent],
    ) -> (Rows<Self>, Vec<Recurrent>) {
        let gates = gates.map(Buffer::from);
        let (output, kept) = delta_rule::run(self.level, x.into(), &gates, rule, layout, past);
        (output.into(), kept)
    }

    fn combine(&self, routes: &Routes, x: Rows<Self>) -> Rows<Self> {
        elementwise::combine(routes, &x.into()).into()
    }

    fn select(&self, x: &Rows<Self>, rows: &[usize]) -> Rows<Self> {
        let x = Buffer::from(x);
        Buffer::from_rows(rows.iter().map(|&row| x.row(row)), x.width()).into()
    }
}
