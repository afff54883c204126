"""The tables of pandas, Polars and Arrow, behind one interface."""

import datetime
import json
import math
import sys
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from ._errors import InputError
from ._images import image_cell

# So many rows become Python objects at a time, which bounds the memory.
CHUNK_ROWS = 2048


def _is_frame_of(table: object, library: str) -> bool:
    return library in sys.modules and isinstance(table, sys.modules[library].DataFrame)


def _plain_cell(value: object) -> object:
    """A cell that JSON has no type for, as the command reads it from Parquet."""
    if isinstance(value, datetime.datetime) and value.tzinfo:
        value = value.astimezone(datetime.UTC).replace(tzinfo=None)
    if isinstance(value, datetime.datetime) and value.microsecond and value.microsecond % 1000 == 0:
        return value.isoformat(" ", "milliseconds")
    if isinstance(value, bytes):
        return value.decode()
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _row_json(cells: tuple[Any, ...]) -> str:
    """A JSON array, or else a JSON string that says why not."""
    finite = [None if isinstance(cell, float) and not math.isfinite(cell) else cell for cell in cells]
    try:
        text = json.dumps([image_cell(cell) or cell for cell in finite], default=_plain_cell, ensure_ascii=False)
        text.encode()
    except (TypeError, ValueError) as error:
        return json.dumps(f"a cell is no text: {error}")
    return text


class Frame:
    """A user's table. Neither pandas nor Polars is imported, unless the user has done so."""

    def __init__(self, table: Any) -> None:
        self._is_pandas = _is_frame_of(table, "pandas")
        self._is_polars = _is_frame_of(table, "polars")
        self._table = table
        if self._is_pandas or self._is_polars:
            self.header = [str(name) for name in table.columns]
        elif hasattr(table, "__arrow_c_stream__"):
            self._table = pa.table(table)
            self.header = self._table.column_names
        else:
            raise InputError(f"expected a table of pandas, Polars or Arrow, and not a {type(table).__name__}")

    def __len__(self) -> int:
        return len(self._table)

    def chunks(self, positions: list[int]) -> Iterator[list[str]]:
        """The rows as JSON, with the cells of the columns at `positions`."""
        for start in range(0, len(self), CHUNK_ROWS):
            columns = [self._cells(position, start) for position in positions]
            yield [_row_json(cells) for cells in zip(*columns, strict=True)]

    def rows(self, positions: list[int]) -> list[str]:
        return [row for chunk in self.chunks(positions) for row in chunk]

    def joined(self, added: pa.Table) -> Any:
        """The table, with more columns."""
        if self._is_pandas:
            columns = added.to_pandas()
            return self._table.assign(**{name: columns[name].array for name in columns})
        if self._is_polars:
            return self._table.hstack(self.like(added))
        schema = pa.schema([*self._table.schema, *added.schema], self._table.schema.metadata)
        return pa.table([*self._table.columns, *added.columns], schema=schema)

    def like(self, other: pa.Table) -> Any:
        """Another table, of this one's kind."""
        if self._is_polars:
            return sys.modules["polars"].from_arrow(other)
        return other.to_pandas() if self._is_pandas else other

    def _cells(self, position: int, start: int) -> list[Any]:
        if self._is_pandas:
            series = self._table.iloc[start : start + CHUNK_ROWS, position]
            # Arrow refuses a column of mixed objects.
            if series.dtype == object:
                return [None if missing else cell for cell, missing in zip(series, series.isna(), strict=True)]
            column = pa.array(series)
        elif self._is_polars:
            column = self._table.to_series(position).slice(start, CHUNK_ROWS).to_arrow()
        else:
            column = self._table.column(position).slice(start, CHUNK_ROWS)
        if column.type == pa.float32():
            # Through text, it keeps its shortest digits.
            column = column.cast(pa.string()).cast(pa.float64())
        return list(column.to_pylist())
