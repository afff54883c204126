import http.client
import json
import os
import shutil
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from conftest import FIXTURES, REPOSITORY, Endpoint, wait_for

MODEL = str(FIXTURES / "qwen3.5-mtp")
QUESTIONS = {"q": {"type": "choice", "instructions": "Which?", "criteria": {"lamp": None, "text": None}}}


def request(nth):
    text = f"{nth} lamp " * (1 + nth % 7)
    sampled = {"max_tokens": 2 + nth % 9, "seed": nth}
    return [
        ("/v1/systemone", {"state": text, "questions": QUESTIONS}),
        ("/v1/completions", {"prompt": text, "echo": True, "logprobs": 1, "max_tokens": 1, "temperature": 0}),
        ("/v1/completions", {"prompt": text, "logprobs": 0, "stream": True, **sampled}),
        ("/v1/chat/completions", {"messages": [{"role": "user", "content": text}], "logprobs": True, **sampled}),
    ][nth % 4]


def result(endpoint, nth):
    """What must not depend on the other clients."""
    response, text = endpoint.call(*request(nth))
    assert response.status == 200, text
    if not text.startswith("data:"):
        return json.loads(text).get("answers") or json.loads(text)["choices"]
    parts = [json.loads(line[5:])["choices"][0] for line in text.splitlines() if line.startswith("data: {")]
    return "".join(part["text"] for part in parts), sum((part["logprobs"]["token_logprobs"] for part in parts[:-1]), [])


def resident_kb(server):
    return int(Path(f"/proc/{server.process.pid}/status").read_text().split("VmRSS:")[1].split()[0])


def test_64_clients_get_the_bits_of_one_in_flat_memory(serve):
    lonely, server = serve(MODEL, "--cache-mb", "0", "--speculate", "off"), serve(MODEL, "--cache-mb", "2", "--quiet")
    alone = [result(lonely, nth) for nth in range(200)]

    def client(nth):
        if nth % 20 == 0:
            leaving = server.send("/v1/completions", {"prompt": f"{nth}", "max_tokens": 2000, "stream": True})
            leaving.getresponse().read(1)
            leaving.close()
        assert result(server, nth % 200) == alone[nth % 200]

    with ThreadPoolExecutor(64) as clients:
        list(clients.map(client, range(1000)))
        warm = resident_kb(server)
        list(clients.map(client, range(1000, 5000)))
    print(f"resident: {warm} kB after 1,000 requests, {resident_kb(server)} kB after 5,000")
    assert resident_kb(server) < 1.15 * warm
    wait_for(lambda: server.metric("requests_in_flight") == 0)
    assert server.metric("cancelled_total") > 200 and server.metric("cache_evictions_total") > 0


def test_a_signal_lets_a_stream_end(serve):
    server = serve(MODEL)
    stream = server.send("/v1/completions", {"prompt": "The", "max_tokens": 1000, "ignore_eos": True, "stream": True})
    response = stream.getresponse()
    server.process.terminate()
    assert b'"finish_reason":"length"' in response.read() and server.process.wait() == 0


@pytest.fixture
def proxied(serve):
    replicas = [serve(MODEL), serve(MODEL)]
    haproxy = shutil.which("haproxy") or shutil.which("/usr/sbin/haproxy")
    assert haproxy, "this test needs haproxy"
    with socket.create_server(("127.0.0.1", 0)) as listener:
        addresses = {f"FURCATE_REPLICA_{nth}": replica.address for nth, replica in enumerate(replicas, 1)}
        environment = os.environ | addresses | {"FURCATE_LISTEN": f"fd@{listener.fileno()}"}
        command = [haproxy, "-f", REPOSITORY / "deploy/haproxy.cfg"]
        process = subprocess.Popen(command, env=environment, pass_fds=[listener.fileno()])
        proxy = Endpoint(f"127.0.0.1:{listener.getsockname()[1]}")
    yield proxy, replicas
    process.kill()
    process.wait()


def test_a_text_or_a_key_returns_to_its_replica(proxied):
    proxy, replicas = proxied
    by_text = [{proxy.call(*request(4 * nth))[0].getheader("X-Replica") for _ in range(4)} for nth in range(20)]
    assert {frozenset(homes) for homes in by_text} == {frozenset(["one"]), frozenset(["two"])}
    assert sum(replica.metric("cache_hits_total") for replica in replicas) >= 60
    by_key = {proxy.call(*request(nth), {"X-Routing-Key": "ticket 7"})[0].getheader("X-Replica") for nth in range(20)}
    without = {proxy.call(*request(1))[0].getheader("X-Replica") for _ in range(4)}
    assert (len(by_key), len(without)) == (1, 2)


def test_retried_requests_survive_a_killed_replica(proxied):
    proxy, replicas = proxied
    alone = [result(replicas[1], nth) for nth in range(100)]

    def client(nth):
        if nth == 150:
            replicas[0].process.kill()
        for _ in range(3):
            try:
                return result(proxy, nth % 100)
            except (AssertionError, OSError, http.client.HTTPException):
                continue
        return None

    with ThreadPoolExecutor(16) as clients:
        assert list(clients.map(client, range(400))) == alone * 4
