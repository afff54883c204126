//! What the tests of the CPU share.

use crate::cpu::{Cpu, InstructionSet, Precision};

pub fn cpu(threads: usize, instructions: InstructionSet, precision: Precision) -> Cpu {
    Cpu::new(threads)
        .unwrap()
        .with_instructions(instructions)
        .with_precision(precision)
}

/// The portable code, and then all that must give its bits.
pub fn instruction_sets() -> Vec<InstructionSet> {
    let mut sets = InstructionSet::all();
    sets.sort_by_key(|set| set.id() != "portable");
    sets
}

/// `len` numbers between -1 and 1.
pub fn noise(seed: usize, len: usize) -> Vec<f32> {
    let number = |index: usize| {
        let hash = ((seed * 7919 + index) as u32)
            .wrapping_mul(0x9e37_79b9)
            .rotate_left(13)
            .wrapping_mul(0x85eb_ca6b);
        (hash >> 8) as f32 / (1 << 23) as f32 - 1.0
    };
    (0..len).map(number).collect()
}

pub fn bits(values: &[f32]) -> Vec<u32> {
    values.iter().map(|value| value.to_bits()).collect()
}
