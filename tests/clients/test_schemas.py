"""What a model with random weights writes under a schema, against an independent validator."""

import json
import subprocess

import jsonschema
from conftest import BINARY, FIXTURES

SHORT = {"type": "string", "maxLength": 5}


def closed_object(properties, **more):
    return {"type": "object", "properties": properties, "additionalProperties": False, **more}


SCHEMAS = [
    closed_object(
        {"a": SHORT, "format": {"type": "boolean"}, 'é "b"': {"const": {"format": "date"}}}, required=["format"]
    ),
    {
        "type": "array",
        "items": {"type": "integer", "minimum": -7, "exclusiveMaximum": 120},
        "minItems": 2,
        "maxItems": 4,
    },
    {"type": "integer", "multipleOf": 7, "minimum": 10, "maximum": 900},
    {"type": "number", "exclusiveMinimum": 0.25, "maximum": 1.5},
    {"anyOf": [SHORT, {"type": "null"}, {"enum": [1, "x", [2]]}]},
    {
        "oneOf": [
            closed_object({"kind": {"const": kind}, "x": SHORT}, required=["kind", "x"]) for kind in ("cat", "dog")
        ]
    },
    {"allOf": [{"type": "string", "minLength": 3}, {"pattern": "^[a-c]+\\d?$", "maxLength": 6}]},
    {"$ref": "#/$defs/node", "$defs": {"node": closed_object({"next": {"$ref": "#/$defs/node"}, "name": SHORT})}},
    {"type": "array", "prefixItems": [SHORT, {"type": ["boolean", "null"]}], "items": False, "minItems": 2},
    {"type": "object", "patternProperties": {"^[ab]$": SHORT}, "additionalProperties": False, "minProperties": 1},
    {"type": "string", "format": "date", "pattern": "-02-2"},
    *({"type": "string", "format": name} for name in ("date", "time", "date-time", "uuid", "ipv4", "ipv6")),
    *({"type": "string", "format": name, "maxLength": 20} for name in ("email", "duration", "uri")),
]
SEEDS = 24


def test_every_finished_output_is_valid():
    records = []
    for schema in SCHEMAS:
        response_format = {"type": "json_schema", "json_schema": {"schema": schema}}
        records += [{"prompt": "a", "response_format": response_format, "seed": seed} for seed in range(SEEDS)]
    command = [BINARY, "generate", "-", "--model", FIXTURES / "qwen3", "--temperature", "4", "--max-tokens", "120"]
    run = subprocess.run(command, input="\n".join(map(json.dumps, records)).encode(), capture_output=True)
    lines = run.stdout.splitlines()
    assert len(lines) == len(records), run.stderr
    for index, schema in enumerate(SCHEMAS):
        results = [json.loads(line) for line in lines[index * SEEDS :][:SEEDS]]
        assert all("cut off" in result["error"]["message"] for result in results if "error" in result)
        texts = {result["text"] for result in results if "error" not in result}
        assert len(texts) > 3, schema
        for text in texts:
            jsonschema.validate(json.loads(text), schema, format_checker=jsonschema.Draft202012Validator.FORMAT_CHECKER)
