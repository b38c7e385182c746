"""A process under `opmeter record`: a profiler on each executor, and a last save however Python ends it.

Whatever goes wrong here is told to the user at the end, and never raised into the program.
"""

import _signal
import atexit
import ctypes
import functools
import importlib
import os
from typing import Any

from opmeter._bridge import LIBRARY, request
from opmeter._config import Settings
from opmeter._profiler import Recording
from opmeter._units import describe_executable, remember_loaded_files


def _tell(problem: str) -> None:
    request("recording_problem", text=problem.encode(errors="replace").decode())


def set_ending(is_ending: bool) -> None:
    request("recording_set_ending", is_ending=is_ending)


@functools.cache
def _join() -> Settings:
    """Hooks the ways in which Python has a signal end the process, and gives what to measure."""
    settings: Settings = request("recording_settings")

    # After a `KeyboardInterrupt`, Python's last act is to die of SIGINT. This comes just before, after all of `atexit`.
    ctypes.pythonapi.Py_AtExit(ctypes.CDLL(str(LIBRARY)).opmeter_python_prepare_to_end)

    # A server often handles a signal, puts the default back, and raises the signal again.
    set_handler = _signal.signal

    @functools.wraps(set_handler)
    def set_handler_and_guard(number: int, handler: Any) -> Any:
        before = set_handler(number, handler)
        request("recording_guard_signals")
        return before

    _signal.signal = set_handler_and_guard
    return settings


def hook_ort(_: Any) -> None:
    settings = _join()
    profilers: dict[Any, Any] = {}

    def profiler_for(options: Any) -> Any:
        from opmeter.ort import Profiler
        from opmeter.ort._own_sessions import Threads

        # Calibration and a report's `threads` depend on the thread pool, so each kind of pool has a profiler.
        threads = Threads.of(options)
        try:
            if threads not in profilers:
                profilers[threads] = Profiler(None, settings, _is_recorded=True)
        except Exception as why:
            _tell(f"a session of ONNX Runtime was not profiled: {why}")
        return profilers.get(threads)

    Recording.ort_profiler_for = profiler_for
    # Importing it wraps ONNX Runtime's sessions. It may be half imported now, if that is what imported ONNX Runtime.
    importlib.import_module("opmeter.ort")


def hook_torch(_: Any) -> None:
    settings = _join()
    # `python -m opmeter` numbers a script's reports, and a script that also uses PyTorch must keep its numbers.
    if not request("recording_is_of_script"):
        from opmeter.torch._profiler import Profiler

        Profiler(settings, _is_recorded=True)


def hook_llama() -> bytes:
    """The preloaded library does the hooking. Returns the path of the library that it is to load for that."""
    _join()
    return os.fsencode(LIBRARY)


def hook_tvm(module: Any) -> None:
    settings = _join()
    remember_loaded_files()
    initialise = module.VirtualMachine.__init__

    @functools.wraps(initialise)
    def initialise_and_attach(vm: Any, *args: Any, **kwargs: Any) -> None:
        initialise(vm, *args, **kwargs)
        try:
            _attach_to_vm(vm, args[0] if args else kwargs["rt_mod"], settings)
        except Exception as why:
            _tell(f"a VM of TVM was not profiled: {why}")

    module.VirtualMachine.__init__ = initialise_and_attach


def _attach_to_vm(vm: Any, executable: Any, settings: Settings) -> None:
    from opmeter.tvm import Profiler

    unit = request("recording_claim_unit", description=describe_executable(executable))
    profiler = Profiler(vm, settings, _unit=unit)
    if profiler._link.is_remote:
        atexit.register(_save_remote_report, profiler, unit, os.getpid())


def _save_remote_report(profiler: Any, unit: str, process: int) -> None:
    """Its profiler is on the remote, so it is fetched only once."""
    if os.getpid() == process:
        try:
            request("recording_remote_report", report=profiler.report()._json, unit=unit)
        except Exception as why:
            _tell(str(why))
