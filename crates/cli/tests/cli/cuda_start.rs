//! How CUDA starts: which compiler it takes, and what it says without one. The driver is the stand-in.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::harness::{Folder, Outcome, assert_contains, repository};

const GENERATE: &str = "generate --model random:tiny-qwen3 --device cuda --prompt a --max-tokens 1";
const SITE_PACKAGES: &str = "venv/lib/python3.12/site-packages";

/// A machine with a driver and an active environment of Python, and at first no compiler.
struct Machine {
    folder: Folder,
    /// Where the stand-in is built.
    toolkit: PathBuf,
}

impl Machine {
    fn new() -> Self {
        let built = Command::new(repository("tests/cuda-stand-in/run"))
            .args(["h100", "printenv", "CUDA_PATH"])
            .output()
            .unwrap();
        assert!(built.status.success(), "{built:?}");
        let machine = Self {
            folder: Folder::new(),
            toolkit: String::from_utf8(built.stdout).unwrap().trim().into(),
        };
        machine.install("lib/libcuda.so.1", "driver/libcuda.so");
        machine
    }

    fn install(&self, part_of_toolkit: &str, path: &str) {
        self.link(&self.toolkit.join(part_of_toolkit), path);
    }

    fn link(&self, source: &Path, path: &str) {
        let path = self.folder.path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        symlink(source, path).unwrap();
    }

    fn install_wheel(&self, part_of_toolkit: &str, wheel: &str) {
        let name = part_of_toolkit.replace("lib12", "lib");
        let path = format!("{SITE_PACKAGES}/nvidia/{wheel}/{name}");
        self.install(part_of_toolkit, &path);
    }

    /// A toolkit of CUDA 13 that the system's loader finds before anything else.
    fn install_toolkit(&self) {
        for name in ["libnvrtc.so", "libnvrtc.so.13"] {
            self.install("lib/libnvrtc.so.13", &format!("toolkit/lib/{name}"));
        }
        self.install("include", "toolkit/include");
    }

    fn run(&self, arguments: &str, card: &str, driver: &str) -> Outcome {
        let libraries = ["driver", "toolkit/lib"].map(|folder| self.folder.path(folder));
        let mut command = self.folder.command(arguments);
        command.env_remove("CUDA_PATH");
        command.env("LD_LIBRARY_PATH", std::env::join_paths(libraries).unwrap());
        command.env("VIRTUAL_ENV", self.folder.path("venv"));
        command.env("VK_DRIVER_FILES", "none");
        command.env("CUDA_STAND_IN_CARD", card);
        command.env("CUDA_STAND_IN_DRIVER", driver);
        command.env("CUDA_STAND_IN_ORDER", "forward");
        command.envs(std::env::vars().filter(|(name, _)| name == "CUDA_STAND_IN_CACHE"));
        Outcome::of(&mut command, "")
    }
}

#[test]
#[ignore = "it builds the stand-in for CUDA"]
fn a_gpu_passes_over_a_toolkit_that_it_cannot_use_for_the_wheels_of_cuda_12() {
    let machine = Machine::new();
    machine
        .run(GENERATE, "none", "13.0")
        .assert_fails(1, "the NVIDIA driver sees no GPU");
    machine
        .run(GENERATE, "t4", "11.8")
        .assert_fails(1, "the NVIDIA driver is for CUDA 11.8");
    machine.run(GENERATE, "t4", "13.0").assert_fails(
        1,
        "was not found; run `pip install \"nvidia-cuda-nvrtc==13.0.*\"",
    );

    machine.install_toolkit();
    machine
        .run(GENERATE, "t4", "12.4")
        .assert_fails(1, "is too new for the driver, which is for CUDA 12.4");
    machine.run(GENERATE, "v100", "13.0").assert_fails(
        1,
        "(sm_70); run `pip install \"nvidia-cuda-nvrtc-cu12==12.9.*\"",
    );

    machine.install_wheel("lib12/libnvrtc.so.12", "cuda_nvrtc");
    for header in ["cuda_runtime.h", "cuda_fp16.h", "mma.h"] {
        machine.install_wheel(&format!("include/{header}"), "cuda_runtime");
    }
    machine
        .run(GENERATE, "t4", "12.4")
        .assert_fails(1, "lacks the header crt/mma.h");

    machine.install_wheel("include/crt", "cuda_nvcc");
    machine.run(GENERATE, "t4", "12.4").assert_succeeds();
    machine
        .run(GENERATE, "h100", "12.4")
        .assert_fails(1, "lacks the header cuda_bf16.h");
}

#[test]
#[ignore = "it builds the stand-in for CUDA"]
fn a_gpu_never_takes_the_kernels_of_another_card_or_compiler() {
    let machine = Machine::new();
    machine.install_toolkit();
    machine.install_wheel("lib12/libnvrtc.so.12", "cuda_nvrtc");
    machine.install_wheel("include", "cuda_runtime");
    let folders_after = |card, driver| {
        machine.run(GENERATE, card, driver).assert_succeeds();
        let files = machine.folder.kernel_files();
        let mut folders = Vec::from_iter(files.iter().map(|file| file.parent()));
        folders.dedup();
        folders.len()
    };
    assert_eq!(folders_after("h100", "13.0"), 1);
    let files = machine.folder.kernel_files();
    let stamp = files[0].metadata().unwrap().modified().unwrap();
    assert_eq!(folders_after("h100", "13.0"), 1);
    assert_eq!(machine.folder.kernel_files(), files);
    assert_eq!(files[0].metadata().unwrap().modified().unwrap(), stamp);

    // Each of these drivers would refuse the code that was compiled before.
    assert_eq!(folders_after("t4", "13.0"), 2);
    assert_eq!(folders_after("t4", "12.4"), 3);
}

/// `.ci/cuda-wheels` installs each of the Python package's extras into a folder, and lists those.
#[test]
#[ignore = "it needs NVIDIA's wheels"]
fn real_wheels_compile_the_trial_and_a_matmul() {
    let folders = std::env::var_os("FURCATE_CUDA_WHEELS").expect("run .ci/cuda-wheels");
    for packages in std::env::split_paths(&folders) {
        let machine = Machine::new();
        machine.link(&packages, SITE_PACKAGES);
        for card in ["h100", "t4"] {
            // The stand-in cannot run real PTX, so loading it is as far as this can get.
            let outcome = machine.run(GENERATE, card, "13.0");
            assert_contains(&outcome.err, &["Unable to load the PTX"]);
        }
    }
}
