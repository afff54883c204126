"""Times the first token about a long text in a new server: cold, and from a state on disk. It needs Linux.

furcate stores the text by itself, while it answers another question. llama.cpp reads the text alone, and its slot is
saved and restored by hand. Loading the model is not counted.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from timing import REPOSITORY, Report, add_out_flag, manual_text, post, serving

FIRST_QUESTION = "\n\nIs this text about cooking? Answer yes or no:"
SECOND_QUESTION = "\n\nDoes this text mention a cache? Answer yes or no:"
SLOT = {"filename": "text.slot"}


def text_of(url: str, tokens: int) -> str:
    """The start of this manual, in just over `tokens` tokens."""
    manual = manual_text()
    length = 2 * tokens
    while (count := len(post(f"{url}/tokenize", {"prompt": manual[:length]})["tokens"])) < tokens:
        length += 2 * (tokens - count)
    return manual[:length].rstrip()


def ask(url: str, prompt: str) -> float:
    start = time.perf_counter()
    usage = post(f"{url}/v1/completions", {"prompt": prompt, "max_tokens": 1, "temperature": 0})["usage"]
    seconds = time.perf_counter() - start
    print(f"  {seconds:.2f} s: {usage}", flush=True)
    return seconds


def files_in(folder: str) -> list[Path]:
    return [path for path in Path(folder).rglob("*") if path.is_file()]


def wait_until_written(folder: str) -> None:
    known = None
    while known != (files := files_in(folder)):
        known = files
        time.sleep(2)


def writer_seconds() -> float:
    """The processor time of the thread that writes states, in the one server that is running."""
    for children in Path("/proc/self/task").glob("*/children"):
        for child in children.read_text().split():
            for thread in Path(f"/proc/{child}/task").iterdir():
                if (thread / "comm").read_text().strip() == "furcate-cache":
                    return int((thread / "schedstat").read_text().split()[0]) / 1e9
    raise SystemExit("the server has no thread that writes states")


def drop_from_system_cache(folder: str) -> None:
    os.sync()
    for path in files_in(folder):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def time_stored(report: Report, name: str, command: list[str], folder: str, answer: Callable[[str], float]) -> None:
    report.add(f"{name}, MB of files", sum(path.stat().st_size for path in files_in(folder)) / 1e6)
    for is_dropped in [False, True] * 3:
        with serving(command) as url:
            if is_dropped:
                drop_from_system_cache(folder)
            seconds = answer(url)
        place = "the disk" if is_dropped else "the system's cache"
        report.add(f"{name}, from {place}", seconds)


def time_furcate(report: Report, command: list[str], folder: str, tokens: int) -> str:
    with serving(command) as url:
        text = text_of(url, tokens)
        report.add("furcate, cold", ask(url, text + SECOND_QUESTION))
    command = [*command, "--cache-dir", folder]
    with serving(command) as url:
        report.add("furcate, cold while it stores", ask(url, text + FIRST_QUESTION))
        wait_until_written(folder)
        report.add("furcate, the writer's processor time", writer_seconds())
    time_stored(report, "furcate", command, folder, lambda url: ask(url, text + SECOND_QUESTION))
    return text


def time_llama(report: Report, command: list[str], folder: str, text: str) -> None:
    command = [*command, "--slot-save-path", folder]
    with serving(command) as url:
        report.add("llama.cpp, cold", ask(url, text))
        post(f"{url}/slots/0?action=save", SLOT)

    def restore_and_ask(url: str) -> float:
        start = time.perf_counter()
        post(f"{url}/slots/0?action=restore", SLOT)
        ask(url, text + SECOND_QUESTION)
        return time.perf_counter() - start

    time_stored(report, "llama.cpp", command, folder, restore_and_ask)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a GGUF file, or without llama.cpp any model")
    parser.add_argument("--furcate", default=str(REPOSITORY / "target/release/furcate"))
    parser.add_argument("--llama-server", help="the program; without it, only furcate runs")
    parser.add_argument("--threads", default="2")
    parser.add_argument("--tokens", type=int, default=8000)
    add_out_flag(parser)
    args = parser.parse_args()

    report = Report()
    with tempfile.TemporaryDirectory() as folder:
        command = [args.furcate, "serve", "--model", args.model, "--threads", args.threads]
        text = time_furcate(report, command, folder, args.tokens)
    if args.llama_server:
        with tempfile.TemporaryDirectory() as folder:
            context = str(args.tokens + 192)
            command = [args.llama_server, "-m", args.model, "-t", args.threads, "-np", "1", "-c", context]
            time_llama(report, command, folder, text)
    report.save(args)


if __name__ == "__main__":
    main()
