//! AVX2 and AVX-512, each with VNNI and without.

mod avx2;
mod avx512;
mod dot;
mod integer_ops;

pub use self::avx2::Avx2;
pub use self::avx512::Avx512;
use self::dot::X86Dot;

const WITH_VNNI: bool = true;
const WITHOUT_VNNI: bool = false;

pub type Avx2Dot = X86Dot<Avx2, WITHOUT_VNNI>;
pub type AvxVnniDot = X86Dot<Avx2, WITH_VNNI>;
pub type Avx512Dot = X86Dot<Avx512, WITHOUT_VNNI>;
pub type Avx512VnniDot = X86Dot<Avx512, WITH_VNNI>;
