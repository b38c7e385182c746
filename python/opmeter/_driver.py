"""The process in which `opmeter run` and `opmeter compare` run models under ONNX Runtime.

`cli/src/run/ort.rs` is the other side. The argument is a folder, in which this reads `request` and the inputs, and
writes `answer`.
"""

import importlib
import json
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import opmeter
from opmeter._bridge import Error
from opmeter._turns import take_turn, take_turns

Request = dict[str, Any]

_SUFFIX = "ExecutionProvider"
# ONNX's element types in the order of their numbers, as ONNX Runtime names them.
_ELEMENTS = (
    "undefined float uint8 int8 uint16 int16 int32 int64 string bool float16 double uint32 uint64 complex64 complex128 "
    "bfloat16"
)
_BFLOAT16 = 16
_ONLY_FATAL_ERRORS = 4


class _Interrupted(Exception):
    pass


class _RunFailed(Exception):
    """Has the place of the model in the request, and ONNX Runtime's words."""


def _providers(typed: list[str], available: list[str]) -> list[str]:
    """Their full names. ONNX Runtime itself would fall back to the CPU with a warning."""
    by_short_name = {name.removesuffix(_SUFFIX).lower(): name for name in available}
    chosen = []
    for name in (part.strip() for text in typed or ["CPU"] for part in text.split(",")):
        if (short_name := name.lower().removesuffix(_SUFFIX.lower())) not in by_short_name:
            known = ", ".join(it.removesuffix(_SUFFIX) for it in available)
            remedy = "; install onnxruntime-gpu in its place" if short_name in ("cuda", "tensorrt") else ""
            raise Error(f"this ONNX Runtime has no provider `{name}` (it has {known}){remedy}")
        chosen.append(by_short_name[short_name])
    return chosen


def _described(declared: Any) -> dict[str, Any]:
    element = declared.type.rstrip(")").rpartition("tensor(")[2]
    names = _ELEMENTS.split()
    return {
        "name": declared.name,
        "element": names.index(element) if element in names else 0,
        "shape": declared.shape,
        "is_sequence": "seq(" in declared.type,
    }


def _read_array(folder: Path, array: dict[str, Any]) -> Any:
    from opmeter.ort._runtime import numpy, onnxruntime

    element = array["element"]
    stored_as = {"string": "S1", "bfloat16": "uint16"}.get(element, element)
    values = numpy.fromfile(folder / array["file"], stored_as).reshape(array["shape"])
    if element == "bfloat16":
        return onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(values, _BFLOAT16)
    return values.astype(str).astype(object) if element == "string" else values


def _runner(folder: Path, request: Request, place: int, session: Any) -> Callable[[], None]:
    """A function that makes one run of the model at this place in the request."""
    feed = {}
    for given in request["models"][place]["inputs"]:
        arrays = [_read_array(folder, array) for array in given["arrays"]]
        feed[given["name"]] = arrays if given["is_sequence"] else arrays[0]

    def run() -> None:
        try:
            session.run(None, feed)
        except Exception as why:
            raise _RunFailed(place, str(why).strip()) from None

    return run


def _defer_signals() -> list[int]:
    """Returns a list that gets each signal, so that one can take effect between two runs and fail none."""
    signals: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, lambda number, _: signals.append(number))
    return signals


def _profile(folder: Path, request: Request) -> dict[str, Any]:
    profiler, session = _load(request, 0, request["settings"])
    run, signals = _runner(folder, request, 0, session), _defer_signals()

    def run_unless_interrupted() -> None:
        if signals:
            raise _Interrupted
        run()

    with suppress(_Interrupted), opmeter.phase(request["phase"]):
        profiler._drive(run_unless_interrupted)
    profiler._calibrate_once()
    return {"report": profiler._control("mergeable_report")}


def _compare(folder: Path, request: Request) -> dict[str, Any]:
    def turn(place: int) -> str:
        profiler, session = _load(request, place, request["comparison"]["settings"])
        return take_turn(profiler, _runner(folder, request, place, session))

    signals = _defer_signals()
    return {"diff": take_turns(request["comparison"], [partial(turn, 0), partial(turn, 1)], lambda: not signals)}


def _load(request: Request, place: int, settings: dict[str, Any] | None) -> tuple[Any, Any]:
    """The profiler and the session of the model at this place in the request. Without settings it is not profiled."""
    from opmeter.ort import Profiler
    from opmeter.ort._runtime import onnxruntime

    model = os.fsdecode(bytes(request["models"][place]["path"]))
    options = onnxruntime.SessionOptions()
    providers = _providers(request["providers"], onnxruntime.get_available_providers())
    options.intra_op_num_threads = request.get("threads", 1)
    # Errors come as exceptions too, and are shown once.
    options.log_severity_level = _ONLY_FATAL_ERRORS
    if any(name.startswith(("CUDA", "Tensorrt")) for name in providers):
        onnxruntime.preload_dlls()
    profiler = None if settings is None else Profiler(options, settings)
    try:
        if profiler is None:
            return None, onnxruntime.InferenceSession(model, options, providers, enable_fallback=0)
        session = profiler.session(model, providers, enable_fallback=0)
    except Exception as why:
        raise Error(f"ONNX Runtime cannot load {model}: {str(why).strip()}") from None
    if failed := [name for name in providers if name not in session.get_providers()]:
        raise Error(f"ONNX Runtime could not start {failed[0]}; its libraries may be missing")
    profiler._control({"describe": {"providers": " ".join(name.removesuffix(_SUFFIX) for name in providers)}})
    return profiler, session


def _answer(folder: Path, request: Request) -> dict[str, Any]:
    if request["version"] != opmeter.__version__:
        raise Error(f"{sys.executable} has opmeter {opmeter.__version__}; install {request['version']} there")
    try:
        importlib.import_module("opmeter.ort")
    except ImportError as why:
        raise Error(
            f"ONNX Runtime does not load ({why.__cause__}): {sys.executable} -m pip install onnxruntime"
        ) from None
    if request["task"] == "inputs":
        _, session = _load(request, 0, None)
        return {"inputs": [_described(declared) for declared in session.get_inputs()]}
    try:
        return (_profile if request["task"] == "profile" else _compare)(folder, request)
    except _RunFailed as failure:
        return {"run_failed": {"model": failure.args[0], "why": failure.args[1]}}


def _main(folder: Path) -> None:
    # Until the runs begin there is nothing to save, so Ctrl-C ends this process at once.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        answer = _answer(folder, json.loads((folder / "request").read_bytes()))
    except Error as why:
        answer = {"refused": str(why).encode(errors="replace").decode()}
    (folder / "answer").write_text(json.dumps(answer))


if __name__ == "__main__":
    _main(Path(sys.argv[1]))
