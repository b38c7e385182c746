"""The one way into libopmeter.so."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import opmeter._native as _native

ffi: Any = _native.ffi
LIBRARY: Path = next(Path(_native.__file__).parent.glob("*.so"))

StrPath = str | os.PathLike[str]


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
    _native.lib.opmeter_set_phase(name.encode())


def request(kind: str, callback: Any = None, /, **fields: object) -> Any:
    answer = _native.lib.opmeter_python(encode({kind: fields}).encode(), callback or ffi.NULL)
    if answer == ffi.NULL:
        raise Error(ffi.string(_native.lib.opmeter_last_error()).decode())
    try:
        return json.loads(ffi.string(answer))
    finally:
        _native.lib.opmeter_text_free(answer)
