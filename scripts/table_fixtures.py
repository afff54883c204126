"""Makes the workbooks and Parquet files in tests/fixtures/tables, with openpyxl, pyarrow and DuckDB."""

import datetime
import decimal
import io
import uuid
import zipfile
from pathlib import Path

import duckdb
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq

FOLDER = Path(__file__).resolve().parent.parent / "tests" / "fixtures" / "tables"
# More digits than a spreadsheet keeps.
LONG_NUMBER = 9876543210987654321


def cells() -> None:
    """A workbook with a title above its header, a repeated column name, and cells of every format."""
    book = openpyxl.Workbook()
    sheet = book.active
    sheet.append(["Tickets of March"])
    sheet.append(["seen", "order", "zip", "slack", "share", "paid", "note", "note", "text"])
    sheet.append([45356.35416666666, 11111, 42, -0.0625, 0.256, True, "one", "=two", "It broke."])
    sheet.append([45357, 7, 90210, 1.5, 1, False, None, "four", "It is late."])
    # This text looks like a formula, and is none.
    sheet["H3"].data_type = "s"
    number_formats = {"A": "d/m/yy h:mm", "C": "00000", "D": "[h]:mm:ss", "E": "0%"}
    for column, number_format in number_formats.items():
        for row in (3, 4):
            sheet[f"{column}{row}"].number_format = number_format
    saved = io.BytesIO()
    book.save(saved)
    # openpyxl rounds a long number, and exporters of databases do not.
    with zipfile.ZipFile(saved) as old, zipfile.ZipFile(FOLDER / "cells.xlsx", "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b"<v>11111<", f"<v>{LONG_NUMBER}<".encode()))


def far_cell() -> None:
    """A small table in a sheet whose very last cell has a value."""
    book = openpyxl.Workbook()
    for row in (["text"], ["It broke."], ["It is late."]):
        book.active.append(row)
    book.active["XFD1048576"] = "stray"
    book.save(FOLDER / "far-cell.xlsx")


def typed() -> None:
    """Parquet's common types, with nulls and nesting, in two row groups."""
    columns = {
        "id": pa.array([2**62 + 1, None, 3]),
        "text": ["It broke.", None, "It is late."],
        "seen": pa.array([datetime.datetime(2024, 3, 5, 8, 30), None, None], pa.timestamp("ns")),
        "day": [datetime.date(2024, 3, 5), None, datetime.date(1969, 1, 2)],
        "price": [decimal.Decimal("0.05"), decimal.Decimal("-12.50"), None],
        "parts": [[{"name": "lamp", "count": 2}, None], [], None],
    }
    pq.write_table(pa.table(columns), FOLDER / "typed.parquet", row_group_size=2, compression="zstd")


def formulas() -> None:
    """openpyxl stores no value for a formula."""
    book = openpyxl.Workbook()
    for row in (["text", "total"], ['=B2&"!"', 1], ["It is late.", "=1+1"], ["#N/A", 2]):
        book.active.append(row)
    book.save(FOLDER / "formulas.xlsx")


def logical() -> None:
    """Parquet's rarer logical types and extreme values, as pyarrow and DuckDB write them."""
    waited = [datetime.timedelta(minutes=90), datetime.timedelta(hours=-36, milliseconds=-250)]
    columns = {
        "text": ["It broke.", "It is late."],
        "opened": pa.array([30_600 * 10**9, 1], pa.time64("ns")),
        "waited": pa.array(waited, pa.duration("ms")),
        "until": pa.array([2**63 - 1, -(2**63) + 1], pa.timestamp("us")),
        "key": pa.array([uuid.UUID(int=7).bytes, b"0123456789abcdef"], pa.uuid()),
        "team": pa.array(["billing", "sales"]).dictionary_encode(),
        "seen": pa.array([0, 60], pa.timestamp("s", "Europe/Lisbon")),
        "ratio": [float("inf"), float("nan")],
        "calls": pa.array([[{"took": 61}], []], pa.list_(pa.struct([("took", pa.duration("s"))]))),
    }
    pq.write_table(pa.table(columns), FOLDER / "logical.parquet", compression="brotli")
    query = "select 'a' as text, interval 26 hours as waited, 'infinity'::date as until"
    duckdb.sql(query).write_parquet(str(FOLDER / "duckdb.parquet"))


if __name__ == "__main__":
    cells()
    far_cell()
    typed()
    formulas()
    logical()
