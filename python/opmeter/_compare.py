"""Comparing two sessions, modules or functions."""

import json
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any, Unpack

from opmeter._bridge import Error
from opmeter._config import Config, Settings, resolve
from opmeter._diff import Diff, GroupBy
from opmeter._function import measure
from opmeter._turns import Turn, ask, take_turn, take_turns

# A function is called so often in each repeat that the repeat takes this long, which thins the hooks' cost out.
_REPEAT_MS = 1.0

Kind = Callable[[Sequence[Any], Sequence[Any], Settings], AbstractContextManager[list[Turn]]]


@contextmanager
def _sessions(sessions: Sequence[Any], args: Sequence[Any], settings: Settings) -> Iterator[list[Turn]]:
    """Each turn has a new session like the given one, since a session takes a profiler only while it is made."""
    from opmeter.ort import Profiler
    from opmeter.ort._runtime import PROVIDER

    if len(args) != 1 or not isinstance(args[0], Mapping):
        raise Error("two sessions are compared on one dict of inputs: compare(old, new, {'input': array})")

    def turn(session: Any) -> str:
        profiler = Profiler(session.get_session_options(), settings)
        providers = [name for name in session.get_providers() if name != PROVIDER]
        options = [session.get_provider_options().get(name, {}) for name in providers]
        twin = profiler.session(session._model_path or session._model_bytes, providers, provider_options=options)
        return take_turn(profiler, partial(twin.run, None, dict(args[0])))

    yield [partial(turn, session) for session in sessions]


@contextmanager
def _modules(modules: Sequence[Any], args: Sequence[Any], settings: Settings) -> Iterator[list[Turn]]:
    from opmeter.torch import Profiler, _runs

    with Profiler(settings) as profiler:

        def turn(module: Any) -> str:
            run = partial(_runs.call_as_run, module, args)
            # The other module has left the caches cold.
            run()
            profiler.reset()
            return take_turn(profiler, run)

        yield [partial(turn, module) for module in modules]


@contextmanager
def _functions(functions: Sequence[Any], args: Sequence[Any], settings: Settings) -> Iterator[list[Turn]]:
    def turn(function: Callable[..., object]) -> Turn:
        trial = {"warmup": 2 if settings["warmup"] is None else settings["warmup"], "min_repeat_ms": _REPEAT_MS}
        number = json.loads(measure(function, args, None, settings, trial | {"repeat": 1}))["configuration"]["number"]
        options = {"warmup": 1, "number": number, "repeat": settings["runs"]}
        return lambda: measure(function, args, None, settings, options)

    yield [turn(function) for function in functions]


def _kind_of(subject: object) -> Kind:
    # An object of either library can only exist once that is imported.
    if isinstance(subject, getattr(sys.modules.get("onnxruntime"), "InferenceSession", ())):
        return _sessions
    if isinstance(subject, getattr(sys.modules.get("torch.nn"), "Module", ())):
        return _modules
    if callable(subject):
        return _functions
    remedy = "; for two reports, use `old.diff(new)`" if hasattr(subject, "diff") else ""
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
    if runs is not None and runs < 0:
        raise Error("`runs` cannot be negative")
    settings = resolve(config).settings
    choices = {"threshold": threshold, "by": by, "depth": depth, "fold": fold}
    comparison = ask("plan", settings=settings, choices=choices, most_runs=runs)
    with kind([old, new], args, comparison["settings"] | {"objects": settings["objects"]}) as turns:
        return Diff._of(take_turns(comparison, turns))
