"""The same questions about each row of a table."""

from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from . import _native, _waiting
from ._errors import InputError
from ._frames import Frame
from ._options import Path
from ._progress import Progress
from ._records import Record, to_json

_TYPES = {
    "text": pa.string(),
    "list": pa.list_(pa.string()),
    "number": pa.float64(),
    "date": pa.date32(),
    "flag": pa.bool_(),
}


class ColumnPlan:
    """What questions read from a table with some header, and what they add to it. It needs no model."""

    def __init__(
        self, header: list[str], questions: Record | None, column: str | Sequence[str], options: Mapping[str, Any]
    ) -> None:
        self.columns = _native.Columns(header, column, _questions_json(questions, options.get("heads")))
        self.positions = self.columns.text_positions()
        self.marks_unsure = options.get("min_probability") is not None
        self.schema = pa.schema((name, _TYPES[kind]) for name, kind in self.columns.schema(self.marks_unsure))

    def answerer(self, asker: _native.Asker) -> "Answerer":
        return Answerer(asker.answerer(self.columns, self.marks_unsure), self.positions, self.schema)


class Answerer:
    """Gives the columns of `schema` for tables whose cells at `positions` it reads."""

    def __init__(self, native: _native.Answerer, positions: list[int], schema: pa.Schema) -> None:
        self._native = native
        self._positions = positions
        self._schema = schema

    def answer(self, frame: Frame, progress: bool) -> pa.Table:
        """The columns that the answers add."""
        batches = []
        with Progress(progress, len(frame)) as bar:
            for rows in frame.chunks(self._positions):
                cells = _waiting.result(self._native.answer(rows), lambda note: bar.advance(note["rows"]))
                columns = map(_array, zip(*cells, strict=True), self._schema.types)
                batches.append(pa.record_batch(list(columns), schema=self._schema))
        return pa.Table.from_batches(batches, self._schema)


class LabelledTable:
    """A table's texts and right answers, as the native part takes them."""

    def __init__(
        self,
        table: Any,
        questions: Record | None,
        column: str | Sequence[str],
        *,
        ask: str | None,
        labels: str,
        heads: Path | None,
    ) -> None:
        self._frame = Frame(table)
        if ask is None:
            asked = _questions_json(questions, heads)
        elif questions is None:
            position = _native.column_position(self._frame.header, labels)
            asked = _native.question_of_labels(ask, labels, self._frame.rows([position]))
        else:
            raise InputError("give only one of questions and ask")
        self.columns = _native.Columns(self._frame.header, column, asked)
        self.rows = self._frame.rows(self.columns.text_and_label_positions())

    def findings(self, call: _native.Call, progress: bool) -> Any:
        """Waits for what the command prints as JSON lines, and returns it as a table of this one's kind."""
        with Progress(progress) as bar:
            lines = _waiting.result(call, bar.step)
        return self._frame.like(pa.Table.from_pylist(lines))


def _questions_json(questions: Record | None, heads: Path | None) -> str:
    """The given questions, or else those that the heads were fitted for."""
    if questions is not None:
        return to_json(questions)
    if heads is None:
        raise InputError("there are no questions; give some, or heads that were fitted for them")
    return _native.questions_of_heads(heads)


def _array(cells: tuple[Any, ...], kind: pa.DataType) -> pa.Array:
    if kind == pa.float64():
        # Arrow refuses a whole number that a float rounds.
        return pa.array([None if cell is None else float(cell) for cell in cells], kind)
    if kind == pa.date32():
        return pa.array(cells, pa.string()).cast(kind)
    return pa.array(cells, kind)
