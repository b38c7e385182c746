"""The one way into libopmeter.so. It needs nothing but the standard library, so any Python can load this package."""

import ctypes
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

LIBRARY: Path = next(Path(__file__).with_name("_native").glob("*.so"))

StrPath = str | os.PathLike[str]
# Takes whether to set up and a number of calls, and returns nonzero when it has raised.
Callback = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_int32, ctypes.c_uint64)

_library = ctypes.CDLL(str(LIBRARY))
_library.opmeter_python.restype = ctypes.c_void_p
_library.opmeter_last_error.restype = ctypes.c_char_p
_library.opmeter_text_free.argtypes = [ctypes.c_void_p]


class Error(Exception):
    """What failed, on which input, and what to do next."""

    __module__ = "opmeter"


def encode(value: object) -> str:
    def plain(other: Any) -> object:
        return other.item() if hasattr(other, "item") else os.fspath(other)

    try:
        return json.dumps(value, default=plain, allow_nan=False)
    except (TypeError, ValueError) as why:
        raise Error(f"bad argument: {why}") from None


def words(arguments: Sequence[str]) -> list[list[int]]:
    """A command line as the bytes that the system gave."""
    return [list(os.fsencode(argument)) for argument in arguments]


def set_native_phase(name: str) -> None:
    """Sets the phase of the runs that the calling thread begins. It is called often, so it bypasses the JSON."""
    _library.opmeter_set_phase(name.encode())


def request(kind: str, callback: Any = None, /, **fields: object) -> Any:
    answer = _library.opmeter_python(encode({kind: fields}).encode(), callback)
    if not answer:
        raise Error(_library.opmeter_last_error().decode())
    try:
        return json.loads(ctypes.string_at(answer))
    finally:
        _library.opmeter_text_free(answer)
