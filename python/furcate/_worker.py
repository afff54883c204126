"""What a worker of Ray or Daft does."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pyarrow as pa

from ._engine import Engine
from ._frames import Frame
from ._options import Path
from ._records import Record
from ._retrieval import Purpose, RetrievalPlan
from ._tables import Answerer, ColumnPlan

# Few enough that a retry loses little, and that the last tasks of a job end together.
BATCH_ROWS = 256


# Makes an engine's answerer for the tables that have some header.
Work = Callable[[Engine, list[str]], Answerer]


def deciding(questions: Record | None, column: str | Sequence[str], options: Mapping[str, Any]) -> Work:
    return lambda engine, header: ColumnPlan(header, questions, column, options).answerer(engine._asker({}))


def retrieving(purpose: Purpose, column: str | Sequence[str], settings: Mapping[str, Any]) -> Work:
    return lambda engine, header: RetrievalPlan(purpose, header, column, settings).answerer(engine._native)


class Worker:
    """Loads the model once, and answers batches."""

    def __init__(self, model: Path, options: Mapping[str, Any], work: Work) -> None:
        self._engine = Engine(model, progress=False, **options)
        self._work = work
        # The batches of one job can differ in their columns.
        self._answerers: dict[tuple[str, ...], Answerer] = {}

    def answer(self, frame: Frame) -> pa.Table:
        header = tuple(frame.header)
        if header not in self._answerers:
            self._answerers[header] = self._work(self._engine, frame.header)
        return self._answerers[header].answer(frame, progress=False)
