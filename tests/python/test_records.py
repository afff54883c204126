"""Records give what the command gives."""

import asyncio
import itertools
import json
import subprocess
import sys
from pathlib import Path

import furcate
import pytest
from conftest import EXAMPLES, FIXTURES, MODEL, QUESTIONS, command


def example(name):
    return [json.loads(line) for line in (EXAMPLES / name).read_text().splitlines()]


RECORDS = {
    "decide": [json.loads((EXAMPLES / "ticket.json").read_text()), {"id": 7, "state": "é\0", "questions": QUESTIONS}],
    "score": example("choices.jsonl"),
    "generate": [record | {"seed": 7, "max_tokens": 12, "logprobs": 2} for record in example("prompts.jsonl")],
}
# These are outside the exactness contract.
COUNTERS = ["usage", "cached_tokens", "speculation"]


def exact(results):
    return [{name: value for name, value in result.items() if name not in COUNTERS} for result in results]


@pytest.mark.parametrize("name", RECORDS)
def test_every_form_of_a_call_equals_the_command(engine, name):
    records = RECORDS[name]
    expected = exact(command(name, "-", "--json", records=records))
    assert len(expected) == len(records) and not any("error" in result for result in expected)
    call = getattr(engine, name)
    lazily = getattr(engine, f"{name}_each")
    awaited = getattr(engine, f"a{name}")
    assert exact(map(call, records)) == expected
    assert exact(call(records)) == expected
    assert exact(lazily(iter(records))) == expected
    assert exact(asyncio.run(awaited(records))) == expected
    assert exact([asyncio.run(awaited(records[0]))]) == expected[:1]


def test_keywords_act_as_the_flags():
    flags = ["--quantize=q8", "--temperature=0.9", "--seed=3", "--max-tokens=9", "--ignore-eos"]
    engine = furcate.Engine(MODEL, quantize="q8", temperature=0.9, seed=3, max_tokens=9, ignore_eos=True, kv=None)
    records = [{"prompt": "the lamp", "logprobs": 1}]
    assert exact(engine.generate(records)) == exact(command("generate", "-", "--json", *flags, records=records))

    records = RECORDS["decide"]
    expected = exact(command("decide", "-", "--json", "--readout=verify", records=records))
    assert exact(furcate.Engine(MODEL, readout="verify").decide(records)) == expected
    assert exact(furcate.Engine(MODEL).decide(records, readout="verify")) == expected
    assert exact(furcate.Engine(MODEL).decide(records)) != expected


def test_a_stream_has_the_pieces_of_the_result(engine):
    record = RECORDS["generate"][2]
    whole = engine.generate(record)

    async def awaited():
        return [piece async for piece in engine.stream(record)]

    stream = engine.stream(record)
    for pieces in [list(stream), asyncio.run(awaited())]:
        assert len(pieces) > 1 and "".join(piece["text"] for piece in pieces) == whole["text"]
    assert exact([stream.result]) == exact([whole])


def test_a_bad_record_raises_alone_and_gets_an_error_among_others(engine):
    good = RECORDS["score"][0]
    bad = [{"id": 1, "context": "a"}, {"id": 2, "context": "\ud800"}, {"id": 3, "context": object()}]
    for record in bad:
        with pytest.raises(furcate.InputError):
            engine.score(record)
    for results in [engine.score([*bad, None, good]), asyncio.run(engine.ascore([*bad, None, good]))]:
        assert [result["id"] for result in results[:4] if result["error"]["message"]] == [1, 2, 3, None]
        assert "choices" in results[0]["error"]["message"] and "no form in JSON" in results[2]["error"]["message"]
        assert exact(results[4:]) == exact([engine.score(good)])


def test_an_endless_source_is_read_only_a_little_ahead(engine):
    numbers = itertools.count()
    results = engine.score_each({"id": number, "context": "a", "choices": ["b"]} for number in numbers)
    assert [result["id"] for result in itertools.islice(results, 3)] == [0, 1, 2]
    assert next(numbers) < 300


@pytest.mark.parametrize(
    ("options", "kind", "cause"),
    [
        ({"model": MODEL, "thread": 2}, furcate.InputError, 'no keyword "thread"'),
        ({"model": MODEL, "batch_size": 0}, furcate.InputError, "batch_size: must be from 1 to 4096, not 0"),
        ({"model": MODEL, "device": "cuda"}, furcate.DeviceError, "cuda"),
        ({"model": MODEL, "heads": "absent.safetensors"}, furcate.FileError, "absent.safetensors"),
        ({"model": FIXTURES / "reports"}, furcate.CheckpointError, "config.json"),
    ],
)
def test_errors_have_a_kind_and_name_their_cause(options, kind, cause):
    with pytest.raises(kind, match=cause):
        furcate.Engine(**options)


def test_a_limit_names_the_keyword_that_lifts_it():
    with pytest.raises(furcate.LimitError, match=r"\(max_request_tokens\)"):
        furcate.Engine(MODEL, max_request_tokens=8).score({"context": "lamp " * 50, "choices": ["a"]})


def test_the_wheel_brings_the_command():
    installed = [Path(sys.executable).with_name("furcate"), "score", EXAMPLES / "choices.jsonl", "--model"]
    printed = subprocess.check_output([*installed, MODEL])
    assert exact(map(json.loads, printed.splitlines())) == exact(command("score", EXAMPLES / "choices.jsonl"))
    assert subprocess.run([*installed, "./absent"]).returncode == 1
    assert subprocess.run(installed).returncode == 2
