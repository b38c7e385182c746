"""The native hook, and what keeps torch.compile from compiling the Python that calls it."""

import ctypes
from collections.abc import Callable
from enum import IntEnum
from typing import Any, TypeVar

import torch

from opmeter._bridge import LIBRARY, Error, request

if torch.__version__ < "2.4.0.dev0":
    raise Error(f"opmeter needs PyTorch 2.4 or later, and this is {torch.__version__}")

Function = TypeVar("Function", bound=Callable[..., Any])
Result = TypeVar("Result")
# The address of a native `Layer`.
Layer = int


class RunKind(IntEnum):
    """The native `RunKind`."""

    FORWARD = 0
    BACKWARD = 1
    PREFILL = 2
    DECODE = 3
    MARKED = 4


# The native `Begun`.
NOT_BEGUN, HOOKED, LEFT_OUT = range(3)


def _function(library: ctypes.CDLL, name: str, result: Any, *arguments: Any) -> Any:
    function = library[f"opmeter_python_torch_{name}"]
    function.restype, function.argtypes = result, arguments
    return function


# These give up the GIL, since they may wait for a thread that needs it for a Python collector.
_without_gil = ctypes.CDLL(str(LIBRARY))
begin_run = _function(_without_gil, "begin_run", ctypes.c_int, ctypes.c_void_p, ctypes.c_int)
end_run = _function(_without_gil, "end_run", None, ctypes.c_bool)
set_compiling = _function(_without_gil, "set_compiling", None, ctypes.c_bool)
# This one keeps it. Giving it up twice for each module would slow a threaded program down.
set_layer = _function(ctypes.PyDLL(str(LIBRARY)), "set_layer", ctypes.c_void_p, ctypes.c_void_p)


def ask(kind: str, /, **fields: object) -> Any:
    """Sends one of the native hook's requests."""
    return request("torch", **{kind: fields})


_frames = torch._C._dynamo.eval_frame


def never_compiled(function: Function) -> Function:
    """torch.compile runs this function as it is, and may still compile those that it calls."""
    if hasattr(_frames, "set_code_exec_strategy"):
        strategy = _frames._FrameExecStrategy(_frames._FrameAction.SKIP, _frames._FrameAction.DEFAULT)
        _frames.set_code_exec_strategy(function.__code__, strategy)
    else:
        _frames.skip_code(function.__code__)
    return function


@never_compiled
def uncompiled(function: Callable[..., Result], *arguments: Any) -> Result:
    """Calls a function where torch.compile sees neither it nor what it calls."""
    compiler = _frames.set_eval_frame(None)
    try:
        return function(*arguments)
    finally:
        _frames.set_eval_frame(compiler)
