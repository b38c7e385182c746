"""What is changed in PyTorch and in Transformers while a profiler is attached, and changed back afterwards."""

import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch

from opmeter._startup import OpmeterFinder
from opmeter.torch import _runs

Function = Callable[..., Any]


class Patches:
    def __init__(self) -> None:
        self._undoing = ExitStack()
        self._wrap(torch.nn.Module, "__call__", _runs.wrap_module_call)
        self._wrap(torch.autograd, "_engine_run_backward", _runs.wrap_backward)
        # Each of these takes a second or more to import, so that is left to the program.
        on_import = {
            "torch._dynamo": self._watch_compiler,
            "torch._inductor.config": self._show_kernels,
            "transformers.generation.utils": self._watch_generate,
        }
        for name in list(on_import):
            if name in sys.modules:
                on_import.pop(name)(sys.modules[name])
        finder: Any = OpmeterFinder(on_import)
        sys.meta_path.insert(0, finder)
        self._undoing.callback(_remove_finder, finder)

    def undo(self) -> None:
        self._undoing.close()

    def _replace(self, owner: Any, name: str, new: Any) -> None:
        old = getattr(owner, name)
        setattr(owner, name, new)

        @self._undoing.callback
        def restore() -> None:
            # Whoever has replaced it again since then keeps their own.
            if getattr(owner, name) is new:
                setattr(owner, name, old)

    def _wrap(self, owner: Any, name: str, wrap: Callable[[Function], Function]) -> None:
        """A version that lacks the function is left as it is."""
        if hasattr(owner, name):
            self._replace(owner, name, wrap(getattr(owner, name)))

    def _watch_compiler(self, dynamo: Any) -> None:
        self._wrap(dynamo.convert_frame, "_compile", _wrap_compile)
        # This is also around the compilation of a backward pass, which waits for its first call.
        self._wrap(type(dynamo.callback_handler), "install_callbacks", _wrap_install_callbacks)

    def _show_kernels(self, config: Any) -> None:
        self._replace(config.cpp, "enable_kernel_profile", True)

    def _watch_generate(self, utils: Any) -> None:
        self._wrap(utils.GenerationMixin, "generate", _runs.wrap_generate)
        self._wrap(utils.GenerationMixin, "_prefill", _runs.wrap_prefill)
        self._wrap(utils.GenerationMixin, "_prefill_chunking", _runs.wrap_prefill)


def _remove_finder(finder: Any) -> None:
    if finder in sys.meta_path:
        sys.meta_path.remove(finder)


def _wrap_compile(compile_frame: Function) -> Function:
    @functools.wraps(compile_frame)
    def compile_unseen(*args: Any, **kwargs: Any) -> Any:
        with _runs.compiling():
            return compile_frame(*args, **kwargs)

    return compile_unseen


def _wrap_install_callbacks(install: Function) -> Function:
    @functools.wraps(install)
    @contextmanager
    def install_unseen(*args: Any, **kwargs: Any) -> Iterator[None]:
        with _runs.compiling(), install(*args, **kwargs):
            yield

    return install_unseen


def has_hidden_kernels() -> bool:
    """Whether torch.compile has loaded kernels for the CPU that make no record of their calls."""
    codecache = sys.modules.get("torch._inductor.codecache")
    if codecache is None:
        return False
    cache = codecache.PyCodeCache
    for module in cache.modules if hasattr(cache, "modules") else cache.cache.values():
        path = Path(module.__file__)
        source = path.read_bytes() if path.exists() else b""
        if b"async_compile.cpp" in source and b"RECORD_FUNCTION" not in source and b"RecordFunction" not in source:
            return True
    return False
