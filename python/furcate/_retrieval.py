"""A vector or a score for each row of a table."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import pyarrow as pa

from . import _native, _options
from ._errors import InputError
from ._tables import Answerer

Purpose = Literal["embed", "rerank"]


class RetrievalPlan:
    """What embedding or reranking reads from a table with some header. It needs no model."""

    def __init__(
        self, purpose: Purpose, header: list[str], column: str | Sequence[str], settings: Mapping[str, Any]
    ) -> None:
        self._purpose = purpose
        self._settings = dict(settings)
        self._query = self._settings.pop("query", None)
        self._query_column = self._settings.pop("query_column", None)
        if self._query is not None and self._query_column is not None:
            raise InputError("give only one of query and query_column")
        if purpose == "rerank" and self._query is None:
            self._query_column = self._query_column or "query"

        self._columns = _native.Columns(header, column, None)
        self._columns.check_new("embedding" if purpose == "embed" else "score")
        self._positions = self._columns.text_positions()
        if self._query_column is not None:
            self._positions.append(_native.column_position(header, self._query_column))

    def answerer(self, engine: _native.Engine) -> Answerer:
        settings = _options.to_json(self._settings)
        if self._purpose == "rerank":
            native = engine.reranker(self._columns, self._query, self._query_column, settings)
            return Answerer(native, self._positions, score_schema())
        native, dimensions = engine.embedder(self._columns, settings)
        return Answerer(native, self._positions, embedding_schema(dimensions))


def embedding_schema(dimensions: int) -> pa.Schema:
    return pa.schema([("embedding", pa.list_(pa.float32(), dimensions)), ("error", pa.string())])


def score_schema() -> pa.Schema:
    return pa.schema([("score", pa.float64()), ("error", pa.string())])
