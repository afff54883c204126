"""Functions for Daft. They need `furcate[daft]`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, Unpack

import daft
import pyarrow as pa

from . import _native, _waiting
from ._frames import Frame
from ._options import EngineOptions, ModelOptions, Path, engine_json, for_worker
from ._records import Record
from ._retrieval import embedding_schema, score_schema
from ._tables import ColumnPlan
from ._worker import BATCH_ROWS, Work, Worker, deciding, retrieving

__all__ = ["decide", "embed", "rerank"]

Texts: TypeAlias = daft.Expression | Sequence[daft.Expression]
# What a worker calls the column of queries, which must differ from the texts' own names.
_QUERY_COLUMN = "furcate query"


def decide(
    text: Texts,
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
    texts = _as_list(text)
    names = [expression.name() for expression in texts]
    schema = ColumnPlan(names, questions, names, options).schema
    pool = _Pool(model, options, workers, cpus, gpus, batch_rows)
    return pool.apply("decide", deciding(questions, names, options), texts, schema)


def embed(
    text: Texts,
    model: Path,
    *,
    prompt_name: str | None = None,
    instruction: str | None = None,
    dimensions: int | None = None,
    truncate: bool = False,
    workers: int = 1,
    cpus: int = 1,
    gpus: float = 0,
    batch_rows: int = BATCH_ROWS,
    **options: Unpack[ModelOptions],
) -> daft.Expression:
    """A struct of `embedding` and `error`. Without `dimensions`, this fetches the model to learn their number."""
    texts = _as_list(text)
    size = dimensions or _waiting.result(_native.embedding_dimensions(engine_json(model, {**options, "device": "cpu"})))
    settings = {"prompt_name": prompt_name, "instruction": instruction, "dimensions": dimensions, "truncate": truncate}
    work = retrieving("embed", [expression.name() for expression in texts], settings)
    return _Pool(model, options, workers, cpus, gpus, batch_rows).apply("embed", work, texts, embedding_schema(size))


def rerank(
    text: Texts,
    model: Path,
    query: str | daft.Expression,
    *,
    instruction: str | None = None,
    truncate: bool = False,
    workers: int = 1,
    cpus: int = 1,
    gpus: float = 0,
    batch_rows: int = BATCH_ROWS,
    **options: Unpack[ModelOptions],
) -> daft.Expression:
    """A struct of `score` and `error`, for one query or for each row's own."""
    columns = _as_list(text)
    names = [expression.name() for expression in columns]
    settings: dict[str, Any] = {"instruction": instruction, "truncate": truncate}
    if isinstance(query, str):
        settings["query"] = query
    else:
        settings["query_column"] = _QUERY_COLUMN
        columns.append(query.alias(_QUERY_COLUMN))
    pool = _Pool(model, options, workers, cpus, gpus, batch_rows)
    return pool.apply("rerank", retrieving("rerank", names, settings), columns, score_schema())


def _as_list(text: Texts) -> list[daft.Expression]:
    return [text] if isinstance(text, daft.Expression) else list(text)


@dataclass
class _Pool:
    """Workers that each load one model."""

    model: Path
    options: Mapping[str, Any]
    workers: int
    cpus: int
    gpus: float
    batch_rows: int

    def apply(self, name: str, work: Work, inputs: list[daft.Expression], schema: pa.Schema) -> daft.Expression:
        model = self.model
        names = [expression.name() for expression in inputs]
        settings = for_worker(self.options, self.cpus, self.gpus)
        added = daft.DataType.from_arrow_type(pa.struct(schema))

        @daft.cls(cpus=self.cpus, gpus=self.gpus, max_concurrency=self.workers, name_override=f"furcate.{name}")
        class Stage:
            def __init__(self) -> None:
                self.worker = Worker(model, settings, work)

            @daft.method.batch(return_dtype=added, batch_size=self.batch_rows)
            def answer(self, *columns: daft.Series) -> pa.Array:
                batch = pa.table([column.to_arrow() for column in columns], names)
                answers = self.worker.answer(Frame(batch))
                fields = [column.combine_chunks() for column in answers.columns]
                return pa.StructArray.from_arrays(fields, answers.column_names)

        return Stage().answer(*inputs)
