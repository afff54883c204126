"""Writes the tables of docs/performance.md, and the README's chart, from the reports in docs/reports.

A table stands between the lines `<!-- table: NAME -->` and `<!-- end -->`. This needs `furcate` on the PATH, or its
path in FURCATE_BINARY.
"""

import argparse
import re

from figures import bench_tables, script_tables
from figures.chart import speed_chart
from figures.reports import REPOSITORY

PAGE = REPOSITORY / "docs/performance.md"
CHART = REPOSITORY / "docs/speed.svg"
TABLE_PLACE = re.compile(r"<!-- table: (\w+) -->\n.*?<!-- end -->", re.DOTALL)
TABLES = {table.__name__: table for table in bench_tables.TABLES + script_tables.TABLES}


def filled(place: re.Match[str]) -> str:
    name = place[1]
    return f"<!-- table: {name} -->\n\n{TABLES[name]()}\n\n<!-- end -->"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if a file would change")
    args = parser.parse_args()

    contents = {PAGE: TABLE_PLACE.sub(filled, PAGE.read_text("utf-8")), CHART: speed_chart()}
    for path, content in contents.items():
        if not args.check:
            path.write_text(content, "utf-8")
        elif path.read_text("utf-8") != content:
            raise SystemExit(f"{path.relative_to(REPOSITORY)} differs from the reports; run scripts/publish_figures.py")


if __name__ == "__main__":
    main()
