"""Ray Data and Daft, on a local cluster of two cores."""

import os
import signal
from pathlib import Path
from types import SimpleNamespace

import daft
import furcate
import furcate.daft
import furcate.ray
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import ray
from conftest import EMBEDDER, MODEL, QUESTIONS, RERANKER

ROWS = 240
BATCH_ROWS = 10
BAD_ROW = 17


@pytest.fixture(scope="module", autouse=True)
def cluster():
    os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "DO_NOT_TRACK": "1"}
    # Reading and writing need a core beside the workers'.
    ray.init("local", num_cpus=3, include_dashboard=False, object_store_memory=200 << 20, _node_ip_address="127.0.0.1")
    yield
    ray.shutdown()


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """A folder of Parquet, and its rows as one process answers them."""
    folder = tmp_path_factory.mktemp("texts")
    table = pa.table(
        {"id": range(ROWS), "text": ["lamp " * 3000 if n == BAD_ROW else f"lamp {n}" for n in range(ROWS)]}
    )
    for start in range(0, ROWS, BATCH_ROWS):
        pq.write_table(table.slice(start, BATCH_ROWS), folder / f"{start}.parquet")
    expected = furcate.Engine(MODEL).decide_table(table, QUESTIONS).to_pylist()
    assert [row["id"] for row in expected if row["error"]] == [BAD_ROW]
    return SimpleNamespace(folder=str(folder), expected=expected)


def written(folder):
    return pq.read_table(folder).sort_by("id").to_pylist()


def test_a_stage_of_ray_gives_the_bits_of_one_process(job, tmp_path):
    answered = furcate.ray.decide(ray.data.read_parquet(job.folder), MODEL, QUESTIONS, batch_rows=BATCH_ROWS)
    answered.write_parquet(tmp_path)
    assert written(tmp_path) == job.expected


def test_every_row_comes_out_once_though_a_worker_is_killed(job, tmp_path):
    class Doomed(furcate.ray.Decide):
        batches = 0

        def __call__(self, batch):
            answered = super().__call__(batch)
            self.batches += 1
            (tmp_path / f"worker-{os.getpid()}").touch()
            if self.batches == 3 and not (tmp_path / "killed").exists():
                (tmp_path / "killed").touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return answered

    ray.data.read_parquet(job.folder, override_num_blocks=ROWS // BATCH_ROWS).map_batches(
        Doomed,
        fn_constructor_args=(MODEL, QUESTIONS),
        batch_format="pyarrow",
        batch_size=BATCH_ROWS,
        compute=ray.data.ActorPoolStrategy(size=2),
        num_cpus=1,
    ).write_parquet(tmp_path / "out")
    assert written(tmp_path / "out") == job.expected
    assert (tmp_path / "killed").exists() and len(list(Path(tmp_path).glob("worker-*"))) >= 2


def test_daft_runs_the_same_job_on_ray(job, tmp_path):
    daft.set_runner_ray()
    answers = furcate.daft.decide(daft.col("text"), MODEL, QUESTIONS, workers=2, batch_rows=BATCH_ROWS)
    daft.read_parquet(job.folder).select("*", answers.unnest()).write_parquet(str(tmp_path))
    assert written(tmp_path) == job.expected


def test_both_embed_and_rerank_with_the_bits_of_one_process():
    table = pa.table({"query": ["lamp?", "parcel?"], "text": ["The lamp", "A parcel"]})
    embedded = furcate.Engine(EMBEDDER).embed_table(table).to_pylist()
    reranked = furcate.Engine(RERANKER).rerank_table(table).to_pylist()

    def rows_of(dataset):
        return pa.concat_tables(dataset.iter_batches(batch_format="pyarrow")).to_pylist()

    assert rows_of(furcate.ray.embed(ray.data.from_arrow(table), EMBEDDER, workers=1)) == embedded
    assert rows_of(furcate.ray.rerank(ray.data.from_arrow(table), RERANKER, workers=1)) == reranked
    vectors = furcate.daft.embed(daft.col("text"), EMBEDDER)
    assert daft.from_arrow(table).select("*", vectors.unnest()).to_arrow().to_pylist() == embedded
    scores = furcate.daft.rerank(daft.col("text"), RERANKER, daft.col("query"))
    assert daft.from_arrow(table).select("*", scores.unnest()).to_arrow().to_pylist() == reranked


def test_a_wrong_question_fails_before_any_worker_starts(job):
    with pytest.raises(furcate.InputError, match="type"):
        furcate.ray.decide(ray.data.read_parquet(job.folder), MODEL, {"q": {"type": "essay"}})
    with pytest.raises(furcate.InputError, match="type"):
        furcate.daft.decide(daft.col("text"), MODEL, {"q": {"type": "essay"}})
