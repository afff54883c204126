//! NVIDIA's compiler, called as CubeCL calls it. It needs no GPU.

use std::ffi::{CStr, CString, c_char};

use cubecl::cuda::install::{cccl_include_path, include_path};
use cudarc::nvrtc::result::{compile_program, create_program, get_program_log, get_ptx};

/// What the compiler made of one kernel.
pub struct Compiled {
    pub ptx: String,
    pub registers: usize,
    /// The bytes that did not fit in registers.
    pub spilled_bytes: usize,
    /// The bytes of arrays that live in local memory.
    pub stack_bytes: usize,
}

pub fn compile(source: &str, architecture: &str) -> Compiled {
    let options = [
        format!("--gpu-architecture={architecture}"),
        format!("--include-path={}", include_path().display()),
        format!("--include-path={}", cccl_include_path().display()),
        "--ptxas-options=--verbose".to_owned(),
    ];
    let source = CString::new(source).unwrap();
    let program = create_program(&source, None).unwrap();
    // SAFETY: the program and its source are alive.
    let outcome = unsafe { compile_program(program, &options) };
    // SAFETY: as above.
    let log = to_string(&unsafe { get_program_log(program) }.unwrap());
    assert!(outcome.is_ok(), "{log}");
    // SAFETY: as above.
    let ptx = to_string(&unsafe { get_ptx(program) }.unwrap());
    Compiled {
        ptx,
        registers: number_before(&log, "registers"),
        spilled_bytes: number_before(&log, "bytes spill stores"),
        stack_bytes: number_before(&log, "bytes stack frame"),
    }
}

fn to_string(text: &[c_char]) -> String {
    let text = CStr::from_bytes_until_nul(bytemuck::cast_slice(text)).unwrap();
    text.to_string_lossy().into_owned()
}

/// Reads the 40 from a log that says "Used 40 registers", if `unit` is "registers".
fn number_before(log: &str, unit: &str) -> usize {
    let (before, _) = log.split_once(unit).expect(log);
    let number = before.split_whitespace().last().unwrap();
    number.parse().unwrap()
}
