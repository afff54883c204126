//! Lists the places where NVRTC and its headers are installed: toolkits, and NVIDIA's wheels.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::{env, fs};

/// Every folder of CUDA's headers has this one, or has a sibling that does.
const MAIN_HEADER: &str = "cuda_runtime.h";
/// Where a toolkit, a distribution or a wheel has its libraries, on Linux and on Windows.
const LIBRARY_FOLDERS: [&str; 7] = [
    "lib64",
    "lib",
    "lib/x86_64-linux-gnu",
    "lib/aarch64-linux-gnu",
    "bin",
    "bin/x64",
    "bin/x86_64",
];
/// CUDA 12 has a folder for each wheel. These have the headers, and `cuda_nvrtc` the library.
const WHEELS_WITH_HEADERS: [&str; 3] = ["cuda_runtime", "cuda_nvcc", "cuda_cccl"];
const LOADER_VARIABLE: &str = if cfg!(windows) {
    "PATH"
} else {
    "LD_LIBRARY_PATH"
};
const BARE_NAMES: [&str; 2] = if cfg!(windows) {
    ["nvrtc64_130_0.dll", "nvrtc64_120_0.dll"]
} else {
    ["libnvrtc.so.13", "libnvrtc.so.12"]
};

static PACKAGE_FOLDERS: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// One NVRTC, and the headers that go with it.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Installation {
    pub library: PathBuf,
    pub header_folders: Vec<PathBuf>,
}

/// What a search starts from.
pub(super) struct Places<'a> {
    pub variable: &'a dyn Fn(&str) -> Option<OsString>,
    /// The folders that the running Python interpreter imports from.
    pub package_folders: Vec<PathBuf>,
    pub home: Option<PathBuf>,
    /// The root of the file system.
    pub root: &'a Path,
}

/// Also looks for NVIDIA's wheels in these folders, such as those of Python's `sys.path`.
pub fn add_package_folders(folders: impl IntoIterator<Item = PathBuf>) {
    let mut known = PACKAGE_FOLDERS
        .lock()
        .unwrap_or_else(PoisonError::into_inner);
    known.extend(folders.into_iter().filter(|folder| folder.is_absolute()));
}

/// All that this machine has, in the order in which they are tried.
pub(super) fn installations() -> Vec<Installation> {
    let package_folders = PACKAGE_FOLDERS
        .lock()
        .unwrap_or_else(PoisonError::into_inner);
    let places = Places {
        variable: &|name| env::var_os(name),
        package_folders: package_folders.clone(),
        home: env::home_dir(),
        root: Path::new("/"),
    };
    places.installations()
}

/// For a machine where the search found nothing: the system's loader may know of other folders.
pub(super) fn installations_by_name() -> [Installation; 2] {
    let toolkit = cubecl::cuda::install::cuda_path();
    BARE_NAMES.map(|name| Installation {
        library: name.into(),
        header_folders: Vec::from_iter(toolkit.iter().map(|toolkit| toolkit.join("include"))),
    })
}

impl Places<'_> {
    /// What the user has named comes first, then what pip has installed, and then the toolkits.
    pub fn installations(&self) -> Vec<Installation> {
        let named = [self.folder("CUDA_PATH"), self.folder("CUDA_HOME")].concat();
        let mut library_folders = Vec::new();
        for folder in &named {
            library_folders.extend(of_toolkit(folder));
            library_folders.extend(of_wheels(folder));
        }
        library_folders.extend(self.listed_folders(LOADER_VARIABLE));
        for folder in self.python_folders() {
            library_folders.extend(of_wheels(&folder));
        }
        let toolkits = self.toolkits();
        for toolkit in &toolkits {
            library_folders.extend(of_toolkit(toolkit));
        }

        let mut found = Vec::new();
        let mut seen = Vec::new();
        for folder in library_folders {
            for library in libraries_in(&folder) {
                let real_path = library.canonicalize().unwrap_or_else(|_| library.clone());
                if seen.contains(&real_path) {
                    continue;
                }
                seen.push(real_path);
                // A library that lies apart from any headers takes those that the user has named.
                let header_folders = headers_beside(&folder)
                    .or_else(|| {
                        named
                            .iter()
                            .chain(&toolkits)
                            .find_map(|root| headers_of(root))
                    })
                    .unwrap_or_default();
                found.push(Installation {
                    library,
                    header_folders,
                });
            }
        }
        found
    }

    /// The folder that a variable names, if it is set.
    fn folder(&self, name: &str) -> Vec<PathBuf> {
        let value = (self.variable)(name);
        Vec::from_iter(value.and_then(|value| std::path::absolute(value).ok()))
    }

    /// The folders that a variable lists. Code is never loaded from the working folder by chance.
    fn listed_folders(&self, name: &str) -> Vec<PathBuf> {
        let list = (self.variable)(name).unwrap_or_default();
        let folders = env::split_paths(&list);
        folders.filter(|folder| folder.is_absolute()).collect()
    }

    /// Python and the toolkit have their programs in such a folder, or one below it.
    fn prefixes_of_programs(&self) -> Vec<PathBuf> {
        let mut prefixes = Vec::new();
        for folder in self.listed_folders("PATH") {
            prefixes.extend(folder.parent().map(Path::to_owned));
            prefixes.push(folder);
        }
        prefixes
    }

    /// The folders that pip installs into.
    fn python_folders(&self) -> Vec<PathBuf> {
        let mut prefixes = [self.folder("VIRTUAL_ENV"), self.folder("CONDA_PREFIX")].concat();
        prefixes.extend(self.folder("PYTHONUSERBASE"));
        prefixes.extend(self.home.iter().map(|home| home.join(".local")));
        prefixes.extend(self.prefixes_of_programs());
        // pyenv puts only its shims on `PATH`, and its Pythons beside those.
        for folder in self.listed_folders("PATH") {
            if folder.ends_with("shims") {
                prefixes.extend(children(&folder.with_file_name("versions"), "3"));
            }
        }

        let mut folders = self.package_folders.clone();
        folders.extend(self.listed_folders("PYTHONPATH"));
        for prefix in prefixes {
            folders.push(prefix.join("Lib/site-packages"));
            for python in children(&prefix.join("lib"), "python3") {
                folders.push(python.join("site-packages"));
                folders.push(python.join("dist-packages"));
            }
        }
        for data in self.folder("APPDATA") {
            let pythons = children(&data.join("Python"), "Python3");
            folders.extend(pythons.iter().map(|python| python.join("site-packages")));
        }
        folders
    }

    fn toolkits(&self) -> Vec<PathBuf> {
        let mut toolkits = Vec::new();
        for conda in self.folder("CONDA_PREFIX") {
            toolkits.extend([conda.join("Library"), conda]);
        }
        toolkits.push(self.root.join("usr/local/cuda"));
        toolkits.extend(children(&self.root.join("usr/local"), "cuda-"));
        toolkits.push(self.root.join("opt/cuda"));
        for programs in self.folder("ProgramFiles") {
            let versions = programs.join("NVIDIA GPU Computing Toolkit/CUDA");
            toolkits.extend(children(&versions, "v"));
        }
        toolkits.extend(self.prefixes_of_programs());
        toolkits.push(self.root.join("usr"));
        toolkits
    }
}

/// The entries of `folder` whose names start with `prefix`. Higher versions mostly come first.
fn children(folder: &Path, prefix: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let matching = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix));
    let mut paths: Vec<PathBuf> = matching.map(|entry| entry.path()).collect();
    paths.sort_by(|a, b| b.cmp(a));
    paths
}

/// The folders in which a toolkit may have its libraries. Conda's has its headers only in `targets`.
fn of_toolkit(toolkit: &Path) -> Vec<PathBuf> {
    let mut roots = children(&toolkit.join("targets"), "");
    roots.push(toolkit.to_owned());
    let folders_of = |root: &PathBuf| LIBRARY_FOLDERS.map(|folder| root.join(folder));
    roots.iter().flat_map(folders_of).collect()
}

/// The same for the wheels in a folder of Python's packages.
fn of_wheels(packages: &Path) -> Vec<PathBuf> {
    let nvidia = packages.join("nvidia");
    let mut roots = children(&nvidia, "cu1");
    roots.push(nvidia.join("cuda_nvrtc"));
    roots.iter().flat_map(|root| of_toolkit(root)).collect()
}

/// Such as `libnvrtc.so.12` and `nvrtc64_130_0.dll`, and not their variants with `alt`.
fn libraries_in(folder: &Path) -> Vec<PathBuf> {
    let (prefix, suffix) = if cfg!(windows) {
        ("nvrtc64_", "_0.dll")
    } else {
        ("libnvrtc.so.", "")
    };
    let has_version = |path: &PathBuf| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let version = name[prefix.len()..].strip_suffix(suffix);
        version.is_some_and(|version| version.parse::<u32>().is_ok())
    };
    let files = children(folder, prefix);
    files.into_iter().filter(has_version).collect()
}

fn headers_of(root: &Path) -> Option<Vec<PathBuf>> {
    let include = root.join("include");
    include.join(MAIN_HEADER).exists().then(|| vec![include])
}

/// The headers of the toolkit or of the wheels that a folder of libraries is part of.
fn headers_beside(library_folder: &Path) -> Option<Vec<PathBuf>> {
    let is_libraries_of = |root: &&Path| {
        let mut folders = LIBRARY_FOLDERS.iter();
        folders.any(|folder| root.join(folder) == library_folder)
    };
    let root = library_folder.ancestors().find(is_libraries_of)?;
    // A wheel never borrows headers, which could be of another version.
    match root.parent().filter(|parent| parent.ends_with("nvidia")) {
        Some(nvidia) if root.ends_with("cuda_nvrtc") => {
            let folders = WHEELS_WITH_HEADERS.map(|wheel| nvidia.join(wheel).join("include"));
            Some(folders.into())
        }
        Some(_) => Some(vec![root.join("include")]),
        None => headers_of(root),
    }
}
