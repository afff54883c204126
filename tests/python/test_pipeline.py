"""One model across the actors of a Ray cluster."""

import json
import os
import signal
import socket
import subprocess
import sys
import urllib.request
from pathlib import Path

import furcate
import furcate.ray
import pytest
import ray
from conftest import FIXTURES, MODEL, QUESTIONS, wait_for

DRAFTING = FIXTURES / "qwen3.5-mtp"
SAMPLED = {"prompt": "the lamp", "max_tokens": 300, "ignore_eos": True, "temperature": 1, "seed": 1}
# Its first process is the script, so all of the cluster ends with that.
OWN_NAMESPACES = ["unshare", "--user", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]


def without_counters(result):
    return {key: value for key, value in result.items() if key not in ("cached_tokens", "speculation")}


@pytest.fixture(scope="module")
def cluster():
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    settings = {"include_dashboard": False, "object_store_memory": 200 << 20, "_node_ip_address": "127.0.0.1"}
    yield ray.init("local", num_cpus=3, **settings).address_info["gcs_address"]
    ray.shutdown()


def test_a_node_that_dies_under_load_changes_no_bit_of_any_stream(tmp_path):
    has_namespaces = subprocess.run([*OWN_NAMESPACES, "ip", "tuntap", "add", "mode", "tun"]).returncode == 0
    if not has_namespaces:
        pytest.skip("this system gives no network namespaces with TUN devices")
    script = Path(__file__).with_name("namespace_cluster.py")
    report_path = tmp_path / "report.json"
    subprocess.run([*OWN_NAMESPACES, sys.executable, script, MODEL, report_path], timeout=280)
    report = json.loads(report_path.read_text())
    assert len(set(report["addresses"])) == 2 and report["were_running"]
    whole = furcate.Engine(MODEL, threads=1)
    for stream in report["streams"]:
        expected = whole.generate(stream["record"])
        assert stream["streamed"] == expected["tokens"]
        assert without_counters(stream["result"]) == without_counters(expected)


def test_it_has_an_engines_methods_and_bits_and_outlives_its_actors(cluster):
    whole = furcate.Engine(DRAFTING, threads=1)
    engine = furcate.ray.Engine(DRAFTING, stages=2, speculate="forced")
    request = {"state": "The lamp arrived in pieces.", "questions": QUESTIONS}
    assert engine.decide(request)["answers"] == whole.decide(request)["answers"]

    expected = whole.generate(SAMPLED)
    for actor in engine._transport.actors:
        process_id = ray.get(actor.__ray_call__.remote(lambda _: os.getpid()))
        pieces = engine.stream(SAMPLED)
        tokens = next(pieces)["tokens"]
        os.kill(process_id, signal.SIGKILL)
        assert tokens + [token for piece in pieces for token in piece["tokens"]] == expected["tokens"]
        assert pieces.result["logprobs"] == expected["logprobs"]

    engine.close()
    with pytest.raises(furcate.DeviceError, match="closed"):
        engine.generate(SAMPLED)
    wait_for(lambda: ray.available_resources().get("CPU") == 3)


def test_a_cluster_without_room_and_a_bad_model_are_errors(cluster):
    with pytest.raises(furcate.DeviceError, match="no room for 2 stages"):
        furcate.ray.Engine(MODEL, stages=2, cpus=64, placement_seconds=1)
    with pytest.raises(furcate.InputError, match="the model has 2"):
        furcate.ray.Engine(FIXTURES / "qwen3", stages=3)


def test_one_command_serves_it_and_bench_decode_finds_one_text_for_each_prompt(cluster, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    url = f"http://127.0.0.1:{port}"
    command = [sys.executable, "-m", "furcate.ray", "--stages", "2", "serve", "--model", MODEL, "--port", port]
    server = subprocess.Popen(command, env=os.environ | {"RAY_ADDRESS": cluster})
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def is_ready():
        assert server.poll() is None
        try:
            return opener.open(f"{url}/health").status == 200
        except OSError:
            return False

    try:
        wait_for(is_ready)
        bench = [os.environ["FURCATE_BINARY"], "bench", "decode", "--url", url, "--max-tokens", "12", "--samples", "2"]
        subprocess.run([*bench, "--out", tmp_path / "report.jsonl"], check=True)
    finally:
        server.terminate()
    assert server.wait(60) == 0
    lines = [json.loads(line) for line in (tmp_path / "report.jsonl").read_text().splitlines()]
    prose = [line for line in lines if line.get("tag") == "c1-prose"]
    assert len(prose) == 2 and len({line["text_sha"] for line in prose}) == 1
