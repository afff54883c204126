"""The schemas that pydantic and zod emit, as constraints and as strict tools of a model with random weights."""

import datetime
import decimal
import enum
import fractions
import ipaddress
import json
import pathlib
import re
import shutil
import subprocess
import uuid
from typing import Annotated, Any, Literal

import jsonschema
import pydantic
import pytest
from conftest import BINARY, REPOSITORY

SEEDS = 4
FAILURES = ("cut off", "breaks its schema", "cannot be read")


class Colour(enum.Enum):
    RED = "red"
    GREEN = "green"


class Cat(pydantic.BaseModel):
    kind: Literal["cat"]


class Node(pydantic.BaseModel):
    kind: Literal["node"]
    next: "Node | None" = None


# fmt: off
PYDANTIC_TYPES = [
    decimal.Decimal, pydantic.condecimal(max_digits=5, decimal_places=2), fractions.Fraction, complex, bytes,
    pathlib.Path, pydantic.FilePath, pydantic.SecretStr, pydantic.Base64Bytes, pydantic.Json, pydantic.ByteSize,
    pydantic.HttpUrl, pydantic.PostgresDsn, pydantic.IPvAnyAddress, ipaddress.IPv4Network, ipaddress.IPv6Address,
    uuid.UUID, pydantic.UUID4, re.Pattern, datetime.date, datetime.time, datetime.datetime, datetime.timedelta,
    set[Colour], frozenset[int], tuple[bool, Colour], tuple[bool, ...], dict[str, int], dict[Colour, bool],
    dict[Annotated[str, pydantic.Field(pattern="^[ab]$")], bool], dict[uuid.UUID, bool], Colour | None, Node, Any,
    Annotated[Cat | Node, pydantic.Field(discriminator="kind")], Annotated[bool, pydantic.Field(deprecated=True)],
    pydantic.constr(min_length=2, max_length=4), pydantic.confloat(gt=0, le=2), str | int,
]
# fmt: on


def pydantic_schemas():
    return {str(kind): pydantic.create_model("M", x=(kind, ...)).model_json_schema() for kind in PYDANTIC_TYPES}


def zod_schemas(run_script):
    return json.loads(run_script("zod_schemas.mjs"))


@pytest.fixture
def model(tmp_path):
    """A tiny model with tokens and a template for tagged calls."""
    folder = shutil.copytree(REPOSITORY / "tests/fixtures/qwen3", tmp_path / "model")
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    free_id = max(*tokenizer["model"]["vocab"].values(), *(token["id"] for token in tokenizer["added_tokens"])) + 1
    added = {free_id: {"content": "<tool_call>"}, free_id + 1: {"content": "</tool_call>"}}
    config = {"eos_token": "<|im_end|>", "added_tokens_decoder": added}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    (folder / "chat_template.jinja").write_text("{# <tool_call><function= #}{{ messages[0].content }}")
    return folder


def assert_each_is_taken_and_no_bad_output_passes(model, schemas):
    records = []
    for name, schema in schemas.items():
        as_answer = {"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}}
        as_call = {"tools": [{"name": "f", "parameters": schema}], "tool_choice": {"type": "function", "name": "f"}}
        for seed in range(SEEDS):
            common = {"id": name, "messages": [{"role": "user", "content": "a"}], "seed": seed}
            records += [common | as_answer, common | as_call]
    command = [BINARY, "generate", "-", "--model", model, "--temperature", "4", "--max-tokens", "120"]
    run = subprocess.run(command, input="\n".join(map(json.dumps, records)).encode(), capture_output=True)
    results = [json.loads(line) for line in run.stdout.splitlines()]
    assert len(results) == len(records), run.stderr

    refusals = {}
    valid_count = 0
    for record, result in zip(records, results, strict=True):
        if "error" in result:
            if not any(failure in result["error"]["message"] for failure in FAILURES):
                refusals[record["id"]] = result["error"]["message"]
            continue
        text = result["tool_calls"][0]["function"]["arguments"] if "tools" in record else result["text"]
        # Python has no `\p{…}` in its regular expressions.
        if "\\\\p{" not in json.dumps(schemas[record["id"]]):
            jsonschema.validate(json.loads(text), schemas[record["id"]])
            valid_count += 1
    assert not refusals
    assert valid_count > len(records) / 3


def test_pydantics_schemas(model):
    assert_each_is_taken_and_no_bad_output_passes(model, pydantic_schemas())


@pytest.mark.npm
def test_zods_schemas(model, run_script):
    assert_each_is_taken_and_no_bad_output_passes(model, zod_schemas(run_script))
