//! NVIDIA's compiler, called as CubeCL calls it. It needs no GPU.

use std::ffi::{CStr, CString};

use cubecl::cuda::install::{cccl_include_path, include_path};
use cudarc::nvrtc::result::{compile_program, create_program, get_program_log, get_ptx};

/// What the compiler made of one kernel.
pub struct Compiled {
    pub ptx: String,
    pub registers: usize,
    /// The bytes of registers that go to memory, and of arrays that live there.
    pub spilled: usize,
    pub stack: usize,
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
    // SAFETY: the program and its source are alive, and both texts end with a zero.
    let [log, ptx] = unsafe {
        let text = |text: Vec<_>| CStr::from_ptr(text.as_ptr()).to_string_lossy().into_owned();
        let outcome = compile_program(program, &options);
        let log = text(get_program_log(program).unwrap());
        assert!(outcome.is_ok(), "{log}");
        [log, text(get_ptx(program).unwrap())]
    };
    let before = |unit: &str| {
        log.split_once(unit)
            .expect(&log)
            .0
            .split_whitespace()
            .last()
            .unwrap()
            .parse()
            .unwrap()
    };
    let [registers, spilled, stack] =
        ["registers", "bytes spill stores", "bytes stack frame"].map(before);
    Compiled {
        ptx,
        registers,
        spilled,
        stack,
    }
}
