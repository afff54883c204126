//! Tests of the search and of the messages. The command's tests run real compilers.

use std::fs;
use std::path::Path;

use super::card::{Card, DriverFault, Version};
use super::refusal::{CompilerFault, Rejected, no_compiler, other_compiler_in_use};
use super::search::Places;

#[test]
#[cfg(unix)]
fn named_folders_come_before_wheels_and_wheels_before_toolkits() {
    let root = tempfile::tempdir().unwrap();
    let root = root.path();
    for file in [
        "named/lib64/libnvrtc.so.12",
        "named/lib64/libnvrtc.so.12.4.127",
        "named/include/cuda_runtime.h",
        "apart/libnvrtc.so.12",
        "imported/nvidia/cu13/lib/libnvrtc.so.13",
        "imported/nvidia/cu13/lib/libnvrtc.alt.so.13",
        "venv/lib/python3.12/site-packages/nvidia/cuda_nvrtc/lib/libnvrtc.so.12",
        "home/.local/lib/python3.11/site-packages/nvidia/cu13/lib/libnvrtc.so.13",
        "pyenv/versions/3.12.0/lib/python3.12/site-packages/nvidia/cu13/lib/libnvrtc.so.13",
        "conda/targets/x86_64-linux/lib/libnvrtc.so.12",
        "conda/targets/x86_64-linux/include/cuda_runtime.h",
        "usr/local/lib/python3.10/dist-packages/nvidia/cu13/lib/libnvrtc.so.13",
        "usr/local/cuda-13.0/lib64/libnvrtc.so.13",
        "usr/local/cuda-13.0/include/cuda_runtime.h",
        "usr/lib/x86_64-linux-gnu/libnvrtc.so.12",
        "usr/include/cuda_runtime.h",
    ] {
        fs::create_dir_all(root.join(file).parent().unwrap()).unwrap();
        fs::write(root.join(file), "").unwrap();
    }
    std::os::unix::fs::symlink("cuda-13.0", root.join("usr/local/cuda")).unwrap();
    let variable = |name: &str| {
        let folder = match name {
            "CUDA_PATH" => "named",
            "LD_LIBRARY_PATH" => "apart",
            "VIRTUAL_ENV" => "venv",
            "CONDA_PREFIX" => "conda",
            "PATH" => {
                let folders = ["usr/local/bin", "pyenv/shims"].map(|folder| root.join(folder));
                return std::env::join_paths(folders).ok();
            }
            _ => return None,
        };
        Some(root.join(folder).into())
    };
    let places = Places {
        variable: &variable,
        package_folders: vec![root.join("imported")],
        home: Some(root.join("home")),
        root,
    };
    let short = |path: &Path| path.strip_prefix(root).unwrap().display().to_string();
    let mut listing = String::new();
    for installation in places.installations() {
        listing += &format!("{}\n", short(&installation.library));
        for folder in &installation.header_folders {
            listing += &format!("    {}\n", short(folder));
        }
    }
    insta::assert_snapshot!(listing);
}

#[test]
fn each_way_to_fail_says_what_to_install() {
    let card = |name: &str, architecture| Card {
        name: name.to_owned(),
        architecture,
        memory_bytes: 0,
        is_integrated: false,
    };
    let (h100, v100) = (card("H100", 90), card("V100", 70));
    let rejected = |major, minor, fault| Rejected {
        library: "/cuda/libnvrtc.so".into(),
        version: (major > 0).then_some(Version::new(major, minor)),
        fault,
    };
    let driver_faults = [
        DriverFault::Missing,
        DriverFault::TooOld(Version::new(11, 8)),
        DriverFault::NoCard,
        DriverFault::DoesNotStart("CUDA_ERROR_SYSTEM_DRIVER_MISMATCH".into()),
    ];
    let mut messages = Vec::from_iter(driver_faults.iter().map(ToString::to_string));
    for (major, minor) in [(12, 2), (12, 7), (13, 2)] {
        messages.push(no_compiler(Version::new(major, minor), &h100, &[]));
    }
    messages.push(no_compiler(Version::new(13, 5), &card("New", 130), &[]));

    let driver = Version::new(13, 0);
    for compiler in [
        rejected(0, 0, CompilerFault::DoesNotOpen("file too short".into())),
        rejected(11, 8, CompilerFault::TooOld),
        rejected(13, 5, CompilerFault::NewerThanDriver),
        rejected(12, 8, CompilerFault::LacksHeader("crt/mma.h")),
        rejected(12, 8, CompilerFault::CannotJoinHeaders("disk full".into())),
        rejected(
            13,
            0,
            CompilerFault::FailsTrial("error: no builtins".into()),
        ),
        rejected(13, 0, CompilerFault::Shadowed),
    ] {
        messages.push(no_compiler(driver, &h100, &[compiler]));
    }
    let both = [
        rejected(13, 5, CompilerFault::NewerThanDriver),
        rejected(13, 0, CompilerFault::LacksArchitecture),
    ];
    messages.push(no_compiler(driver, &v100, &both));
    messages.push(other_compiler_in_use(driver, &v100, &both[1]));
    insta::assert_snapshot!(messages.join("\n\n"));
}
