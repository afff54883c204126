"""Waits for native calls, in a thread or in asyncio. Whatever interrupts a wait cancels its call."""

import itertools
import json
import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from . import _native

T = TypeVar("T")

# The requests that are handed to the engine ahead of the one that is due.
AHEAD = 256
# On Windows, Ctrl-C does not end a wait.
SIGNAL_SECONDS = 0.2

_tokens = itertools.count()
_wakers: dict[int, Callable[[], object]] = {}
_first_wait = threading.Lock()


def _wake_forever() -> None:
    while True:
        token = _native.next_woken()
        # The wait may be over, or its event loop closed.
        with suppress(KeyError, RuntimeError):
            _wakers[token]()


@contextmanager
def _watch(call: _native.Call, wake: Callable[[], object]) -> Iterator[int]:
    if _first_wait.acquire(blocking=False):
        threading.Thread(target=_wake_forever, name="furcate-waker", daemon=True).start()
    token = next(_tokens)
    _wakers[token] = wake
    try:
        yield token
    except BaseException:
        call.cancel()
        raise
    finally:
        del _wakers[token]


def _poll(call: _native.Call, token: int) -> tuple[bool, Any] | None:
    while event := call.poll(token):
        is_result, value = event[0], json.loads(event[1]) if isinstance(event[1], str) else event[1]
        if is_result or "warning" not in value:
            return is_result, value
        warn(value["warning"])
    return None


def warn(message: str) -> None:
    warnings.warn(message.removeprefix("warning: "), stacklevel=1)


def next_event(call: _native.Call) -> tuple[bool, Any]:
    """A note or the result, and whether it is the result."""
    ready = threading.Event()
    with _watch(call, ready.set) as token:
        while not (event := _poll(call, token)):
            ready.wait(SIGNAL_SECONDS)
            ready.clear()
        return event


async def next_event_async(call: _native.Call) -> tuple[bool, Any]:
    import asyncio

    ready, loop = asyncio.Event(), asyncio.get_running_loop()
    with _watch(call, lambda: loop.call_soon_threadsafe(ready.set)) as token:
        while not (event := _poll(call, token)):
            await ready.wait()
            ready.clear()
        return event


def result(call: _native.Call, on_note: Callable[[Any], object] = lambda note: None) -> Any:
    try:
        while not (event := next_event(call))[0]:
            on_note(event[1])
        return event[1]
    finally:
        call.cancel()


@contextmanager
def ahead(items: Iterable[T], start: Callable[[T], _native.Call]) -> Iterator[Iterator[tuple[T, _native.Call]]]:
    """Each item with its call, while later calls already share its passes. Leaving cancels those."""
    started: deque[tuple[T, _native.Call]] = deque()

    def in_order() -> Iterator[tuple[T, _native.Call]]:
        for item in items:
            started.append((item, start(item)))
            started[-1][1].start()
            if len(started) > AHEAD:
                yield started.popleft()
        while started:
            yield started.popleft()

    try:
        yield in_order()
    finally:
        for _, call in started:
            call.cancel()
