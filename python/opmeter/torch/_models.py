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

from opmeter._bridge import Error, request
from opmeter.torch._hook import Layer, ask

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


def _storage_of(tensor: Any) -> int | None:
    """None for a tensor that has no storage, such as a sparse one."""
    with suppress(RuntimeError, TypeError):
        return int(torch._C._storage_address(tensor))
    return None


def _popping_at_death(module: Any, by_id: dict[int, Any]) -> Reference:
    """A weak reference that takes a module's id out of a dictionary when the module is freed."""
    return weakref.ref(module, functools.partial(by_id.pop, id(module)))


class Model:
    """One outermost module. It keeps no module alive."""

    def __init__(self, root: Any, name: str) -> None:
        self.root: Reference = weakref.ref(root)
        self._name = name
        # By each module's id. The references take a module out of it before another can get its id.
        self.layers: dict[int, Layer] = {}
        self._references: list[Reference] = []
        self.has_parameters = self.is_trainable = False
        # Its first and last weights, with the storages that they had.
        self._sampled_weights: list[tuple[Reference, int | None]] = []
        self._searches_in_vain: Counter[type] = Counter()
        self._read(root)
        self.root_layer: Layer = self.layers[id(root)]

    def _read(self, root: Any) -> None:
        modules = _modules_by_path(root)
        layers = ask("layers", model=self._name, paths=[_layer_path(path) for path in modules])
        self.layers = dict(zip(map(id, modules.values()), layers, strict=True))
        self._references = [_popping_at_death(module, self.layers) for module in modules.values()]
        with torch._C.DisableTorchFunction():
            parameters = list(torch.nn.Module.parameters(root))
            self.has_parameters = bool(parameters)
            self.is_trainable = any(parameter.requires_grad for parameter in parameters)
        weights = parameters + list(torch.nn.Module.buffers(root))
        if weights or self._sampled_weights:
            ask("weights", model=self._name, storages=[it for it in map(_storage_of, weights) if it])
        sampled = parameters[:1] + parameters[-1:]
        self._sampled_weights = [(weakref.ref(weight), _storage_of(weight)) for weight in sampled]

    def follow_weights(self) -> None:
        """Reads the model again if its weights have moved, as after `half()`."""
        for weight, storage in self._sampled_weights:
            if _storage_of(weight()) != storage:
                self._read(self.root())
                return

    def find(self, module: Any) -> Layer | None:
        """For a module that `layers` lacks. None if it is not registered in the model, and so has no path."""
        root = self.root()
        if root is None or self._searches_in_vain[type(module)] >= _MOST_SEARCHES:
            return None
        # Another thread may be changing the model, and the program must not fail for that.
        with suppress(Exception):
            self._read(root)
            if id(module) in self.layers:
                return self.layers[id(module)]
        self._searches_in_vain[type(module)] += 1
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
        """The model that a backward pass is most likely to be for."""

    def of(self, root: Any) -> Model | None:
        """None for a module that cannot be read. The program must not fail for that."""
        try:
            return self._known_or_new(root)
        except Exception as why:
            note = f"the calls of {type(root).__name__} are outside runs, since its modules could not be listed: {why}"
            with suppress(Error):
                ask("control", number=self._profiler_number, control={"note": _as_text(note)})
            return None

    def _known_or_new(self, root: Any) -> Model:
        model = self._living.get(id(root))
        if model is not None and model.root() is root:
            model.follow_weights()
            return model
        with Models._lock:
            model = self._living[id(root)] = Model(root, self._name_for(root))
        model.root = _popping_at_death(root, self._living)
        return model

    def _name_for(self, root: Any) -> str:
        """Modules that are alike share a name, unless they have parameters and live at the same time."""
        inner = dict(root._modules.items()).get(_COMPILED, root)
        is_scripted = isinstance(getattr(type(inner), "original_name", None), property)
        class_name = _as_text(inner.original_name if is_scripted else type(inner).__name__)
        with torch._C.DisableTorchFunction():
            shapes = [tuple(parameter.size()) for parameter in torch.nn.Module.parameters(root)]
        classes = [(path, type(module).__name__) for path, module in _modules_by_path(root).items()]
        description = f"the {class_name} with the checksum {zlib.crc32(ascii((classes, shapes)).encode()):08x}"

        claims = self._claims.setdefault(description, [])
        for claim in claims:
            if not shapes or claim.owner() is None or claim.owner() is root:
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
