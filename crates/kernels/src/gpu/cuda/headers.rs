//! The headers that the kernels include, and one folder that has them all.
//!
//! CubeCL gives NVRTC only `$CUDA_PATH/include` and its `cccl`, but the wheels of CUDA 12 spread
//! the headers over three folders.

use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::cube::kernel_cache::{cache_root, digest};

pub(super) const FIRST_WITH_TENSOR_CORES: i32 = 70;
const FIRST_WITH_BF16: i32 = 80;

/// What the kernels include on that architecture.
pub(super) fn included(architecture: i32) -> Vec<&'static str> {
    let mut headers = vec!["cuda_runtime.h", "cuda_fp16.h"];
    if architecture >= FIRST_WITH_TENSOR_CORES {
        headers.push("mma.h");
    }
    if architecture >= FIRST_WITH_BF16 {
        headers.extend([
            "cuda_bf16.h",
            "cooperative_groups.h",
            "cooperative_groups/memcpy_async.h",
            "cuda/barrier",
        ]);
    }
    headers
}

/// The first header that is needed and is in none of `folders`.
pub(super) fn first_missing(folders: &[PathBuf], architecture: i32) -> Option<&'static str> {
    let mut needed = included(architecture);
    if architecture >= FIRST_WITH_TENSOR_CORES {
        // `mma.h` includes this, which comes in another wheel.
        needed.push("crt/mma.h");
    }
    needed.into_iter().find(|header| {
        let has_header = |folder: &PathBuf| {
            folder.join(header).exists() || folder.join("cccl").join(header).exists()
        };
        !folders.iter().any(has_header)
    })
}

/// A folder whose `include` has all that is in `folders`. `identity` must change when they do.
pub(super) fn cuda_path(folders: &[PathBuf], identity: &str) -> io::Result<PathBuf> {
    if let [include] = folders
        && let Some(toolkit) = include.parent()
    {
        return Ok(toolkit.to_owned());
    }
    if let Some(root) = cache_root() {
        let joined = root.join(format!("headers-{}", digest(identity.as_bytes())));
        if join(folders, &joined).is_ok() {
            return Ok(joined);
        }
    }
    let joined = tempfile::tempdir()?;
    join(folders, joined.path())?;
    // Kernels are compiled until the process ends.
    Ok(joined.keep())
}

/// This also puts back what an earlier process made, and has since been removed.
fn join(folders: &[PathBuf], joined: &Path) -> io::Result<()> {
    let include = joined.join("include");
    fs::create_dir_all(&include)?;
    for folder in folders.iter().filter(|folder| folder.is_dir()) {
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            mirror(&entry.path(), &include.join(entry.file_name()))?;
        }
    }
    Ok(())
}

/// Makes `source` appear at `target`, unless something is there.
#[cfg(unix)]
pub(super) fn mirror(source: &Path, target: &Path) -> io::Result<()> {
    match std::os::unix::fs::symlink(source, target) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
        _ => Ok(()),
    }
}

/// Windows allows symbolic links only to some users, and hard links only within a drive.
#[cfg(windows)]
pub(super) fn mirror(source: &Path, target: &Path) -> io::Result<()> {
    if source.is_dir() {
        fs::create_dir_all(target)?;
        for entry in fs::read_dir(source)? {
            let entry = entry?;
            mirror(&entry.path(), &target.join(entry.file_name()))?;
        }
    } else if !target.exists() && fs::hard_link(source, target).is_err() {
        // Another process must not see half a file.
        let partial = target.with_extension(format!("{}.partial", std::process::id()));
        fs::copy(source, &partial)?;
        fs::rename(partial, target)?;
    }
    Ok(())
}
