"""Putting opmeter's execution provider into sessions."""

import inspect
import os
import statistics
import warnings
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, Unpack

from opmeter._bridge import LIBRARY, Error, StrPath, request
from opmeter._config import Config, Settings, resolve
from opmeter._profiler import Base
from opmeter._report import Report

try:
    import numpy
    import onnxruntime
except ImportError as why:
    raise ImportError("opmeter.ort needs ONNX Runtime: pip install onnxruntime") from why

PROVIDER = "OpmeterExecutionProvider"
_ENTRY = "opmeter.profiler"
# No file can be made under this, so ORT's own profile goes nowhere.
_NOWHERE = os.path.join(os.devnull, "opmeter")
# Options that have our provider, and those among them that the user attached a profiler to.
_PROVIDED: "weakref.WeakSet[Any]" = weakref.WeakSet()
ATTACHED: "weakref.WeakSet[Any]" = weakref.WeakSet()
# `python -m opmeter` wraps it.
_initialise = inspect.unwrap(onnxruntime.InferenceSession.__init__)


def library_path() -> str:
    """The path of libopmeter.so, for a program in another language to register."""
    return str(LIBRARY)


@cache
def _register() -> Any:
    onnxruntime.register_execution_provider_library("opmeter", library_path())
    return [device for device in onnxruntime.get_ep_devices() if device.ep_name == PROVIDER]


def _provide(options: Any) -> None:
    if options not in _PROVIDED:
        options.add_provider_for_devices(_register(), {})
        _PROVIDED.add(options)


class Profiler(Base):
    """A profiler for the sessions that are made with some options, from `attach`."""

    __module__ = "opmeter.ort"

    def __init__(self, _options: Any, _settings: Settings) -> None:
        super().__init__(_settings)
        version = onnxruntime.__version__
        if [int(number) for number in version.split(".")[:2]] < [1, 25]:
            raise Error(f"ONNX Runtime 1.25 or later is needed, and this is {version}: pip install -U onnxruntime")
        _register()
        self._options = _options
        self._number = request("ort_offer", settings=_settings)
        self._is_calibrated = False
        weakref.finalize(self, request, "ort_withdraw", number=self._number).atexit = False

    def _control(self, control: str | dict[str, Any]) -> Any:
        return request("ort_control", number=self._number, control=control)

    def _has_events(self) -> bool:
        return bool(request("ort_has_events", number=self._number))

    def _check(self, report: Report) -> None:
        if not self._has_events():
            raise Error(
                "no session has the profiler's hook. InferenceSession(..., providers=[...]) drops it, so make the "
                "session with profiler.session(model, providers=[...]); and leave enable_profiling on"
            )

    def _configure(self) -> None:
        options = self._options
        if not options.enable_profiling:
            options.enable_profiling, options.profile_file_prefix = True, _NOWHERE
        options.add_session_config_entry(_ENTRY, str(self._number))
        self._control({"describe": {"threads": options.intra_op_num_threads or "default"}})

    @contextmanager
    def _borrowing_options(self) -> Iterator[None]:
        before = self._options.enable_profiling, self._options.profile_file_prefix
        self._configure()
        try:
            yield
        finally:
            self._options.enable_profiling, self._options.profile_file_prefix = before

    def _open(self, session: Any, model: Any, providers: Any = None, provider_options: Any = None, **more: Any) -> None:
        """Initialises a session, with our provider after the user's."""
        if providers or not self._options.has_providers():
            providers = [*(providers or ["CPUExecutionProvider"]), PROVIDER]
            provider_options = provider_options and [*provider_options, {}]
        else:
            _provide(self._options)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Specified 'providers'")
            _initialise(session, model, self._options, providers, provider_options, **more)

    def session(self, model: StrPath | bytes, /, providers: Sequence[Any] | None = None, **kwargs: Any) -> Any:
        """Makes an `InferenceSession` with the attached options that keeps both `providers` and the hook."""
        session = onnxruntime.InferenceSession.__new__(onnxruntime.InferenceSession)
        self._open(session, model, providers, **kwargs)
        return session

    def report(self) -> Report:
        """The runs that have ended so far."""
        if not self._is_calibrated and os.getpid() == self._process and self._has_events():
            self._is_calibrated = True
            self._calibrate()
        return super().report()

    def _calibrate(self) -> None:
        """Measures what ONNX Runtime's own profiler adds to each node, on a model whose nodes do nothing."""
        model = request("ort_calibration_model")
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads = self._options.intra_op_num_threads
        twin = Profiler(options, {**self._settings, "warmup": 2, "runs": 9, "keep_calls": 0})
        twin._is_calibrated = True
        twin._configure()
        session = twin.session(bytes(model["bytes"]))
        twin._drive(lambda: session.run(None, {"v0": numpy.zeros((), numpy.float32)}))
        report, overheads = twin.report(), {}
        for metric in report.metrics:
            name, total = metric["name"], report.totals[metric["name"]]
            medians = [row["values"][name]["median"] for row in report.rows if "median" in row["values"][name]]
            if "overhead" in metric and medians:
                outside = max(total["unattributed"] / total["runs"] / model["nodes"], 0)
                overheads[name] = {"inside": max(statistics.median(medians), 0), "outside": outside}
        self._control({"calibrated": overheads})


def attach(options: Any, /, **config: Unpack[Config]) -> Profiler:
    """Profiles the sessions that are made with these `SessionOptions`.

    Each inference is one run, and each session one model.
    To choose providers, make the session with `profiler.session`: `InferenceSession(providers=...)` drops the hook.
    """
    if not isinstance(options, onnxruntime.SessionOptions):
        raise Error(f"attach takes the SessionOptions, before the session is made, and not {type(options).__name__}")
    if options in ATTACHED:
        raise Error("a profiler is attached to these SessionOptions already; use new ones")
    profiler = Profiler(options, resolve(config).settings)
    profiler._configure()
    _provide(options)
    ATTACHED.add(options)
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
    """Profiles a model on `inputs`: `warmup` (2) runs, and then `runs` (10) for each pass."""
    if not isinstance(model_path, bytes) and not os.path.isfile(model_path):
        raise Error(f"cannot open the model {os.fspath(model_path)}: there is no such file")
    job = resolve(config, runs=runs)
    profiler = Profiler(options or onnxruntime.SessionOptions(), job.settings)
    with profiler._borrowing_options():
        session = profiler.session(model_path, providers)
    if not isinstance(model_path, bytes):
        profiler._control({"describe": {"model": os.path.basename(model_path)}})
    feed = dict(inputs)
    profiler._drive(lambda: session.run(None, feed))
    return profiler._finish(job)
