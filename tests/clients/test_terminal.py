"""Commands on a pseudo-terminal."""

import re

import pexpect
from conftest import BINARY, FIXTURES

PROMPT = "> "
DIM = "\x1b[2m"
# The line editor turns on bracketed paste when it starts to read a line.
READING_A_LINE = "\x1b[?2004h"


def start_chat(max_tokens):
    flags = ["--verbose", "--reasoning-budget", "5", "--ignore-eos", "--threads", "1", "--max-tokens", str(max_tokens)]
    return pexpect.spawn(BINARY, ["chat", "--model", str(FIXTURES / "qwen3"), *flags], env={"TERM": "xterm"})


def say(chat, line):
    """Sends a line, and waits until the reply's reasoning starts."""
    chat.expect_exact(PROMPT)
    chat.sendline(line)
    chat.expect_exact(DIM)


def read_and_cached_tokens(chat):
    chat.expect(re.compile(rb"\[(\d+) tokens read, (\d+) cached\]"))
    return [int(number) for number in chat.match.groups()]


def test_reasoning_is_dimmed_and_a_turn_is_cached():
    chat = start_chat(max_tokens=9)
    say(chat, "The lamp is red and it is on the table.")
    first_read, first_cached = read_and_cached_tokens(chat)
    say(chat, "Why?")
    _, second_cached = read_and_cached_tokens(chat)
    assert first_cached == 0
    assert second_cached > first_read - 5
    chat.expect_exact(PROMPT)
    chat.sendeof()
    chat.expect(pexpect.EOF)
    assert chat.wait() == 0


def test_ctrl_c_ends_only_the_reply():
    chat = start_chat(max_tokens=2000)
    say(chat, "Go on.")
    chat.sendintr()
    assert chat.expect_exact([READING_A_LINE, "cut off"]) == 0
    chat.sendline("/exit")
    chat.expect(pexpect.EOF)
    assert chat.wait() == 0


def test_eval_and_fit_show_a_person_the_baseline_the_options_and_the_wrong_rows(tmp_path):
    # The texts are equal in pairs, so each pair has one wrong answer.
    rows = "".join(f"lamp\x1b {index // 2},{'ab'[index % 2]}\n" for index in range(12))
    (tmp_path / "in.csv").write_text(f"text,answer\n{rows}")
    shared = f"in.csv --ask Which? --model {FIXTURES / 'qwen3'}"

    def shown(command):
        return pexpect.run(f"{BINARY} {command} {shared}", cwd=tmp_path, env={"TERM": "dumb"}).decode()

    measured = shown("eval --readout label")
    assert re.search(r"answer +label +12 +50.0% +25% to 75% +50.0% +NO", measured)
    assert re.search(r"option +rows +given +precision +recall.*\r\na +6 ", measured)
    assert "The surest 5 of 6 wrong answers" in measured
    assert "lamp\\u{1b}" in measured
    assert re.search(r"before +after.*\r\nanswer +12 +12 +50.0% ", shown("fit answers --out heads"))
