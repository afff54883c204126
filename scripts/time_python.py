"""Times the Python package against its targets, with the arms in turns.

table    `decide_table` against the command, each with loading the model. FILE has JSON lines with a `text`.
ray      Two one-core workers against one, from when all have started. FILE is the same.
harness  lm-evaluation-harness with `furcate` against `hf`, without loading. FILE is an input of `furcate score`.
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import furcate
import pyarrow as pa
from timing import Report, add_out_flag

QUESTIONS = Path(__file__).parents[1] / "examples/questions.json"
TASK = Path(__file__).parents[1] / "tests/fixtures/harness-task.json"
TARGETS = {"table": 0.97, "ray": 1.8, "harness": 3.0}
RAY_BATCH_ROWS = 16
# An arm is one way to do the work, and returns its seconds. The first is compared with the fastest of the others.
Arms = dict[str, Callable[[], float]]


def timed(work: Callable[..., object], *arguments: Any, **keywords: Any) -> float:
    start = time.perf_counter()
    work(*arguments, **keywords)
    return time.perf_counter() - start


def table_arms(options: argparse.Namespace, records: list[dict[str, Any]]) -> Arms:
    table = pa.Table.from_pylist(records)
    questions = json.loads(QUESTIONS.read_text())
    command = [options.furcate, "decide", "-", "--questions", QUESTIONS, "--model", options.model]
    lines = "\n".join(map(json.dumps, records))
    return {
        "Python": partial(timed, lambda: furcate.Engine(options.model).decide_table(table, questions, progress=False)),
        "command": partial(timed, subprocess.run, command, input=lines, text=True, check=True, capture_output=True),
    }


def ray_arms(options: argparse.Namespace, records: list[dict[str, Any]]) -> Arms:
    import ray
    from furcate.ray import Decide

    class Clocked(Decide):
        """Returns when each batch ran, in place of its answers."""

        def __call__(self, batch: pa.Table) -> pa.Table:
            start = time.time()
            super().__call__(batch)
            return pa.table({"worker": [os.getpid()], "rows": [len(batch)], "start": [start], "end": [time.time()]})

    def seconds(workers: int) -> float:
        stage = ray.data.from_items(records, override_num_blocks=len(records) // RAY_BATCH_ROWS).map_batches(
            Clocked,
            fn_constructor_args=(options.model, json.loads(QUESTIONS.read_text())),
            batch_format="pyarrow",
            batch_size=RAY_BATCH_ROWS,
            compute=ray.data.ActorPoolStrategy(size=workers),
            num_cpus=1,
        )
        batches = pa.Table.from_pylist(stage.take_all()).to_pandas()
        # The clock starts when the last worker does. A batch that was running then counts in part.
        start = batches.groupby("worker")["start"].min().max()
        end = batches["end"].max()
        shares_after_start = ((batches["end"] - start) / (batches["end"] - batches["start"])).clip(0, 1)
        rows_after_start = (shares_after_start * batches["rows"]).sum()
        return float((end - start) * len(records) / rows_after_start)

    ray.init("local", include_dashboard=False)
    return {"two workers": partial(seconds, 2), "one worker": partial(seconds, 1)}


def harness_arms(options: argparse.Namespace, records: list[dict[str, Any]]) -> Arms:
    import lm_eval
    from furcate.lm_eval import FurcateLM
    from lm_eval.models.huggingface import HFLM
    from lm_eval.tasks import TaskManager

    def seconds(load: Callable[[], Any]) -> float:
        with tempfile.NamedTemporaryFile("w", suffix=".jsonl") as file:
            file.write("\n".join(map(json.dumps, records)))
            file.flush()
            task = json.loads(TASK.read_text()) | {"dataset_kwargs": {"data_files": {"test": file.name}}}
            tasks = TaskManager(include_defaults=False).load([task])
            model = load()
            start = time.perf_counter()
            results = lm_eval.evaluate(model, tasks, bootstrap_iters=0)
        print("accuracy:", results["results"]["local"]["acc,none"])
        return time.perf_counter() - start

    loads = {"furcate": partial(FurcateLM, options.model)}
    for setting in options.hf:
        dtype, size = setting.split(",")
        loads[f"hf in {dtype}, {size} rows"] = partial(HFLM, options.model, device="cpu", dtype=dtype, batch_size=size)
    return {name: partial(seconds, load) for name, load in loads.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workload", choices=TARGETS)
    parser.add_argument("file", type=Path, metavar="FILE")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-1.7B-Instruct")
    parser.add_argument("--furcate", default="target/release/furcate")
    parser.add_argument("--hf", nargs="+", default=["float32,4", "float32,16", "bfloat16,16"], metavar="DTYPE,ROWS")
    parser.add_argument("--limit", type=int, default=256, help="the records to take")
    parser.add_argument("--rounds", type=int, default=3)
    add_out_flag(parser)
    options = parser.parse_args()

    records = [json.loads(line) for line in options.file.read_text().splitlines()[: options.limit]]
    make_arms = {"table": table_arms, "ray": ray_arms, "harness": harness_arms}[options.workload]
    arms = make_arms(options, records)
    report = Report()
    for _ in range(options.rounds):
        for name, arm in arms.items():
            report.add(name, arm())
    report.save(options)
    ours, *others = map(statistics.median, report.samples.values())
    print(f"{min(others) / ours:.2f}x; the target is {TARGETS[options.workload]}x")


if __name__ == "__main__":
    main()
