"""Times a model in two stages of one core each, on a local Ray cluster, against one process with one core.

The arms run in turns, without a prefix cache or speculation. It also gives each stage's peak memory,
and what a hop costs.
"""

import argparse
import os
import random
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import furcate
import furcate.ray
import ray
from timing import Report, add_out_flag

STREAMS = 16
# A pass of two stages goes to the first, to the second, and back.
HOPS_PER_PASS = 3
HOP_PASSES = 500


def prompt(length: int, max_tokens: int) -> dict[str, Any]:
    return {"prompt": [random.randrange(100, 300) for _ in range(length)], "max_tokens": max_tokens, "ignore_eos": True}


def peak_megabytes(process_id: int) -> int:
    status = Path(f"/proc/{process_id}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 // 10**6


def stage_peaks(engine: furcate.ray.Engine) -> list[int]:
    actors = engine._transport.actors
    return [peak_megabytes(ray.get(actor.__ray_call__.remote(lambda _: os.getpid()))) for actor in actors]


def seconds(engine: furcate.Engine, records: list[dict[str, Any]]) -> float:
    start = time.perf_counter()
    results = engine.generate(records, progress=False)
    assert all("error" not in result for result in results), results
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-1.7B-Instruct")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--tokens", type=int, default=32, help="what each stream generates")
    add_out_flag(parser)
    args = parser.parse_args()
    report = Report()
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    ray.init("local", num_cpus=2, include_dashboard=False, object_store_memory=200 << 20, _node_ip_address="127.0.0.1")
    options: furcate.EngineOptions = {"cache_mb": 0, "speculate": "off", "batch_size": STREAMS}

    # A tiny model's pass is all hops.
    tiny = furcate.ray.Engine("random:tiny-qwen3", stages=2, progress=False, **options)
    seconds(tiny, [prompt(1, 10)])
    report.add("a hop", seconds(tiny, [prompt(1, HOP_PASSES)]) / HOP_PASSES / HOPS_PER_PASS)
    report.add("peak MB of the runtime", max(stage_peaks(tiny)))
    tiny.close()

    staged = furcate.ray.Engine(args.model, stages=2, progress=False, **options)
    whole = furcate.Engine(args.model, progress=False, **options | {"threads": 1})
    report.add("peak MB after loading", max(stage_peaks(staged)))
    workloads: dict[str, Callable[[], list[dict[str, Any]]]] = {
        "one stream": lambda: [prompt(1, args.tokens)],
        f"{STREAMS} streams": lambda: [prompt(1, args.tokens) for _ in range(STREAMS)],
        "a prefill of 2,048 tokens": lambda: [prompt(2048, 1)],
    }
    for engine in (whole, staged):
        seconds(engine, [prompt(8, 2)])
    for name, records in workloads.items():
        for _ in range(args.rounds):
            report.add(f"{name}, one process", seconds(whole, records()))
            report.add(f"{name}, two stages", seconds(staged, records()))
    report.add("peak MB after the prefill", max(stage_peaks(staged)))
    report.save(args)


if __name__ == "__main__":
    main()
