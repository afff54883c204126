"""Reads the stored reports."""

import csv
import functools
import json
import os
import statistics
import subprocess
from pathlib import Path

REPOSITORY = Path(__file__).parents[2]
FOLDER = REPOSITORY / "docs/reports"
SCRIPT_REPORT_VERSION = 1


@functools.cache
def exported_rows(name: str) -> list[dict[str, str]]:
    """furcate exports the figures, so the manual has the medians and ratios that `report show` gives."""
    furcate = os.environ.get("FURCATE_BINARY", "furcate")
    command = [furcate, "report", "csv", str(FOLDER / f"{name}.json")]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return list(csv.DictReader(output.splitlines()))


class BenchRow:
    """The row of a report of `furcate bench` that has these labels. An underscore in a label's name is a space."""

    def __init__(self, name: str, **labels: object) -> None:
        wanted = {column.replace("_", " "): str(label) for column, label in labels.items()}
        self.description = f"{name} with {wanted}"
        self.rows = [row for row in exported_rows(name) if wanted.items() <= row.items()]

    def figure(self, name: str) -> float:
        values = {row["value"] for row in self.rows if row["figure"] == name}
        if len(values) != 1:
            raise SystemExit(f"{self.description} has {len(values)} values of {name!r}, and not one")
        return float(values.pop())

    def label(self, column: str) -> str:
        return self.rows[0][column]


class ScriptReport:
    """What `--out` of a `time_*.py` script wrote."""

    def __init__(self, name: str) -> None:
        report = json.loads((FOLDER / f"{name}.json").read_text())
        if report["version"] != SCRIPT_REPORT_VERSION:
            raise SystemExit(f"{name}.json has version {report['version']}, and not {SCRIPT_REPORT_VERSION}")
        self.samples: dict[str, list[float]] = report["samples"]

    def median(self, name: str) -> float:
        return statistics.median(self.samples[name])

    def ratio(self, first: str, second: str) -> float:
        """Two arms are divided round by round, as the machine's speed drifts between rounds."""
        pairs = zip(self.samples[first], self.samples[second], strict=True)
        return statistics.median(one / other for one, other in pairs)
