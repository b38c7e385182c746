"""What is changed in PyTorch and in Transformers while a profiler is attached, and changed back afterwards."""

import functools
import importlib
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
        self._patch_or_note(self._watch_backward, "backward passes are no runs", torch.autograd)
        # Each of these takes a second or more to import, so that is left to the program.
        compiling = "torch.compile's kernels may be hidden, and its compiling counted"
        on_import = {
            name: functools.partial(self._patch_or_note, patch, otherwise)
            for name, patch, otherwise in (
                ("torch._dynamo", self._watch_dynamo, compiling),
                ("torch._inductor.compile_fx", self._watch_inductor, compiling),
                ("transformers.generation.utils", self._watch_generate, "`generate` has no phases of its own"),
            )
        }
        for name in list(on_import):
            if name in sys.modules:
                on_import.pop(name)(sys.modules[name])
        finder: Any = OpmeterFinder(on_import)
        sys.meta_path.insert(0, finder)
        self._undoing.callback(_remove_finder, finder)

    def undo(self) -> None:
        self._undoing.close()

    def _patch_or_note(self, patch: Callable[[Any], None], otherwise: str, module: Any) -> None:
        """It runs inside the program's own `import`, which must not fail for a version that has renamed something."""
        try:
            patch(module)
        except AttributeError as why:
            for models in _runs.ATTACHED:
                models.note(f"{otherwise}, since this version of {module.__name__} is not as expected: {why}")

    def _wrap(self, owner: Any, name: str, wrap: Callable[[Function], Function]) -> None:
        original = getattr(owner, name)
        wrapper = wrap(original)
        setattr(owner, name, wrapper)

        @self._undoing.callback
        def restore() -> None:
            # Whoever has replaced it again since then keeps their own.
            if getattr(owner, name) is wrapper:
                setattr(owner, name, original)

    def _watch_backward(self, autograd: Any) -> None:
        self._wrap(autograd, "_engine_run_backward", _runs.wrap_backward)

    def _watch_dynamo(self, dynamo: Any) -> None:
        self._wrap(dynamo.convert_frame, "_compile", _wrap_compile)
        # Newer versions have this around the compilation of a backward pass too, which waits for its first call.
        if hasattr(dynamo.callback_handler, "install_callbacks"):
            self._wrap(type(dynamo.callback_handler), "install_callbacks", _wrap_install_callbacks)

    def _watch_inductor(self, compile_fx: Any) -> None:
        self._wrap(compile_fx, "fx_codegen_and_compile", _wrap_compile)

    def _watch_generate(self, utils: Any) -> None:
        self._wrap(utils.GenerationMixin, "generate", _runs.wrap_generate)
        for name in ("_prefill", "_prefill_chunking"):
            if hasattr(utils.GenerationMixin, name):
                self._wrap(utils.GenerationMixin, name, _runs.wrap_prefill)


@contextmanager
def _compiling_with_records() -> Iterator[None]:
    """The compiler's settings can be those of one thread, so this one is made on the thread that compiles."""
    config = importlib.import_module("torch._inductor.config")
    setting = {"cpp.enable_kernel_profile": True} if hasattr(config.cpp, "enable_kernel_profile") else {}
    with _runs.compiling(), config.patch(setting if _runs.ATTACHED else {}):
        yield


def _remove_finder(finder: Any) -> None:
    if finder in sys.meta_path:
        sys.meta_path.remove(finder)


def _wrap_compile(compile_frame: Function) -> Function:
    @functools.wraps(compile_frame)
    def compile_unseen(*args: Any, **kwargs: Any) -> Any:
        with _compiling_with_records():
            return compile_frame(*args, **kwargs)

    return compile_unseen


def _wrap_install_callbacks(install: Function) -> Function:
    @functools.wraps(install)
    @contextmanager
    def install_unseen(*args: Any, **kwargs: Any) -> Iterator[None]:
        with _compiling_with_records(), install(*args, **kwargs):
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
