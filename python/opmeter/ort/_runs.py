"""What happens around each run of a profiled session."""

import ctypes
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from opmeter._bridge import LIBRARY
from opmeter.ort._decoder import Decoder
from opmeter.ort._runtime import onnxruntime

# Unlike cffi's, these calls keep the GIL. Giving it up twice more in each run would slow a threaded program down.
_library = ctypes.PyDLL(str(LIBRARY))


def _function(name: str, result: Any) -> Any:
    """The types of its arguments are not declared, since checking them would double a call's cost."""
    function = _library[f"opmeter_python_ort_{name}"]
    function.restype = result
    return function


_plan = _function("plan", ctypes.c_bool)
_finish = _function("finish", None)
_turn_on = _function("turn_on", ctypes.c_bool)
_release = _function("release", None)

# A method of the native session whose last argument is its `RunOptions`, which may be None.
Method = Callable[..., Any]
# Starts a run with `RunOptions` and a callback.
AsyncRun = Callable[[Any, Callable[..., Any]], Any]


def _address_of(run_options: Any) -> ctypes.c_void_p:
    """Where pybind11 keeps the C++ object: right after Python's own header. `_route` checks that before it is used."""
    return ctypes.c_void_p.from_address(id(run_options) + object.__basicsize__)


@dataclass
class SingleRuns:
    """What it takes to turn ONNX Runtime's profiling on for single runs."""

    profiled_options: Any
    """A `RunOptions` with profiling on, for runs that come with none."""
    before_profiled_run: Callable[[], object] | None = None


class HookedSession:
    """The runs of a session that has opmeter's provider."""

    def __init__(self, address: int, single_runs: SingleRuns | None, decoder: Decoder | None) -> None:
        """Without `single_runs`, profiling is on for the whole session."""
        self._address, self._single_runs, self.decoder = ctypes.c_void_p(address), single_runs, decoder
        weakref.finalize(self, _release, self._address).atexit = False

    def turn_profiling_on(self, run_options: Any) -> bool:
        """For good. Returns false, changing nothing, if the options' C++ object is not where it is expected."""
        run_options.log_verbosity_level = mark = 0x6F706D
        is_on = _turn_on(self._address, _address_of(run_options), mark)
        run_options.log_verbosity_level = 0
        return bool(is_on)

    def _switchable(self, run_options: Any) -> ctypes.c_void_p | None:
        return (
            _address_of(run_options) if self._single_runs and isinstance(run_options, onnxruntime.RunOptions) else None
        )

    def run(self, method: Method, arguments: tuple[Any, ...], run_options: Any, phase: bytes | None) -> Any:
        """`phase` is for a thread that is in none."""
        options, has_failed = None if run_options is None else self._switchable(run_options), True
        try:
            if _plan(self._address, options, phase, False) and (single_runs := self._single_runs):
                if single_runs.before_profiled_run:
                    single_runs.before_profiled_run()
                if run_options is None:
                    run_options = single_runs.profiled_options
            result = method(*arguments, run_options)
            has_failed = False
            return result
        finally:
            _finish(self._address, options, False, has_failed)

    def run_async(self, start: AsyncRun, run_options: Any, phase: bytes | None, callback: Callable[..., Any]) -> Any:
        if run_options is None and self._single_runs:
            # The provider tells asynchronous runs apart by their options.
            run_options = onnxruntime.RunOptions()

        def finish_and_call(outputs: Any, user_data: Any, error: str) -> Any:
            _finish(self._address, self._switchable(run_options), True, bool(error))
            return callback(outputs, user_data, error)

        options = self._switchable(run_options)
        _plan(self._address, options, phase, True)
        try:
            return start(run_options, finish_and_call)
        except Exception:
            _finish(self._address, options, True, True)
            raise

    def count_refused(self) -> None:
        """For a run that ONNX Runtime's Python code refused."""
        _plan(self._address, None, None, False)
        _finish(self._address, None, False, True)


class MissedSession:
    """The runs of a session that should be profiled but has not taken opmeter's provider. They are only counted."""

    decoder = None

    def __init__(self, count: Callable[[bool], object]) -> None:
        """`count` is told of each run whether it has failed."""
        self._count = count

    def run(self, method: Method, arguments: tuple[Any, ...], run_options: Any, phase: bytes | None) -> Any:
        has_failed = True
        try:
            result = method(*arguments, run_options)
            has_failed = False
            return result
        finally:
            self._count(has_failed)

    def run_async(self, start: AsyncRun, run_options: Any, phase: bytes | None, callback: Callable[..., Any]) -> Any:
        return self.run(lambda options: start(options, callback), (), run_options, phase)

    def count_refused(self) -> None:
        self._count(True)
