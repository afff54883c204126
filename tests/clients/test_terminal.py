"""`furcate chat` on a pseudo-terminal."""

import re

import pexpect
from conftest import BINARY, FIXTURES


def test_reasoning_is_dimmed_a_turn_is_cached_and_ctrl_c_ends_only_the_reply():
    flags = ["--verbose", "--reasoning-budget", "5", "--ignore-eos", "--threads", "1", "--max-tokens"]
    start = ["chat", "--model", str(FIXTURES / "qwen3"), *flags]
    chat = pexpect.spawn(BINARY, [*start, "9"], env={"TERM": "xterm"})
    counts = []
    for line in ("The lamp is red and it is on the table.", "Why?"):
        chat.expect_exact("> ")
        chat.sendline(line)
        chat.expect_exact("\x1b[2m")
        chat.expect(re.compile(rb"\[(\d+) tokens read, (\d+) cached\]"))
        counts.append([int(number) for number in chat.match.groups()])
    assert counts[0][1] == 0 and counts[1][1] > counts[0][0] - 5
    chat.expect_exact("> ")
    chat.sendeof()
    chat.expect(pexpect.EOF)
    assert chat.wait() == 0

    chat = pexpect.spawn(BINARY, [*start, "2000"], env={"TERM": "xterm"})
    chat.expect_exact("> ")
    chat.sendline("Go on.")
    chat.expect_exact("\x1b[2m")
    chat.sendintr()
    assert chat.expect_exact(["\x1b[?2004h", "cut off"]) == 0
    chat.sendline("/exit")
    chat.expect(pexpect.EOF)
    assert chat.wait() == 0
