"""A stage for Ray Data. It needs `furcate[ray]`."""

from collections.abc import Sequence
from typing import Any, Unpack

import pyarrow as pa
import ray
import ray.data

from ._frames import Frame
from ._options import EngineOptions, Path, for_worker
from ._records import Record
from ._tables import ColumnPlan
from ._worker import BATCH_ROWS, Worker

__all__ = ["Decide", "decide"]


class Decide:
    """A class for `Dataset.map_batches` with `batch_format="pyarrow"`. It uses what Ray has given its actor."""

    def __init__(
        self,
        model: Path,
        questions: Record | None = None,
        column: str | Sequence[str] = "text",
        **options: Unpack[EngineOptions],
    ) -> None:
        resources = ray.get_runtime_context().get_assigned_resources()
        settings = for_worker(options, cpus=resources.get("CPU", 1), gpus=resources.get("GPU", 0))
        self._worker = Worker(model, questions, column, settings)

    def __call__(self, batch: pa.Table) -> pa.Table:
        frame = Frame(batch)
        return frame.joined(self._worker.answer(frame))


def decide(
    dataset: ray.data.Dataset,
    model: Path,
    questions: Record | None = None,
    column: str | Sequence[str] = "text",
    *,
    workers: int | None = None,
    cpus: int = 1,
    gpus: float = 0,
    batch_rows: int = BATCH_ROWS,
    **options: Unpack[EngineOptions],
) -> ray.data.Dataset:
    """The dataset, with the answers' columns. Each worker gets `cpus` and `gpus`; by default they fill the cluster."""
    # What would fail in every worker fails here.
    if schema := dataset.schema(fetch_if_missing=False):
        ColumnPlan(list(schema.names), questions, column, options)
    arguments: dict[str, Any] = {"model": model, "questions": questions, "column": column, **options}
    return dataset.map_batches(
        Decide,
        fn_constructor_kwargs=arguments,
        batch_format="pyarrow",
        batch_size=batch_rows,
        compute=ray.data.ActorPoolStrategy(size=workers),
        num_cpus=cpus,
        num_gpus=gpus,
        udf_modifying_row_count=False,
    )
