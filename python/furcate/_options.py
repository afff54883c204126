"""The keywords, which have the names of the command's flags. None stands for the default."""

import json
import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

from ._errors import InputError

Path = str | os.PathLike[str]
Readout = Literal["auto", "label", "likelihood", "verify", "trained"]

# The variables that give a keyword's default, as they give its flag's.
_VARIABLES = {
    "precision": "FURCATE_PRECISION",
    "instruction_set": "FURCATE_INSTRUCTION_SET",
    "cache_dir": "FURCATE_CACHE_DIR",
}


class EvalOptions(TypedDict, total=False):
    """How questions are put."""

    layout: str | None
    rotations: int | None
    template: Path | None
    heads: Path | None
    min_probability: float | dict[str, float] | None


class PromptOptions(EvalOptions, total=False):
    """How questions are put, and how their answers are read."""

    readout: Readout | None


class ModelOptions(TypedDict, total=False):
    """How a model is loaded and run."""

    adapter: Path | None
    chat_template: Path | None
    max_image_tokens: int | None
    mmproj: Path | None
    pooling: str | None
    quantize: str | None
    precision: str | None
    kv: str | None
    device: str | None
    experts_device: str | None
    threads: int | None
    instruction_set: str | None
    memory_mb: int | None
    expert_mb: int | None
    ignore_free_memory: bool
    cache_mb: int | None
    cache_dir: Path | None
    cache_disk_mb: int | None
    max_request_tokens: int | None
    chunk_tokens: int | None
    batch_size: int | None


class SpeculationOptions(TypedDict, total=False):
    """What drafts tokens, and how many."""

    speculate: str | None
    drafter: Path | None
    draft_depth: int | None
    draft_branches: int | None
    draft_vocabulary: int | None


class GenerationOptions(TypedDict, total=False):
    """Defaults for the fields that a record to generate for leaves out."""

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
    json_schema: Path | dict[str, Any] | None
    regex: str | None
    choice: str | Sequence[str] | None


class EngineOptions(PromptOptions, ModelOptions, SpeculationOptions, GenerationOptions, total=False):
    """How a model is loaded and run, and the defaults of its calls."""


def select(options: Mapping[str, Any], group: Any) -> dict[str, Any]:
    """The keywords that belong to one of the classes above."""
    return {name: value for name, value in options.items() if name in group.__optional_keys__}


def engine_json(model: Path | None, options: Mapping[str, Any]) -> str:
    """The keywords that load a model, grouped as the native part's structs are."""
    _refuse_unknown(options, EngineOptions)
    name = model or os.environ.get("FURCATE_MODEL")
    if not name:
        raise InputError("name a model with model or FURCATE_MODEL, such as HuggingFaceTB/SmolLM2-360M-Instruct")
    from_environment = {keyword: os.environ.get(variable) or None for keyword, variable in _VARIABLES.items()}
    given = _plain(from_environment) | _plain(options)
    groups = {"model": ModelOptions, "speculation": SpeculationOptions, "generation": GenerationOptions}
    return json.dumps(_plain({"name": name}) | {key: select(given, group) for key, group in groups.items()})


def prompts_json(options: Mapping[str, Any]) -> str:
    _refuse_unknown(options, PromptOptions)
    return to_json(options)


def to_json(options: Mapping[str, Any]) -> str:
    return json.dumps(_plain(options))


def for_worker(options: Mapping[str, Any], cpus: float, gpus: float) -> dict[str, Any]:
    """Adds the cores or the GPU that a cluster has given to a worker. The cluster hides the other GPUs."""
    return {"threads": max(1, int(cpus)), "device": "cuda" if gpus else "cpu", **options}


def _refuse_unknown(options: Mapping[str, Any], group: Any) -> None:
    for name in options:
        if name not in group.__optional_keys__:
            raise InputError(f'there is no keyword "{name}"')


def _plain(options: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords that are not None, in the types of JSON."""
    plain = {}
    for name, value in options.items():
        if value is not None:
            try:
                plain[name] = json.loads(json.dumps(value, default=_plain_value, allow_nan=False))
            except (TypeError, ValueError) as error:
                raise InputError(f"{name}: {error}") from error
    return plain


def _plain_value(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    # NumPy's numbers have `tolist`. Other objects, such as a `torch.device`, count by their name.
    return value.tolist() if hasattr(value, "tolist") else str(value)
