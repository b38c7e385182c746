"""The keyword arguments that say what to measure."""

import itertools
import os
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

from opmeter._bridge import Error, StrPath, request
from opmeter._collector import Collector

Settings = dict[str, Any]

# The collectors that settings refer to, by number.
HANDLES: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
_numbers = itertools.count(1)


class _Handle(int):
    """A collector's number in `HANDLES`. It keeps the collector alive for as long as the settings that hold it."""

    collector: object


def _handle_of(collector: object) -> _Handle:
    if not issubclass(collector if isinstance(collector, type) else type(collector), Collector):
        remedy = "; name a file in `plugins`" if isinstance(collector, str | os.PathLike) else ""
        raise TypeError(
            f"`collectors` takes what `opmeter.counter` makes, or an `opmeter.Collector`, not {collector!r}{remedy}"
        )
    handle = _Handle(next(_numbers))
    handle.collector = HANDLES[int(handle)] = collector
    return handle


@dataclass
class Job:
    """What to measure and where to save it, with nothing left to read from the environment or a file."""

    settings: Settings
    outputs: list[StrPath]


class Config(TypedDict, total=False):
    """Each wins over the environment, which wins over the file."""

    metrics: str | Sequence[str] | None
    config: StrPath | None
    plugins: StrPath | Sequence[StrPath] | None
    collectors: Collector | type[Collector] | Sequence[Collector | type[Collector]] | None
    collector_options: Mapping[str, Mapping[str, object]] | None
    derived: Mapping[str, str] | None
    strict: bool | None
    keep_calls: int | bool | None
    warmup: int | None
    sample: int | None


class Repeats(Config, total=False):
    """How a function, or an isolated operator, is called; and the work of one call of a function."""

    number: int | None
    repeat: int | None
    min_repeat_ms: float | None
    cooldown_ms: float | None
    repeats_to_cooldown: int | None
    flush_cache: bool | None
    flops: float | None
    bytes: float | None


REPEAT_KEYS = Repeats.__optional_keys__ - Config.__optional_keys__


def listed(value: Any) -> list[Any]:
    return [value] if isinstance(value, str | os.PathLike | Collector | type) else list(value)


def resolve(config: Mapping[str, Any], outputs: Sequence[StrPath] = (), **extra: int | None) -> Job:
    """Reads the environment and the file now, so that the result can travel to a device."""
    if unknown := sorted(set(config) - Config.__optional_keys__):
        raise TypeError(f"unexpected keyword argument '{unknown[0]}'")
    given = {key: value for key, value in {**config, **extra}.items() if value is not None}
    for key in ("warmup", "runs", "sample", "keep_calls"):
        if given.get(key, 0) < 0:
            raise Error(f"`{key}` cannot be negative")
    if isinstance(given.get("keep_calls"), bool):
        given["keep_calls"] *= 1_000_000
    given.update({key: listed(given[key]) for key in ("metrics", "plugins") if key in given})
    for key in ("metrics", "plugins"):
        if any(isinstance(it, Collector | type) for it in given.get(key, ())):
            raise TypeError(f"`{key}` takes names; pass a collector in `collectors`")
    file = given.pop("config", None)
    objects = given.pop("collectors", [])
    handles = [_handle_of(it) for it in (objects if isinstance(objects, list | tuple) else [objects])]
    given["collectors"] = {
        name: {key: str(value).lower() if isinstance(value, bool) else str(value) for key, value in options.items()}
        for name, options in given.pop("collector_options", {}).items()
    }
    job = Job(**request("resolve", settings=given, file=file, outputs=outputs))
    job.settings["objects"] = handles
    return job


def resolve_repeats(config: Mapping[str, Any]) -> tuple[Job, dict[str, Any]]:
    """The job, and the options of the repeats."""
    job = resolve({key: value for key, value in config.items() if key not in REPEAT_KEYS})
    options = {"warmup": job.settings["warmup"]} | {key: config.get(key) for key in REPEAT_KEYS}
    return job, {key: value for key, value in options.items() if value is not None}
