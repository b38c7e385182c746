"""A profiler for ONNX Runtime's sessions, and the two ways to get one."""

import os
import statistics
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Unpack

from opmeter._bridge import LIBRARY, Error, StrPath, request
from opmeter._config import Config, Settings, resolve
from opmeter._profiler import Base
from opmeter._report import Report
from opmeter.ort import _trial
from opmeter.ort._own_sessions import CHAIN_INPUT, Threads, chain_session, drain
from opmeter.ort._runs import SingleRuns
from opmeter.ort._runtime import check_version, onnxruntime
from opmeter.ort._setup import ENTRY, OWNERS, Choice, attached_number, choosing

_CALIBRATION_NODES = 32
_WHOLE_SESSION = (
    "profiling single runs could not be verified on this ONNX Runtime, so its profiler was on for the whole session: "
    "memory grows by up to 2.3 GB, runs that are left out still pay for it, and no latency is unprofiled"
)


def library_path() -> str:
    """The path of libopmeter.so, for a program in another language to register."""
    return str(LIBRARY)


class Profiler(Base):
    """A profiler for the sessions that are made with some options, from `attach`."""

    __module__ = "opmeter.ort"

    def __init__(self, _options: Any, _settings: Settings, _is_recorded: bool = False) -> None:
        super().__init__(_settings)
        check_version()
        self._options = _options
        self._is_recorded = _is_recorded
        self._number: int = request("ort_offer_recorded") if _is_recorded else request("ort_offer", settings=_settings)
        # The thread pool of its latest session, for calibration.
        self._threads: Threads | None = None
        self._is_calibrated = False
        self._drain: Callable[[], object] | None = None
        OWNERS[self._number] = self
        weakref.finalize(self, request, "ort_withdraw", number=self._number).atexit = False

    def _control(self, control: str | dict[str, Any]) -> Any:
        return request("ort_control", number=self._number, control=control)

    def _check(self, report: Report) -> None:
        if self._threads is None:
            raise Error("no session was made with the profiler's options; attach to them before the session is made")

    def _prepare_for(self, options: Any) -> SingleRuns | None:
        self._threads = threads = Threads.of(options)
        self._control({"describe": {"threads": (threads.count or "default") if threads.is_own else "global"}})
        if self._is_recorded:
            # The process may end at any moment, with no chance to do it then.
            self._calibrate_once()
        profiled_options = _trial.profiled_options(threads.is_own)
        if profiled_options is None:
            self._control({"note": _WHOLE_SESSION})
            return None
        if (self._settings["sample"] or 1) > 1 and threads != Threads(1, is_own=True):
            self._drain = drain(threads.is_own, profiled_options)
        return SingleRuns(profiled_options, self._drain)

    @contextmanager
    def run(self) -> Iterator[None]:
        """Marks one run by hand, of no model. Runs inside it become part of it, and an exception makes it fail."""
        # Its inferences cannot do this for themselves, since they are inside its window.
        if self._drain and os.getpid() == self._process:
            self._drain()
        with super().run():
            yield

    def session(self, model: StrPath | bytes, /, providers: Sequence[Any] | None = None, **kwargs: Any) -> Any:
        """Makes an `InferenceSession` with the attached options."""
        with choosing(Choice(self)):
            return onnxruntime.InferenceSession(model, self._options, providers, **kwargs)

    def report(self) -> Report:
        """The runs that have ended so far."""
        self._calibrate_once()
        return super().report()

    def _calibrate_once(self) -> None:
        if self._threads and not self._is_calibrated and os.getpid() == self._process:
            self._is_calibrated = True
            try:
                self._control({"calibrated": self._calibrate(self._threads)})
            except Exception as why:
                self._control({"note": f"the cost of ONNX Runtime's own profiler could not be calibrated: {why}"})

    def _calibrate(self, threads: Threads) -> dict[str, dict[str, float]]:
        """Measures what ONNX Runtime's own profiler adds to each node, on a model whose nodes do nothing."""
        own_loop = {"warmup": 2, "runs": 9, "most_runs": None, "sample": None, "keep_calls": 0, "is_calibration": True}
        twin = Profiler(None, self._settings | own_loop)
        twin._is_calibrated = True
        session = chain_session(twin, _CALIBRATION_NODES, threads)
        twin._drive(lambda: session.run(None, CHAIN_INPUT))
        # Unlike `twin.report()`, this does not measure the machine's peaks.
        report, overheads = Report(str(twin._control("mergeable_report"))), {}
        for metric in report.metrics:
            name, total = metric["name"], report.totals[metric["name"]]
            medians = [row["values"][name]["median"] for row in report.rows if "median" in row["values"][name]]
            if "overhead" in metric and medians:
                outside = max(total["unattributed"] / total["runs"] / _CALIBRATION_NODES, 0)
                overheads[name] = {"inside": max(statistics.median(medians), 0), "outside": outside}
        return overheads


def attach(options: Any, /, **config: Unpack[Config]) -> Profiler:
    """Profiles the sessions that are made with these `SessionOptions`.

    Each inference is one run, and each session one model.
    """
    if not isinstance(options, onnxruntime.SessionOptions):
        raise Error(f"attach takes the SessionOptions, before the session is made, and not {type(options).__name__}")
    if attached_number(options) is not None:
        raise Error("a profiler is attached to these SessionOptions already; use new ones")
    profiler = Profiler(options, resolve(config).settings)
    options.add_session_config_entry(ENTRY, str(profiler._number))
    return profiler


def profile(
    model_path: StrPath | bytes,
    inputs: Mapping[str, Any],
    /,
    *,
    runs: int | None = None,
    providers: Sequence[Any] | None = None,
    options: Any = None,
    **config: Unpack[Config],
) -> Report:
    """Profiles a model on `inputs`: `warmup` (2) runs, and then `runs` (10) for each pass and as many unprofiled."""
    if not isinstance(model_path, bytes) and not os.path.isfile(model_path):
        raise Error(f"cannot open the model {os.fspath(model_path)}: there is no such file")
    job = resolve(config, runs=runs)
    profiler = Profiler(options, job.settings)
    session, feed = profiler.session(model_path, providers), dict(inputs)
    profiler._drive(lambda: session.run(None, feed))
    return profiler._finish(job)
