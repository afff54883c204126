"""Replays a coding agent's turns against furcate's server and llama.cpp's, in turns, with one GGUF file.

The agent's first prompt is this manual, and its tool reads this repository's sources. In each turn
the server generates as many tokens as a short call takes, and the replay goes on with a recorded
call, so both servers get the same prompts. Neither speculates. Loading the model is not counted.
"""

import argparse
import contextlib
import json
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from timing import REPOSITORY, Report, add_out_flag, manual_text, post, serving

RESULT_CHARACTERS = 1200
REPLY_TOKENS = 48
CONTEXT_TOKENS = 32768

PATH_SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
READ_TOOL = {"name": "read", "description": "Reads a file.", "parameters": PATH_SCHEMA}
TOOLS = [{"type": "function", "function": READ_TOOL}]

Message = dict[str, Any]


class Turn(NamedTuple):
    seconds: float
    prompt_tokens: int
    computed_tokens: int


def first_messages(furcate_url: str, tokens: int) -> list[Message]:
    """A system message and a request, which make a prompt of just over `tokens` tokens."""
    manual = manual_text()
    tools = [{"type": "function", **READ_TOOL}]
    length = 2 * tokens
    while True:
        messages = [{"role": "system", "content": manual[:length]}, {"role": "user", "content": "Find the bug."}]
        count = post(f"{furcate_url}/v1/responses/input_tokens", {"input": messages, "tools": tools})["input_tokens"]
        if count >= tokens or length >= len(manual):
            return messages
        length += 2 * (tokens - count)


def prompts(opening: list[Message], turns: int, follow_up: int | None) -> Iterator[list[Message]]:
    """The messages of the first request, and of each later one."""
    messages = list(opening)
    yield messages
    sources = [path for path in sorted(REPOSITORY.glob("crates/engine/src/**/*.rs")) if path.stat().st_size > 2000]
    for turn in range(1, turns + 1):
        if turn == follow_up:
            messages += [{"role": "assistant", "content": "It is not there."}, {"role": "user", "content": "Go on."}]
        else:
            source = sources[turn % len(sources)]
            function = {"name": "read", "arguments": json.dumps({"path": str(source.relative_to(REPOSITORY))})}
            call = {"id": f"call_{turn}", "type": "function", "function": function}
            messages += [
                {"role": "assistant", "content": "I will read the next file.", "tool_calls": [call]},
                {"role": "tool", "tool_call_id": call["id"], "content": source.read_text()[:RESULT_CHARACTERS]},
            ]
        yield messages


def take_turn(url: str, messages: list[Message]) -> Turn:
    request = {"messages": messages, "tools": TOOLS, "max_tokens": REPLY_TOKENS, "temperature": 0}
    start = time.perf_counter()
    usage = post(f"{url}/v1/chat/completions", request)["usage"]
    seconds = time.perf_counter() - start
    # llama.cpp refuses `ignore_eos` beside tools. Random weights hardly ever end a reply.
    assert usage["completion_tokens"] == REPLY_TOKENS
    cached_tokens = usage["prompt_tokens_details"]["cached_tokens"]
    return Turn(seconds, usage["prompt_tokens"], usage["prompt_tokens"] - cached_tokens)


def summarise(report: Report, name: str, turns: list[Turn]) -> None:
    first, *later = turns
    repeated_tokens = [
        turn.computed_tokens - (turn.prompt_tokens - previous.prompt_tokens)
        for previous, turn in zip(turns, later, strict=False)
    ]
    report.add(f"{name}, first prompt", first.seconds)
    report.add(f"{name}, later turns", sum(turn.seconds for turn in later))
    report.add(f"{name}, most tokens computed again", max(repeated_tokens))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gguf")
    parser.add_argument("--furcate", default=str(REPOSITORY / "target/release/furcate"))
    parser.add_argument("--llama-server", help="the program; without it, only furcate runs")
    parser.add_argument("--llama-flags", action="append", help="a setting to try; it can be given several times")
    parser.add_argument("--threads", default="2")
    parser.add_argument("--first-tokens", type=int, default=13000)
    parser.add_argument("--turns", type=int, default=20)
    parser.add_argument("--follow-up", type=int, metavar="TURN", help="makes this turn a new message of the user's")
    add_out_flag(parser)
    args = parser.parse_args()

    commands = {
        "furcate": [args.furcate, "serve", "--model", args.gguf, "--threads", args.threads, "--speculate", "off"]
    }
    if args.llama_server:
        common = [args.llama_server, "-m", args.gguf, "-t", args.threads, "-np", "1", "-c", str(CONTEXT_TOKENS)]
        for flags in args.llama_flags or ["-fa on", "-fa off"]:
            commands[f"llama.cpp {flags}"] = common + flags.split()

    # All servers stay loaded, and each takes every turn, so that all meet the same drift in the machine's speed.
    results: dict[str, list[Turn]] = {name: [] for name in commands}
    with contextlib.ExitStack() as servers:
        urls = {name: servers.enter_context(serving(command)) for name, command in commands.items()}
        opening = first_messages(urls["furcate"], args.first_tokens)
        for messages in prompts(opening, args.turns, args.follow_up):
            for name, url in urls.items():
                results[name].append(take_turn(url, messages))
                print(name, results[name][-1], flush=True)
    report = Report()
    for name, turns in results.items():
        summarise(report, name, turns)
    report.save(args)


if __name__ == "__main__":
    main()
