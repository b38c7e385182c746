"""What happens around each run of a profiled session."""

import ctypes
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from opmeter._bridge import LIBRARY
from opmeter.ort._decoder import Decoder, Inputs
from opmeter.ort._runtime import onnxruntime

# These calls keep the GIL. Giving it up twice more in each run would slow a threaded program down.
_library = ctypes.PyDLL(str(LIBRARY))


def _function(name: str, result: Any) -> Any:
    """The types of its arguments are not declared, since checking them would double a call's cost."""
    function = _library[f"opmeter_python_ort_{name}"]
    function.restype = result
    return function


_expect = _function("expect", None)
_plan = _function("plan", ctypes.c_int)
_finish = _function("finish", None)
_turn_on = _function("turn_on", ctypes.c_bool)
_release = _function("release", None)

# What `_plan` answers for a run that needs profiling and is not part of another. Zero needs none.
_ON = 1
# Arguments of `_plan` and `_finish`.
_SYNC, _ASYNC, _FAILED = False, True, True
# A verbosity that no stray memory is likely to hold.
_MARK = 0x6F706D

# A method of the native session whose last argument is its `RunOptions`, which may be None.
Method = Callable[..., Any]
# Starts a run with `RunOptions` and a callback.
AsyncRun = Callable[[Any, Callable[..., Any]], Any]


def expect_session(profiler_number: int, model: bytes) -> None:
    """Attaches the next session that this thread sets up. `model` is empty if the session has it from a file."""
    _expect(ctypes.c_uint64(profiler_number), model, ctypes.c_size_t(len(model)))


def _address_of(run_options: Any) -> ctypes.c_void_p:
    """Where pybind11 keeps the C++ object: right after Python's own header. `_trial` tries that on a marked one."""
    return ctypes.c_void_p.from_address(id(run_options) + object.__basicsize__)


@dataclass
class SingleRuns:
    """What it takes to turn ONNX Runtime's profiling on for single runs."""

    profiled_options: Any
    """A `RunOptions` with profiling on, for runs that come with none."""
    drain: Callable[[], object] | None = None
    """Takes away what the thread pool has piled up on this thread in runs that were not profiled."""


class HookedSession:
    """The runs of a session that has opmeter's provider."""

    def __init__(self, address: int, single_runs: SingleRuns | None, decoder: Decoder | None) -> None:
        """Without `single_runs`, profiling is on for the whole session."""
        self._address, self._single_runs, self._decoder = ctypes.c_void_p(address), single_runs, decoder
        weakref.finalize(self, _release, self._address).atexit = False

    def turn_profiling_on(self, run_options: Any) -> bool:
        """Turns it on in these options permanently. Returns false if their C++ object is not as expected."""
        run_options.log_verbosity_level = _MARK
        is_on = _turn_on(self._address, _address_of(run_options), _MARK)
        run_options.log_verbosity_level = 0
        return bool(is_on)

    def _address_to_switch(self, run_options: Any) -> ctypes.c_void_p | None:
        can_switch = self._single_runs and isinstance(run_options, onnxruntime.RunOptions)
        return _address_of(run_options) if can_switch else None

    def run(self, method: Method, arguments: tuple[Any, ...], run_options: Any, inputs: Inputs) -> Any:
        default_phase = self._decoder.phase_of(inputs) if self._decoder else None
        options_address = None if run_options is None else self._address_to_switch(run_options)
        has_failed = True
        try:
            profiling = _plan(self._address, options_address, default_phase, _SYNC)
            if profiling and (single_runs := self._single_runs):
                if profiling == _ON and single_runs.drain:
                    single_runs.drain()
                if run_options is None:
                    run_options = single_runs.profiled_options
            result = method(*arguments, run_options)
            has_failed = False
            return result
        finally:
            _finish(self._address, options_address, _SYNC, has_failed)

    def run_async(self, start: AsyncRun, run_options: Any, inputs: Inputs, callback: Callable[..., Any]) -> Any:
        if run_options is None and self._single_runs:
            # The provider tells asynchronous runs apart by their options.
            run_options = onnxruntime.RunOptions()

        def finish_and_call(outputs: Any, user_data: Any, error: str) -> Any:
            # Naming the options here also keeps them alive until the run has ended.
            _finish(self._address, self._address_to_switch(run_options), _ASYNC, bool(error))
            return callback(outputs, user_data, error)

        default_phase = self._decoder.phase_of(inputs) if self._decoder else None
        options_address = self._address_to_switch(run_options)
        _plan(self._address, options_address, default_phase, _ASYNC)
        try:
            return start(run_options, finish_and_call)
        except Exception:
            _finish(self._address, options_address, _ASYNC, _FAILED)
            raise

    def count_refused(self) -> None:
        """For a run that ONNX Runtime's Python code refused."""
        _plan(self._address, None, None, _SYNC)
        _finish(self._address, None, _SYNC, _FAILED)


class MissedSession:
    """The runs of a session that should be profiled but has not taken opmeter's provider. They are only counted."""

    def __init__(self, count: Callable[[bool], object]) -> None:
        """`count` is told of each run whether it has failed."""
        self._count = count

    def run(self, method: Method, arguments: tuple[Any, ...], run_options: Any, inputs: Inputs) -> Any:
        has_failed = True
        try:
            result = method(*arguments, run_options)
            has_failed = False
            return result
        finally:
            self._count(has_failed)

    def run_async(self, start: AsyncRun, run_options: Any, inputs: Inputs, callback: Callable[..., Any]) -> Any:
        def count_and_call(outputs: Any, user_data: Any, error: str) -> Any:
            self._count(bool(error))
            return callback(outputs, user_data, error)

        try:
            return start(run_options, count_and_call)
        except Exception:
            self._count(_FAILED)
            raise

    def count_refused(self) -> None:
        self._count(_FAILED)
