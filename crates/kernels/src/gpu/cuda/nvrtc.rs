//! One NVRTC library, opened by its path. cudarc can only open one by name, and only once.

use std::error::Error;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::path::Path;
use std::ptr::{null, null_mut};

use libloading::Library;

use super::card::Version;
use super::headers::{FIRST_WITH_TENSOR_CORES, included};

/// From this architecture on, CubeCL asks for the features that only that very one has.
const FIRST_WITH_SUFFIX: i32 = 90;
const SUCCESS: c_int = 0;

const PLAIN_KERNEL: &str = r#"
extern "C" __global__ void __launch_bounds__(32) trial(const __half* x, float* y) {
    y[threadIdx.x] = float(x[threadIdx.x]);
}
"#;
const TENSOR_CORE_KERNEL: &str = r#"
extern "C" __global__ void __launch_bounds__(32) trial(const __half* x, float* y) {
    nvcuda::wmma::fragment<nvcuda::wmma::matrix_a, 16, 16, 16, __half, nvcuda::wmma::row_major> a;
    nvcuda::wmma::fragment<nvcuda::wmma::matrix_b, 16, 16, 16, __half, nvcuda::wmma::col_major> b;
    nvcuda::wmma::fragment<nvcuda::wmma::accumulator, 16, 16, 16, float> sums;
    nvcuda::wmma::fill_fragment(sums, 0.0f);
    nvcuda::wmma::load_matrix_sync(a, x, 16);
    nvcuda::wmma::load_matrix_sync(b, x, 16);
    nvcuda::wmma::mma_sync(sums, a, b, sums);
    nvcuda::wmma::store_matrix_sync(y, sums, 16, nvcuda::wmma::mem_row_major);
}
"#;

type Program = *mut c_void;
type Texts = *const *const c_char;

/// The functions that a trial needs, with the types of `nvrtc.h`.
struct Functions {
    create: unsafe extern "C" fn(
        *mut Program,
        *const c_char,
        *const c_char,
        c_int,
        Texts,
        Texts,
    ) -> c_int,
    compile: unsafe extern "C" fn(Program, c_int, Texts) -> c_int,
    log_size: unsafe extern "C" fn(Program, *mut usize) -> c_int,
    log: unsafe extern "C" fn(Program, *mut c_char) -> c_int,
    destroy: unsafe extern "C" fn(*mut Program) -> c_int,
}

pub(super) struct Nvrtc {
    pub version: Version,
    pub architectures: Vec<i32>,
    functions: Functions,
}

/// Opens one of NVIDIA's libraries for good. They are not all safe to unload.
pub(super) fn load(path: &Path) -> Result<&'static Library, libloading::Error> {
    // SAFETY: this runs the library's initialisers, as any use of CUDA does.
    let library = unsafe { Library::new(path) }?;
    Ok(Box::leak(Box::new(library)))
}

impl Nvrtc {
    pub fn open(path: &Path) -> Result<Self, String> {
        // The system's own words are in the error's source.
        Self::try_open(path).map_err(|error| error.source().unwrap_or(&error).to_string())
    }

    fn try_open(path: &Path) -> Result<Self, libloading::Error> {
        type GetTwo = unsafe extern "C" fn(*mut c_int, *mut c_int) -> c_int;
        type GetNumbers = unsafe extern "C" fn(*mut c_int) -> c_int;

        let library = load(path)?;
        let mut version = Version::new(0, 0);
        let mut count = 0;
        // SAFETY: the types are those of `nvrtc.h`, and the list has the length that NVRTC gave.
        unsafe {
            library.get::<GetTwo>("nvrtcVersion")?(&mut version.major, &mut version.minor);
            library.get::<GetNumbers>("nvrtcGetNumSupportedArchs")?(&mut count);
            let mut architectures = vec![0; count as usize];
            library.get::<GetNumbers>("nvrtcGetSupportedArchs")?(architectures.as_mut_ptr());
            let functions = Functions {
                create: *library.get("nvrtcCreateProgram")?,
                compile: *library.get("nvrtcCompileProgram")?,
                log_size: *library.get("nvrtcGetProgramLogSize")?,
                log: *library.get("nvrtcGetProgramLog")?,
                destroy: *library.get("nvrtcDestroyProgram")?,
            };
            Ok(Self {
                version,
                architectures,
                functions,
            })
        }
    }

    /// NVRTC asks for a second library by name, and so finds the one beside it only if that is
    /// loaded. If it is not there, the system may find it, and otherwise the trial says so.
    pub fn load_builtins(&self, path: &Path) {
        let Version { major, minor } = self.version;
        let name = if cfg!(windows) {
            format!("nvrtc-builtins64_{major}{minor}.dll")
        } else {
            format!("libnvrtc-builtins.so.{major}.{minor}")
        };
        _ = load(&path.with_file_name(name));
    }

    /// Compiles a kernel with all the headers, and for tensor cores if the architecture has them.
    /// The options are those that CubeCL gives.
    pub fn run_trial(&self, cuda_path: &Path, architecture: i32) -> Result<(), String> {
        let mut source = String::new();
        for header in included(architecture) {
            source += &format!("#include <{header}>\n");
        }
        source += if architecture >= FIRST_WITH_TENSOR_CORES {
            TENSOR_CORE_KERNEL
        } else {
            PLAIN_KERNEL
        };
        let suffix = if architecture >= FIRST_WITH_SUFFIX {
            "a"
        } else {
            ""
        };
        let cuda_path = cuda_path.to_str().ok_or("its path is not Unicode")?;
        let options = [
            format!("--gpu-architecture=sm_{architecture}{suffix}"),
            format!("--include-path={cuda_path}/include"),
            format!("--include-path={cuda_path}/include/cccl"),
        ];
        self.compile(&source, &options).map_err(|log| {
            let first_error = log.lines().find(|line| line.contains("error"));
            first_error.unwrap_or("it gives no cause").trim().to_owned()
        })
    }

    /// The error is the compiler's log.
    fn compile(&self, source: &str, options: &[String]) -> Result<(), String> {
        let to_c = |text: &str| CString::new(text).expect("no path holds a zero byte");
        let source = to_c(source);
        let options: Vec<CString> = options.iter().map(|option| to_c(option)).collect();
        let pointers: Vec<*const c_char> = options.iter().map(|option| option.as_ptr()).collect();
        let nvrtc = &self.functions;
        let mut program = null_mut();
        let mut log_size = 0;
        // SAFETY: the texts outlive the program, and the log has the size that NVRTC gave.
        let (status, log) = unsafe {
            if (nvrtc.create)(&mut program, source.as_ptr(), null(), 0, null(), null()) != SUCCESS {
                return Err(String::new());
            }
            let status = (nvrtc.compile)(program, pointers.len() as c_int, pointers.as_ptr());
            (nvrtc.log_size)(program, &mut log_size);
            let mut log = vec![0u8; log_size + 1];
            (nvrtc.log)(program, log.as_mut_ptr().cast());
            (nvrtc.destroy)(&mut program);
            (status, log)
        };
        if status == SUCCESS {
            return Ok(());
        }
        let log = CStr::from_bytes_until_nul(&log).unwrap_or_default();
        Err(log.to_string_lossy().into_owned())
    }
}
