"""The races of `bench peers`, which both the tables and the chart show."""

from typing import NamedTuple

from .reports import BenchRow

FASTEST_PEER = "furcate against the fastest peer"


class Weights(NamedTuple):
    title: str
    # The end of its reports' names.
    suffix: str
    prefill_aim: float
    eight_streams_aim: float | None


MODELS = {"SmolLM2-1.7B": "1.7b", "Qwen3.5-0.8B": "qwen"}
WEIGHTS = [
    Weights("16-bit", "16", prefill_aim=2.5, eight_streams_aim=None),
    Weights("Q8_0", "Q8_0", prefill_aim=2.25, eight_streams_aim=2.5),
    Weights("--quantize q8", "q8", prefill_aim=3, eight_streams_aim=2.5),
    Weights("Q4_0", "Q4_0", prefill_aim=2.25, eight_streams_aim=2.5),
    Weights("Q4_K_M", "Q4_K_M", prefill_aim=2.25, eight_streams_aim=2.5),
]
ONE_STREAM_AIM = 1.2


def against_fastest_peer(report: str, workload: str) -> BenchRow:
    return BenchRow(report, table=FASTEST_PEER, workload=workload)


def race(model: str, weights: Weights, workload: str) -> BenchRow:
    return against_fastest_peer(f"peers-{MODELS[model]}-{weights.suffix}", workload)
