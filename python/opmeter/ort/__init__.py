"""Profiles ONNX Runtime, node by node."""

from opmeter.ort._session import Profiler, attach, library_path, profile

__all__ = ["Profiler", "attach", "library_path", "profile"]
