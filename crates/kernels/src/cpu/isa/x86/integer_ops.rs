//! The integer instructions that AVX2 and AVX-512 both have, each at its own width.

use crate::cpu::isa::vector::{Simd, Words};

/// What x86's dot products are built from.
pub trait IntegerOps: Simd {
    /// The token, if this processor has the instructions.
    fn detect() -> Option<Self>;

    /// Whether this processor has VNNI at this width.
    fn has_vnni() -> bool;

    /// Like [`Simd::enter`], with VNNI enabled too.
    ///
    /// # Safety
    /// [`has_vnni`](Self::has_vnni) must be true.
    unsafe fn enter_vnni<T>(self, work: impl FnOnce() -> T) -> T;

    /// `vpmaddubsw`: multiplies unsigned bytes by signed ones, and adds each two neighbours into
    /// an int16. That sum saturates.
    fn madd_u8_i8(self, a: Words<Self>, b: Words<Self>) -> Words<Self>;

    /// `vpmaddwd`: multiplies int16, and adds each two neighbours into an int32.
    fn madd_i16(self, a: Words<Self>, b: Words<Self>) -> Words<Self>;

    /// `vpdpwssd`: adds two products of int16 to each lane.
    ///
    /// # Safety
    /// [`has_vnni`](Self::has_vnni) must be true.
    unsafe fn vnni_i16(self, sum: Words<Self>, a: Words<Self>, b: Words<Self>) -> Words<Self>;

    /// `vpdpbusd`: adds four products of unsigned and signed bytes to each lane.
    ///
    /// # Safety
    /// [`has_vnni`](Self::has_vnni) must be true.
    unsafe fn vnni_u8_i8(self, sum: Words<Self>, a: Words<Self>, b: Words<Self>) -> Words<Self>;

    /// Returns `sum`, and makes the compiler compute it here. Otherwise the compiler regroups or
    /// postpones integer additions, and then needs more registers than there are.
    fn compute_now(self, sum: Words<Self>) -> Words<Self>;
}

/// Implements the arithmetic of [`IntegerOps`] from the intrinsics of one width.
///
/// `$registers` is the array of registers that holds one vector.
macro_rules! integer_instructions {
    (
        registers: $registers:ty,
        $($($unsafety:ident)? { $name:ident($($operand:ident),*) => $intrinsic:ident })*
    ) => {$(
        #[inline(always)]
        $($unsafety)? fn $name(self, $($operand: Words<Self>),*) -> Words<Self> {
            $(let $operand: $registers = bytemuck::must_cast($operand.to_array());)*
            let mut results: $registers = bytemuck::Zeroable::zeroed();
            for register in 0..results.len() {
                // SAFETY: `self` proves this width. The methods that also need VNNI are `unsafe`,
                // and their callers prove it.
                results[register] = unsafe { $intrinsic($($operand[register]),*) };
            }
            self.words(bytemuck::must_cast(results))
        }
    )*};
}
pub(super) use integer_instructions;
