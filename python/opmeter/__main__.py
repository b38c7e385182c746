"""The `opmeter` command, and `python -m opmeter`, which also takes a script."""

import os
import signal
import sys

from opmeter._bridge import request, words


def _interpreter_flags() -> list[str]:
    """What came before `-m opmeter`, so that a script gets them too."""
    flags = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv)]
    # The `m` may end a group of flags, as in `-um opmeter`.
    if flags and flags[-1].startswith("-") and flags[-1].endswith("m"):
        flags[-1] = flags[-1].removesuffix("m")
    return [flag for flag in flags if flag != "-"]


def main(takes_scripts: bool = False) -> int:
    # Python's own handler would run only after the command has ended.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    status = request(
        "main",
        arguments=words(sys.argv[1:]),
        interpreter=words([sys.executable, *(_interpreter_flags() if takes_scripts else [])]),
        package=list(os.fsencode(os.path.dirname(os.path.abspath(__file__)))),
        takes_scripts=takes_scripts,
    )
    return int(status)


if __name__ == "__main__":
    sys.exit(main(takes_scripts=True))
