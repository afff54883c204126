"""What the `time_*.py` scripts share: servers, a long text, and the report that `--out` writes."""

import argparse
import contextlib
import datetime
import json
import socket
import subprocess
import time
import urllib.request
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

REPOSITORY = Path(__file__).parents[1]
REPORT_VERSION = 1
# Texts come from the manual of this commit, 0.2.0, so that editing the manual changes no workload.
MANUAL_COMMIT = "9af95c3"


class Report:
    """Lists of samples by name. A sample is in seconds, unless its name says otherwise."""

    def __init__(self) -> None:
        self.samples: dict[str, list[float]] = defaultdict(list)

    def add(self, name: str, value: float) -> None:
        self.samples[name].append(value)
        print(f"{name}: {value:.3f}", flush=True)

    def save(self, args: argparse.Namespace) -> None:
        """Writes it to the file of `--out`, if there is one."""
        if args.out is None:
            return
        report = {
            "version": REPORT_VERSION,
            "date": datetime.datetime.now(datetime.UTC).date().isoformat(),
            "commit": git("rev-parse", "--short", "HEAD").strip(),
            "processor": processor_name(),
            "samples": self.samples,
        }
        args.out.write_text(json.dumps(report, indent=1) + "\n")


def add_out_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, help="a JSON file for every sample")


def processor_name() -> str:
    for line in Path("/proc/cpuinfo").read_text().splitlines():
        if line.startswith("model name"):
            return line.split(":", 1)[1].strip()
    return "unknown"


def git(*arguments: str) -> str:
    return subprocess.run(["git", "-C", REPOSITORY, *arguments], check=True, capture_output=True, text=True).stdout


def manual_text() -> str:
    """Over 20,000 tokens of English with some code."""
    paths = git("ls-tree", "--name-only", MANUAL_COMMIT, "docs/").split()
    return "\n".join(git("show", f"{MANUAL_COMMIT}:{path}") for path in paths if path.endswith(".md"))


def post(url: str, body: dict[str, Any]) -> Any:
    request = urllib.request.Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"})
    with urllib.request.urlopen(request) as response:
        return json.load(response)


@contextlib.contextmanager
def serving(command: list[str]) -> Iterator[str]:
    """Starts a server on a free port, and gives its URL once it has loaded the model."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    process = subprocess.Popen([*command, "--port", str(port)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        while True:
            if process.poll() is not None:
                raise SystemExit(f"{command} ended with status {process.returncode}")
            with contextlib.suppress(OSError), urllib.request.urlopen(f"{url}/health"):
                break
            time.sleep(0.2)
        yield url
    finally:
        process.kill()
        process.wait()
