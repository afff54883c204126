"""Makes cells.xlsx, far-cell.xlsx and typed.parquet in tests/fixtures/tables, with openpyxl and pyarrow."""

import datetime
import decimal
import io
import zipfile
from pathlib import Path

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq

FOLDER = Path(__file__).resolve().parent.parent / "tests" / "fixtures" / "tables"
LONG = 9876543210987654321


def cells() -> None:
    book = openpyxl.Workbook()
    sheet = book.active
    sheet.append(["Tickets of March"])
    sheet.append(["seen", "order", "zip", "slack", "share", "paid", "note", "note", "text"])
    sheet.append([45356.35416666666, 11111, 42, -0.0625, 0.256, True, "one", "=two", "It broke."])
    sheet.append([45357, 7, 90210, 1.5, 1, False, None, "four", "It is late."])
    sheet["H3"].data_type = "s"
    for column, code in zip("ACDE", ["d/m/yy h:mm", "00000", "[h]:mm:ss", "0%"], strict=True):
        for row in (3, 4):
            sheet[f"{column}{row}"].number_format = code
    saved = io.BytesIO()
    book.save(saved)
    # openpyxl rounds a long number, and exporters of databases do not.
    with zipfile.ZipFile(saved) as old, zipfile.ZipFile(FOLDER / "cells.xlsx", "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b"<v>11111<", f"<v>{LONG}<".encode()))


def far_cell() -> None:
    book = openpyxl.Workbook()
    for row in (["text"], ["It broke."], ["It is late."]):
        book.active.append(row)
    book.active["XFD1048576"] = "stray"
    book.save(FOLDER / "far-cell.xlsx")


def typed() -> None:
    columns = {
        "id": pa.array([2**62 + 1, None, 3]),
        "text": ["It broke.", None, "It is late."],
        "seen": pa.array([datetime.datetime(2024, 3, 5, 8, 30), None, None], pa.timestamp("ns")),
        "day": [datetime.date(2024, 3, 5), None, datetime.date(1969, 1, 2)],
        "price": [decimal.Decimal("0.05"), decimal.Decimal("-12.50"), None],
        "parts": [[{"name": "lamp", "count": 2}, None], [], None],
    }
    pq.write_table(pa.table(columns), FOLDER / "typed.parquet", row_group_size=2, compression="zstd")


if __name__ == "__main__":
    cells()
    far_cell()
    typed()
