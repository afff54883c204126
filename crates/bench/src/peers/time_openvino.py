"""Times OpenVINO GenAI for `furcate bench peers`, and prints a line of JSON for each workload."""

import json
import sys
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

# Importing OpenVINO reports to its makers if this package can be imported, and uses a stub if not.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]

import numpy  # noqa: E402
import openvino  # noqa: E402
import openvino_genai  # noqa: E402

JOB = SimpleNamespace(**json.loads(sys.argv[1]))
MODEL = sys.argv[2]
# Every vocabulary has these ids.
TOKEN_IDS = 256
WARM_UP_STEPS = 2
RANDOM = numpy.random.default_rng(0)


@dataclass
class Rates:
    """In tokens a second."""

    prefill: float
    decode: float


def load() -> Any:
    properties = {"INFERENCE_NUM_THREADS": JOB.threads}
    if JOB.hyper_threading:
        properties["ENABLE_HYPER_THREADING"] = True
    if MODEL.endswith(".gguf"):
        # Otherwise it may write a converted copy beside the file.
        properties["enable_save_ov_model"] = False
    if JOB.attention == "SDPA":
        properties["ATTENTION_BACKEND"] = "SDPA"
    else:
        # This is its own configuration for low latency, except that no prompt comes from a cache.
        scheduler = openvino_genai.SchedulerConfig()
        scheduler.max_num_batched_tokens = sys.maxsize
        scheduler.enable_prefix_caching = False
        properties["scheduler_config"] = scheduler
    return openvino_genai.LLMPipeline(MODEL, "CPU", **properties)


def generate(pipeline: Any, streams: int, prompt: int, steps: int) -> Rates:
    """Prefills new random prompts, which gives each stream its first token, and decodes `steps` more."""
    ids = RANDOM.integers(TOKEN_IDS, size=(streams, prompt), dtype=numpy.int64)
    mask = numpy.ones_like(ids)
    inputs = openvino_genai.TokenizedInputs(openvino.Tensor(ids), openvino.Tensor(mask))
    # A new configuration is greedy, whatever the model's own says.
    config = openvino_genai.GenerationConfig(max_new_tokens=1 + steps, ignore_eos=True)
    result = pipeline.generate(inputs, config)
    lengths = [len(tokens) for tokens in result.tokens]
    if lengths != [1 + steps] * streams:
        raise RuntimeError(f"asked for {streams} streams of {1 + steps} tokens, and got {lengths}")
    prefill_seconds = result.perf_metrics.get_ttft().mean / 1000
    decode_seconds = result.perf_metrics.get_generate_duration().mean / 1000 - prefill_seconds
    return Rates(prefill=streams * prompt / prefill_seconds, decode=streams * steps / decode_seconds if steps else 0)


def report(workload: str, rate: float) -> None:
    version = openvino_genai.__version__
    print(json.dumps({"workload": workload, "settings": JOB.settings, "rate": rate, "version": version}))


def time_all(pipeline: Any) -> None:
    # The first pass of each shape compiles kernels and repacks weights, so each has a warm-up.
    if "prompt" in JOB.workloads:
        generate(pipeline, 1, JOB.prompt, 0)
        report("prompt", generate(pipeline, 1, JOB.prompt, 0).prefill)
    for workload, streams in (("one stream", 1), ("eight streams", JOB.streams)):
        if workload in JOB.workloads:
            generate(pipeline, streams, JOB.stream_prompt, WARM_UP_STEPS)
            report(workload, generate(pipeline, streams, JOB.stream_prompt, JOB.steps).decode)
    if "context" in JOB.workloads:
        # The long prompt is read once, for both rates. Beside it, compiling takes no time that matters.
        generate(pipeline, 1, min(JOB.prompt, JOB.long_prompt), WARM_UP_STEPS)
        rates = generate(pipeline, 1, JOB.long_prompt, JOB.steps)
        report(f"prompt of {JOB.long_prompt}", rates.prefill)
        report(f"one stream at {JOB.long_prompt}", rates.decode)


time_all(load())
