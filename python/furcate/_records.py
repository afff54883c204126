"""Records, as the command reads and writes them."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from typing import Any

from . import _native, _waiting
from ._errors import Error, InputError
from ._progress import Progress

Record = Mapping[str, Any]
Result = dict[str, Any]
Start = Callable[[str], _native.Call]


def to_json(value: object) -> str:
    def plain(other: Any) -> Any:
        if isinstance(other, Mapping):
            return dict(other)
        # NumPy's arrays and numbers.
        if hasattr(other, "tolist"):
            return other.tolist()
        raise TypeError(f"a {type(other).__name__} has no form in JSON")

    try:
        text = json.dumps(value, default=plain, ensure_ascii=False, allow_nan=False)
        text.encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(str(error)) from error
    return text


def _check_many(records: Iterable[Record]) -> Iterable[Record]:
    if isinstance(records, str | bytes | Mapping) or not isinstance(records, Iterable):
        raise InputError(f"expected records, each a dict, and not a {type(records).__name__}")
    return records


class _Batch:
    """Starts records so that a bad one fails alone, as in the command."""

    def __init__(self, start: Start) -> None:
        self._start = start
        self._json_errors: dict[_native.Call, Error] = {}

    def start(self, record: Record) -> _native.Call:
        try:
            return self._start(to_json(record))
        except Error as error:
            # An empty record makes a call that fails too, and so keeps this one's place in the order.
            call = self._start("")
            self._json_errors[call] = error
            return call

    def failure(self, record: Record, call: _native.Call, error: Error) -> Result:
        record_id = record.get("id") if isinstance(record, Mapping) else None
        return {"id": record_id, "error": {"message": str(self._json_errors.pop(call, error))}}


def run_lazily(start: Start, records: Iterable[Record]) -> Iterator[Result]:
    batch = _Batch(start)
    with _waiting.ahead(_check_many(records), batch.start) as calls:
        for record, call in calls:
            try:
                result = _waiting.result(call)
            except Error as error:
                result = batch.failure(record, call, error)
            yield result


def run(start: Start, records: Record | Iterable[Record], progress: bool) -> Any:
    if isinstance(records, Mapping):
        return _waiting.result(start(to_json(records)))
    results = []
    total = len(records) if isinstance(records, Sized) else None
    with Progress(progress, total, "record") as bar:
        for result in run_lazily(start, records):
            results.append(result)
            bar.advance()
    return results


async def run_async(start: Start, records: Record | Iterable[Record]) -> Any:
    if isinstance(records, Mapping):
        return await _waiting.result_async(start(to_json(records)))
    batch = _Batch(start)
    results = []
    with _waiting.ahead(_check_many(records), batch.start) as calls:
        for record, call in calls:
            try:
                results.append(await _waiting.result_async(call))
            except Error as error:
                results.append(batch.failure(record, call, error))
    return results
