"""Profiles ONNX Runtime, node by node."""

from opmeter._profiler import Recording
from opmeter.ort import _patch, _runtime
from opmeter.ort._profiler import Profiler, attach, library_path, profile

__all__ = ["Profiler", "attach", "library_path", "profile"]

if _runtime.is_new_enough():
    _patch.install()
    if Recording.ort_profiler_for:
        _patch.hide_provider()
elif Recording.ort_profiler_for:
    _runtime.check_version()
