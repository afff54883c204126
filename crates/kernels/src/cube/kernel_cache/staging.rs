//! The private folder that CubeCL takes for its cache.
//!
//! As a runtime starts, CubeCL reads all kernels from one file, the *chunk*, and keeps it open to
//! append to. It works without its table of contents if it cannot open that. So the table is
//! blocked, the chunk is a file that a full disk cannot refuse, and the folder is removed at once.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;

use tempfile::TempDir;

use super::CacheLayout;

/// CubeCL puts its version in the path. The workspace's manifest pins `cubecl-common` to this.
const CUBECL_VERSION: &str = "0.10.0";
const CHUNK_NAME: &str = "chunk0.cbor";
const TABLE_NAME: &str = "toc.json.log";

pub(super) struct Staging {
    chunk: Chunk,
    /// It is declared before the folder, so that it is closed before that is removed.
    _blocked_table: Option<File>,
    folder: TempDir,
}

pub(super) struct Chunk {
    file: File,
    /// The bytes that were there at the start, or have been read since.
    known_bytes: u64,
}

impl Staging {
    pub fn new(layout: CacheLayout, kernels: &[u8]) -> io::Result<Self> {
        let folder = tempfile::tempdir()?;
        let runtime = folder.path().join(layout.runtime);
        let inner = runtime.join(CUBECL_VERSION).join(layout.code);
        fs::create_dir_all(&inner)?;

        let chunk_path = inner.join(CHUNK_NAME);
        let file = system::create_chunk(&chunk_path, kernels.len())?;
        // CubeCL panics if it cannot do this, so it is tried here.
        let mut appender = File::options().append(true).open(&chunk_path)?;
        appender.write_all(kernels)?;
        Ok(Self {
            chunk: Chunk {
                file,
                known_bytes: kernels.len() as u64,
            },
            _blocked_table: system::block(&inner.join(TABLE_NAME))?,
            folder,
        })
    }

    pub fn root(&self) -> &Path {
        self.folder.path()
    }

    /// Removes the folder. The chunk lives on, as an open file.
    pub fn into_chunk(self) -> Chunk {
        self.chunk
    }
}

impl Chunk {
    pub fn has_grown(&self) -> io::Result<bool> {
        Ok(self.file.metadata()?.len() > self.known_bytes)
    }

    pub fn read_new(&mut self) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.file.seek(SeekFrom::Start(self.known_bytes))?;
        self.file.read_to_end(&mut bytes)?;
        self.known_bytes += bytes.len() as u64;
        Ok(bytes)
    }
}

#[cfg(target_os = "linux")]
mod system {
    use std::os::fd::AsRawFd;
    use std::os::unix::fs::symlink;

    use rustix::fs::{MemfdFlags, memfd_create};

    use super::*;

    /// The chunk is in memory, and `path` is only a link to it.
    pub fn create_chunk(path: &Path, _first_bytes: usize) -> io::Result<File> {
        let file = memfd_create("furcate-kernels", MemfdFlags::CLOEXEC)?;
        symlink(format!("/proc/self/fd/{}", file.as_raw_fd()), path)?;
        Ok(file.into())
    }

    /// No file can be made through a link into a folder that is not there.
    pub fn block(path: &Path) -> io::Result<Option<File>> {
        symlink("missing/file", path)?;
        Ok(None)
    }
}

#[cfg(windows)]
mod system {
    use std::os::windows::fs::OpenOptionsExt;
    use std::os::windows::io::AsRawHandle;

    use windows_sys::Win32::Storage::FileSystem::{
        FILE_ALLOCATION_INFO, FileAllocationInfo, SetFileInformationByHandle,
    };

    use super::*;

    /// Far more than one process compiles.
    const RESERVED_BYTES: usize = 256 << 20;

    /// The disk's space for all that will be appended is reserved now.
    pub fn create_chunk(path: &Path, first_bytes: usize) -> io::Result<File> {
        let file = File::create_new(path)?;
        let allocation = FILE_ALLOCATION_INFO {
            AllocationSize: (first_bytes + RESERVED_BYTES) as i64,
        };
        // SAFETY: the handle is open, and the structure is the one that its class names.
        let succeeded = unsafe {
            SetFileInformationByHandle(
                file.as_raw_handle(),
                FileAllocationInfo,
                (&raw const allocation).cast(),
                size_of_val(&allocation) as u32,
            )
        };
        if succeeded == 0 {
            return Err(io::Error::last_os_error());
        }
        Ok(file)
    }

    /// A file that is not shared cannot be opened again.
    pub fn block(path: &Path) -> io::Result<Option<File>> {
        let mut options = File::options();
        options.write(true).create_new(true).share_mode(0);
        options.open(path).map(Some)
    }
}

/// On Apple's systems CubeCL keeps no kernels, and Metal has a cache of its own.
#[cfg(not(any(target_os = "linux", windows)))]
mod system {
    use super::*;

    pub fn create_chunk(_path: &Path, _first_bytes: usize) -> io::Result<File> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn block(_path: &Path) -> io::Result<Option<File>> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
