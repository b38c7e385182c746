"""Comparing two sessions, modules or functions."""

import json
import os
import sys
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator, Mapping, Sequence
from functools import partial
from typing import Any, Unpack

from opmeter._bridge import Error
from opmeter._config import Config, resolve
from opmeter._diff import Diff, GroupBy
from opmeter._function import measure
from opmeter._turns import Turn, ask, take_turn, take_turns

# A function is called so often in each repeat that the repeat takes this long, which thins the hooks' cost out.
_REPEAT_MS = 1.0

# Takes the comparison, the old and the new model, and their arguments. Returns the result in every format.
Kind = Callable[[dict[str, Any], Sequence[Any], Sequence[Any]], Any]


def _sessions(comparison: dict[str, Any], sessions: Sequence[Any], args: Sequence[Any]) -> Any:
    from opmeter.ort._twins import Twins, refuse_a_rewritten_file

    if len(args) != 1 or not isinstance(args[0], Mapping):
        raise Error("two sessions are compared on one dict of inputs: compare(old, new, {'input': array})")
    refuse_a_rewritten_file(*sessions)
    old, new = (Twins(session, args[0], comparison["settings"]) for session in sessions)
    return take_turns(comparison, [old.turn, new.turn], warnings=lambda: old.warnings("old") + new.warnings("new"))


def _modules(comparison: dict[str, Any], modules: Sequence[Any], args: Sequence[Any]) -> Any:
    from opmeter.torch import Profiler, _runs

    with Profiler(comparison["settings"]) as profiler:

        def turn(module: Any) -> str:
            run = partial(_runs.call_as_run, module, args)
            # The other module has left the caches cold.
            run()
            profiler.reset()
            return take_turn(profiler, run)

        return take_turns(comparison, [partial(turn, module) for module in modules])


def _functions(comparison: dict[str, Any], functions: Sequence[Any], args: Sequence[Any]) -> Any:
    settings = comparison["settings"]

    def turn_of(function: Callable[..., object]) -> Turn:
        if isinstance(result := function(*args), Generator | Coroutine | AsyncGenerator):
            if isinstance(result, Coroutine):
                result.close()
            raise Error(f"{result!r} does its work only when it is consumed; compare functions that run it to its end")
        trial = {"warmup": 2 if settings["warmup"] is None else settings["warmup"], "min_repeat_ms": _REPEAT_MS}
        number = json.loads(measure(function, args, None, settings, trial | {"repeat": 1}))["configuration"]["number"]
        options = {"warmup": 1, "number": number, "repeat": settings["runs"]}
        return lambda: measure(function, args, None, settings, options)

    return take_turns(comparison, [turn_of(function) for function in functions])


def _kind_of(subject: object) -> Kind:
    # An object of either library can only exist once that is imported.
    if isinstance(subject, getattr(sys.modules.get("onnxruntime"), "InferenceSession", ())):
        return _sessions
    if isinstance(subject, getattr(sys.modules.get("torch.nn"), "Module", ())):
        return _modules
    if callable(subject):
        return _functions
    remedy = "; for two reports, use `old.diff(new)`" if hasattr(subject, "diff") else ""
    if isinstance(subject, str | os.PathLike):
        remedy = "; make a session of each file"
    kinds = "ONNX Runtime sessions, PyTorch modules or functions"
    raise Error(f"compare takes two {kinds}, and not {type(subject).__name__}{remedy}")


def compare(
    old: Any,
    new: Any,
    /,
    *args: Any,
    threshold: float = 5.0,
    runs: int | None = None,
    by: GroupBy | None = None,
    depth: int | None = None,
    fold: bool = False,
    **config: Unpack[Config],
) -> Diff:
    """Runs two ONNX Runtime sessions, PyTorch modules or functions in turns, and says what changed.

    Modules and functions are called with `args`, and sessions take one dict of inputs. It stops when each change is
    known to be within `threshold` percent or beyond it; or after `runs` measured runs of each, or about half a minute.
    """
    kind = _kind_of(old)
    if _kind_of(new) is not kind:
        raise Error(
            f"cannot compare {type(old).__name__} with {type(new).__name__} by operator; wrap each in a function"
        )
    settings = resolve(config).settings
    choices = {"threshold": threshold, "by": by, "depth": depth, "fold": fold}
    comparison = ask("plan", settings=settings, choices=choices, most_runs=runs)
    # The numbers of collectors come back bare, and only these keep their objects alive.
    comparison["settings"]["objects"] = settings["objects"]
    return Diff._of(kind(comparison, [old, new], args))
