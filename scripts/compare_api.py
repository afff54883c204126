"""Runs cargo-semver-checks on two folders of rustdoc's JSON.

The tool takes an item that moved to another crate, and is re-exported, for a missing one. So each such
item is compared with the crate that it is in now.
"""

import copy
import json
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

Crate = dict[str, Any]

# It promises no stability.
INTERNAL = "furcate_kernels"


def root(crate: Crate) -> dict[str, Any]:
    module: dict[str, Any] = crate["index"][str(crate["root"])]
    return module


def exports(crate: Crate) -> dict[str, dict[str, Any]]:
    """The public items of the crate's root, by name."""
    items = [crate["index"][str(item)] for item in root(crate)["inner"]["module"]["items"]]
    public = [item for item in items if item["visibility"] == "public"]
    return {item["name"] or item["inner"]["use"]["name"]: item for item in public}


def home(crate: Crate, item: dict[str, Any]) -> list[str]:
    """The path of the item's definition."""
    target = item["inner"].get("use", item)["id"]
    path: list[str] = crate["paths"][str(target)]["path"]
    return path


def part(crate: Crate, crate_name: str, names: dict[str, str]) -> Crate:
    """The crate under another name, with only some of its root's items, renamed."""
    crate = copy.deepcopy(crate)
    kept = {new: exports(crate)[old] for old, new in names.items()}
    for name, item in kept.items():
        item["inner"].get("use", item)["name"] = name
    root(crate)["inner"]["module"]["items"] = [item["id"] for item in kept.values()]
    root(crate)["name"] = crate_name
    return crate


def is_compatible(tool: str, old: Crate, new_file: Path) -> bool:
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        json.dump(old, file)
        file.flush()
        files = ["--baseline-rustdoc", file.name, "--current-rustdoc", str(new_file)]
        return subprocess.call([tool, "semver-checks", "--release-type", "minor", *files]) == 0


def main(tool: str, old_folder: Path, new_folder: Path) -> int:
    failures = 0
    for file in sorted(old_folder.glob("*.json")):
        if file.stem == INTERNAL:
            continue
        old, new = (json.loads((folder / file.name).read_text()) for folder in (old_folder, new_folder))
        names_by_crate: dict[str, dict[str, str]] = defaultdict(dict)
        for name, item in exports(old).items():
            if name not in exports(new):
                print(f"{file.stem}::{name} is gone", file=sys.stderr)
                failures += 1
            elif home(old, item)[0] == file.stem:
                path = home(new, exports(new)[name])
                names_by_crate[path[0]][name] = name if path[0] == file.stem else path[-1]
        for crate_name, names in names_by_crate.items():
            failures += not is_compatible(tool, part(old, crate_name, names), new_folder / f"{crate_name}.json")
    return min(failures, 1)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3])))
