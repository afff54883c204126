"""Starts servers on loopback. `cargo xtask clients` runs these tests."""

import http.client
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).parents[2]
FIXTURES = REPOSITORY / "tests/fixtures"
BINARY = os.environ["FURCATE_BINARY"]
os.environ["NO_PROXY"] = os.environ["no_proxy"] = "127.0.0.1"


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return result


class Endpoint:
    def __init__(self, address):
        self.address, self.url = address, f"http://{address}"

    def send(self, route, body=None, headers=None):
        connection = http.client.HTTPConnection(self.address, timeout=120)
        connection.request("POST" if body else "GET", route, body and json.dumps(body), headers or {})
        return connection

    def call(self, route, body=None, headers=None):
        connection = self.send(route, body, headers)
        try:
            response = connection.getresponse()
            return response, response.read().decode()
        finally:
            connection.close()

    def metric(self, name):
        lines = self.call("/metrics")[1].splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(f"furcate_{name} "))


class Server(Endpoint):
    def __init__(self, model, *flags):
        self.log = tempfile.NamedTemporaryFile("r")
        with open(self.log.name, "w") as log:
            command = [BINARY, "serve", "--model", model, "--port", "0", "--threads", "1", *flags]
            self.process = subprocess.Popen(command, stderr=log, env={})
        wait_for(lambda: "listening" in self.logged() and self.logged()[-1] == "\n" or self.process.poll() is not None)
        assert self.process.poll() is None, self.logged()
        super().__init__(self.logged().split("http://")[1].split()[0])

    def logged(self):
        return Path(self.log.name).read_text()


@pytest.fixture
def serve():
    servers = []

    def start(*arguments):
        servers.append(Server(*arguments))
        return servers[-1]

    yield start
    for server in servers:
        server.process.kill()
        server.process.wait()
