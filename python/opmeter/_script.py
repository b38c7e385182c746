"""Running an unchanged script with a profiler on each executor that it makes."""

import functools
import importlib
import os
import runpy
import shutil
import sys
from contextlib import suppress
from typing import Any

import wrapt

from opmeter._bridge import Error
from opmeter._config import Job, Settings
from opmeter._profiler import Base, Script
from opmeter._report import Report, View, deliver


def _patch_tvm(settings: Settings, profilers: list[Base], module: Any) -> None:
    initialise = module.VirtualMachine.__init__

    @functools.wraps(initialise)
    def initialise_and_attach(vm: Any, *args: Any, **kwargs: Any) -> None:
        from opmeter.tvm import Profiler

        initialise(vm, *args, **kwargs)
        profiler = Profiler(vm, settings)
        profiler._yields = True
        profilers.append(profiler)

    module.VirtualMachine.__init__ = initialise_and_attach


def _patch_ort(settings: Settings, profilers: list[Base], module: Any) -> None:
    def profile_session(options: Any) -> Base:
        from opmeter.ort import Profiler

        profilers.append(profiler := Profiler(options, settings))
        return profiler

    Script.profile_ort_session = profile_session
    # Importing it wraps ONNX Runtime's sessions. It may be half imported now, if that is what imported ONNX Runtime.
    importlib.import_module("opmeter.ort")


def _deliver(profilers: list[Base], job: Job, view: View) -> bool:
    """Prints and saves each report that has calls. Returns whether all went well."""
    number, problems, views_refused = 0, [], []
    fitted: View = {"width": shutil.get_terminal_size().columns if sys.stdout.isatty() else None}
    for profiler in profilers:
        try:
            report = profiler.report()
        except Error as why:
            problems.append(str(why))
            continue
        if not report.rows:
            _tell_of_runs_left_out(report)
            continue
        try:
            table = report.table(**(view | fitted))
        except Error as why:
            # A phase that only some of the script's models have is no mistake.
            views_refused.append((report, str(why)))
            continue
        number += 1
        problems += _save_and_print(report, table, job, view, number)
        try:
            profiler._control("check_files")
        except Error as why:
            problems.append(str(why))
    if not number:
        # No report has the phase. They are delivered whole, so that a slip in its name loses nothing.
        for number, (report, refusal) in enumerate(views_refused, 1):
            problems += [*_save_and_print(report, report.table(**fitted), job, {}, number), refusal]
    if not number and not problems:
        problems.append("nothing was measured: the script ran no TVM VM or ONNX Runtime session past the warm-up")
    for problem in problems:
        print(f"error: {problem}", file=sys.stderr)
    return not problems


def _tell_of_runs_left_out(report: Report) -> None:
    """A model with no counted run gets no file, but must not go missing in silence."""
    for phase in report.phases:
        name = "/".join(filter(None, [phase["model"], phase["phase"]]))
        reasons = ", ".join(f"{count} {reason}" for reason, count in phase["runs"].items() if count)
        print(f"note: {name!r} has no report, because no call of its runs was counted: {reasons}", file=sys.stderr)


def _save_and_print(report: Report, table: str, job: Job, view: View, number: int) -> list[str]:
    """Returns why files could not be saved."""
    delivery = deliver(report, job, view, number)
    for path in delivery.saved:
        print("saved", path, file=sys.stderr)
    with suppress(BrokenPipeError):
        os.write(sys.stdout.fileno(), table.encode())
    return delivery.errors


def run(argv: list[str], job: Job, view: View) -> int:
    """What was measured is delivered even when the script fails."""
    profilers: list[Base] = []
    # Each executor is patched only once the script imports it, so that the script can set its environment first.
    for module, patch in {"tvm.runtime.vm": _patch_tvm, "onnxruntime": _patch_ort}.items():
        wrapt.register_post_import_hook(functools.partial(patch, job.settings, profilers), module)
    # The script may change the working directory.
    job.outputs = [os.path.abspath(path) for path in job.outputs]
    job.settings["plugins"] = [os.path.abspath(path) for path in job.settings["plugins"] or ()]
    sys.argv, sys.path[0] = argv, os.path.dirname(os.path.abspath(argv[0]))
    process = os.getpid()
    try:
        runpy.run_path(argv[0], run_name="__main__")
    except SystemExit as ending:
        if ending.code:
            raise
    finally:
        with suppress(BrokenPipeError):
            sys.stdout.flush()
        succeeded = os.getpid() != process or _deliver(profilers, job, view)
    return 0 if succeeded else 1
