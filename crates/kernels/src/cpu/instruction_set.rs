//! The instructions that the kernels run in: vectors, and for matmuls perhaps tiles.

use super::isa::Isa;
#[cfg(all(target_arch = "x86_64", target_os = "linux"))]
use super::isa::amx::Amx;

/// Instructions that this machine has. All give the same bits.
#[derive(Clone, Copy, Debug)]
pub struct InstructionSet {
    pub(super) isa: Isa,
    pub(super) tiles: Option<TileUnit>,
}

/// What multiplies matrix tiles.
#[derive(Clone, Copy, Debug)]
pub(super) enum TileUnit {
    #[cfg(all(target_arch = "x86_64", target_os = "linux"))]
    Amx(Amx),
    /// A slow model of AMX in software, so that its kernels can be tested on any processor.
    Model,
}

impl Default for InstructionSet {
    fn default() -> Self {
        Self::fastest()
    }
}

impl InstructionSet {
    /// All that run here, from the slowest to the fastest. On x86-64 the first is AMX's model.
    pub fn all() -> Vec<Self> {
        let mut sets = Vec::new();
        if cfg!(target_arch = "x86_64") {
            sets.push(Self {
                isa: Isa::fastest(),
                tiles: Some(TileUnit::Model),
            });
        }
        for isa in Isa::all() {
            sets.push(Self { isa, tiles: None });
        }
        sets.extend(Self::with_amx());
        sets
    }

    /// The fastest that this processor has, and that the system allows.
    pub fn fastest() -> Self {
        Self::with_amx().unwrap_or(Self {
            isa: Isa::fastest(),
            tiles: None,
        })
    }

    fn with_amx() -> Option<Self> {
        #[cfg(all(target_arch = "x86_64", target_os = "linux"))]
        if let Some(amx) = Amx::detect() {
            return Some(Self {
                isa: Isa::fastest(),
                tiles: Some(TileUnit::Amx(amx)),
            });
        }
        None
    }

    /// What a setting calls it, such as `avx512-vnni`.
    pub fn id(self) -> &'static str {
        match self.tiles {
            #[cfg(all(target_arch = "x86_64", target_os = "linux"))]
            Some(TileUnit::Amx(_)) => "amx",
            Some(TileUnit::Model) => "amx-model",
            None => self.isa.id(),
        }
    }

    /// What a report calls it, such as `AVX-512, VNNI`.
    pub fn name(self) -> &'static str {
        match self.tiles {
            #[cfg(all(target_arch = "x86_64", target_os = "linux"))]
            Some(TileUnit::Amx(_)) => "AVX-512, AMX",
            Some(TileUnit::Model) => "a model of AMX",
            None => self.isa.name(),
        }
    }
}
