//! Why no compiler suits the driver and the card, and what to install.

use std::path::PathBuf;

use super::card::{Card, OLDEST_VERSION, Version};

/// Every driver of CUDA 13 takes this, and it compiles for these architectures.
const FIRST_13: Version = Version::new(13, 0);
const ARCHITECTURES_OF_13: std::ops::RangeInclusive<i32> = 75..=121;
const LAST_12: Version = Version::new(12, 9);
/// Some drivers report this version, but it has no compiler.
const NEVER_RELEASED: Version = Version::new(12, 7);
/// Older wheels of CCCL lack `cuda/barrier`. This one also works with older compilers.
const FIRST_WHOLE_CCCL: Version = Version::new(12, 3);
/// A message names no more compilers than this.
const MAX_NAMED: usize = 3;

/// Why one compiler was not taken.
pub(super) struct Rejected {
    pub library: PathBuf,
    /// It is unknown if the library does not open.
    pub version: Option<Version>,
    pub fault: CompilerFault,
}

pub(super) enum CompilerFault {
    DoesNotOpen(String),
    TooOld,
    NewerThanDriver,
    LacksArchitecture,
    LacksHeader(&'static str),
    /// Its headers lie in several folders, and no folder can be made to join them.
    CannotJoinHeaders(String),
    FailsTrial(String),
    /// cudarc gets another NVRTC when it asks for one by name.
    Shadowed,
}

impl Rejected {
    fn describe(&self, driver: Version, card: &Card) -> String {
        let problem = match &self.fault {
            CompilerFault::DoesNotOpen(error) => format!("does not open ({error})"),
            CompilerFault::TooOld => format!("is older than {OLDEST_VERSION}"),
            CompilerFault::NewerThanDriver => {
                format!("is too new for the driver, which is for CUDA {driver}")
            }
            CompilerFault::LacksArchitecture => {
                format!(
                    "cannot compile for {} (sm_{})",
                    card.name, card.architecture
                )
            }
            CompilerFault::LacksHeader(header) => format!("lacks the header {header}"),
            CompilerFault::CannotJoinHeaders(error) => {
                format!("needs a temporary folder that can be written ({error})")
            }
            CompilerFault::FailsTrial(error) => format!("fails on a small kernel ({error})"),
            CompilerFault::Shadowed => "is hidden by another that this process has loaded".into(),
        };
        let library = self.library.display();
        match self.version {
            Some(version) => format!("NVRTC {version} at {library} {problem}"),
            None => format!("{library} {problem}"),
        }
    }
}

/// The message for a card that has no compiler.
pub(super) fn no_compiler(driver: Version, card: &Card, rejected: &[Rejected]) -> String {
    let mut problems = Vec::new();
    for compiler in rejected.iter().take(MAX_NAMED) {
        problems.push(compiler.describe(driver, card));
    }
    if problems.is_empty() {
        problems.push("CUDA's compiler library (NVRTC) was not found".to_owned());
    }
    // PyTorch pins an NVRTC and brings only some headers. That one is completed, and not replaced.
    let lacks_header =
        |compiler: &&Rejected| matches!(compiler.fault, CompilerFault::LacksHeader(_));
    let incomplete = rejected.iter().find(lacks_header);
    let version = incomplete
        .and_then(|compiler| compiler.version)
        .unwrap_or_else(|| suitable_version(driver, card));
    format!(
        "{}; run `pip install {}`, or set CUDA_PATH to a toolkit of CUDA {version}",
        problems.join(", and "),
        wheels(version)
    )
}

/// The message for a card that the process's one compiler does not suit.
pub(super) fn other_compiler_in_use(driver: Version, card: &Card, in_use: &Rejected) -> String {
    format!(
        "this process has chosen a compiler for another GPU, and {}; \
         give this GPU a process of its own",
        in_use.describe(driver, card)
    )
}

/// A version of NVRTC that both the driver and the card take.
fn suitable_version(driver: Version, card: &Card) -> Version {
    if driver >= FIRST_13 && ARCHITECTURES_OF_13.contains(&card.architecture) {
        return FIRST_13;
    }
    if card.architecture > *ARCHITECTURES_OF_13.end() {
        return driver;
    }
    if driver == NEVER_RELEASED {
        return Version::new(driver.major, driver.minor - 1);
    }
    driver.min(LAST_12)
}

/// NVIDIA's packages with the compiler and the headers of `version`, as arguments for pip.
fn wheels(version: Version) -> String {
    let wheel = |name: &str, version: Version| format!("\"nvidia-cuda-{name}=={version}.*\"");
    let wheels = if version < FIRST_13 {
        [
            wheel("nvrtc-cu12", version),
            wheel("runtime-cu12", version),
            wheel("nvcc-cu12", version),
            wheel("cccl-cu12", version.max(FIRST_WHOLE_CCCL)),
        ]
    } else {
        // The versions of later wheels of CCCL do not follow CUDA's.
        let cccl = match version {
            FIRST_13 => wheel("cccl", version),
            _ => "nvidia-cuda-cccl".to_owned(),
        };
        [
            wheel("nvrtc", version),
            wheel("runtime", version),
            wheel("crt", version),
            cccl,
        ]
    };
    wheels.join(" ")
}
