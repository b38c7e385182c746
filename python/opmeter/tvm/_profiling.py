"""What `tvm.runtime.profiling` was in TVM 0.23."""

import json
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import opmeter.tvm
from opmeter._bridge import Error, encode, request

__all__ = [
    "Count",
    "Duration",
    "MetricCollector",
    "PAPIMetricCollector",
    "Percent",
    "Ratio",
    "Report",
    "profile_function",
]


@dataclass
class Count:
    value: int


@dataclass
class Duration:
    microseconds: float


@dataclass
class Percent:
    percent: float


@dataclass
class Ratio:
    ratio: float


Record = dict[str, Any]
_TYPES: dict[str, type] = {"string": str, "count": Count, "microseconds": Duration, "percent": Percent, "ratio": Ratio}


def _read(record: Mapping[str, Any]) -> Record:
    return {key: _TYPES[kind](value) for key, cell in record.items() for kind, value in cell.items() if kind in _TYPES}


def _write(record: Record) -> dict[str, Any]:
    def cell(key: str, value: Any) -> dict[str, Any]:
        for kind, known in _TYPES.items():
            if isinstance(value, known):
                return {kind: value if kind == "string" else next(iter(vars(value).values()))}
        raise Error(f"the value of `{key}` must be a string, Count, Duration, Percent or Ratio, not {value!r}")

    return {key: cell(key, value) for key, value in record.items()}


class Report:
    """A list of calls, a total for each device, and the configuration."""

    def __init__(self, calls: Sequence[Record], device_metrics: Mapping[str, Record], configuration: Record) -> None:
        self.calls = list(calls)
        self.device_metrics = dict(device_metrics)
        self.configuration = dict(configuration)

    @classmethod
    def from_json(cls, s: str) -> "Report":
        try:
            data = json.loads(s.removeprefix("\ufeff"))
            totals = {device: _read(total) for device, total in data["device_metrics"].items()}
            return cls([_read(call) for call in data["calls"]], totals, _read(data.get("configuration", {})))
        except (ValueError, LookupError, TypeError, AttributeError) as why:
            raise Error(f"cannot read TVM's report: {type(why).__name__}: {why}") from None

    def json(self) -> str:
        totals = {device: _write(total) for device, total in self.device_metrics.items()}
        calls = [_write(call) for call in self.calls]
        return encode({"calls": calls, "device_metrics": totals, "configuration": _write(self.configuration)})

    def csv(self) -> str:
        return str(request("tvm", report=self.json(), table=None))

    def table(self, sort: bool = True, aggregate: bool = True, col_sums: bool = True) -> str:
        return str(request("tvm", report=self.json(), table=[bool(sort), bool(aggregate), bool(col_sums)]))

    def __repr__(self) -> str:
        return self.table()


class MetricCollector:
    """Names some metrics."""

    _metrics: Sequence[str] = ()


class PAPIMetricCollector(MetricCollector):
    """Counts `{device: [names]}`, or else TVM's default set. Any of opmeter's metrics may be named."""

    def __init__(self, metric_names: Mapping[Any, Sequence[str]] | None = None) -> None:
        defaults = ["CYCLES", "STALLED-CYCLES-FRONTEND", "STALLED-CYCLES-BACKEND", "INSTRUCTIONS", "CACHE-MISSES"]
        named = [name for names in (metric_names or {}).values() for name in names]
        self._metrics = named or [f"perf::{name}" for name in defaults]


def _names(collectors: Sequence[MetricCollector] | None) -> list[str]:
    return ["duration", *(name for collector in collectors or () for name in collector._metrics)]


def profile_function(
    mod: Any, dev: Any, collectors: Sequence[MetricCollector], func_name: str | None = None, warmup_iters: int = 10
) -> Callable[..., dict[str, Count]]:
    """Returns a function that calls `func_name` on its arguments, and returns each metric of one call."""

    def measure(*args: Any) -> dict[str, Count]:
        config: Any = {"metrics": _names(collectors), "warmup": warmup_iters, "repeat": 1}
        report = opmeter.tvm.profile_function(mod, func_name or "main", *args, **config)
        for metric in report.metrics:
            if "reason" in metric:
                warnings.warn(f"{metric['name']} is left out: {metric['reason']}", stacklevel=2)
        values = report.rows[0]["values"]
        return {name: Count(value["sum"]) for name, value in values.items() if "sum" in value and name != "duration"}

    return measure
