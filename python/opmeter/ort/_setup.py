"""Putting opmeter's provider into a session while ONNX Runtime sets it up, however that comes about."""

import os
import threading
import weakref
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

from opmeter._bridge import request
from opmeter._profiler import Recording
from opmeter._units import describe_file
from opmeter.ort._decoder import Decoder
from opmeter.ort._runs import HookedSession, MissedSession, SingleRuns, expect_session
from opmeter.ort._runtime import CPU, PROVIDER, devices

# The config entry of attached options, which holds their profiler's number. ONNX Runtime copies it with them.
ENTRY = "opmeter.profiler"
# No file can be made under this, so ONNX Runtime's own profile goes nowhere.
_NOWHERE = os.path.join(os.devnull, "opmeter")


class Owner(Protocol):
    """What a session needs of its profiler."""

    _number: int
    _is_recorded: bool

    def _control(self, control: str | dict[str, Any]) -> Any: ...

    def _prepare_for(self, options: Any) -> SingleRuns | None:
        """Hears of a session with these options. Returns None if profiling must be on for all of its runs."""


@dataclass
class Choice:
    """Who profiles a session. `model` is the name that it has had before, if it is being rebuilt."""

    owner: Owner | None
    model: str | None = None


@dataclass
class Profiled:
    """A session that has been set up. It does not keep its profiler alive."""

    runs: HookedSession | MissedSession
    owner: "weakref.ref[Owner]"
    model: str
    has_our_profiling: bool = False
    """Whether opmeter, and not the user, turned ONNX Runtime's profiling on for all of it."""


@dataclass
class _Loaded:
    """A session between its two steps: loading its model, and taking its providers."""

    owner: Owner
    model: str | None
    file_name: str
    model_bytes: bytes
    """The model, if it has no file."""
    threads: int | None
    description: str
    """What tells it from sessions of other models, in a recorded process."""
    options_have_providers: bool
    single_runs: SingleRuns | None
    has_our_profiling: bool


class _Thread(threading.local):
    choice: Choice | None = None


_thread = _Thread()
OWNERS: "weakref.WeakValueDictionary[int, Owner]" = weakref.WeakValueDictionary()
# By the id of the native session, since every run of every session looks here.
PROFILED: dict[int, Profiled] = {}
_LOADED: "weakref.WeakKeyDictionary[Any, _Loaded]" = weakref.WeakKeyDictionary()
# Options that have our provider, and options that leave the choice of providers to a policy.
_PROVIDED: "weakref.WeakSet[Any]" = weakref.WeakSet()
WITH_POLICY: "weakref.WeakSet[Any]" = weakref.WeakSet()


@contextmanager
def choosing(choice: Choice) -> Iterator[None]:
    """Decides on the sessions that this thread makes meanwhile, whatever their options say."""
    before, _thread.choice = _thread.choice, choice
    try:
        yield
    finally:
        _thread.choice = before


def attached_number(options: Any) -> int | None:
    try:
        return int(options.get_session_config_entry(ENTRY))
    except RuntimeError:
        return None


def _choose(options: Any) -> Choice:
    if _thread.choice:
        return _thread.choice
    owner = OWNERS.get(attached_number(options) or 0)
    if owner is None and Recording.ort_profiler_for:
        owner = Recording.ort_profiler_for(options)
    return Choice(owner)


def load(session: Any, options: Any, model: Any, load_model: Callable[[], None]) -> None:
    """The first step, in which the session takes a copy of its options."""
    choice = _choose(options)
    if choice.owner is None:
        return load_model()
    single_runs = choice.owner._prepare_for(options)
    # ONNX Runtime takes the options' providers only if it is given no others. Adding one would override a policy.
    if options.has_providers() and options not in _PROVIDED and options not in WITH_POLICY:
        options.add_provider_for_devices(devices(), {})
        _PROVIDED.add(options)
    has_our_profiling = not single_runs and not options.enable_profiling
    if not has_our_profiling:
        load_model()
    else:
        prefix, options.enable_profiling, options.profile_file_prefix = options.profile_file_prefix, True, _NOWHERE
        try:
            load_model()
        finally:
            options.enable_profiling, options.profile_file_prefix = False, prefix
    file_name = os.fsencode(os.path.basename(model)).decode(errors="replace") if isinstance(model, str) else ""
    description = _describe(model, options) if choice.owner._is_recorded else ""
    _LOADED[session] = _Loaded(
        owner=choice.owner,
        model=choice.model,
        file_name=file_name,
        model_bytes=model if isinstance(model, bytes) else b"",
        threads=options.intra_op_num_threads if options.use_per_session_threads else None,
        description=description,
        options_have_providers=options.has_providers(),
        single_runs=single_runs,
        has_our_profiling=has_our_profiling,
    )


def _describe(model: str | bytes, options: Any) -> str:
    if isinstance(model, str):
        source = describe_file(model)
    else:
        source = f"{len(model)} bytes with the checksum {zlib.crc32(model):08x}"
    threads = options.intra_op_num_threads or "default"
    return f"{source}, threads={threads}, {options.graph_optimization_level.name}, {options.execution_mode.name}"


def initialise(
    session: Any, providers: Sequence[str], provider_options: Sequence[Any], take: Callable[[Any, Any], None]
) -> None:
    """The second step. `take` gives the session its providers and their options."""
    loaded = _LOADED.pop(session, None)
    if loaded is None:
        return take(providers, provider_options)
    if providers or not loaded.options_have_providers:
        providers, provider_options = _with_ours_last(providers, provider_options)
    expect_session(loaded.owner._number, loaded.model_bytes)
    is_set_up, unit = False, None
    try:
        take(providers, provider_options)
        is_set_up = True
        if loaded.owner._is_recorded and loaded.model is None:
            unit = request(
                "recording_claim_unit", description=", ".join([loaded.description, *session.get_providers()])
            )
    finally:
        names = {"replaced_model": loaded.model, "file_name": loaded.file_name, "unit": unit}
        made = request("ort_take_session", is_set_up=is_set_up, threads=loaded.threads or None, **names)
    if made:
        decoder = Decoder.of([it.name for it in session.inputs_meta])
        hooked = HookedSession(made["address"], loaded.single_runs, decoder)
        PROFILED[id(session)] = Profiled(hooked, weakref.ref(loaded.owner), made["model"], loaded.has_our_profiling)
    else:
        name = (loaded.file_name or "session") + (unit or "")
        PROFILED[id(session)] = _missed(weakref.ref(loaded.owner), loaded.model or name)
        loaded.owner._control({"note": _MISSED})
    weakref.finalize(session, PROFILED.pop, id(session)).atexit = False


_MISSED = (
    "the runs of a session are unseen, because a selection policy chose its providers and left opmeter's out; "
    "name them with `providers=` or `add_provider_for_devices`"
)


def _missed(owner: "weakref.ref[Owner]", model: str) -> Profiled:
    def count(has_failed: bool) -> None:
        if live := owner():
            live._control({"missed_run": {"model": model, "has_failed": has_failed}})

    return Profiled(MissedSession(count), owner, model)


def _with_ours_last(providers: Sequence[str], provider_options: Sequence[Any]) -> tuple[list[str], list[Any]]:
    """Last, so that the other providers have finished a run by the time that ours hears of its end."""
    # The name is known to ONNX Runtime once the library is registered.
    devices()
    given = zip(providers or [CPU], provider_options or [{}] * max(len(providers), 1), strict=False)
    others = [(name, its_options) for name, its_options in given if name != PROVIDER]
    return [*(name for name, _ in others), PROVIDER], [*(its_options for _, its_options in others), {}]
