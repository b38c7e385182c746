"""What each Python of a recorded program runs as it starts. It waits for the import of an executor, and loads opmeter.

`opmeter record` puts a copy of this file on `PYTHONPATH` as `sitecustomize.py`. Where the program replaces that
variable, `opmeter.pth` runs the copy. It may run in any Python 3, with or without opmeter, so it imports nothing new.
"""

import os
import posix
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any

_SITE = os.path.dirname(__file__)
_FOLDER = os.environ.get("OPMETER_RECORDING", "")
# For each module of an executor, the function of `opmeter._recording` that hooks it.
_HOOKS = {"onnxruntime": "hook_ort", "tvm.runtime.vm": "hook_tvm", "torch": "hook_torch"}
# `opmeter._recording`, once an executor has been imported.
_recording: "Any" = None


class OpmeterFinder:
    """Lets the other finders find some modules, and gives each to its hook once it has been run."""

    def __init__(self, hooks: "Mapping[str, Callable[[Any], None]]") -> None:
        self._hooks = hooks

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if name not in self._hooks:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                if spec.loader is not None:
                    spec.loader = _Loader(spec.loader, self._hooks[name])  # type: ignore[assignment]
                return spec
        return None


class _Loader:
    def __init__(self, loader: "Any", hook: "Callable[[Any], None]") -> None:
        self._loader, self._hook = loader, hook

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._loader, name)

    def exec_module(self, module: "Any") -> None:
        name = module.__spec__.name
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._hook(sys.modules.get(name, module))


def _hook_executor(module: "Any") -> None:
    global _recording
    try:
        _recording = _import_recording()
        getattr(_recording, _HOOKS[module.__name__])(module)
    except Exception as why:
        _tell(f"{module.__name__.split('.')[0]} was not profiled in {sys.executable}: {why}")


def _hook_llama(module: "Any") -> None:
    """llama-cpp-python takes its functions from the library itself, which passes the preloaded one by."""
    global _recording
    import contextlib
    import ctypes

    path = os.path.join(os.path.dirname(_SITE), "opmeter-preload.so")
    try:
        if not os.path.exists(path):
            return
        preloaded, own_library = ctypes.CDLL(path), None
        # The package only sees to a last save however Python ends, so a Python that cannot load it is profiled too.
        with contextlib.suppress(ImportError):
            _recording = _import_recording()
            own_library = _recording.hook_llama()
        preloaded.opmeter_preload_choose(os.fsencode(module._lib._name), own_library)
        for name, function in list(vars(module).items()):
            if name.startswith("llama_") and hasattr(function, "argtypes") and hasattr(preloaded, f"opmeter_{name}"):
                stand_in = getattr(preloaded, f"opmeter_{name}")
                stand_in.argtypes, stand_in.restype = function.argtypes, function.restype
                vars(stand_in).update(vars(function))
                setattr(module, name, stand_in)
    except Exception as why:
        _tell(f"llama_cpp has no phases or tokens in {sys.executable}: {why}")


def _import_recording() -> "Any":
    import importlib.util

    if sys.version_info < (3, 11):  # noqa: UP036
        raise ImportError("it is older than Python 3.11")
    with open(os.path.join(_SITE, "package"), "rb") as file:
        package = os.fsdecode(file.read())
    if "opmeter" not in sys.modules and package:
        # By its path, since the rest of opmeter's own environment must stay out of the program's.
        spec: Any = importlib.util.spec_from_file_location("opmeter", os.path.join(package, "__init__.py"))
        sys.modules["opmeter"] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules["opmeter"])
        except BaseException:
            del sys.modules["opmeter"]
            raise
    try:
        return importlib.import_module("opmeter._recording")
    except ModuleNotFoundError:
        raise ImportError(f"install opmeter there: in its checkout, run `{sys.executable} -m pip install .`") from None


def _tell(problem: str) -> None:
    """`opmeter record` shows it when the program has ended."""
    try:
        with open(os.path.join(_FOLDER, f"{os.getpid()}-{len(problem)}.problem"), "wb") as file:
            file.write(problem.encode(errors="replace"))
    except OSError:
        pass


def _save_before(name: str) -> None:
    """Wraps a function of `os` that ends the process with no `exit`. The program may import it before any executor."""
    end = getattr(posix, name)

    def save_and_end(*arguments: "Any", **keywords: "Any") -> "Any":
        if _recording is None:
            return end(*arguments, **keywords)
        _recording.set_ending(True)
        try:
            return end(*arguments, **keywords)
        finally:
            _recording.set_ending(False)

    for attribute in ("__module__", "__name__", "__qualname__", "__doc__"):
        setattr(save_and_end, attribute, getattr(end, attribute))
    setattr(posix, name, save_and_end)
    setattr(os, name, save_and_end)
    if end in os.supports_fd:
        os.supports_fd.add(save_and_end)


def _run_own_sitecustomize() -> None:
    """Python imports only the first on its path, which was this one."""
    sys.path[:] = [entry for entry in sys.path if entry != _SITE]
    sys.path_importer_cache.pop(_SITE, None)
    del sys.modules["sitecustomize"]
    # If there is none, `site` takes the error to mean just that.
    __import__("sitecustomize")


# The package imports this file under its own name, for the finder alone.
_is_a_copy = __name__ != "opmeter._startup"
if _is_a_copy and _FOLDER and not any(type(finder).__name__ == "OpmeterFinder" for finder in sys.meta_path):
    sys.meta_path.insert(
        0, OpmeterFinder({**dict.fromkeys(_HOOKS, _hook_executor), "llama_cpp.llama_cpp": _hook_llama})
    )
    for _name in ("_exit", "execv", "execve"):
        _save_before(_name)
if __name__ == "sitecustomize":
    _run_own_sitecustomize()
