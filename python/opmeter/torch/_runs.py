"""Wrappers that tell the native hook where runs, layers and compilations begin and end.

`Module.__call__` is wrapped, and no module gets a hook: that would switch off fused paths such as that of
`TransformerEncoderLayer`. A wrapper can outlive its profiler, in whatever has taken a reference. It then does nothing.
"""

import functools
import operator
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple

import torch
from torch.compiler import is_compiling, is_dynamo_compiling

from opmeter.torch._hook import (
    LEFT_OUT,
    NO_LAYER,
    NOT_BEGUN,
    Layer,
    RunKind,
    begin_run,
    end_run,
    never_compiled,
    set_compiling,
    set_layer,
    uncompiled,
)
from opmeter.torch._models import Model, Models

Function = Callable[..., Any]

# So many of a thread's latest forward runs are remembered for its backward passes.
_MOST_TRAINED = 64

# Those of each attached profiler. The last one gets the calls. It is read as `ATTACHED[-1:]`, in one step, since
# another thread may detach at any moment.
ATTACHED: list[Models] = []


class _Unfollowed(Enum):
    """Stands for the model while modules need no layers: in a compilation, or in a run that is left out."""

    MODEL = auto()


_UNFOLLOWED = _Unfollowed.MODEL


@dataclass
class _Generation:
    """One call of Hugging Face's `generate`."""

    called: set[Model] = field(default_factory=set)
    # How many calls of `generate` are open. An assistant model's are inside the first.
    depth: int = 0
    is_prefilling: bool = False


class _Trained(NamedTuple):
    """A forward run that a backward pass may follow."""

    models: Models
    model: Model
    # Autograd numbers each thread's nodes in order. This is the first that the run could make.
    first_node: int


class _Thread(threading.local):
    # That of the outermost module or backward pass that is running.
    model: Model | _Unfollowed | None = None
    generation: _Generation | None = None

    @never_compiled
    def __init__(self) -> None:
        self.trained: deque[_Trained] = deque(maxlen=_MOST_TRAINED)


_thread = _Thread()


@dataclass(slots=True)
class _Run:
    """What is to be undone when an outermost call ends."""

    is_begun: bool = False
    is_traced: bool = False
    outer_layer: Layer = NO_LAYER


def _forward_kind(model: Model) -> RunKind:
    generation = _thread.generation
    if generation is None:
        return RunKind.FORWARD
    is_prefill = generation.is_prefilling or model not in generation.called
    generation.called.add(model)
    return RunKind.PREFILL if is_prefill else RunKind.DECODE


def _is_tracing() -> bool:
    """Whether this thread's tensors are fake, as in `torch.export`. `is_compiling` is then true on all threads."""
    return bool(is_compiling()) and torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is not None


def _begin_forward(run: _Run, module: Any) -> None:
    _thread.model = _UNFOLLOWED
    if _is_tracing():
        run.is_traced = True
        set_compiling(True)
        return
    for models in ATTACHED[-1:]:
        model, has_gradients = models.of(module), torch.is_grad_enabled()
        if model is None:
            return
        if has_gradients and model.is_trainable:
            models.latest_trained = model
            _thread.trained.append(_Trained(models, model, torch._C._autograd._get_sequence_nr()))
        begun = begin_run(model.root_layer, _forward_kind(model))
        run.is_begun = begun != NOT_BEGUN
        # The backward pass of a run that is left out may be measured, and needs its layers.
        if run.is_begun and (begun != LEFT_OUT or has_gradients):
            _thread.model = model
            run.outer_layer = set_layer(model.root_layer)


def _model_behind(outputs: Any, models: Models) -> Model | None:
    """The last one with parameters to train that this thread called before it made these outputs."""
    nodes = [output.grad_fn for output in outputs if getattr(output, "grad_fn", None) is not None]
    last_node = max((node._sequence_nr() for node in nodes), default=-1)
    for trained in reversed(_thread.trained):
        if trained.models is models and trained.first_node <= last_node:
            return trained.model
    return models.latest_trained


def _begin_backward(run: _Run, outputs: Any) -> None:
    for models in ATTACHED[-1:]:
        # Checkpointing calls its modules again.
        _thread.model = model = _model_behind(outputs, models)
        run.is_begun = begin_run(model and model.root_layer, RunKind.BACKWARD) != NOT_BEGUN


@never_compiled
def _as_run(begin: Callable[[_Run, Any], None], function: Function, args: Any, kwargs: Any) -> Any:
    run, has_failed = uncompiled(_Run), True
    try:
        uncompiled(begin, run, args[0])
        result = function(*args, **kwargs)
        has_failed = False
        return result
    finally:
        _thread.model = None
        if run.is_traced:
            set_compiling(False)
        if run.is_begun:
            set_layer(run.outer_layer)
            end_run(has_failed)


def call_as_run(module: Any, args: Any) -> None:
    """Makes one run of a module, even if its class has a `__call__` of its own."""
    _as_run(_begin_forward, operator.call, (module, *args), {})


def wrap_module_call(call: Function) -> Function:
    # PyTorch's own `__call__` only chooses between two methods. Making that choice here saves a call for each module.
    only_chooses = getattr(call, "__code__", None) and call.__code__.co_names == ("_compiled_call_impl", "_call_impl")

    @functools.wraps(call)
    @never_compiled
    def call_in_layer(module: Any, /, *args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling():
            return call(module, *args, **kwargs)
        model = _thread.model
        if model is None and ATTACHED:
            return _as_run(_begin_forward, call, (module, *args), kwargs)
        outer_layer = None
        if model is not None and model is not _UNFOLLOWED:
            layer = model.layers.get(id(module)) or uncompiled(model.find, module)
            if layer is not None:
                outer_layer = set_layer(layer)
        try:
            if only_chooses and module._compiled_call_impl is None:
                return module._call_impl(*args, **kwargs)
            return call(module, *args, **kwargs)
        finally:
            if outer_layer is not None:
                set_layer(outer_layer)

    return call_in_layer


def wrap_backward(backward: Function) -> Function:
    @functools.wraps(backward)
    @never_compiled
    def backward_as_run(*args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling() or _thread.model is not None or uncompiled(_is_tracing):
            return backward(*args, **kwargs)
        return _as_run(_begin_backward, backward, args, kwargs)

    return backward_as_run


def wrap_generate(generate: Function) -> Function:
    @functools.wraps(generate)
    @never_compiled
    def generate_in_phases(*args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling():
            return generate(*args, **kwargs)
        outer = _thread.generation
        _thread.generation = generation = outer or uncompiled(_Generation)
        generation.depth += 1
        try:
            return generate(*args, **kwargs)
        finally:
            generation.depth -= 1
            _thread.generation = outer

    return generate_in_phases


def wrap_prefill(prefill: Function) -> Function:
    """A prompt that is read in chunks takes several calls of the model."""

    @functools.wraps(prefill)
    @never_compiled
    def prefill_in_phase(*args: Any, **kwargs: Any) -> Any:
        generation = None if is_dynamo_compiling() else _thread.generation
        if generation is None or generation.depth > 1:
            return prefill(*args, **kwargs)
        generation.is_prefilling = True
        try:
            return prefill(*args, **kwargs)
        finally:
            generation.is_prefilling = False

    return prefill_in_phase


@contextmanager
def compiling() -> Iterator[None]:
    """The compiler calls modules and operators on fake tensors, which is no work of the model's."""
    model, _thread.model = _thread.model, _UNFOLLOWED
    set_compiling(True)
    try:
        yield
    finally:
        set_compiling(False)
        _thread.model = model


@contextmanager
def marked_run() -> Iterator[None]:
    is_begun, has_failed = begin_run(None, RunKind.MARKED) != NOT_BEGUN, True
    try:
        yield
        has_failed = False
    finally:
        if is_begun:
            end_run(has_failed)
