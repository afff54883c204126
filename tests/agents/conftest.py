"""Starts a scripted model on loopback. `cargo xtask sdks` and `cargo xtask agents` run these tests."""

import os
import shutil
import socket
import subprocess
import time
from pathlib import Path

import pytest

BINARY = Path(os.environ["FURCATE_BINARY"])
REPOSITORY = Path(__file__).parents[2]
NODE_MODULES = REPOSITORY / "target/agents/node_modules"
KEY = "sesame"

# Without this, LiteLLM fetches a table of prices when it is imported.
os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
os.environ["NO_PROXY"] = os.environ["no_proxy"] = "127.0.0.1"


def pytest_configure(config):
    config.addinivalue_line("markers", "npm: needs the packages of package.json")
    config.addinivalue_line("filterwarnings", "ignore:::pydantic.*")
    config.addinivalue_line("filterwarnings", "ignore:::litellm.*")


def pytest_sessionstart():
    interfaces = [name for _, name in socket.if_nameindex()]
    routes = Path("/proc/net/route").read_text().splitlines()[1:]
    assert not routes, f"other people's clients run only where there is nothing but loopback, and not {interfaces}"


def call(name, **arguments):
    """A thought, and then a call as Qwen3.5 writes it."""
    parameters = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in arguments.items())
    return f"I need {name}.\n</think>\n\n<tool_call>\n<function={name}>\n{parameters}</function>\n</tool_call>"


def answer(text):
    return f"That is all.\n</think>\n\n{text}"


class Server:
    """A model that writes the first reply, and the next after each result of a tool."""

    def __init__(self, log, replies, environment):
        self.log = log
        with log.open("w") as file:
            command = [BINARY.parent / "examples/scripted_server", *replies]
            self.process = subprocess.Popen(command, stderr=file, env={"API_KEY": KEY, **environment})
        deadline = time.monotonic() + 60
        while not self.logged().endswith("\n"):
            assert time.monotonic() < deadline and self.process.poll() is None
            time.sleep(0.02)
        self.url = self.logged().split()[-1]

    def logged(self):
        return self.log.read_text()


@pytest.fixture
def serve(tmp_path):
    """A function that starts a server. The servers end with the test."""
    servers = []
    # With other people's files at hand, the model has Qwen3.5's own template.
    environment = {}
    if reference := os.environ.get("FURCATE_REFERENCE_DIR"):
        environment["CHAT_TEMPLATE"] = f"{reference}/checkpoints/Qwen3.5-4B/chat_template.jinja"

    def start(*replies, **more):
        servers.append(Server(tmp_path / f"server{len(servers)}.log", replies, environment | more))
        return servers[-1]

    yield start
    for server in servers:
        server.process.kill()
        server.process.wait()


@pytest.fixture
def run_script(tmp_path):
    """A function that runs one of the scripts beside these tests with Node.js, and returns its output."""
    (tmp_path / "node_modules").symlink_to(NODE_MODULES)

    def run(name, *arguments):
        script = shutil.copy(Path(__file__).with_name(name), tmp_path)
        done = subprocess.run(["node", script, *arguments], capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run
