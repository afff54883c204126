"""The command's flags, as keywords. None stands for the default."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

Path = str | os.PathLike[str]
Readout = Literal["auto", "label", "likelihood", "verify", "trained"]


class EvalOptions(TypedDict, total=False):
    """How questions are put."""

    layout: str | None
    rotations: int | None
    template: Path | None
    heads: Path | None
    min_probability: float | None


class PromptOptions(EvalOptions, total=False):
    """How questions are put, and how their answers are read."""

    readout: Readout | None


class EngineOptions(PromptOptions, total=False):
    """How a model is loaded and run, and the defaults of its calls."""

    adapter: Path | None
    chat_template: Path | None
    quantize: str | None
    precision: str | None
    kv: str | None
    device: str | None
    threads: int | None
    instruction_set: str | None
    memory_mb: int | None
    expert_mb: int | None
    ignore_free_memory: bool
    cache_mb: int | None
    max_request_tokens: int | None
    chunk_tokens: int | None
    batch_size: int | None

    speculate: str | None
    drafter: Path | None
    draft_depth: int | None
    draft_branches: int | None
    draft_vocabulary: int | None

    sampling: Literal["default", "model"] | None
    max_tokens: int | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    repetition_penalty: float | None
    presence_penalty: float | None
    frequency_penalty: float | None
    seed: int | None
    stop: str | Sequence[str] | None
    ignore_eos: bool
    thinking: bool | None
    reasoning_budget: int | None
    reasoning_effort: str | None


def keywords(options: Mapping[str, Any]) -> list[tuple[str, str]]:
    def word(value: Any) -> str:
        return str(value).lower() if isinstance(value, bool) else str(value)

    listed = {name: value if isinstance(value, list | tuple) else [value] for name, value in options.items()}
    return [(name, word(value)) for name, values in listed.items() for value in values if value is not None]


def split(options: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Those for prompts, and the others."""
    prompts = {name: value for name, value in options.items() if name in PromptOptions.__optional_keys__}
    return prompts, {name: value for name, value in options.items() if name not in prompts}


def for_worker(options: Mapping[str, Any], cpus: float, gpus: float) -> dict[str, Any]:
    """With the cores or the GPU that a cluster has given. It hides the other GPUs."""
    return {"threads": max(1, int(cpus)), "device": "cuda" if gpus else "cpu", **options}
