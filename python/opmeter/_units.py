"""What tells one model from another under `opmeter record`. Sessions or VMs with the same description are one model."""

import functools
import importlib
import itertools
import os
import weakref
import zlib
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

# The description of each file that TVM has loaded, by its module's address.
_LOADED: dict[int, str] = {}
_COMPILED: "weakref.WeakKeyDictionary[Any, str]" = weakref.WeakKeyDictionary()
_unknown_executables = itertools.count(1)


def describe_file(path: str) -> str:
    about = os.stat(path)
    name = os.fsencode(os.path.realpath(path)).decode(errors="replace")
    return f"{name} of {about.st_size} bytes, written {datetime.fromtimestamp(about.st_mtime, UTC):%F %T.%f} UTC"


def remember_loaded_files() -> None:
    """A module of TVM does not know its file."""
    functions: Any = importlib.import_module("tvm_ffi._ffi_api")
    load = functions.ModuleLoadFromFile

    @functools.wraps(load)
    def load_and_remember(path: str) -> Any:
        module = load(path)
        with suppress(OSError):
            _LOADED[module.__chandle__()] = describe_file(path)
        return module

    functions.ModuleLoadFromFile = load_and_remember


def describe_executable(executable: Any) -> str:
    """It is a module of TVM, or the `Executable` that holds one. One that cannot be told from others stands alone."""
    with suppress(Exception):
        if not hasattr(executable, "jit"):
            return _describe_module(executable)
        if executable not in _COMPILED:
            _COMPILED[executable] = _describe_module(executable.mod)
        return _COMPILED[executable]
    return f"executable {next(_unknown_executables)} of process {os.getpid()}"


def _describe_module(module: Any) -> str:
    """A tuned build has the bytecode of the plain one, so the kernels' code counts too."""
    parts = module._collect_from_import_tree(lambda _: True)
    if any(part.kind in ("library", "rpc") for part in parts):
        return _LOADED[module.__chandle__()]
    texts = [module["stats"](), module["as_text"](), *(part.inspect_source("") for part in parts)]
    # LLVM's metadata, whose lines begin with `!`, holds addresses that differ in each build of the same code.
    code = [line for text in texts for line in str(text).splitlines() if not line.startswith("!")]
    return f"the executable with the checksum {zlib.crc32(''.join(code).encode()):08x}"
