"""The same questions about each row of a table."""

from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from . import _native, _waiting
from ._frames import Frame
from ._progress import Progress
from ._records import Record, to_json

_TYPES = {
    "text": pa.string(),
    "list": pa.list_(pa.string()),
    "number": pa.float64(),
    "date": pa.date32(),
    "flag": pa.bool_(),
}


class Plan:
    """What questions read from a table with some header, and what they add to it. It needs no model."""

    def __init__(
        self, header: list[str], questions: Record, column: str | Sequence[str], options: Mapping[str, Any]
    ) -> None:
        self.columns = _native.Columns(header, column, to_json(questions))
        self.positions = self.columns.positions(False)
        self.marks_unsure = options.get("min_probability") is not None
        self.schema = pa.schema((name, _TYPES[kind]) for name, kind in self.columns.schema(self.marks_unsure))


class Answerer:
    """Answers tables of one plan, and remembers the texts that came last."""

    def __init__(self, asker: _native.Asker, plan: Plan) -> None:
        self.plan, self._native = plan, asker.answerer(plan.columns, plan.marks_unsure)

    def added(self, frame: Frame, progress: bool) -> pa.Table:
        batches = []
        with Progress(progress, len(frame)) as bar:
            for rows in frame.chunks(self.plan.positions):
                cells = _waiting.result(self._native.answer(rows), lambda note: bar.advance(note["rows"]))
                columns = map(_array, zip(*cells, strict=True), self.plan.schema.types)
                batches.append(pa.record_batch(list(columns), schema=self.plan.schema))
        return pa.Table.from_batches(batches, self.plan.schema)


def _array(cells: tuple[Any, ...], kind: pa.DataType) -> pa.Array:
    if kind == pa.float64():
        # Arrow refuses a whole number that a float rounds.
        return pa.array([None if cell is None else float(cell) for cell in cells], kind)
    return pa.array(cells, pa.string()).cast(kind) if kind == pa.date32() else pa.array(cells, kind)


def measured(frame: Frame, call: _native.Call, progress: bool) -> Any:
    """The command's JSON lines, as a table of the frame's kind."""
    with Progress(progress) as bar:
        return frame.like(pa.Table.from_pylist(_waiting.result(call, bar.step)))
