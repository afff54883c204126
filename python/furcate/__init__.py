"""Fast, exact inference for Qwen: many questions about one text, scoring and generation."""

from ._engine import Engine
from ._errors import (
    CheckpointError,
    DeviceError,
    DownloadError,
    Error,
    FileError,
    InputError,
    LimitError,
    ModelError,
    TemplateError,
    UnsupportedError,
)
from ._held_text import HeldText
from ._images import image
from ._native import VERSION as __version__
from ._options import EngineOptions, EvalOptions, PromptOptions
from ._stream import Stream

__all__ = [
    "CheckpointError",
    "DeviceError",
    "DownloadError",
    "Engine",
    "EngineOptions",
    "EvalOptions",
    "Error",
    "FileError",
    "HeldText",
    "InputError",
    "LimitError",
    "ModelError",
    "PromptOptions",
    "Stream",
    "TemplateError",
    "UnsupportedError",
    "__version__",
    "image",
]
