"""Profiles ONNX Runtime, node by node."""

from opmeter._profiler import Script
from opmeter.ort import _patch, _runtime
from opmeter.ort._profiler import Profiler, attach, library_path, profile

__all__ = ["Profiler", "attach", "library_path", "profile"]

if _runtime.is_new_enough():
    _patch.install()
elif Script.profile_ort_session:
    _runtime.check_version()
