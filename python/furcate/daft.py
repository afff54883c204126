"""A function for Daft. It needs `furcate[daft]`."""

from collections.abc import Sequence
from typing import Unpack

import daft
import pyarrow as pa

from ._frames import Frame
from ._options import EngineOptions, Path, for_worker
from ._records import Record
from ._tables import ColumnPlan
from ._worker import BATCH_ROWS, Worker

__all__ = ["decide"]


def decide(
    text: daft.Expression | Sequence[daft.Expression],
    model: Path,
    questions: Record | None = None,
    *,
    workers: int = 1,
    cpus: int = 1,
    gpus: float = 0,
    batch_rows: int = BATCH_ROWS,
    **options: Unpack[EngineOptions],
) -> daft.Expression:
    """A struct of the answers' columns, for a text or for several under their names. `.unnest()` spreads it."""
    texts = [text] if isinstance(text, daft.Expression) else list(text)
    names = [expression.name() for expression in texts]
    added = daft.DataType.from_arrow_type(pa.struct(ColumnPlan(names, questions, names, options).schema))
    settings = for_worker(options, cpus, gpus)

    @daft.cls(cpus=cpus, gpus=gpus, max_concurrency=workers, name_override="furcate.decide")
    class Decide:
        def __init__(self) -> None:
            self.worker = Worker(model, questions, names, settings)

        @daft.method.batch(return_dtype=added, batch_size=batch_rows)
        def answer(self, *columns: daft.Series) -> pa.Array:
            batch = pa.table([column.to_arrow() for column in columns], names)
            answers = self.worker.answer(Frame(batch))
            fields = [column.combine_chunks() for column in answers.columns]
            return pa.StructArray.from_arrays(fields, answers.column_names)

    return Decide().answer(*texts)
