"""A text that the model has read."""

from typing import Any, Self

from . import _native, _waiting
from ._errors import InputError
from ._options import Path


class HeldText(str):
    """A string whose state stays in the prefix cache. Give it as the `state` of any record.

    The hold ends with `release`, with a `with` block, or when nothing refers to it any more.
    """

    tokens: int
    """The tokens of its state, with those of the prompt before the text."""
    computed_tokens: int
    """How many of those had to be computed, because no cache or file had them."""
    _held: _native.HeldText | None

    def __new__(cls, held: _native.HeldText) -> Self:
        text = super().__new__(cls, held.text())
        text.tokens = held.tokens()
        text.computed_tokens = held.computed_tokens()
        text._held = held
        return text

    def __reduce__(self) -> Any:
        """A state stays in its process, so a copy is a plain string."""
        return str, (str(self),)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def save(self, path: Path) -> None:
        """Writes the text and its state, for `Engine.load_text`. It replaces a saved text, but no other file."""
        if self._held is None:
            raise InputError("this text was released; hold it again to save it")
        _waiting.result(self._held.save(path))

    def release(self) -> None:
        """Lets the state be evicted."""
        self._held = None
