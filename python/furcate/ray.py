"""Stages for Ray Data, and one model across a cluster. They need `furcate[ray]`."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any, Unpack

import pyarrow as pa
import ray
import ray.data

from ._frames import Frame
from ._options import EngineOptions, ModelOptions, Path, for_worker
from ._pipeline import Engine, main
from ._records import Record
from ._retrieval import Purpose, RetrievalPlan
from ._tables import ColumnPlan
from ._worker import BATCH_ROWS, Work, Worker, deciding, retrieving

__all__ = ["Decide", "Engine", "decide", "embed", "rerank"]


class _Stage:
    def __init__(self, model: Path, options: Mapping[str, Any], work: Work) -> None:
        resources = ray.get_runtime_context().get_assigned_resources()
        settings = for_worker(options, cpus=resources.get("CPU", 1), gpus=resources.get("GPU", 0))
        self._worker = Worker(model, settings, work)

    def __call__(self, batch: pa.Table) -> pa.Table:
        frame = Frame(batch)
        return frame.joined(self._worker.answer(frame))


class Decide(_Stage):
    """A class for `Dataset.map_batches` with `batch_format="pyarrow"`. It uses what Ray has given its actor."""

    def __init__(
        self,
        model: Path,
        questions: Record | None = None,
        column: str | Sequence[str] = "text",
        **options: Unpack[EngineOptions],
    ) -> None:
        super().__init__(model, options, deciding(questions, column, options))


class _Retrieve(_Stage):
    def __init__(
        self,
        model: Path,
        options: Mapping[str, Any],
        purpose: Purpose,
        column: str | Sequence[str],
        settings: Mapping[str, Any],
    ) -> None:
        super().__init__(model, options, retrieving(purpose, column, settings))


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
    return _mapped(dataset, Decide, arguments, workers, cpus, gpus, batch_rows)


def embed(
    dataset: ray.data.Dataset,
    model: Path,
    column: str | Sequence[str] = "text",
    *,
    prompt_name: str | None = None,
    instruction: str | None = None,
    dimensions: int | None = None,
    truncate: bool = False,
    workers: int | None = None,
    cpus: int = 1,
    gpus: float = 0,
    batch_rows: int = BATCH_ROWS,
    **options: Unpack[ModelOptions],
) -> ray.data.Dataset:
    """The dataset, with the column `embedding`. See `Engine.embed_table` and `decide`."""
    settings = {"prompt_name": prompt_name, "instruction": instruction, "dimensions": dimensions, "truncate": truncate}
    arguments = _retrieval_arguments(dataset, model, options, "embed", column, settings)
    return _mapped(dataset, _Retrieve, arguments, workers, cpus, gpus, batch_rows)


def rerank(
    dataset: ray.data.Dataset,
    model: Path,
    query: str | None = None,
    column: str | Sequence[str] = "text",
    *,
    query_column: str | None = None,
    instruction: str | None = None,
    truncate: bool = False,
    workers: int | None = None,
    cpus: int = 1,
    gpus: float = 0,
    batch_rows: int = BATCH_ROWS,
    **options: Unpack[ModelOptions],
) -> ray.data.Dataset:
    """The dataset, with the column `score`. See `Engine.rerank_table` and `decide`."""
    settings = {"query": query, "query_column": query_column, "instruction": instruction, "truncate": truncate}
    arguments = _retrieval_arguments(dataset, model, options, "rerank", column, settings)
    return _mapped(dataset, _Retrieve, arguments, workers, cpus, gpus, batch_rows)


def _retrieval_arguments(
    dataset: ray.data.Dataset,
    model: Path,
    options: Mapping[str, Any],
    purpose: Purpose,
    column: str | Sequence[str],
    settings: Mapping[str, Any],
) -> dict[str, Any]:
    if schema := dataset.schema(fetch_if_missing=False):
        RetrievalPlan(purpose, list(schema.names), column, settings)
    return {"model": model, "options": options, "purpose": purpose, "column": column, "settings": settings}


def _mapped(
    dataset: ray.data.Dataset,
    stage: type[_Stage],
    arguments: dict[str, Any],
    workers: int | None,
    cpus: int,
    gpus: float,
    batch_rows: int,
) -> ray.data.Dataset:
    return dataset.map_batches(
        stage,
        fn_constructor_kwargs=arguments,
        batch_format="pyarrow",
        batch_size=batch_rows,
        compute=ray.data.ActorPoolStrategy(size=workers),
        num_cpus=cpus,
        num_gpus=gpus,
        udf_modifying_row_count=False,
    )


if __name__ == "__main__":
    sys.exit(main())
