"""The native hook, and what keeps torch.compile from compiling the Python that calls it."""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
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
NO_LAYER = 0


class RunKind(IntEnum):
    """The native `RunKind`."""

    FORWARD = 0
    BACKWARD = 1
    PREFILL = 2
    DECODE = 3
    MARKED = 4


# Two values of the native `Begun`.
NOT_BEGUN, LEFT_OUT = 0, 2


_library = ctypes.CDLL(str(LIBRARY))


def _function(name: str, result: Any, *arguments: Any) -> Any:
    """It gives up the GIL, since it may wait for a thread that needs that for a Python collector."""
    function = _library[f"opmeter_python_torch_{name}"]
    function.restype, function.argtypes = result, arguments
    return function


begin_run = _function("begin_run", ctypes.c_int, ctypes.c_void_p, ctypes.c_int)
end_run = _function("end_run", None, ctypes.c_bool)
set_compiling = _function("set_compiling", None, ctypes.c_bool)


class _MethodDefinition(ctypes.Structure):
    """Python's `PyMethodDef`."""

    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


def _built_in(name: str) -> Any:
    """A native function of one argument as a built-in, whose call takes a tenth as long as one through ctypes."""
    takes_one_argument, python = 8, ctypes.PyDLL(None)
    code = ctypes.cast(_library[f"opmeter_python_torch_{name}"], ctypes.c_void_p)
    definition = _MethodDefinition(name.encode(), code, takes_one_argument)
    # The function points to it, and may outlive this module.
    python.Py_IncRef(ctypes.py_object(definition))
    python.PyCFunction_NewEx.restype = ctypes.py_object
    return python.PyCFunction_NewEx(ctypes.byref(definition), None, None)


set_layer: Callable[[Layer], Layer] = _built_in("set_layer")


def ask(kind: str, /, **fields: object) -> Any:
    """Sends one of the native hook's requests."""
    return request("torch", **{kind: fields})


@contextmanager
def plain_torch() -> Iterator[None]:
    """Sets aside the modes that the program may be in, such as a trace, inference mode or a default device."""
    trace = torch._C._get_tracing_state()
    torch._C._set_tracing_state(None)
    try:
        with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch(), torch.inference_mode(False):
            yield
    finally:
        torch._C._set_tracing_state(trace)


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
