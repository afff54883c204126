"""The keywords are the command's flags, and a bad one is named."""

import json
import os
import re
import subprocess

import furcate
import numpy as np
import pyarrow as pa
import pytest
from conftest import MODEL, QUESTIONS, command

KEYWORDS = furcate.EngineOptions.__optional_keys__


def flags(subcommand, *headings):
    """The flags under some headings of a command's help, spelled as keywords."""
    printed = subprocess.check_output([os.environ["FURCATE_BINARY"], subcommand, "-h"], text=True)
    sections = [re.search(rf"^{heading}:\n(.*?)\n\n", printed, re.M | re.S)[1] for heading in headings]
    return {flag.replace("-", "_") for flag in re.findall(r"^(?: {6}|  -\w, )--([\w-]+)", "\n".join(sections), re.M)}


def test_the_keywords_are_the_flags():
    # The server lists its heads with its models.
    prompts = flags("serve", "Prompts") | {"heads"}
    assert furcate.PromptOptions.__optional_keys__ == prompts
    # The model is the first argument, each command has its own --batch-size, and --pooling is of embed.
    shared = flags("generate", "Model", "Speculation", "Sampling")
    assert KEYWORDS | {"model"} == prompts | shared | {"batch_size", "pooling"}


@pytest.mark.parametrize("keyword", sorted(KEYWORDS))
def test_each_keyword_reaches_a_setting_that_names_it(keyword):
    wrong = "absent.json" if keyword == "json_schema" else [[]]
    with pytest.raises(furcate.InputError, match=f"^{keyword}: (?!unknown field)"):
        furcate.Engine(MODEL, **{keyword: wrong})


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"threads": 0}, "threads: must be from 1 to 1024, not 0"),
        ({"threads": -1}, "threads: invalid value"),
        ({"draft_depth": 65}, "draft_depth: must be from 0 to 64"),
        ({"max_tokens": 0}, "max_tokens: must be from 1"),
        ({"top_p": 2}, "top_p: must be above 0 and at most 1"),
        ({"temperature": float("nan")}, "temperature: "),
        ({"kv": "q3"}, 'kv: "q3" is not one of .*f16'),
        ({"rotations": 0}, "rotations: must be from 1"),
        ({"min_probability": 1.5}, "min_probability: must be from 0 to 1"),
        ({"regex": "a", "choice": "b"}, "only one of"),
        ({"fast_matmul": True}, 'no keyword "fast_matmul"'),
    ],
)
def test_a_bad_value_is_refused(options, cause):
    with pytest.raises(furcate.InputError, match=cause):
        furcate.Engine(MODEL, **options)


def test_a_call_refuses_bad_keywords(engine):
    with pytest.raises(furcate.InputError, match='no keyword "threads"'):
        engine.decide({"state": "a", "questions": QUESTIONS}, threads=1)
    table = pa.table({"text": ["a"], "q": ["yes"]})
    questions = {"q": {"type": "noul", "instructions": "Broken?"}}
    for keyword, wrong in [("readout", "best"), ("accuracy", 2)]:
        with pytest.raises(furcate.InputError, match=f"^{keyword}: "):
            engine.evaluate(table, questions, **{keyword: wrong})
    for readouts in ["label,verify", ["label", "verify"]]:
        assert engine.evaluate(table, questions, readout=readouts)["readout"].to_pylist() == ["label", "verify"]


def test_values_may_come_as_the_flags_take_them(tmp_path):
    schema = {"const": "lamp"}
    (tmp_path / "schema.json").write_text(json.dumps(schema))
    for given in [schema, tmp_path / "schema.json"]:
        engine = furcate.Engine(MODEL, json_schema=given, thinking="off", threads=np.int64(1), stop="never")
        assert engine.generate({"messages": [{"role": "user", "content": "a"}]})["text"] == '"lamp"'


def test_the_commands_variables_give_the_defaults(monkeypatch):
    record = {"context": "The lamp", "choices": [" is lit"]}
    monkeypatch.setenv("FURCATE_MODEL", str(MODEL))
    scores = []
    for precision in ["f32", "int16+int8"]:
        monkeypatch.setenv("FURCATE_PRECISION", precision)
        scores.append(furcate.Engine().score(record))
        assert scores[-1:] == command("score", "-", records=[record])
    assert furcate.Engine(precision="f32").score(record) == scores[0] != scores[1]
    monkeypatch.setenv("FURCATE_INSTRUCTION_SET", "mmx")
    with pytest.raises(furcate.InputError, match="mmx"):
        furcate.Engine()
    monkeypatch.delenv("FURCATE_MODEL")
    with pytest.raises(furcate.InputError, match="name a model"):
        furcate.Engine()
