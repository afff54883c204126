//! The choice of an instruction set, and the functions on its vectors.

use half::f16;

use super::support::bits;
use crate::cpu::isa::{Isa, LANES, with_simd};
use crate::cpu::lanes;

/// The test trusts what Linux says of the processor. An emulator shows its host's processor, so
/// there CI names what is expected.
#[test]
#[cfg(target_os = "linux")]
fn the_fastest_instruction_set_is_chosen() {
    const FLAGS_FASTEST_FIRST: [(&str, &str); 7] = [
        ("amx", "amx_tile amx_int8"),
        (
            "avx512-vnni",
            "avx512f avx512bw avx512dq avx512vl avx512_vnni",
        ),
        ("avx512", "avx512f avx512bw avx512dq avx512vl"),
        ("avx-vnni", "avx2 fma avx_vnni"),
        ("avx2", "avx2 fma"),
        ("i8mm", "asimddp i8mm"),
        ("sdot", "asimddp"),
    ];
    let cpuinfo = std::fs::read_to_string("/proc/cpuinfo").unwrap();
    let has_flag = |flag: &str| cpuinfo.split_whitespace().any(|word| word == flag);
    let listed = FLAGS_FASTEST_FIRST
        .into_iter()
        .find(|(_, flags)| flags.split(' ').all(has_flag))
        .map_or("portable", |(id, _)| id);
    let expected = std::env::var("FURCATE_EXPECTED_ISA").unwrap_or_else(|_| listed.to_owned());
    assert_eq!(crate::Cpu::new(1).unwrap().instructions.id(), expected);
}

#[test]
fn exp_is_accurate_and_keeps_nan() {
    let isa = Isa::fastest();
    let exp = |x: f32| with_simd!(isa, simd => lanes::exp(simd, simd.splat(x)).to_array()[0]);
    for hundredths in -8000..8800 {
        let x = hundredths as f32 / 100.0;
        let error = f64::from(exp(x)) / f64::from(x).exp() - 1.0;
        assert!(error.abs() < 2.4e-7, "exp({x}) is off by {error}");
    }
    assert_eq!(exp(0.0), 1.0);
    assert_eq!(exp(-81.0), 0.0);
    assert_eq!(exp(f32::NEG_INFINITY), 0.0);
    assert!(exp(f32::NAN).is_nan());
}

#[test]
fn exp2_is_accurate_and_keeps_nan() {
    for isa in Isa::all() {
        let exp2 =
            |x: f32| with_simd!(isa, simd => lanes::fast_exp2(simd, simd.splat(x)).to_array()[0]);
        for hundredths in -4000..=0 {
            let x = hundredths as f32 / 100.0;
            let error = f64::from(exp2(x)) / f64::from(x).exp2() - 1.0;
            assert!(error.abs() < 4e-6, "exp2({x}) is off by {error}");
        }
        assert_eq!(exp2(0.0), 1.0);
        assert_eq!(exp2(f32::NEG_INFINITY), exp2(-40.0));
        assert!(exp2(f32::NAN).is_nan());
    }
}

#[test]
fn every_finite_half_widens_exactly() {
    const IGNORED_HIGH_BITS: u32 = 0xabcd_0000;
    for isa in Isa::all() {
        for half_bits in 0..=u16::MAX {
            let word = IGNORED_HIGH_BITS | u32::from(half_bits);
            let from_word =
                with_simd!(isa, simd => simd.splat_word(word).widen_f16().to_array()[0]);
            let from_half = with_simd!(isa, simd => simd.halves([half_bits; LANES]).to_array()[0]);
            let half = f16::from_bits(half_bits);
            if half.is_finite() {
                assert_eq!(bits(&[from_word, from_half]), [half.to_f32().to_bits(); 2]);
            } else {
                assert!(!from_half.is_finite());
            }
        }
    }
}
