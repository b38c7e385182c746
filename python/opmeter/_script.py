"""Running an unchanged script with a profiler on each executor that it makes."""

import functools
import importlib.abc
import importlib.util
import os
import runpy
import shutil
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from opmeter._bridge import Error, request
from opmeter._config import Settings
from opmeter._profiler import Base


class _AfterImport(importlib.abc.MetaPathFinder):
    """Patches a module once the script imports it, so that the script can set its environment first."""

    def __init__(self, patches: dict[str, Callable[[Any], None]]) -> None:
        self._patches = patches

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> Any:
        patch = self._patches.pop(fullname, None)
        if patch is None:
            return None
        spec: Any = importlib.util.find_spec(fullname)
        self._patches[fullname] = patch
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_patch(module: Any) -> None:
                execute(module)
                patch(module)

            spec.loader.exec_module = execute_and_patch
        return spec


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
    initialise = module.InferenceSession.__init__

    @functools.wraps(initialise)
    def initialise_with_hook(
        session: Any, path_or_bytes: Any, sess_options: Any = None, *args: Any, **kwargs: Any
    ) -> None:
        from opmeter.ort._session import ATTACHED, Profiler

        if sess_options in ATTACHED:
            initialise(session, path_or_bytes, sess_options, *args, **kwargs)
            return
        profiler = Profiler(sess_options or module.SessionOptions(), settings)
        with profiler._borrowing_options():
            profiler._open(session, path_or_bytes, *args, **kwargs)
        profilers.append(profiler)

    module.InferenceSession.__init__ = initialise_with_hook


def _deliver(profilers: list[Base], outputs: Sequence[str], all_rows: bool) -> bool:
    """Prints and saves each report that has calls. Returns whether all went well."""
    number, problems = 0, []
    for profiler in profilers:
        try:
            report = profiler.report()
        except Error as why:
            problems.append(str(why))
            continue
        if not report.rows:
            continue
        number += 1
        for path in outputs:
            try:
                print("saved", request("save", report=report._json, path=path, number=number), file=sys.stderr)
            except Error as why:
                problems.append(str(why))
        width = shutil.get_terminal_size().columns if sys.stdout.isatty() else None
        with suppress(BrokenPipeError):
            os.write(sys.stdout.fileno(), report.table(all_rows=all_rows, width=width).encode())
    if not number and not problems:
        problems.append("nothing was measured: the script ran no TVM VM or ONNX Runtime session past the warm-up")
    for problem in problems:
        print(f"error: {problem}", file=sys.stderr)
    return not problems


def run(argv: list[str], settings: Settings, outputs: Sequence[str], all_rows: bool) -> int:
    """What was measured is delivered even when the script fails."""
    profilers: list[Base] = []
    patches = {"tvm.runtime.vm": _patch_tvm, "onnxruntime": _patch_ort}
    sys.meta_path.insert(
        0, _AfterImport({name: functools.partial(it, settings, profilers) for name, it in patches.items()})
    )
    # The script may change the working directory.
    outputs = [os.path.abspath(path) for path in outputs]
    settings["plugins"] = [os.path.abspath(path) for path in settings["plugins"] or ()]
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
        succeeded = os.getpid() != process or _deliver(profilers, outputs, all_rows)
    return 0 if succeeded else 1
