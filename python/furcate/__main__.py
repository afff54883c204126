"""The `furcate` command."""

import signal
import sys

from . import _native


def run(arguments: list[str], stages: _native.Link | None = None) -> int:
    # Python's handler would wait until the command has ended.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.main(["furcate", *arguments], stages)


def main() -> int:
    return run(sys.argv[1:])


if __name__ == "__main__":
    sys.exit(main())
