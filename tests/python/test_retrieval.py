"""Embedding and reranking, of records and of tables."""

import asyncio

import furcate
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from conftest import EMBEDDER, RERANKER, command

TEXTS = ["The lamp", "A parcel"]


def test_records_get_the_commands_results():
    records = [{"id": "a", "text": TEXTS[0], "prompt_name": "query"}, {"text": TEXTS[1], "dimensions": 4}]
    embedder = furcate.Engine(EMBEDDER)
    assert embedder.embed(records) == command("embed", "-", records=records, model=EMBEDDER)
    assert asyncio.run(embedder.aembed(records[0])) == next(embedder.embed_each(records))
    search = {"query": "lamp?", "documents": TEXTS}
    assert [furcate.Engine(RERANKER).rerank(search)] == command("rerank", "-", records=[search], model=RERANKER)


@pytest.mark.parametrize("table_of", [pd.DataFrame, pl.DataFrame, pa.table])
def test_tables_get_the_results_of_records(table_of):
    table = table_of({"query": ["lamp?", "parcel?", "lamp?"], "text": [*TEXTS, "7" * 3000]})
    embedder = furcate.Engine(EMBEDDER)
    rows = pa.table(embedder.embed_table(table, dimensions=4)).to_pylist()
    expected = embedder.embed([{"text": text, "dimensions": 4} for text in TEXTS])
    for row, result in zip(rows, expected, strict=False):
        assert row["embedding"] == np.float32(result["embedding"]).tolist()
    assert rows[2]["embedding"] is None and "truncate" in rows[2]["error"]

    reranker = furcate.Engine(RERANKER)
    scores = reranker.rerank({"query": "lamp?", "documents": TEXTS})["scores"]
    assert pa.table(reranker.rerank_table(table, "lamp?"))["score"].to_pylist()[:2] == scores
    own = pa.table(reranker.rerank_table(table))["score"].to_pylist()
    assert own[0] == scores[0] and own[1] != scores[1]


def test_a_language_model_embeds_only_with_a_pooling(engine):
    with pytest.raises(furcate.Error, match=r"does not say how to pool.*\(pooling\)"):
        engine.embed({"text": "a"})
    assert len(furcate.Engine(RERANKER, pooling="mean").embed({"text": "a"})["embedding"]) == 42
