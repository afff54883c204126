//! Memory for weights, in huge pages where the system grants them. A pass streams all the
//! weights, and with small pages it waits for address translation.

use std::io;
use std::ops::{Deref, DerefMut, Range};
use std::sync::{Arc, Mutex, PoisonError};

use memmap2::{MmapMut, MmapRaw};

use super::isa::Line;

/// Pages that are never touched cost nothing, so the unused end of a region is free.
const REGION_BYTES: usize = 256 << 20;

/// Gives out memory from large mapped regions, one after another.
#[derive(Debug, Default)]
pub(super) struct Arena {
    newest_region: Mutex<Option<Region>>,
}

#[derive(Debug)]
struct Region {
    mapping: Arc<MmapRaw>,
    used_bytes: usize,
}

/// The memory of one matrix. Nothing else refers to it.
#[derive(Debug)]
pub(super) enum WeightMemory {
    /// A region is unmapped only when all memory in it has been dropped.
    InArena {
        mapping: Arc<MmapRaw>,
        bytes: Range<usize>,
    },
    OnHeap(Vec<Line>),
}

impl Arena {
    /// Zeroed memory, aligned to a cache line.
    pub fn allocate(&self, len: usize) -> io::Result<WeightMemory> {
        let mut newest = self
            .newest_region
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        let region = match newest.take() {
            Some(region) if region.used_bytes + len <= region.mapping.len() => region,
            _ => Region::new(len.max(REGION_BYTES))?,
        };
        let region = newest.insert(region);
        let bytes = region.used_bytes..region.used_bytes + len;
        region.used_bytes = bytes.end.next_multiple_of(align_of::<Line>());
        Ok(WeightMemory::InArena {
            mapping: region.mapping.clone(),
            bytes,
        })
    }
}

impl Region {
    fn new(len: usize) -> io::Result<Self> {
        let mapping = MmapMut::map_anon(len)?;
        // This is only a hint: small pages work too.
        #[cfg(target_os = "linux")]
        mapping.advise(memmap2::Advice::HugePage).ok();
        Ok(Self {
            mapping: Arc::new(MmapRaw::from(mapping)),
            used_bytes: 0,
        })
    }
}

impl WeightMemory {
    /// Zeroed memory outside any arena, for weights that come and go.
    pub fn on_heap(len: usize) -> io::Result<Self> {
        let line_count = len.div_ceil(size_of::<Line>());
        let mut lines = Vec::new();
        lines.try_reserve_exact(line_count)?;
        lines.resize(line_count, Line::default());
        Ok(Self::OnHeap(lines))
    }
}

impl Deref for WeightMemory {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            // SAFETY: the range lies in the mapping, which `self` keeps alive, and the arena gave it
            // out only once.
            Self::InArena { mapping, bytes } => unsafe {
                std::slice::from_raw_parts(mapping.as_ptr().add(bytes.start), bytes.len())
            },
            Self::OnHeap(lines) => bytemuck::cast_slice(lines),
        }
    }
}

impl DerefMut for WeightMemory {
    fn deref_mut(&mut self) -> &mut [u8] {
        match self {
            // SAFETY: as in `deref`, and `self` is borrowed exclusively.
            Self::InArena { mapping, bytes } => unsafe {
                std::slice::from_raw_parts_mut(mapping.as_mut_ptr().add(bytes.start), bytes.len())
            },
            Self::OnHeap(lines) => bytemuck::cast_slice_mut(lines),
        }
    }
}
