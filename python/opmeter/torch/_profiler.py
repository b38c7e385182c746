"""A profiler for all that PyTorch runs in this process, and the two ways to get one."""

import os
import statistics
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, Never, Self, Unpack

import torch

from opmeter._bridge import Error
from opmeter._config import Config, Settings, resolve
from opmeter._phase import phase
from opmeter._profiler import Base
from opmeter._report import Report
from opmeter.torch import _runs, _trial
from opmeter.torch._hook import ask, plain_torch
from opmeter.torch._models import Models
from opmeter.torch._patches import Patches, has_hidden_kernels

_CALIBRATION_CALLS = 64


class _Native(Base):
    """A profiler that gets every operator's call from its making until it is detached, or covered by another."""

    def __init__(self, settings: Settings, is_recorded: bool = False) -> None:
        super().__init__(settings)
        _trial.run_once()
        own_settings = None if is_recorded else settings
        self._number: int = ask("attach", settings=own_settings, has_hidden_kernels=has_hidden_kernels())
        weakref.finalize(self, ask, "release", number=self._number).atexit = False

    def _control(self, control: str | dict[str, Any]) -> Any:
        return ask("control", number=self._number, control=control)

    def _check(self, report: Report) -> None:
        """A program may well have called no operator yet."""

    def _detach(self) -> None:
        ask("detach", number=self._number)


def _cost_of_a_call(settings: Settings) -> dict[str, dict[str, float]]:
    """Measures what an operator that does nothing pays for being watched, beyond the core's own hooks."""
    own_loop = {"warmup": 1, "runs": 5, "most_runs": None, "sample": None, "keep_calls": 0, "is_calibration": True}
    twin = _Native(settings | own_loop)

    def run(tensor: Any) -> None:
        with _runs.marked_run():
            for _ in range(_CALIBRATION_CALLS):
                tensor.resolve_conj()

    try:
        with plain_torch():
            try:
                torch.autograd._enable_record_function(False)
                tensor = torch.empty(1)
                with phase("without"):
                    twin._drive(lambda: run(tensor))
            finally:
                torch.autograd._enable_record_function(True)
            with phase("with"):
                twin._drive(lambda: run(tensor))
    finally:
        twin._detach()

    # Unlike `twin.report()`, this does not measure the machine's peaks.
    report, overheads = Report(str(twin._control("mergeable_report"))), {}
    phases = {it["phase"]: it for it in report.phases}
    for metric in (metric for metric in report.metrics if "overhead" in metric):
        name = metric["name"]
        values = [row["values"][name] for row in phases["with"]["rows"]]
        medians = [value["median"] for value in values if "median" in value]
        runs = [phases[which]["totals"][name].get("median") for which in ("with", "without")]
        if medians and None not in runs:
            inside = statistics.median(medians)
            outside = (runs[0] - runs[1]) / _CALIBRATION_CALLS - inside
            own_inside, own_outside = metric["overhead"], metric["parent_overhead"]
            overheads[name] = {"inside": max(inside - own_inside, 0), "outside": max(outside - own_outside, 0)}
    return overheads


class Profiler(_Native):
    """A profiler for all threads, from `attach`. Leaving its `with` block detaches it."""

    __module__ = "opmeter.torch"

    # Those that are attached, oldest first. They stay so, whether or not the program holds them.
    _attached: "list[Profiler]" = []  # noqa: RUF012
    _patches: Patches | None = None
    _is_recorded: bool

    def __init__(self, _settings: Settings, _is_recorded: bool = False) -> None:
        if any(not it._is_recorded and it._process == os.getpid() for it in Profiler._attached):
            raise Error("a profiler is attached to PyTorch already; call its `detach()`, or leave its `with` block")
        super().__init__(_settings, _is_recorded)
        self._is_recorded, self._models = _is_recorded, Models(self._number, _is_recorded)
        Profiler._attached.append(self)
        _runs.ATTACHED.append(self._models)
        try:
            Profiler._patches = Profiler._patches or Patches()
            self._control({"describe": {"torch_version": str(torch.__version__)}})
            self._calibrate()
        except BaseException:
            self.detach()
            raise

    def _calibrate(self) -> None:
        try:
            self._control({"calibrated": _cost_of_a_call(self._settings)})
        except Exception as why:
            self._control({"note": f"the cost of PyTorch's RecordFunction could not be calibrated: {why}"})

    @contextmanager
    def run(self) -> Iterator[None]:
        """Marks one run by hand, of no model. Runs inside it become part of it, and an exception makes it fail."""
        with _runs.marked_run() if Profiler._attached[-1:] == [self] else nullcontext():
            yield

    def detach(self) -> None:
        """Takes the hook out of PyTorch. `report` still works."""
        if self not in Profiler._attached:
            return
        Profiler._attached.remove(self)
        _runs.ATTACHED.remove(self._models)
        self._detach()
        if Profiler._patches and not Profiler._attached:
            Profiler._patches.undo()
            Profiler._patches = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.detach()


def attach(*model: Never, **config: Unpack[Config]) -> Profiler:
    """Profiles every operator that PyTorch runs from now on, on any thread.

    Each call of an outermost module is one run, and so is each backward pass.
    """
    if model:
        raise TypeError("attach takes no model, since it watches all of them: use `with opmeter.torch.attach():`")
    return Profiler(resolve(config).settings)


def profile(module: Callable[..., Any], /, *args: Any, runs: int | None = None, **config: Unpack[Config]) -> Report:
    """Profiles `module(*args)`: `warmup` (2) runs, and then `runs` (10) for each pass and as many unprofiled.

    It takes any function too, each call of which is one run. Neither gradients nor training mode are switched.
    """
    if not callable(module):
        raise Error(f"profile takes a module or a function, and then its inputs, and not {type(module).__name__}")
    if unknown := sorted(set(config) - Config.__optional_keys__):
        known = ", ".join(sorted(["runs", *Config.__optional_keys__]))
        raise TypeError(
            f"unexpected keyword argument '{unknown[0]}'; profile takes {known}. "
            f"If it is the model's, use profile(lambda: model({unknown[0]}=...))"
        )
    job = resolve(config, runs=runs)
    with Profiler(job.settings) as profiler:

        def make_run() -> None:
            if isinstance(module, torch.nn.Module):
                _runs.call_as_run(module, args)
            else:
                with profiler.run():
                    module(*args)

        profiler._drive(make_run)
    return profiler._finish(job)
