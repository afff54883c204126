use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

#[test]
fn the_crates_use_just_what_the_code_map_says() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let map = std::fs::read_to_string(root.join("docs/architecture.md")).unwrap();
    let rows = map
        .lines()
        .skip_while(|line| !line.starts_with("| `crates/`"))
        .skip(2)
        .take_while(|line| !line.is_empty());
    let names = |cell: &str| {
        cell.split('`')
            .skip(1)
            .step_by(2)
            .map(str::to_owned)
            .collect::<Vec<_>>()
    };
    let documented: BTreeMap<_, _> = rows
        .map(|row| row.split('|').collect::<Vec<_>>())
        .map(|cells| (names(cells[1]).remove(0), names(cells[3])))
        .collect();

    let mut cargo = Command::new(env!("CARGO"));
    let output = cargo
        .args(["metadata", "--no-deps", "--offline", "--format-version=1"])
        .current_dir(root)
        .output();
    let metadata: Value = serde_json::from_slice(&output.unwrap().stdout).unwrap();
    let short = |item: &Value| match item["name"].as_str().unwrap() {
        name if name.starts_with("burn") || name.starts_with("cubecl") => Some("burn".to_owned()),
        name => name.strip_prefix("furcate-").map(str::to_owned),
    };
    let published = metadata["packages"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|package| package["publish"].is_null());
    let actual = published.map(|package| {
        let mut used: Vec<_> = package["dependencies"]
            .as_array()
            .unwrap()
            .iter()
            .filter_map(short)
            .collect();
        used.sort();
        used.dedup();
        (short(package).unwrap(), used)
    });
    assert_eq!(actual.collect::<BTreeMap<_, _>>(), documented);
}
