"""A text, as it is generated."""

from typing import Any, Self

from . import _native, _waiting


class Stream:
    """The pieces of one generation, for `for` or `async for`. Closing or dropping it cancels the rest."""

    result: dict[str, Any] | None
    """What `generate` returns, once the last piece is taken."""

    def __init__(self, call: _native.Call) -> None:
        self._call = call
        self.result = None
        call.start()

    def close(self) -> None:
        """Cancels what is left."""
        self._call.cancel()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __iter__(self) -> Self:
        return self

    def __aiter__(self) -> Self:
        return self

    def __next__(self) -> dict[str, Any]:
        if self.result is not None:
            raise StopIteration
        return self._piece(_waiting.next_event(self._call), StopIteration)

    async def __anext__(self) -> dict[str, Any]:
        if self.result is not None:
            raise StopAsyncIteration
        return self._piece(await _waiting.next_event_async(self._call), StopAsyncIteration)

    def _piece(self, event: _waiting.Event, end: type[Exception]) -> dict[str, Any]:
        value: dict[str, Any] = event.value
        if event.is_result:
            self.result = value
            raise end
        return value
