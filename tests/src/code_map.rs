//! The table of crates in `docs/architecture.md` must agree with the manifests.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

/// For each crate, the sorted names of the crates that it uses.
type Dependencies = BTreeMap<String, Vec<String>>;

fn names_in_backticks(cell: &str) -> Vec<String> {
    let names = cell.split('`').skip(1).step_by(2);
    names.map(str::to_owned).collect()
}

fn documented_dependencies(root: &Path) -> Dependencies {
    let page = fs::read_to_string(root.join("docs/architecture.md")).unwrap();
    let table = page
        .lines()
        .skip_while(|line| !line.starts_with("| `crates/`"))
        .take_while(|line| !line.is_empty());
    let mut dependencies = Dependencies::new();
    // The first two lines are the heading and its rule.
    for row in table.skip(2) {
        let ["", name, _job, uses, ..] = Vec::from_iter(row.split('|'))[..] else {
            panic!("this row has too few cells: {row}");
        };
        dependencies.insert(names_in_backticks(name).remove(0), names_in_backticks(uses));
    }
    dependencies
}

/// A package's name in the table. Of other people's crates, the table lists only Burn's.
fn table_name(package: &Value) -> Option<String> {
    let name = package["name"].as_str().unwrap();
    if name.starts_with("burn") || name.starts_with("cubecl") {
        return Some("burn".to_owned());
    }
    name.strip_prefix("furcate-").map(str::to_owned)
}

fn actual_dependencies(root: &Path) -> Dependencies {
    let output = Command::new(env!("CARGO"))
        .args(["metadata", "--no-deps", "--offline", "--format-version=1"])
        .current_dir(root)
        .output()
        .unwrap();
    let metadata: Value = serde_json::from_slice(&output.stdout).unwrap();
    let mut dependencies = Dependencies::new();
    for package in metadata["packages"].as_array().unwrap() {
        let is_published = package["publish"].is_null();
        if is_published {
            let listed = package["dependencies"].as_array().unwrap();
            let mut used = Vec::from_iter(listed.iter().filter_map(table_name));
            used.sort();
            used.dedup();
            dependencies.insert(table_name(package).unwrap(), used);
        }
    }
    dependencies
}

#[test]
fn the_crates_use_just_what_the_code_map_says() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    assert_eq!(actual_dependencies(&root), documented_dependencies(&root));
}
