"""`python -m opmeter`: profiles an unchanged script, or runs one of the commands of `opmeter`."""

import argparse
import os
import signal
import sys
from typing import get_args

from opmeter import Error, __version__, _script
from opmeter._bridge import request, words
from opmeter._config import resolve
from opmeter._report import GroupBy

_COMMANDS = ("list", "doctor", "report", "diff", "plugin")
_ITSELF = [sys.executable, "-m", "opmeter"]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m opmeter",
        description="Profiles every TVM VM and ONNX Runtime session that a script makes.",
        epilog=f"Other commands, each with its own --help: {', '.join(_COMMANDS)}.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--version", action="version", version=f"opmeter {__version__}")
    add("-e", "--metrics", action="append", metavar="METRIC,...", help="the metrics to measure")
    add("-o", "--output", action="append", default=[], metavar="FILE", help="also save, in the extension's format")
    add("--config", metavar="FILE", help="a TOML config file")
    add("--plugin", action="append", metavar="LIB", help="load a collector from this library")
    add("--warmup", type=int, metavar="N", help="runs to leave out of every figure (default: 0)")
    add("--sample", type=int, metavar="N", help="measure one run in N, at random (default: every run)")
    add("--strict", action="store_true", default=None, help="fail when a metric cannot be counted")
    add("--simulate", action="store_true", help="run under Valgrind, for instructions and cache misses with no PMU")
    add("--by", choices=get_args(GroupBy), help="group rows by operator type, name, phase or model")
    add("--phase", metavar="NAME", help="keep only the runs of this phase, model or MODEL/PHASE")
    add("--all", action="store_true", help="show every row")
    add("script", help="the script")
    add("arguments", nargs=argparse.REMAINDER, help="its arguments").required = False
    return parser


def _main(argv: list[str]) -> int:
    if argv[:1] and argv[0] in _COMMANDS:
        # Python's own handler would run only after the command has ended.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        return int(request("main", arguments=words(argv), itself=words(_ITSELF)))
    parser = _parser()
    if argv[:1] == ["run"] and not os.path.exists("run"):
        parser.error("`run` is in the opmeter binary only; from Python, use opmeter.ort.profile(model_path, inputs)")
    flags = parser.parse_args(argv)
    if not os.path.isfile(flags.script):
        raise Error(f"cannot open the script {flags.script}: there is no such file")
    config = {key: getattr(flags, key) for key in ("metrics", "config", "warmup", "sample", "strict")}
    job = resolve({**config, "plugins": flags.plugin}, flags.output)
    if flags.simulate and not request("is_simulated"):
        return int(request("simulate", settings=job.settings, command=words(_ITSELF + argv)))
    request("check", settings=job.settings)
    return _script.run(
        [flags.script, *flags.arguments], job, {"all_rows": flags.all, "by": flags.by, "phase": flags.phase}
    )


if __name__ == "__main__":
    try:
        sys.exit(_main(sys.argv[1:]))
    except Error as why:
        sys.exit(f"error: {why}")
