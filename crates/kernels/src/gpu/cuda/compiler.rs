//! Chooses the NVRTC that the process compiles with, and hands it to CubeCL.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use cudarc::nvrtc::sys as by_name;

use super::card::{Card, Driver, OLDEST_VERSION, Version};
use super::nvrtc::Nvrtc;
use super::refusal::{CompilerFault, Rejected, no_compiler, other_compiler_in_use};
use super::search::{Installation, installations, installations_by_name};
use super::{alias, headers};
use crate::cube::kernel_cache::Store;

/// A trial takes seconds, so one that has passed leaves a mark of this name beside the kernels.
const TRIAL_MARK: &str = "trial-passed";

struct Compiler {
    installation: Installation,
    nvrtc: Nvrtc,
    /// The folder whose `include` has all headers, once that has been needed.
    cuda_path: Option<PathBuf>,
}

/// cudarc opens NVRTC once, so all cards of a process share a compiler.
struct Chosen {
    compiler: Option<Compiler>,
    /// For each card that it has been tried for, what [`prepare`] gave.
    targets: BTreeMap<usize, String>,
}

/// Makes sure that kernels can be compiled for a card. The result names the card and the compiler.
pub(super) fn prepare(index: usize) -> Result<String, String> {
    static CHOSEN: Mutex<Chosen> = Mutex::new(Chosen {
        compiler: None,
        targets: BTreeMap::new(),
    });
    let chosen = &mut *CHOSEN.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(target) = chosen.targets.get(&index) {
        return Ok(target.clone());
    }
    let driver = Driver::start()?;
    let card = &driver.cards[index];
    let target = match &mut chosen.compiler {
        Some(compiler) => {
            compiler.try_for(driver.version, card).map_err(|fault| {
                other_compiler_in_use(driver.version, card, &compiler.rejected(fault))
            })?;
            compiler.target(card)
        }
        None => chosen.compiler.insert(choose(&driver, card)?).target(card),
    };
    chosen.targets.insert(index, target.clone());
    Ok(target)
}

/// The first compiler that works for `card`. One that also suits the other cards goes first.
fn choose(driver: &Driver, card: &Card) -> Result<Compiler, String> {
    let mut rejected = Vec::new();
    let found = installations();
    let mut compilers = Vec::new();
    if found.is_empty() {
        let opened = installations_by_name().map(Compiler::open);
        compilers.extend(opened.into_iter().flatten());
    }
    for installation in found {
        match Compiler::open(installation) {
            Ok(compiler) => compilers.push(compiler),
            Err(unopened) => rejected.push(unopened),
        }
    }
    compilers.sort_by_key(|compiler| {
        let mut architectures = driver.cards.iter().map(|card| card.architecture);
        architectures.any(|architecture| !compiler.nvrtc.architectures.contains(&architecture))
    });
    for mut compiler in compilers {
        let tried = compiler.try_for(driver.version, card);
        match tried.and_then(|()| compiler.hand_to_cubecl()) {
            Ok(()) => return Ok(compiler),
            Err(fault) => rejected.push(compiler.rejected(fault)),
        }
    }
    Err(no_compiler(driver.version, card, &rejected))
}

impl Compiler {
    fn open(installation: Installation) -> Result<Self, Rejected> {
        match Nvrtc::open(&installation.library) {
            Ok(nvrtc) => Ok(Self {
                installation,
                nvrtc,
                cuda_path: None,
            }),
            Err(error) => Err(Rejected {
                library: installation.library,
                version: None,
                fault: CompilerFault::DoesNotOpen(error),
            }),
        }
    }

    fn rejected(&self, fault: CompilerFault) -> Rejected {
        Rejected {
            library: self.installation.library.clone(),
            version: Some(self.nvrtc.version),
            fault,
        }
    }

    /// This changes whenever the compiler or a folder of its headers is replaced.
    fn identity(&self) -> String {
        let Installation {
            library,
            header_folders,
        } = &self.installation;
        let mut identity = format!("NVRTC {}", self.nvrtc.version);
        for path in std::iter::once(library).chain(header_folders) {
            let stamp = path
                .metadata()
                .ok()
                .map(|data| (data.len(), data.modified().ok()));
            identity += &format!(" {path:?} {stamp:?}");
        }
        identity
    }

    fn target(&self, card: &Card) -> String {
        format!("{} sm_{} {}", card.name, card.architecture, self.identity())
    }

    fn try_for(&mut self, driver: Version, card: &Card) -> Result<(), CompilerFault> {
        let nvrtc = &self.nvrtc;
        if nvrtc.version < OLDEST_VERSION {
            return Err(CompilerFault::TooOld);
        }
        // CubeCL loads PTX, and a driver refuses that of a later version than its own.
        if nvrtc.version > driver {
            return Err(CompilerFault::NewerThanDriver);
        }
        if !nvrtc.architectures.contains(&card.architecture) {
            return Err(CompilerFault::LacksArchitecture);
        }
        let folders = &self.installation.header_folders;
        if let Some(header) = headers::first_missing(folders, card.architecture) {
            return Err(CompilerFault::LacksHeader(header));
        }
        let cuda_path = match &self.cuda_path {
            Some(path) => path.clone(),
            None => headers::cuda_path(folders, &self.identity())
                .map_err(|error| CompilerFault::CannotJoinHeaders(error.to_string()))?,
        };
        nvrtc.load_builtins(&self.installation.library);

        let store = Store::of(&self.target(card));
        if !store
            .as_ref()
            .is_some_and(|store| store.has_mark(TRIAL_MARK))
        {
            let trial = nvrtc.run_trial(&cuda_path, card.architecture);
            trial.map_err(CompilerFault::FailsTrial)?;
            // Without the mark, the next process only runs the trial again.
            _ = store.map(|store| store.mark(TRIAL_MARK));
        }
        self.cuda_path = Some(cuda_path);
        Ok(())
    }

    fn hand_to_cubecl(&self) -> Result<(), CompilerFault> {
        // If this fails, cudarc may still find the same library by itself.
        _ = alias::load_under_bare_name(&self.installation.library, &self.identity());
        let mut version = Version::new(0, 0);
        // SAFETY: the first only tries to open NVRTC, and the second writes two numbers.
        unsafe {
            if by_name::is_culib_present() {
                by_name::nvrtcVersion(&mut version.major, &mut version.minor);
            }
        }
        if version != self.nvrtc.version {
            return Err(CompilerFault::Shadowed);
        }
        if let Some(path) = &self.cuda_path
            && cubecl::cuda::install::cuda_path().as_ref() != Some(path)
        {
            // SAFETY: CubeCL can be told of the headers in no other way. Rust's own accesses to the
            // environment take a lock. C code that reads it on another thread at this moment would
            // race, so this happens once, before any work, and only if the variable is wrong.
            unsafe { std::env::set_var("CUDA_PATH", path) };
        }
        Ok(())
    }
}
