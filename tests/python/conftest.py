"""`cargo xtask python` runs these tests, on an installed wheel."""

import json
import os
import subprocess
import time
from pathlib import Path

import furcate
import pytest

REPOSITORY = Path(__file__).parents[2]
EXAMPLES = REPOSITORY / "examples"
FIXTURES = REPOSITORY / "tests/fixtures"
MODEL = FIXTURES / "qwen3.5"
EMBEDDER = FIXTURES / "retrieval/embedder"
RERANKER = FIXTURES / "retrieval/reranker"
QUESTIONS = json.loads((EXAMPLES / "questions.json").read_text())
# It runs until it is cancelled, or for many seconds.
LONG = {"prompt": "the lamp", "max_tokens": 2000, "ignore_eos": True}


def command(*arguments, records=(), model=MODEL):
    """The JSON lines that the command prints."""
    given = "".join(json.dumps(record) + "\n" for record in records)
    words = [os.environ["FURCATE_BINARY"], *arguments, "--model", model]
    printed = subprocess.run(words, input=given, stdout=subprocess.PIPE, text=True).stdout
    return [json.loads(line) for line in printed.splitlines()]


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)
    return result


@pytest.fixture
def engine():
    return furcate.Engine(MODEL, threads=1)
