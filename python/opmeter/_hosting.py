"""The Python half of the collector that hosts Python's collectors. The crate `opmeter-python` is the other half.

That crate carries this file and runs it, in whichever Python the process has, which may lack opmeter's package.
What it passes and gets back is bytes of JSON, or objects that it only hands on.
"""

import atexit
import dataclasses
import decimal
import importlib.util
import inspect
import json
import math
import numbers
import os
import signal
import sys
import threading
import traceback
import types
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

_API = "opmeter._collector"
_PUBLIC = ("Call", "Collector", "Metric", "counter")
_HOOKS = ("start", "stop", "cancel")

# A copy of `opmeter._collector`, for a process that has not imported opmeter.
_own_api = types.ModuleType("_opmeter_collector")
# Whether opmeter started this Python, so that no program is there to be interrupted.
_is_embedded = False
_loading = threading.RLock()


class Mistake(Exception):
    """A wrong use of the interface, whose message says it all."""


def set_up(api_source: bytes, close_gate: Callable[[], None] | None) -> None:
    """`close_gate` keeps other threads' hooks out of a Python that is ending. It is `None` in an embedded one."""
    global _is_embedded
    sys.modules[_own_api.__name__] = _own_api
    exec(compile(api_source, "<opmeter>", "exec"), vars(_own_api))
    if close_gate is not None:
        atexit.register(close_gate)
        return
    _is_embedded = True
    # An embedded Python is never finalised, so nothing would flush what a collector prints.
    if sys.stdout is not None:
        sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]


def _api() -> Any:
    return sys.modules.get(_API, _own_api)


def _lacking(name: str) -> None:
    raise AttributeError(f"in this host, a plugin's `opmeter` has only {', '.join(_PUBLIC)}, and no `{name}`")


@contextmanager
def _importable(folder: str) -> Iterator[None]:
    """Lets a plugin import the files beside it, and what it needs of opmeter."""
    stand_in = None
    if _API not in sys.modules:
        stand_in = types.ModuleType("opmeter", "The part of opmeter that collectors are written with.")
        vars(stand_in).update({name: getattr(_own_api, name) for name in _PUBLIC}, __getattr__=_lacking)
        sys.modules["opmeter"] = stand_in
    sys.path.append(folder)
    try:
        yield
    finally:
        # The program may have the same folder earlier in its path, so the last one goes.
        del sys.path[max(place for place, entry in enumerate(sys.path) if entry == folder)]
        if stand_in is not None and not _is_embedded:
            del sys.modules["opmeter"]


def _name_of_running_script() -> str | None:
    """The name that would import it, if nothing has been imported by that name yet."""
    main = vars(sys.modules["__main__"])
    path, spec = str(main.get("__file__")), main.get("__spec__")
    if spec is not None:
        return None if spec.name in sys.modules else str(spec.name)
    name = os.path.basename(path).removesuffix(".py")
    found = importlib.util.find_spec(name) if name.isidentifier() and name not in sys.modules else None
    return name if found and _is_file_of(os.path.realpath(path), found.origin) else None


@contextmanager
def _running_script_shared() -> Iterator[None]:
    """Makes `import app` give the `app.py` that is running, and not a second copy whose state never moves."""
    name = _name_of_running_script()
    if name is not None:
        sys.modules[name] = sys.modules["__main__"]
    try:
        yield
    finally:
        if name is not None:
            sys.modules.pop(name, None)


def _is_file_of(path: str, candidate: object) -> bool:
    is_alike = isinstance(candidate, str) and os.path.basename(candidate) == os.path.basename(path)
    return is_alike and os.path.realpath(str(candidate)) == path


def _run_file(path: str) -> types.ModuleType:
    """Runs it under the name that the program would import it by, so that the two share its state."""
    name = os.path.basename(path).removesuffix(".py")
    taken = importlib.util.find_spec(name) if name.isidentifier() and name not in sys.modules else None
    if name in sys.modules or not name.isidentifier() or (taken and not _is_file_of(path, taken.origin)):
        name = f"_opmeter_plugin_{len(sys.modules)}"
    module = types.ModuleType(name)
    module.__file__ = path
    with open(path, "rb") as file:
        code = compile(file.read(), path, "exec", dont_inherit=True)
    sys.modules[name] = module
    try:
        with _importable(os.path.dirname(path)), _running_script_shared():
            exec(code, vars(module))
    except BaseException:
        del sys.modules[name]
        raise
    return module


def _module_of(path: str) -> types.ModuleType:
    """A file is run once, by the program or by opmeter, so that the program and all profilers see the same state."""
    for module in list(sys.modules.values()):
        if type(module) is types.ModuleType and _is_file_of(path, vars(module).get("__file__")):
            return module
    return _run_file(path)


def load_file(path: bytes) -> tuple["Source", ...]:
    with _loading:
        module = _module_of(os.fsdecode(path))
    sources = []
    # The file may have been run before the program imported opmeter.
    for api in {_api(), _own_api}:
        instances = _instances_in(module, api)
        sources += [Source(subject, api) for subject in [*instances, *_classes_in(module, api, instances)]]
    if not sources:
        raise Mistake("it has no collector: call `opmeter.counter`, or subclass `opmeter.Collector`, at its top level")
    return tuple(sources)


def _instances_in(module: types.ModuleType, api: Any) -> list[Any]:
    """The counters that its top level made, and the collectors that it has names for, each once."""
    found = {}
    for value in [*vars(module).get(api.COUNTERS, {}).values(), *vars(module).values()]:
        if issubclass(type(value), api.Collector):
            found[id(value)] = value
    return list(found.values())


def _classes_in(module: types.ModuleType, api: Any, instances: list[Any]) -> list[type]:
    """The classes that it defines, except those that it has an instance or a subclass of."""
    classes: list[type] = []
    for value in vars(module).values():
        is_collector = isinstance(value, type) and issubclass(value, api.Collector)
        if is_collector and value.__module__ == module.__name__ and value not in classes:
            classes.append(value)
    used = {base for kind in classes for base in kind.__mro__[1:]}
    used.update(base for instance in instances for base in type(instance).__mro__)
    return [kind for kind in classes if kind not in used]


def load_object(number: bytes) -> tuple["Source", ...]:
    handles = getattr(sys.modules.get("opmeter._config"), "HANDLES", {})
    if int(number) not in handles:
        raise Mistake("it is an object of another process; put it into a file, and name that as a plugin")
    return (Source(handles[int(number)], _api()),)


class Source:
    """A class or an instance, from which each profiler gets its hooks."""

    def __init__(self, subject: Any, api: Any) -> None:
        self._subject, self._api = subject, api
        is_class = isinstance(subject, type)
        kind = subject if is_class else type(subject)
        wants_call = any(_own_method(subject, hook, api) for hook in _HOOKS)
        if not wants_call and not _own_method(subject, "read", api):
            raise Mistake(f"the class `{kind.__name__}` defines neither `read` nor `stop`")
        parameters = inspect.signature(kind).parameters.values() if is_class else ()
        self._defaults = {
            it.name: it.default for it in parameters if it.kind not in (it.VAR_KEYWORD, it.VAR_POSITIONAL)
        }
        about = "" if kind is api.Counter else (kind.__doc__ or "").strip().partition("\n")[0]
        options = [[name, _as_text(default), ""] for name, default in self._defaults.items()]
        name = str(subject.name or kind.__name__.lower())
        self.description = _encode({"name": name, "about": about, "options": options, "wants_call": wants_call})

    def create(self, options: bytes) -> "Hooks":
        collector = self._subject
        if isinstance(collector, type):
            given = dict(json.loads(options))
            for name, default in self._defaults.items():
                if default is inspect.Parameter.empty and name not in given:
                    raise Mistake(f"its option `{name}` is not set; give it a default in `__init__`")
            collector = collector(**{name: _parse(name, text, self._defaults[name]) for name, text in given.items()})
        return Hooks(collector, self._api)


def _encode(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False).encode(errors="replace")


def _as_text(default: object) -> str:
    if default is None or default is inspect.Parameter.empty:
        return ""
    return str(default).lower() if isinstance(default, bool) else str(default)


def _parse(name: str, text: str, default: object) -> object:
    """An option gets the type of its default."""
    try:
        if isinstance(default, bool):
            return {"true": True, "false": False}[text.strip().lower()]
        return type(default)(text) if isinstance(default, int | float) else text
    except (KeyError, ValueError):
        raise Mistake(f"option `{name}` cannot be `{text}`: it is of the type {type(default).__name__}") from None


class Hooks:
    """One profiler's collector. The native half calls `start`, `stop` and `cancel`, each of which may be `None`."""

    def __init__(self, collector: Any, api: Any) -> None:
        self._api, self._metrics = api, collector.metrics
        if not isinstance(self._metrics, list | tuple) or {type(it) for it in self._metrics} != {api.Metric}:
            raise Mistake(f"its `metrics` must be a list of at least one `opmeter.Metric`, not {self._metrics!r}")
        self.names = tuple(metric.name for metric in self._metrics)
        is_counter = type(collector) is api.Counter
        read = collector.function if is_counter else _own_method(collector, "read", api)
        if is_counter:
            self._metrics = [_with_resolution(self._metrics[0], collector.function)]
        start, stop, self.cancel = (_own_method(collector, hook, api) for hook in _HOOKS)
        self.start, self.stop = start or read, stop or read
        if self.stop is None:
            raise Mistake("it defines neither `read` nor `stop`")
        for metric in self._metrics:
            is_change = metric.kind == "counter" or (metric.kind == "gauge" and metric.aggregation == "sum")
            if is_change and self.start is None:
                raise Mistake(
                    f"`{metric.name}` is a {metric.kind}, so it must be read at the start too; define `read` or "
                    '`start`, or give it the kind "value"'
                )
        self.description = _encode(
            {
                "metrics": [{**vars(it), "resolution": it.resolution and float(it.resolution)} for it in self._metrics],
                "start_takes_call": start is not None,
                "stop_takes_call": stop is not None,
                "must_give_reading": is_counter,
            }
        )

    def in_order(self, readings: Any) -> tuple[float | None, ...]:
        """A number of the right type, or `None`, for each metric. The native half needs it only for what is unusual."""
        if not isinstance(readings, Mapping):
            if len(self.names) > 1:
                raise Mistake(f"it has several metrics, so it must return a dict by their names, not {readings!r:.80}")
            return (_as_number(self._metrics[0], readings),)
        for name in readings:
            if name not in self.names:
                raise Mistake(f"it gave a reading for {name!r}, which is not among its metrics")
        return tuple(
            None if readings.get(it.name) is None else _as_number(it, readings[it.name]) for it in self._metrics
        )

    def new_call(self, described: bytes) -> object:
        fields = json.loads(described)
        fields["layer"] = tuple(fields["layer"])
        fields["attributes"] = types.MappingProxyType(dict(fields["attributes"]))
        return self._api.Call(**fields)


def _own_method(collector: Any, name: str, api: Any) -> Any:
    """`None` unless the collector, or its class, defines it."""
    method = getattr(collector, name)
    return None if getattr(method, "__func__", method) is getattr(api.Collector, name) else method


def _as_number(metric: Any, reading: Any) -> float:
    # numpy's arrays of one element, and its booleans.
    number = reading.item() if getattr(reading, "size", None) == 1 else reading
    if not isinstance(number, numbers.Real | decimal.Decimal):
        raise Mistake(f"its reading of `{metric.name}` is {reading!r:.80}, and not a number")
    if not abs(float(number)) < 2**63:
        raise Mistake(f"its reading of `{metric.name}` is {reading}, which is out of range")
    if metric.resolution:
        return float(number)
    whole: Any = math.trunc(number)
    if number != whole:
        raise Mistake(f"its reading of `{metric.name}` is {reading}; for fractions, give the metric a `resolution`")
    return int(whole)


def _with_resolution(metric: Any, read: Callable[[], object]) -> Any:
    """A first reading shows whether a counter has fractions."""
    try:
        first = read()
    except Exception:
        # What it reads may not be there yet. If it fails in a run too, that retires it.
        return metric
    if metric.resolution is None and isinstance(first, numbers.Number) and not isinstance(first, numbers.Integral):
        return dataclasses.replace(metric, resolution=1e-9 if metric.unit == "s" else 1e-6)
    return metric


def explain(raised: BaseException) -> bytes | None:
    """An exception in one line. `None` if it is a signal's, and so is meant for the program."""
    frames = [(frame.f_code, line) for frame, line in traceback.walk_tb(raised.__traceback__)]
    if not _is_embedded and threading.current_thread() is threading.main_thread():
        handlers = [getattr(signal.getsignal(number), "__code__", None) for number in signal.valid_signals()]
        if isinstance(raised, KeyboardInterrupt) or any(code is it for code, _ in frames for it in handlers):
            return None
    text = str(raised) if isinstance(raised, Mistake) else f"{type(raised).__name__}: {raised}".removesuffix(": ")
    own_frames = [(code.co_filename, line) for code, line in frames if code.co_filename != "<opmeter>"]
    # The last line in the collector's own file says more than one inside a library that it called.
    for file, line in reversed(own_frames):
        if file == own_frames[0][0]:
            text += f" ({os.path.basename(file)}, line {line})"
            break
    return text.encode(errors="replace")
