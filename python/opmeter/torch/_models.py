"""Which model an outermost module is, and which layer each module inside it."""

import functools
import os
import threading
import weakref
import zlib
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from opmeter._bridge import Error, request
from opmeter.torch._hook import Layer, ask, plain_torch

# The attribute under which torch.compile keeps the module that it was given.
_COMPILED = "_orig_mod"
# After so many searches in vain for modules of one class, those are taken to be made anew in each call.
_MOST_SEARCHES = 3

Reference = Callable[[], Any]


def _as_text(name: str) -> str:
    return name.encode(errors="replace").decode()


def _modules_by_path(root: Any) -> dict[str, Any]:
    return dict(torch.nn.Module.named_modules(root))


def _layer_path(path: str) -> str:
    """Compiling a module does not change the names of its layers."""
    return _as_text(".".join(name for name in path.split(".") if name != _COMPILED))


def _described(module: Any) -> str:
    """PyTorch's own modules state their sizes. What others state may differ from one process to the next."""
    is_pytorchs = type(module).__module__.startswith(("torch.nn.", "torch.ao."))
    return f"{type(module).__name__}({module.extra_repr() if is_pytorchs else ''})"


def _storage_of(tensor: Any) -> int | None:
    """The address of a tensor's storage. None if it has none, as a sparse one."""
    try:
        return int(torch._C._storage_address(tensor))
    except (RuntimeError, TypeError):
        return None


def _popping_at_death(module: Any, by_id: dict[int, Any]) -> Reference:
    """A weak reference that takes a module's id out of a dictionary when the module is freed."""
    # The callback is given the reference, which becomes the default of `pop`.
    return weakref.ref(module, functools.partial(by_id.pop, id(module)))


class Model:
    """One outermost module. It keeps no module or tensor alive."""

    def __init__(self, root: Any, name: str, living: "dict[int, Model]") -> None:
        """`living` has all the models of its profiler."""
        self.root: Reference = weakref.ref(root)
        self._name, self._living = name, living
        # By each module's id. The references take a module out of it before another can get its id.
        self.layers: dict[int, Layer] = {}
        self._references: list[Reference] = []
        # The module and name of each parameter. A weak reference to the tensor itself would make `swap_tensors` fail.
        self._parameters: list[tuple[Reference, str]] = []
        self._storages: list[int | None] = []
        # While one of these is held, no other storage can get the address of a weight that has been freed.
        self._held_addresses: list[Any] = []
        self.is_trainable = False
        self._searches_in_vain: Counter[type] = Counter()
        self._read(root)
        self.root_layer: Layer = self.layers[id(root)]

    def _read(self, root: Any) -> None:
        modules = _modules_by_path(root)
        layers = ask("layers", model=self._name, paths=[_layer_path(path) for path in modules])
        self.layers = dict(zip(map(id, modules.values()), layers, strict=True))
        self._references = [_popping_at_death(module, self.layers) for module in modules.values()]
        self._parameters = [
            (reference, name)
            for reference, module in zip(self._references, modules.values(), strict=True)
            for name, parameter in module._parameters.items()
            if parameter is not None
        ]
        with plain_torch():
            self._storages = self._look_at_parameters()
            weights = [*torch.nn.Module.parameters(root), *torch.nn.Module.buffers(root)]
            held = [StorageWeakRef(weight.untyped_storage()) for weight in weights if _storage_of(weight)]
        if held or self._held_addresses:
            ask("weights", model=self._name, storages=[storage.cdata for storage in held])
        self._held_addresses = held

    def _look_at_parameters(self) -> list[int | None]:
        """Gives their storages, and sets `is_trainable`."""
        parameters = [module()._parameters[name] for module, name in self._parameters]
        self.is_trainable = any(parameter.requires_grad for parameter in parameters)
        return list(map(_storage_of, parameters))

    def follow_weights(self) -> None:
        """Reads the model again if a parameter has moved, as after `half()`, or is gone."""
        with suppress(AttributeError, KeyError):
            if self._look_at_parameters() == self._storages:
                return
        self._read(self.root())

    def find(self, module: Any) -> Layer | None:
        """For a module that `layers` lacks. None if it is registered in no model, and so has no path."""
        root = self.root()
        if root is not None and self._searches_in_vain[type(module)] < _MOST_SEARCHES:
            # Another thread may be changing the model, and the program must not fail for that.
            with suppress(Exception):
                self._read(root)
            self._searches_in_vain[type(module)] += id(module) not in self.layers
        # A backward pass can call the checkpointed modules of any model.
        for model in (self, *self._living.values()):
            if layer := model.layers.get(id(module)):
                return layer
        return None


@dataclass
class _Claim:
    """A model's name, and the module that had it last."""

    name: str
    owner: Reference


class Models:
    """Those of one profiler."""

    _lock = threading.RLock()

    def __init__(self, profiler_number: int, is_recorded: bool) -> None:
        self._profiler_number, self._is_recorded = profiler_number, is_recorded
        # By the id of each one's module, for as long as that lives.
        self._living: dict[int, Model] = {}
        # By the description of the modules that can have them.
        self._claims: dict[str, list[_Claim]] = {}
        self._claims_of_class: Counter[str] = Counter()
        self.latest_trained: Model | None = None
        """For a backward pass on a thread that has made no forward run."""

    def note(self, text: str) -> None:
        """Adds a note to the report. A forked child has none to add it to."""
        with suppress(Error):
            ask("control", number=self._profiler_number, control={"note": _as_text(text)})

    def of(self, root: Any) -> Model | None:
        """None for a module that cannot be read. The program must not fail for that."""
        try:
            return self._known_or_new(root)
        except Exception as why:
            name = type(root).__name__
            self.note(f"the calls of {name} are outside runs, since its modules could not be listed: {why}")
            return None

    def _known_or_new(self, root: Any) -> Model:
        model = self._living.get(id(root))
        if model is not None and model.root() is root:
            model.follow_weights()
            return model
        with Models._lock:
            model = self._living[id(root)] = Model(root, self._name_for(root), self._living)
        model.root = _popping_at_death(root, self._living)
        return model

    def _name_for(self, root: Any) -> str:
        """Modules that are alike share a name, unless they live at the same time and may differ in their weights."""
        inner = dict(root._modules.items()).get(_COMPILED, root)
        is_scripted = isinstance(getattr(type(inner), "original_name", None), property)
        class_name = _as_text(inner.original_name if is_scripted else type(inner).__name__)
        with plain_torch():
            weights = [*torch.nn.Module.parameters(root), *torch.nn.Module.buffers(root)]
            shapes = [tuple(weight.size()) for weight in weights]
            classes = [(path, _described(module)) for path, module in _modules_by_path(root).items()]
        # Quantised and frozen models have weights that are neither parameters nor buffers.
        has_no_weights = not weights and len(classes) == 1 and not is_scripted
        description = f"the {class_name} with the checksum {zlib.crc32(ascii((classes, shapes)).encode()):08x}"

        claims = self._claims.setdefault(description, [])
        for claim in claims:
            if has_no_weights or claim.owner() is None or claim.owner() is root:
                claim.owner = weakref.ref(root)
                return claim.name
        self._claims_of_class[class_name] += 1
        number = self._claims_of_class[class_name]
        if self._is_recorded:
            # The models of all processes are numbered at the end.
            copy = f", copy {len(claims) + 1}" if claims else ""
            name = class_name + request("recording_claim_unit", description=description + copy)
        else:
            name = class_name if number == 1 else f"{class_name} #{number}"
        claims.append(_Claim(name, weakref.ref(root)))
        return str(name)


def _renew_lock() -> None:
    """The thread that held it may be gone in a forked child."""
    Models._lock = threading.RLock()


os.register_at_fork(after_in_child=_renew_lock)
