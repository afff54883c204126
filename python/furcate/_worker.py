"""What a worker of Ray or Daft does."""

from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from ._engine import Engine
from ._frames import Frame
from ._options import Path
from ._records import Record
from ._tables import Answerer, ColumnPlan

# Few enough that a retry loses little, and that the last tasks of a job end together.
BATCH_ROWS = 256


class Worker:
    """Loads the model once, and answers batches."""

    def __init__(
        self, model: Path, questions: Record | None, column: str | Sequence[str], options: Mapping[str, Any]
    ) -> None:
        self._engine = Engine(model, progress=False, **options)
        self._questions = questions
        self._column = column
        self._options = options
        # The batches of one job can differ in their columns.
        self._answerers: dict[tuple[str, ...], Answerer] = {}

    def answer(self, frame: Frame) -> pa.Table:
        header = tuple(frame.header)
        if header not in self._answerers:
            plan = ColumnPlan(frame.header, self._questions, self._column, self._options)
            self._answerers[header] = Answerer(self._engine._asker({}), plan)
        return self._answerers[header].answer(frame, progress=False)
