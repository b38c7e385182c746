"""The process in which `opmeter run --executor ort` runs a model. `cli/src/run/ort.rs` is the other side.

Its argument is a folder, in which it reads `request` and the inputs, and writes `answer`.
"""

import json
import os
import signal
import sys
from pathlib import Path
from typing import Any

import opmeter
from opmeter._bridge import Error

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


def _profile(folder: Path, request: Request, profiler: Any, session: Any) -> dict[str, Any]:
    feed = {}
    for given in request["inputs"]:
        arrays = [_read_array(folder, array) for array in given["arrays"]]
        feed[given["name"]] = arrays if given["is_sequence"] else arrays[0]

    # A signal takes effect between two runs, so that it fails none.
    signals: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, lambda number, _: signals.append(number))

    def run_once() -> None:
        if signals:
            raise _Interrupted
        session.run(None, feed)

    try:
        with opmeter.phase(request["phase"]):
            profiler._drive(run_once)
    except _Interrupted:
        pass
    except Exception as why:
        return {"run_failed": str(why).strip()}
    profiler._calibrate_once()
    return {"report": profiler._control("mergeable_report")}


def _answer(folder: Path, request: Request) -> dict[str, Any]:
    if request["version"] != opmeter.__version__:
        raise Error(f"{sys.executable} has opmeter {opmeter.__version__}; install {request['version']} there")
    try:
        from opmeter.ort import Profiler
        from opmeter.ort._runtime import onnxruntime
    except ImportError as why:
        raise Error(
            f"ONNX Runtime does not load ({why.__cause__}): {sys.executable} -m pip install onnxruntime"
        ) from None

    model = os.fsdecode(bytes(request["model"]))
    options = onnxruntime.SessionOptions()
    providers = _providers(request["providers"], onnxruntime.get_available_providers())
    options.intra_op_num_threads = request.get("threads", 1)
    # Errors come as exceptions too, and are shown once.
    options.log_severity_level = _ONLY_FATAL_ERRORS
    if any(name.startswith(("CUDA", "Tensorrt")) for name in providers):
        onnxruntime.preload_dlls()
    profiler = Profiler(options, request["settings"]) if request["task"] == "profile" else None
    try:
        if profiler is None:
            session = onnxruntime.InferenceSession(model, options, providers, enable_fallback=0)
            return {"inputs": [_described(declared) for declared in session.get_inputs()]}
        session = profiler.session(model, providers, enable_fallback=0)
    except Exception as why:
        raise Error(f"ONNX Runtime cannot load {model}: {str(why).strip()}") from None
    if failed := [name for name in providers if name not in session.get_providers()]:
        raise Error(f"ONNX Runtime could not start {failed[0]}; its libraries may be missing")
    profiler._control({"describe": {"providers": " ".join(name.removesuffix(_SUFFIX) for name in providers)}})
    return _profile(folder, request, profiler, session)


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
