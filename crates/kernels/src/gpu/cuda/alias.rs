//! Makes cudarc open the NVRTC that was chosen.
//!
//! cudarc asks the system for a list of bare names, which starts with `libnvrtc.so` or `nvrtc.dll`.
//! That would miss a wheel's library, or get a toolkit's that the driver refuses. But the system
//! answers with a library that is already loaded under the name, so one is loaded here.

use std::io;
use std::path::Path;

use super::nvrtc::load;

/// Windows knows a library by the name of its file.
#[cfg(windows)]
pub(super) fn load_under_bare_name(library: &Path, identity: &str) -> io::Result<()> {
    use crate::cube::kernel_cache::{cache_root, digest};

    let root = cache_root().unwrap_or_else(std::env::temp_dir);
    let folder = root.join(format!("nvrtc-{}", digest(identity.as_bytes())));
    std::fs::create_dir_all(&folder)?;
    let alias = folder.join("nvrtc.dll");
    super::headers::mirror(library, &alias)?;
    load(&alias).map(drop).map_err(io::Error::other)
}

/// Linux knows a library by the name that is written in it. So this loads an empty one of that
/// name, which depends on the real one. A search for a function goes on into the dependencies.
#[cfg(target_os = "linux")]
pub(super) fn load_under_bare_name(library: &Path, _identity: &str) -> io::Result<()> {
    use std::fs::File;
    use std::io::Write;
    use std::os::fd::IntoRawFd;
    use std::os::unix::ffi::OsStrExt;

    use rustix::fs::{MemfdFlags, memfd_create};

    let mut file = File::from(memfd_create("libnvrtc.so", MemfdFlags::CLOEXEC)?);
    let dependency = library.as_os_str().as_bytes();
    file.write_all(&super::elf::empty_library(b"libnvrtc.so", dependency))?;
    // The file stays open, because the loader would take another file of its number for it.
    let path = format!("/proc/self/fd/{}", file.into_raw_fd());
    load(path.as_ref()).map(drop).map_err(io::Error::other)
}

#[cfg(not(any(target_os = "linux", windows)))]
pub(super) fn load_under_bare_name(library: &Path, _identity: &str) -> io::Result<()> {
    load(library).map(drop).map_err(io::Error::other)
}
