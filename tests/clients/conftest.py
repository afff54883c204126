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
    """A plain HTTP client for one address."""

    def __init__(self, address):
        self.address = address
        self.url = f"http://{address}"

    def send(self, route, body=None, headers=None):
        """Sends a request, and returns its connection with the response unread."""
        connection = http.client.HTTPConnection(self.address, timeout=120)
        if body:
            connection.request("POST", route, json.dumps(body), headers or {})
        else:
            connection.request("GET", route, headers=headers or {})
        return connection

    def call(self, route, body=None, headers=None):
        """Sends a request, and returns its response and that response's text."""
        connection = self.send(route, body, headers)
        try:
            response = connection.getresponse()
            return response, response.read().decode()
        finally:
            connection.close()

    def post_json(self, route, body, headers=None):
        _, text = self.call(route, body, headers)
        return json.loads(text)

    def metric(self, name):
        _, page = self.call("/metrics")
        prefix = f"furcate_{name} "
        return next(int(line.removeprefix(prefix)) for line in page.splitlines() if line.startswith(prefix))


class Server(Endpoint):
    """A process of `furcate serve`, on a port that the system chooses."""

    def __init__(self, model, *flags):
        self.log = tempfile.NamedTemporaryFile("r")
        with open(self.log.name, "w") as log:
            command = [BINARY, "serve", "--model", model, "--port", "0", "--threads", "1", *flags]
            self.process = subprocess.Popen(command, stderr=log, env={})
        wait_for(lambda: self.has_logged_its_address() or self.process.poll() is not None)
        assert self.process.poll() is None, self.logged()
        address = self.logged().split("http://")[1].split()[0]
        super().__init__(address)

    def has_logged_its_address(self):
        log = self.logged()
        return "listening" in log and log.endswith("\n")

    def logged(self):
        return Path(self.log.name).read_text()


@pytest.fixture
def serve():
    """A function that starts a server with a model and flags. The servers end with the test."""
    servers = []

    def start(*arguments):
        servers.append(Server(*arguments))
        return servers[-1]

    yield start
    for server in servers:
        server.process.kill()
        server.process.wait()
