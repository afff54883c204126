import pickle
import subprocess
import sys

import furcate
import pytest
from conftest import MODEL, QUESTIONS

TEXT = "The lamp is broken, café. " * 20


def ask(engine, text):
    reply = engine.decide({"state": text, "questions": QUESTIONS})
    return reply["answers"], reply["usage"]["x_computed_tokens"]


def test_a_text_is_held_saved_and_loaded(engine, tmp_path):
    answers, cold_tokens = ask(furcate.Engine(MODEL, threads=1), TEXT)
    with engine.hold_text(TEXT) as held:
        assert held == TEXT and held.computed_tokens == held.tokens
        held.save(tmp_path / "lamp.state")
    with pytest.raises(furcate.InputError, match="released"):
        held.save(tmp_path / "lamp.state")

    other = furcate.Engine(MODEL, threads=1)
    loaded = other.load_text(tmp_path / "lamp.state")
    assert loaded == TEXT and loaded.computed_tokens == 0
    found, computed_tokens = ask(other, loaded)
    assert found == answers and computed_tokens <= cold_tokens - loaded.tokens
    assert type(pickle.loads(pickle.dumps(loaded))) is str
    with pytest.raises(furcate.FileError, match="missing"):
        other.load_text(tmp_path / "missing")


def test_a_process_that_exits_at_once_has_stored_its_text(tmp_path):
    program = (
        "import furcate, sys; e = furcate.Engine(sys.argv[1], cache_dir=sys.argv[2]); t = e.hold_text(sys.argv[3])"
    )
    subprocess.run([sys.executable, "-c", program, MODEL, tmp_path, TEXT], check=True)
    assert furcate.Engine(MODEL, cache_dir=tmp_path).hold_text(TEXT).computed_tokens == 0
