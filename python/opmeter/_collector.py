"""Collectors in Python.

A host that is not Python carries a copy of this file, so it imports nothing else of the package.
"""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal, get_args

Kind = Literal["counter", "gauge", "value"]
Aggregation = Literal["sum", "min", "max", "mean"]
Scope = Literal["thread", "threads", "process", "device", "system"]
# A number for a collector's only metric, or numbers by metric. `None`, or a name that is left out, is no reading.
Readings = float | Mapping[str, float | None] | None

# The global in which a module keeps the counters that its top level made, so that they need no name.
COUNTERS = "__opmeter_counters__"


@dataclass(frozen=True)
class Metric:
    """One thing that a `Collector` measures.

    A "counter" only grows, and a call's value is its growth. A "gauge" rises and falls: a call's value is its change
    when `aggregation` is "sum", and otherwise its reading at the stop. A "value" is what `stop` returns for the call.
    Readings are whole numbers, unless `resolution` gives the step to round them to, such as 0.001.
    """

    name: str
    kind: Kind = "counter"
    _: KW_ONLY
    unit: str = "count"
    description: str = ""
    aggregation: Aggregation = "sum"
    scope: Scope = "process"
    resolution: float | None = None

    def __post_init__(self) -> None:
        for field in ("name", "unit", "description"):
            if not isinstance(getattr(self, field), str):
                raise TypeError(f"a metric's {field} must be a str, not {getattr(self, field)!r}")
        if not self.name or self.name != self.name.strip() or set(self.name) & set("@{},"):
            raise ValueError(f"{self.name!r} could not be asked for: a name has no `@`, braces, comma or outer spaces")
        for field, choices in (("kind", Kind), ("aggregation", Aggregation), ("scope", Scope)):
            if getattr(self, field) not in get_args(choices):
                raise ValueError(f"`{field}` must be one of {get_args(choices)}, not {getattr(self, field)!r}")
        if self.resolution is not None and not 0 < self.resolution < float("inf"):
            raise ValueError(f"`resolution` must be above zero, not {self.resolution!r}")


@dataclass(frozen=True)
class Call:
    """What a hook is about. Text that is not known is empty: for a run, and under ONNX Runtime until the stop."""

    name: str
    op: str
    device: str
    shapes: str
    model: str
    phase: str
    layer: tuple[str, ...]
    attributes: Mapping[str, str]
    depth: int
    """Zero for a run, and one for a call that is in no other."""
    is_measured: bool
    """False in a warm-up or a calibration."""

    @property
    def is_run(self) -> bool:
        return self.depth == 0


class Collector:
    """Subclass it, list the `metrics`, and define `read`; or `start` and `stop`, which are given the call.

    The keyword arguments of `__init__` are its options. Each profiler makes an instance, which all its threads share.
    An exception in a hook retires it with a note, and the model runs on.
    """

    name: str = ""
    """As in `[collectors.NAME]`. It is the class's name in lower case unless set."""
    metrics: Sequence[Metric] = ()

    def read(self) -> Readings:
        """The readings of this moment."""
        return None

    def start(self, call: Call) -> Readings:
        """The readings before a call or a run."""
        return self.read()

    def stop(self, call: Call) -> Readings:
        """The readings after this thread's innermost open call or run."""
        return self.read()

    def cancel(self, call: Call) -> None:
        """This thread's innermost open call or run will get no `stop`."""


class Counter(Collector):
    """What `counter` makes."""

    def __init__(self, metric: Metric, read: Callable[[], float]) -> None:
        self.name, self.metrics, self.function = metric.name, [metric], read

    def read(self) -> Readings:
        return self.function()


def counter(
    name: str,
    read: Callable[[], float],
    *,
    unit: str = "count",
    description: str = "",
    scope: Scope = "process",
    resolution: float | None = None,
) -> Collector:
    """A collector of one number that only grows. A call's value is how much `read()` grew during it.

    Pass it in `collectors=[...]`, or make it at the top level of a file that is named as a plugin. If `read` gives a
    float and `resolution` is not set, readings are rounded to a millionth, or to a nanosecond where the unit is "s".
    """
    if not callable(read):
        raise TypeError(f"`read` must be a function that returns the number, not {read!r}")
    made = Counter(Metric(name, unit=unit, description=description, scope=scope, resolution=resolution), read)
    caller = sys._getframe(1)
    if caller.f_locals is caller.f_globals:
        caller.f_globals.setdefault(COUNTERS, {})[name, caller.f_lineno] = made
    return made
