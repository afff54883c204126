"""The server under many clients, under a signal, and as replicas behind HAProxy."""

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


def request(index):
    """A route and a body. The kinds take turns, and every fourth is a question."""
    text = f"{index} lamp " * (1 + index % 7)
    sampled = {"max_tokens": 2 + index % 9, "seed": index}
    kinds = [
        ("/v1/systemone", {"state": text, "questions": QUESTIONS}),
        ("/v1/completions", {"prompt": text, "echo": True, "logprobs": 1, "max_tokens": 1, "temperature": 0}),
        ("/v1/completions", {"prompt": text, "logprobs": 0, "stream": True, **sampled}),
        ("/v1/chat/completions", {"messages": [{"role": "user", "content": text}], "logprobs": True, **sampled}),
    ]
    return kinds[index % len(kinds)]


def result(endpoint, index):
    """Sends a request, and returns the part of its reply that must not depend on the other clients."""
    response, text = endpoint.call(*request(index))
    assert response.status == 200, text
    if not text.startswith("data:"):
        reply = json.loads(text)
        return reply.get("answers") or reply["choices"]
    events = [line.removeprefix("data:") for line in text.splitlines() if line.startswith("data: {")]
    chunks = [json.loads(event)["choices"][0] for event in events]
    # The last chunk has only the reason for finishing.
    log_probs = [value for chunk in chunks[:-1] for value in chunk["logprobs"]["token_logprobs"]]
    return "".join(chunk["text"] for chunk in chunks), log_probs


def resident_kb(server):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(status.split("VmRSS:")[1].split()[0])


def test_64_clients_get_the_bits_of_one_in_flat_memory(serve):
    plain = serve(MODEL, "--cache-mb", "0", "--speculate", "off")
    server = serve(MODEL, "--cache-mb", "2", "--quiet")
    alone = [result(plain, index) for index in range(200)]

    def client(index):
        # Some clients first start a long stream and abandon it.
        if index % 20 == 0:
            leaving = server.send("/v1/completions", {"prompt": f"{index}", "max_tokens": 2000, "stream": True})
            leaving.getresponse().read(1)
            leaving.close()
        assert result(server, index % 200) == alone[index % 200]

    with ThreadPoolExecutor(64) as clients:
        list(clients.map(client, range(1000)))
        warm = resident_kb(server)
        list(clients.map(client, range(1000, 5000)))
    print(f"resident: {warm} kB after 1,000 requests, {resident_kb(server)} kB after 5,000")
    assert resident_kb(server) < 1.15 * warm
    wait_for(lambda: server.metric("requests_in_flight") == 0)
    assert server.metric("cancelled_total") > 200
    assert server.metric("cache_evictions_total") > 0


def test_a_signal_lets_a_stream_end(serve):
    server = serve(MODEL)
    stream = server.send("/v1/completions", {"prompt": "The", "max_tokens": 1000, "ignore_eos": True, "stream": True})
    response = stream.getresponse()
    server.process.terminate()
    assert b'"finish_reason":"length"' in response.read()
    assert server.process.wait() == 0


@pytest.fixture
def proxied(serve):
    """HAProxy with the repository's config, and the two replicas behind it."""
    replicas = [serve(MODEL), serve(MODEL)]
    haproxy = shutil.which("haproxy") or shutil.which("/usr/sbin/haproxy")
    assert haproxy, "this test needs haproxy"
    with socket.create_server(("127.0.0.1", 0)) as listener:
        addresses = {f"FURCATE_REPLICA_{index}": replica.address for index, replica in enumerate(replicas, 1)}
        environment = os.environ | addresses | {"FURCATE_LISTEN": f"fd@{listener.fileno()}"}
        command = [haproxy, "-f", REPOSITORY / "deploy/haproxy.cfg"]
        process = subprocess.Popen(command, env=environment, pass_fds=[listener.fileno()])
        proxy = Endpoint(f"127.0.0.1:{listener.getsockname()[1]}")
    yield proxy, replicas
    process.kill()
    process.wait()


def test_a_text_or_a_key_returns_to_its_replica(proxied):
    proxy, replicas = proxied

    def replica_for(index, headers=None):
        response, _ = proxy.call(*request(index), headers)
        return response.getheader("X-Replica")

    # Each question is asked four times. It stays with one replica, and both replicas get some.
    by_text = [{replica_for(4 * index) for _ in range(4)} for index in range(20)]
    assert {frozenset(names) for names in by_text} == {frozenset(["one"]), frozenset(["two"])}
    assert sum(replica.metric("cache_hits_total") for replica in replicas) >= 60

    by_key = {replica_for(index, {"X-Routing-Key": "ticket 7"}) for index in range(20)}
    assert len(by_key) == 1
    without_key = {replica_for(1) for _ in range(4)}
    assert len(without_key) == 2


def test_retried_requests_survive_a_killed_replica(proxied):
    proxy, replicas = proxied
    alone = [result(replicas[1], index) for index in range(100)]

    def client(index):
        if index == 150:
            replicas[0].process.kill()
        for _ in range(3):
            try:
                return result(proxy, index % 100)
            except (AssertionError, OSError, http.client.HTTPException):
                continue
        return None

    with ThreadPoolExecutor(16) as clients:
        assert list(clients.map(client, range(400))) == alone * 4
