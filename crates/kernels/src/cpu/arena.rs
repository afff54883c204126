//! Memory for weights, in huge pages where the system grants them. A pass streams all the
//! weights, and with small pages it waits for address translation.

use std::io;
use std::ops::{Deref, DerefMut, Range};
use std::sync::{Arc, Mutex, PoisonError};

use memmap2::{MmapMut, MmapRaw};

/// Pages that are never touched cost nothing, so the unused end of a region is free.
const REGION_BYTES: usize = 256 << 20;
const ALIGNMENT: usize = 64;

#[derive(Debug, Default)]
pub(super) struct Arena {
    /// The newest region, and how much of it is given out.
    current: Mutex<Option<(Arc<MmapRaw>, usize)>>,
}

/// Bytes of a region that nothing else refers to.
#[derive(Debug)]
pub(super) struct Block {
    region: Arc<MmapRaw>,
    bytes: Range<usize>,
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
        Ok(Block { region, bytes: start..start + len })
    }
}

impl Deref for Block {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the range lies in the region, which `self` keeps mapped, and in no other block.
        unsafe {
            std::slice::from_raw_parts(self.region.as_ptr().add(self.bytes.start), self.bytes.len())
        }
    }
}

impl DerefMut for Block {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`, and the block is borrowed exclusively.
        unsafe {
            std::slice::from_raw_parts_mut(
                self.region.as_mut_ptr().add(self.bytes.start),
                self.bytes.len(),
            )
        }
    }
}
