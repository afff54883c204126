"""The System One route, against its conformance suite and its SDK."""

import json
import subprocess
import sys
from pathlib import Path

import httpx2
import typesafe_sdk
from jevcompat.client import Client
from jevcompat.spec import REQUIREMENTS
from jevcompat.validate import validate_error_shape

MODEL = "random:tiny-qwen3.5"


def test_jevcompat_finds_no_requirement_broken(serve, tmp_path):
    passed = set()
    for server_flags, client_flags in [([], []), (["--api-key", "sesame"], ["--key", "sesame"])]:
        server = serve(MODEL, *server_flags)
        command = [Path(sys.executable).with_name("jevcompat"), "test", server.url, *client_flags]
        subprocess.run([*command, "--json", tmp_path / "report.json"], check=True)
        results = json.loads((tmp_path / "report.json").read_text())["results"]
        assert [result for result in results if result["status"] == "fail"] == []
        passed |= {result["id"] for result in results if result["status"] == "pass"}
    # The suite tries `errors.shape` only on a server that refuses a model's name, so it is checked on another error.
    assert passed == set(REQUIREMENTS) - {"errors.shape"}
    assert len(REQUIREMENTS) == 48
    refused = Client(serve(MODEL).url).post_json("/v1/systemone", {"state": " " * (16 << 20)})
    assert refused.status == 413
    assert validate_error_shape(refused) == []


def test_the_sdk_with_a_compressed_body(serve):
    server = serve(MODEL, "--api-key", "sesame")
    encodings = []
    watching = httpx2.Client(
        event_hooks={"request": [lambda sent: encodings.append(sent.headers.get("content-encoding"))]}
    )
    client = typesafe_sdk.TypeSafeClient(base_url=server.url, api_key="sesame", http_client=watching)
    state = "A secret lamp came in pieces. " * 50
    questions = {"refund": {"type": "noul", "instructions": "Refund?"}}
    answer = client.system_one(state, questions).answers["refund"]
    assert encodings == ["zstd"]
    body = {"state": state, "questions": questions}
    uncompressed = server.post_json("/v1/systemone", body, {"Authorization": "Bearer sesame"})
    assert answer.noul == uncompressed["answers"]["refund"]["noul"]
    assert [model.name for model in client.models.list().models] == [MODEL]
    assert "200 /v1/systemone" in server.logged()
    assert "secret" not in server.logged()
