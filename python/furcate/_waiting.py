"""Waits for native calls, in a thread or in asyncio. Whatever interrupts a wait cancels its call."""

import itertools
import json
import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, TypeVar

from . import _native

T = TypeVar("T")

# The requests that are handed to the engine ahead of the one that is due.
MAX_AHEAD = 256
# On Windows, Ctrl-C does not end a wait, so a wait looks for signals this often.
SIGNAL_SECONDS = 0.2

_wait_ids = itertools.count()
_wakers: dict[int, Callable[[], object]] = {}
# The first wait takes this for good, and starts the waker thread.
_waker_thread_started = threading.Lock()


class Event(NamedTuple):
    """A call's result, or a note that comes before it."""

    is_result: bool
    value: Any


def warn(message: str) -> None:
    warnings.warn(message, stacklevel=1)


def next_event(call: _native.Call) -> Event:
    ready = threading.Event()
    with _watch(call, ready.set) as wait_id:
        while (event := _poll(call, wait_id)) is None:
            ready.wait(SIGNAL_SECONDS)
            ready.clear()
        return event


async def next_event_async(call: _native.Call) -> Event:
    # Importing asyncio is slow, and whoever awaits this has done it already.
    import asyncio

    ready = asyncio.Event()
    loop = asyncio.get_running_loop()
    with _watch(call, lambda: loop.call_soon_threadsafe(ready.set)) as wait_id:
        while (event := _poll(call, wait_id)) is None:
            await ready.wait()
            ready.clear()
        return event


def result(call: _native.Call, on_note: Callable[[Any], object] = lambda note: None) -> Any:
    try:
        while not (event := next_event(call)).is_result:
            on_note(event.value)
        return event.value
    finally:
        call.cancel()


async def result_async(call: _native.Call) -> Any:
    while not (event := await next_event_async(call)).is_result:
        pass
    return event.value


@contextmanager
def ahead(items: Iterable[T], start: Callable[[T], _native.Call]) -> Iterator[Iterator[tuple[T, _native.Call]]]:
    """Each item with its call, while later calls already share its passes. Leaving cancels those."""
    started: deque[tuple[T, _native.Call]] = deque()

    def in_order() -> Iterator[tuple[T, _native.Call]]:
        for item in items:
            call = start(item)
            started.append((item, call))
            call.start()
            if len(started) > MAX_AHEAD:
                yield started.popleft()
        while started:
            yield started.popleft()

    try:
        yield in_order()
    finally:
        for _, call in started:
            call.cancel()


def _poll(call: _native.Call, wait_id: int) -> Event | None:
    """The next event, if there is one yet. Warnings are issued on the way."""
    while polled := call.poll(wait_id):
        is_result, value = polled
        # Everything but an engine crosses as JSON.
        if isinstance(value, str):
            value = json.loads(value)
        if is_result or "warning" not in value:
            return Event(is_result, value)
        warn(value["warning"])
    return None


@contextmanager
def _watch(call: _native.Call, wake: Callable[[], object]) -> Iterator[int]:
    """Gives an id to poll `call` with. Then `wake` is called, from another thread, when the call has more."""
    if _waker_thread_started.acquire(blocking=False):
        threading.Thread(target=_wake_forever, name="furcate-waker", daemon=True).start()
    wait_id = next(_wait_ids)
    _wakers[wait_id] = wake
    try:
        yield wait_id
    except BaseException:
        call.cancel()
        raise
    finally:
        del _wakers[wait_id]


def _wake_forever() -> None:
    while True:
        wait_id = _native.next_woken()
        # The wait may be over, or its event loop closed.
        with suppress(KeyError, RuntimeError):
            _wakers[wait_id]()
