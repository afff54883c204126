//! Keeps a folder within its bound, by deleting the files that were used least recently.

use std::io;

use super::folder::{Folder, remove};

/// Listing the folder is slow. So a writer frees a tenth of the bound, and lists it again only when
/// it has filled that. It cannot see meanwhile what other writers add.
const SHARES: u64 = 10;

pub(super) struct Budget {
    max_bytes: u64,
    /// What may be written before the folder is listed again.
    credit_bytes: u64,
}

impl Budget {
    pub fn new(max_bytes: u64) -> Self {
        Self {
            max_bytes,
            credit_bytes: 0,
        }
    }

    /// A larger state would evict everything, and then its own start.
    pub fn largest_state(&self) -> u64 {
        self.max_bytes - self.max_bytes / SHARES
    }

    /// Makes room for a file of `bytes`.
    pub fn reserve(&mut self, folder: &Folder, bytes: u64) -> io::Result<()> {
        if bytes > self.credit_bytes {
            let wanted = bytes.max(self.max_bytes / SHARES);
            evict_down_to(folder, self.max_bytes.saturating_sub(wanted))?;
            self.credit_bytes = wanted;
        }
        self.credit_bytes -= bytes;
        Ok(())
    }
}

fn evict_down_to(folder: &Folder, max_bytes: u64) -> io::Result<()> {
    let mut files = folder.files()?;
    let mut bytes: u64 = files.iter().map(|file| file.bytes).sum();
    files.sort_unstable_by_key(|file| file.last_use);
    for file in files {
        if bytes <= max_bytes {
            break;
        }
        remove(&file.path)?;
        bytes -= file.bytes;
    }
    Ok(())
}
