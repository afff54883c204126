//! Finding fixtures, reading them, and damaging copies of them.

use std::fmt::Debug;
use std::fs;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use serde_json::Value;
use tempfile::TempDir;

pub fn fixture(name: &str) -> PathBuf {
    let package = Path::new(env!("CARGO_MANIFEST_DIR"));
    package.join("fixtures").join(name)
}

/// A file among other people's configs, templates and tasks, which are not in this repository.
pub fn reference_file(name: &str) -> PathBuf {
    let folder = std::env::var_os("FURCATE_REFERENCE_DIR");
    Path::new(&folder.expect("this test needs FURCATE_REFERENCE_DIR")).join(name)
}

pub fn path_text(path: &Path) -> &str {
    path.to_str().unwrap()
}

/// The paths of the files and folders in `folder`.
pub fn entries(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap();
    entries.map(|entry| entry.unwrap().path()).collect()
}

pub fn read_json(path: impl AsRef<Path>) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

/// The numbers of a JSON array. They are parsed from their text, so an `f32` is rounded only once.
pub fn numbers<T: FromStr<Err: Debug>>(array: &Value) -> Vec<T> {
    let parse = |number: &Value| number.to_string().parse().unwrap();
    array.as_array().unwrap().iter().map(parse).collect()
}

/// A copy of a fixture's files, without its subfolders, that a test may damage.
pub fn copy_fixture(name: &str) -> TempDir {
    let folder = TempDir::new().unwrap();
    for path in entries(&fixture(name)) {
        if path.is_file() {
            fs::copy(&path, folder.path().join(path.file_name().unwrap())).unwrap();
        }
    }
    folder
}

/// A copy of a fixture with one field of its `config.json` changed.
pub fn copy_with_config(name: &str, key: &str, value: &Value) -> TempDir {
    let folder = copy_fixture(name);
    set_json_field(&folder.path().join("config.json"), key, value);
    folder
}

pub fn set_json_field(path: &Path, key: &str, value: &Value) {
    let mut json = read_json(path);
    json[key] = value.clone();
    fs::write(path, json.to_string()).unwrap();
}

pub fn edit_file(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

/// Where `text` first occurs in `bytes`.
pub fn find_text(bytes: &[u8], text: &str) -> Option<usize> {
    let mut windows = bytes.windows(text.len());
    windows.position(|window| window == text.as_bytes())
}
