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
    for flags, own in [([], []), (["--api-key", "sesame"], ["--key", "sesame"])]:
        command = [Path(sys.executable).with_name("jevcompat"), "test", serve(MODEL, *flags).url, *own]
        subprocess.run([*command, "--json", tmp_path / "report.json"], check=True)
        results = json.loads((tmp_path / "report.json").read_text())["results"]
        assert [one for one in results if one["status"] == "fail"] == []
        passed |= {one["id"] for one in results if one["status"] == "pass"}
    # It tries the last one only on a server that refuses a model's name, so apply its check to another error.
    assert passed == set(REQUIREMENTS) - {"errors.shape"} and len(REQUIREMENTS) == 48
    refused = Client(serve(MODEL).url).post_json("/v1/systemone", {"state": " " * (16 << 20)})
    assert refused.status == 413 and validate_error_shape(refused) == []


def test_the_sdk_with_a_compressed_body(serve):
    server, encodings = serve(MODEL, "--api-key", "sesame"), []
    watching = httpx2.Client(
        event_hooks={"request": [lambda sent: encodings.append(sent.headers.get("content-encoding"))]}
    )
    client = typesafe_sdk.TypeSafeClient(base_url=server.url, api_key="sesame", http_client=watching)
    state, questions = "A secret lamp came in pieces. " * 50, {"refund": {"type": "noul", "instructions": "Refund?"}}
    answer = client.system_one(state, questions).answers["refund"]
    plain = server.call("/v1/systemone", {"state": state, "questions": questions}, {"Authorization": "Bearer sesame"})
    assert (encodings, answer.noul) == (["zstd"], json.loads(plain[1])["answers"]["refund"]["noul"])
    assert [model.name for model in client.models.list().models] == [MODEL]
    assert "200 /v1/systemone" in server.logged() and "secret" not in server.logged()
