//! Memory for weights, in huge pages where the system grants them. A pass streams all the
//! weights, and with small pages it waits for address translation.

use std::io;
use std::ops::{Deref, DerefMut, Range};
use std::sync::{Arc, Mutex, PoisonError};

use memmap2::{MmapMut, MmapRaw};

use super::isa::Line;

/// Pages that are never touched cost nothing, so the unused end of a region is free.
const REGION_BYTES: usize = 256 << 20;
const ALIGNMENT: usize = 64;

#[derive(Debug, Default)]
pub(super) struct Arena {
    /// The newest region, and how much of it is given out.
    current: Mutex<Option<(Arc<MmapRaw>, usize)>>,
}

/// Memory that nothing else refers to.
#[derive(Debug)]
pub(super) enum Block {
    /// Bytes of a region, which is freed only with all its blocks.
    Within(Arc<MmapRaw>, Range<usize>),
    Alone(Vec<Line>),
}

impl Block {
    /// Zeroed memory outside any arena, for weights that come and go.
    pub fn alone(len: usize) -> io::Result<Self> {
        let (mut lines, count) = (Vec::new(), len.div_ceil(size_of::<Line>()));
        lines.try_reserve_exact(count)?;
        lines.resize(count, Line::default());
        Ok(Self::Alone(lines))
    }
}

impl Arena {
    /// Zeroed memory, aligned to a cache line.
    pub fn allocate(&self, len: usize) -> io::Result<Block> {
        let mut current = self.current.lock().unwrap_or_else(PoisonError::into_inner);
        let (region, start) = match current.take() {
            Some((region, used)) if used + len <= region.len() => (region, used),
            _ => {
                let region = MmapMut::map_anon(len.max(REGION_BYTES))?;
                // Only a hint: small pages work too.
                #[cfg(target_os = "linux")]
                region.advise(memmap2::Advice::HugePage).ok();
                (Arc::new(MmapRaw::from(region)), 0)
            }
        };
        *current = Some((region.clone(), (start + len).next_multiple_of(ALIGNMENT)));
        Ok(Block::Within(region, start..start + len))
    }
}

impl Deref for Block {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            // SAFETY: the range lies in the region, which `self` keeps mapped, and in no other block.
            Self::Within(region, bytes) => unsafe {
                std::slice::from_raw_parts(region.as_ptr().add(bytes.start), bytes.len())
            },
            Self::Alone(lines) => bytemuck::cast_slice(lines),
        }
    }
}

impl DerefMut for Block {
    fn deref_mut(&mut self) -> &mut [u8] {
        match self {
            // SAFETY: as in `deref`, and the block is borrowed exclusively.
            Self::Within(region, bytes) => unsafe {
                std::slice::from_raw_parts_mut(region.as_mut_ptr().add(bytes.start), bytes.len())
            },
            Self::Alone(lines) => bytemuck::cast_slice_mut(lines),
        }
    }
}
